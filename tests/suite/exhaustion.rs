//! Threads, sockets and memory that run out, and replies or input past a limit.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use leasehold::LockName;

use crate::support::process::{alone, limit};
use crate::support::*;

struct NoThreads;

/// Lets the process start no thread for now. Root is exempt from the limit, so it stops being root.
fn forbid_threads() -> NoThreads {
    // SAFETY: these calls take and return only numbers. Root stays saved, for the clean-up.
    unsafe { assert!(libc::getuid() != 0 || libc::setresuid(65534, 65534, 0) == 0) };
    limit(libc::RLIMIT_NPROC, 0);
    assert!(thread::Builder::new().spawn(|| ()).is_err());
    NoThreads
}

impl Drop for NoThreads {
    fn drop(&mut self) {
        limit(libc::RLIMIT_NPROC, u64::MAX);
        // SAFETY: it takes and returns only numbers, and fails harmlessly for one who never was root.
        unsafe { libc::setresuid(0, 0, 0) };
    }
}

fn cap_memory_at_a_gibibyte() {
    // glibc reserves 64 MiB of addresses for each thread's heap, and uses few of them.
    limit(libc::RLIMIT_DATA, 1 << 30);
}

#[test]
fn with_no_thread_to_be_had_building_and_connecting_name_the_cause() {
    alone(|| {
        let server = Server::start();
        let lazy = Client::builder(server.url()).lazy().build().unwrap();
        let shard = Client::builder(server.url().replace("redis:", "redis-sharded:"));
        let shard = shard.lazy().build().unwrap();
        let shortage = forbid_threads();
        let errors = [
            error(Client::connect(server.url())),
            error(ClientBuilder::in_memory().build()),
            error(lazy.mutex("a").try_lock()),
            error(shard.mutex("a").try_lock()),
        ];
        drop(shortage);
        for error in errors {
            fails(Err::<(), _>(error), Unavailable, "cannot start a thread");
        }
        lazy.mutex("a").lock().unwrap().unlock().unwrap();
    });
}

#[test]
fn locks_are_renewed_on_every_shard_though_threads_run_out_before_the_first_renewal() {
    alone(|| {
        let shards = fixture::Shards::start();
        let client = Client::connect(shards.url()).unwrap();
        let all = client.multi((0..30).map(|name| name.to_string()));
        let shortage = forbid_threads();
        let guard = all.lease(SHORT).lock().unwrap();
        outlasts(&guard.watch(), SHORT * 3 / 2);
        guard.unlock().unwrap();
        drop(shortage);
    });
}

#[test]
fn with_no_socket_to_be_had_locks_are_renewed_and_waited_for() {
    alone(|| {
        let server = Server::start();
        let (lock, other) = (direct(&server).mutex("a"), direct(&server).mutex("a"));
        // Standard input takes the one descriptor. With a limit of 0, Linux would refuse `poll` too.
        limit(libc::RLIMIT_NOFILE, 1);
        let refused = Client::connect(server.url());
        let guard = lock.lease(SHORT).lock().unwrap();
        let waiter = waiter(&other).blocked();
        outlasts(&guard.watch(), SHORT * 3 / 2);
        guard.unlock().unwrap();
        waiter.join().unwrap();
        limit(libc::RLIMIT_NOFILE, u64::MAX);
        fails(refused, Unavailable, "Too many open files");
    });
}

#[test]
fn a_call_that_can_open_no_connection_waits_for_the_one_that_a_renewal_has_borrowed() -> Result<()>
{
    let server = Server::start();
    let client = proxied(&server, |builder| builder.request_timeout(PATIENCE));
    server.proxy().refuse();
    let renewal = server.proxy().on(wire::renew, Action::HoldReply);
    let _held = client.mutex("a").lease(SHORT * 3).lock()?;
    renewal.wait();
    let other = client.mutex("b");
    let attempt = task(move || other.try_lock()?.unlock());
    attempt.stays_blocked_for(ms(300));
    renewal.release();
    attempt.join()
}

/// The URL of a server that answers with `start`, and then with `filler` for ever.
fn endless(start: &'static str, filler: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let mut next = start.to_owned();
            while client.write_all(next.as_bytes()).is_ok() {
                next = filler.repeat(100_000 / filler.len());
            }
        }
        io::Result::Ok(())
    });
    url
}

#[test]
fn an_endless_reply_is_a_short_error() {
    alone(|| {
        cap_memory_at_a_gibibyte();
        for (start, filler) in [
            ("$99999999999\r\n", "x"),
            ("*99999999999\r\n", ":1\r\n"),
            ("*2\r\n", "*2\r\n"),
            ("+", "x"),
            ("-ERR ", "x"),
        ] {
            let builder = Client::builder(endless(start, filler)).request_timeout(PATIENCE);
            let error = error(builder.build().and_then(|client| client.mutex("a").lock()));
            assert!(error.to_string().len() < 200, "{start}");
            fails(Err::<(), _>(error), Invalid, "too large");
        }
    });
}

#[test]
fn a_long_error_reply_is_cut_short() {
    let start = format!("-NOAUTH {}\r\n", "x".repeat(60_000)).leak();
    let error = error(Client::connect(endless(start, start)));
    let source = error.underlying().unwrap();
    assert!(error.to_string().len() < 1000 && source.to_string().len() < 1000);
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_huge_name_or_multi_lock_is_refused_before_it_is_copied() {
    alone(|| {
        let (client, huge) = (Client::in_memory(), "n".repeat(400 << 20));
        cap_memory_at_a_gibibyte();
        heap::reset_peak();
        let lock = client.mutex("a");
        for outcome in [
            client.mutex(&huge).lock().map(drop),
            client.rw_lock(&huge).read().map(drop),
            client.semaphore(&huge, 1).acquire().map(drop),
            client.multi([&huge]).lock().map(drop),
            client.once(&huge, secs(1)).run(|_| Ok("")).map(drop),
            client.simulator().unwrap().rival(&huge).map(drop),
            lock.acquire_as(&huge).map(drop),
        ] {
            fails(outcome, Invalid, "419430400 bytes");
        }
        let name = LockName::new("a").part(&huge);
        fails(client.mutex(name).lock(), Invalid, "the limit is 4096");
        #[cfg(feature = "macros")]
        {
            #[leasehold::locked(client = client, key = "a:{text}")]
            fn job(client: &Client, text: &str) -> Result<()> {
                Ok(())
            }
            fails(job(&client, &huge), Invalid, "the limit is 4096");
        }
        fails(Client::connect(&huge), Invalid, "URL");
        assert!(client.list(&huge).unwrap().is_empty());
        let many = client.multi((0..20_000_000).map(|name| name.to_string()));
        fails(many.lock(), Invalid, "from 1 to 10000");
        assert!(heap::peak_growth() < 10 << 20);
        let repeated = client.multi(["a", "b"].iter().cycle().take(30_000));
        repeated.lock().unwrap().unlock().unwrap();
    });
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn the_largest_result_is_sent_once_and_read_back_with_no_copy() {
    alone(|| {
        const SIZE: usize = 256 << 20;
        let (server, runs) = (Server::start(), AtomicUsize::new(0));
        let once = direct(&server).once("k", secs(600)).fingerprint("request");
        let once = once.max_result_size(SIZE).lease(secs(600));
        cap_memory_at_a_gibibyte();
        heap::reset_peak();
        for replayed in [false, true] {
            let work = |_: &Guard| Ok::<_, Error>(vec![7 + runs.fetch_add(1, SeqCst) as u8; SIZE]);
            let outcome = once.run(work).unwrap();
            assert_eq!((outcome.replayed, outcome.value.len()), (replayed, SIZE));
            assert_eq!([outcome.value[0], outcome.value[SIZE - 1]], [7; 2]);
        }
        let stats: fixture::redis::InfoDict = server.query(&["INFO", "stats"]);
        assert!(stats.get::<usize>("total_net_input_bytes").unwrap() < SIZE + (1 << 20));
        assert!(heap::peak_growth() < SIZE + (10 << 20));
    });
}
