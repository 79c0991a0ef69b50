//! The library's basic behaviour, against the server at `REDIS_URL`, which it pauses and disconnects.
//!
//! The suite's fixture needs Unix. This needs only a server, so it also runs on Windows.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, thread};

use leasehold::{Cancel, Client, Error, ErrorKind, Result};

const PATIENCE: Duration = Duration::from_secs(30);

fn url() -> String {
    env::var("REDIS_URL").expect("set REDIS_URL")
}

fn connect() -> Result<Client> {
    Client::connect(url())
}

fn query<T: redis::FromRedisValue>(words: &[&str]) -> T {
    let mut server = redis::Client::open(url()).unwrap();
    (redis::cmd(words[0]).arg(&words[1..]).query(&mut server)).unwrap()
}

fn await_parked_waiter() {
    let deadline = Instant::now() + PATIENCE;
    while !query::<String>(&["INFO", "clients"]).contains("\nblocked_clients:1") {
        assert!(Instant::now() < deadline, "no waiter has parked");
        thread::sleep(Duration::from_millis(5));
    }
}

fn threads_of_two_clients_exclude_each_other() -> Result<()> {
    let (clients, count) = ([connect()?, connect()?], AtomicU64::new(0));
    let add = |client: &Client| {
        let (_outer, _inner) = (client.mutex("a").lock()?, client.mutex("a").lock()?);
        let read = count.load(SeqCst);
        thread::yield_now();
        count.store(read + 1, SeqCst);
        Ok::<_, Error>(())
    };
    thread::scope(|scope| {
        for client in clients.iter().cycle().take(8) {
            scope.spawn(|| (0..100).try_for_each(|_| add(client)).unwrap());
        }
    });
    assert_eq!(count.into_inner(), 800);
    Ok(())
}

/// The waiter's read times out at each of its checks, and is then resumed.
fn a_lock_is_renewed_and_then_handed_to_a_waiter() -> Result<()> {
    let lease = Duration::from_secs(2);
    let guard = connect()?.mutex("b").lease(lease).lock()?;
    let (lock, token) = (connect()?.mutex("b"), guard.fencing_token());
    let waiter = thread::spawn(move || lock.lock().map(|guard| guard.fencing_token()));
    await_parked_waiter();
    let ended = guard.watch().ended().recv_timeout(lease * 2);
    assert!(ended.unwrap_err().is_timeout() && !waiter.is_finished());
    guard.unlock()?;
    assert!(waiter.join().unwrap()? > token);
    Ok(())
}

fn a_wait_ends_at_its_deadline_or_when_it_is_cancelled() -> Result<()> {
    let (_guard, cancel) = (connect()?.mutex("c").lock()?, Cancel::new());
    let lock = connect()?.mutex("c").cancel_on(&cancel);
    let timed = lock.try_lock_for_async(Duration::from_secs(1));
    let waiter = thread::spawn(move || lock.lock().map(drop));
    await_parked_waiter();
    assert!(pollster::block_on(timed).unwrap_err().is_busy());
    cancel.cancel();
    let error = waiter.join().unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled);
    Ok(())
}

fn a_holder_learns_that_its_key_was_removed() -> Result<()> {
    let guard = connect()?.mutex("d").lease(PATIENCE * 10).lock()?;
    query::<()>(&["DEL", "d"]);
    let ended = guard.watch().ended().recv_timeout(PATIENCE);
    assert!(ended.unwrap_err().is_disconnected());
    Ok(())
}

fn a_large_result_is_replayed() -> Result<()> {
    let once = connect()?.once("e", PATIENCE).max_result_size(8 << 20);
    once.run(|_| Ok::<_, Error>(vec![7; 8 << 20]))?;
    assert!(once.run(|_| Ok::<_, Error>(""))?.value == vec![7; 8 << 20]);
    Ok(())
}

fn closed_connections_and_a_silent_server_are_survived() -> Result<()> {
    let lock = connect()?.mutex("f");
    let guard = lock.lock()?;
    query::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    guard.unlock()?;
    query::<()>(&["CLIENT", "PAUSE", "5000"]);
    assert_eq!(lock.try_lock().unwrap_err().kind(), ErrorKind::Unavailable);
    lock.lock()?.unlock()
}

macro_rules! run {
    ($($case:ident)*) => {$(
        $case()?;
        println!("{}: ok", stringify!($case));
    )*};
}

fn main() -> Result<()> {
    run! {
        threads_of_two_clients_exclude_each_other
        a_lock_is_renewed_and_then_handed_to_a_waiter
        a_wait_ends_at_its_deadline_or_when_it_is_cancelled
        a_holder_learns_that_its_key_was_removed
        a_large_result_is_replayed
        closed_connections_and_a_silent_server_are_survived
    }
    Ok(())
}
