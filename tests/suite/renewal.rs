//! Renewal goes on exactly as long as the guard does.

use crossbeam_channel::{Receiver, Sender, unbounded};
use leasehold::Credentials;

use crate::support::*;

#[test]
fn timed_out_acquires_racing_drops_leave_no_key_and_no_renewal() {
    let server = Server::start();
    let clients = [(); 3].map(|()| direct(&server));
    let won = in_parallel(6, |index| {
        let lock = clients[index % 3].mutex("a").lease(SHORT);
        let wait = || Duration::from_micros(fastrand::u64(..800));
        (0..500)
            .filter(|_| lock.try_lock_for(wait()).is_ok())
            .count()
    });
    assert!((1..3000).contains(&won.iter().sum::<usize>()));
    eventually("the key to go", || !exists(&server, "a"));
    eventually("a lease with no request", || {
        let before = server.calls("evalsha");
        std::thread::sleep(SHORT);
        server.calls("evalsha") == before
    });
    assert!(!exists(&server, "a") && clients.iter().all(|client| client.stats().held == 0));
}

#[test]
fn a_lock_taken_again_after_a_delete_is_renewed() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a").lease(SHORT);
    let first = lock.lock()?;
    server.query::<()>(&["DEL", "a"]);
    let second = rival(&lock);
    await_end(&first.watch());
    fails(first.unlock(), Lost, "key is gone");
    outlasts(&second.watch(), SHORT * 3 / 2);
    second.release()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn renewals_that_fail_for_less_than_the_time_left_lose_nothing() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let guard = client.mutex("a").lease(SHORT * 3).lock()?;
    server.proxy().refuse();
    server.proxy().cut();
    eventually("renewals to fail", || client.stats().renewals_failed >= 2);
    server.proxy().on(wire::renew, Action::DropReply);
    server.proxy().heal();
    outlasts(&guard.watch(), SHORT * 3);
    guard.unlock()
}

#[test]
fn a_drop_at_the_instant_of_renewal_is_no_loss() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    for action in [Action::HoldRequest, Action::HoldReply] {
        let guard = client.mutex("a").lease(SHORT * 2).lock()?;
        let renewal = server.proxy().on(wire::renew, action);
        renewal.wait();
        guard.unlock()?;
        renewal.release();
        renewal.wait_for_reply();
    }
    // A later renewal on the same worker shows that those replies have been handled.
    outlasts(&client.mutex("b").lease(SHORT).lock()?.watch(), SHORT);
    assert!(client.stats().lost == 0 && !exists(&server, "a"));
    Ok(())
}

#[test]
fn two_hundred_waiters_and_a_pool_of_two_starve_no_holder() -> Result<()> {
    let server = Server::start();
    let client = Client::builder(server.url()).pool_size(2).build()?;
    let names = || (0..200).map(|name| name.to_string());
    let theirs = direct(&server).multi(names()).lock()?;
    let guard = client.mutex("held").lease(SHORT).lock()?;
    let waiters: Vec<_> = names().map(|name| waiter(&client.mutex(name))).collect();
    outlasts(&guard.watch(), SHORT * 2);
    guard.unlock().and(theirs.unlock())?;
    waiters
        .into_iter()
        .try_for_each(|waiter| waiter.join().map(drop))
}

#[test]
fn a_pool_that_is_stuck_starves_no_renewal() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| {
        builder.pool_size(1).request_timeout(PATIENCE)
    });
    let guard = client.mutex("held").lease(SHORT).lock()?;
    let stuck = server.proxy().on(wire::acquire, Action::HoldRequest);
    let hog = waiter(&client.mutex("other"));
    stuck.wait();
    outlasts(&guard.watch(), SHORT * 2);
    stuck.release();
    hog.join().map(drop)
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_failed_renewal_does_not_wait_out_its_time_for_a_stuck_pool() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| {
        builder.pool_size(1).request_timeout(PATIENCE)
    });
    let failure = server.proxy().on(wire::renew, Action::CutBeforeRequest);
    let guard = client.mutex("held").lease(SHORT * 2).lock()?;
    let stuck = server.proxy().on(wire::acquire, Action::HoldRequest);
    let hog = waiter(&client.mutex("other"));
    stuck.wait();
    // On loopback, even a request with no time left can be answered.
    server.proxy().delay(Direction::Replies, ms(20));
    failure.wait();
    outlasts(&guard.watch(), SHORT * 2);
    stuck.release();
    hog.join().map(drop)
}

#[test]
fn the_first_renewal_does_not_wait_for_a_slow_connection() -> Result<()> {
    let server = Server::start();
    let (answer, answers) = crossbeam_channel::unbounded();
    answer.send(()).unwrap();
    let login = move |_: &str| (answers.recv()).map(|()| Credentials::user("default", "any"));
    let client = Client::builder(server.url())
        .credentials_with(login)
        .build()?;
    outlasts(
        &client.mutex("a").lease(SHORT * 2).lock()?.watch(),
        SHORT * 2,
    );
    assert_eq!(client.stats().renewals_failed, 0);
    Ok(())
}

#[test]
fn flushing_scripts_and_killing_connections_mid_hold_changes_nothing() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lease(SHORT).lock()?;
    let waiter = waiter(&direct(&server).mutex("a"));
    await_blocked(&server, 1);
    server.query::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    server.query::<()>(&["SCRIPT", "FLUSH"]);
    outlasts(&guard.watch(), SHORT * 2);
    server.query::<()>(&["SCRIPT", "FLUSH"]);
    guard.unlock()?;
    waiter.join()?;
    assert!(lock_keys(&server).is_empty());
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_renewal_connection_that_was_closed_before_its_first_use_fails_no_renewal() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    // The first renewal borrows a pooled connection while its own is opened.
    let first = server.proxy().on(wire::renew, Action::HoldReply);
    let guard = client.mutex("a").lease(SHORT * 3).lock()?;
    first.wait();
    first.release();
    // The pool and the watcher have the others.
    eventually("its own to open", || server.proxy().connections() == 3);
    guard.unlock()?;
    server.proxy().cut();
    outlasts(
        &client.mutex("a").lease(SHORT * 3).lock()?.watch(),
        SHORT * 2,
    );
    assert_eq!(client.stats().renewals_failed, 0);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_script_that_the_server_lacks_costs_a_renewal_none_of_its_time() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| builder.request_timeout(secs(3)));
    let guard = client.mutex("a").lease(secs(600)).lock()?;
    eventually("the key to be watched", || server.calls("getrange") > 0);
    server.query::<()>(&["SCRIPT", "FLUSH"]);
    let request = server.proxy().on(wire::renew, Action::HoldRequest);
    // The notice of this brings the renewal forward.
    server.query::<()>(&["DEL", "a"]);
    request.wait();
    server.proxy().delay(Direction::Replies, ms(1600));
    request.release();
    await_end(&guard.watch());
    assert_eq!(client.stats().renewals_failed, 0);
    Ok(())
}

#[test]
fn a_lease_that_is_nearly_over_does_not_shorten_the_time_of_others_in_its_batch() -> Result<()> {
    use leasehold::store::{Acquire, Grant, Release, Renew, Store};

    /// Tells the names and the time of each batch, and answers it when told to.
    struct Slow(Sender<(Vec<String>, Duration)>, Receiver<()>);
    impl Store for Slow {
        fn acquire(&self, _: &Acquire<'_>) -> Result<Option<Grant>> {
            Ok(Some(Grant::new(1)))
        }
        fn renew(&self, _: &Renew<'_>) -> Result<bool> {
            Ok(true)
        }
        fn release(&self, _: &Release<'_>) -> Result<bool> {
            Ok(true)
        }
        fn renew_batch(&self, batch: &[Renew<'_>]) -> Vec<Result<bool>> {
            let names = batch.iter().map(|it| it.claim.key().into()).collect();
            if let Some(first) = batch.first() {
                let _ = self.0.send((names, first.deadline - Instant::now()));
                let _ = self.1.recv();
            }
            batch.iter().map(|_| Ok(true)).collect()
        }
    }
    let ((tell, batches), (answer, answers)) = (unbounded(), unbounded());
    let client = ClientBuilder::with_store(Slow(tell, answers))
        .request_timeout(PATIENCE)
        .build()?;
    let _first = client.mutex("first").lease(SHORT).lock()?;
    batches.recv_timeout(PATIENCE).unwrap();
    // Both come due while the first batch is out. A lock that a thread waits for is renewed early.
    let long = client.mutex("long").lease(secs(600));
    let (_long, _waiter) = (long.lock()?, waiter(&long).blocked());
    let short = client.mutex("short").lease(secs(6)).lock()?;
    eventually("both to be due", || short.remaining() < secs(3));
    drop(answer);
    let (names, time) = batches.recv_timeout(PATIENCE).unwrap();
    assert!(
        names.len() >= 2 && time > PATIENCE / 2,
        "{names:?} had {time:?}"
    );
    Ok(())
}
