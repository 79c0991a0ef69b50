//! `release_in_background`.

use fixture::contains;
use log::Level;

use crate::support::logs::Logs;
use crate::support::process::alone;
use crate::support::*;

/// A client whose requests never time out.
fn patient(server: &Server) -> Client {
    client_of(server, PATIENCE * 2)
}

fn client_of(server: &Server, timeout: Duration) -> Client {
    // This loads the scripts, and leaves no release of its own under way.
    proxied(server, usual);
    let builder = Client::builder(server.proxy().url()).request_timeout(timeout);
    builder.release_in_background().build().unwrap()
}

/// The first release on each connection carries its script.
fn posted(request: &[u8]) -> bool {
    wire::release(request) || contains("\r\nEVAL\r\n")(request)
}

#[test]
fn a_drop_sends_its_release_at_once_and_shutdown_waits_for_the_reply() -> Result<()> {
    let server = Server::start();
    let client = patient(&server);
    let guard = client.mutex("a").lock()?;
    let reply = server.proxy().on(posted, Action::HoldReply);
    drop(guard);
    reply.wait();
    assert!(!exists(&server, "a"));
    let shutdown = task(move || client.shutdown(PATIENCE * 2));
    shutdown.stays_blocked_for(ms(200));
    reply.release();
    shutdown.join();
    Ok(())
}

#[test]
fn an_acquire_that_overtakes_its_clients_release_waits_for_it() -> Result<()> {
    let tries: [fn(&Client) -> Result<()>; 4] = [
        |client| client.mutex("a").try_lock().map(drop),
        |client| client.mutex("a").lock().map(drop),
        |client| client.rw_lock("a").try_write().map(drop),
        |client| client.mutex("a").holder().map(|it| assert!(it.is_none())),
    ];
    for attempt in tries {
        let server = Server::start();
        let client = patient(&server);
        let guard = client.mutex("a").lock()?;
        let release = server.proxy().on(posted, Action::HoldRequest);
        drop(guard);
        release.wait();
        // By then the reader has taken the release's connection, so the attempt gets another.
        let next = task(move || {
            std::thread::sleep(ms(50));
            attempt(&client).map(|()| client.stats().waited)
        });
        next.stays_blocked_for(ms(300));
        release.release();
        assert_eq!(next.join()?, 0);
    }
    Ok(())
}

#[test]
fn a_failure_is_logged_and_retried_while_the_client_is_idle() {
    alone(|| {
        let (logs, server) = (Logs::capture(), Server::start());
        let actions = [
            Action::DropRequest,
            Action::CutBeforeRequest,
            Action::CutAfterRequest,
        ];
        for (done, action) in actions.into_iter().enumerate() {
            let client = client_of(&server, SHORT);
            let guard = client.mutex("a").lease(secs(600)).lock().unwrap();
            server.proxy().on(posted, action);
            drop(guard);
            eventually("the retry", || {
                logs.count(Level::Warn, "releases work again") > done
            });
            assert_eq!(logs.count(Level::Warn, "a release failed"), done + 1);
            assert!(!exists(&server, "a") && client.stats().lost == 0);
        }
    });
}

#[test]
fn a_loss_is_counted_after_a_drop_and_returned_by_unlock_and_run() -> Result<()> {
    let server = Server::start();
    let client = patient(&server);
    let lost = |flush: bool| {
        let guard = client.mutex("a").lock().unwrap();
        server.query::<()>(&["DEL", "a"]);
        if flush {
            server.query::<()>(&["SCRIPT", "FLUSH"]);
        }
        guard
    };
    assert_eq!(kind(lost(false).unlock()), Lost);
    assert_eq!(kind(lost(false).run(|_| Ok(()))), Lost);
    for (count, flush) in [(3, false), (4, true)] {
        drop(lost(flush));
        eventually("the loss to be counted", || client.stats().lost == count);
    }
    Ok(())
}

#[test]
fn a_release_outlives_its_client_and_then_no_thread_is_left() {
    alone(|| {
        let server = Server::start();
        let guard = patient(&server).mutex("a").lease(secs(600)).lock().unwrap();
        server.proxy().on(posted, Action::CutBeforeRequest);
        drop(guard);
        eventually("the key to go", || !exists(&server, "a"));
        #[cfg(target_os = "linux")]
        eventually("the threads to end", || {
            process::library_threads().is_empty()
        });
    });
}

#[test]
fn run_waits_for_its_release_even_if_the_work_fails() {
    type Run = fn(&Client, &dyn Fn() -> Error) -> Result<()>;
    let runs: [Run; 3] = [
        |client, fail| client.mutex("a").lock()?.run(|_| Err(fail())),
        |client, fail| client.multi(["a"]).lock()?.run(|_| Err(fail())),
        |client, fail| {
            client
                .once("a", secs(9))
                .run(|_| Err::<&str, _>(fail()))
                .map(drop)
        },
    ];
    for run in runs {
        let server = Server::start();
        let client = patient(&server);
        let fail = || {
            server.proxy().delay(Direction::Requests, ms(200));
            Error::new(Invalid, "the work failed")
        };
        fails(run(&client, &fail), Invalid, "the work failed");
        assert!(lock_keys(&server).is_empty());
    }
}

#[test]
fn a_cancelled_call_stops_waiting_for_an_earlier_release() -> Result<()> {
    let (server, cancel) = (Server::start(), Cancel::new());
    let lock = patient(&server).mutex("a").cancel_on(&cancel);
    let guard = lock.lock()?;
    let release = server.proxy().on(posted, Action::HoldRequest);
    drop(guard);
    release.wait();
    let (before, pause) = (server.calls("evalsha"), ms(500));
    let next = task(move || {
        std::thread::sleep(pause);
        lock.lock().map(drop)
    });
    eventually("its try", || server.calls("evalsha") > before);
    cancel.cancel();
    assert_eq!(kind(next.join()), Cancelled);
    Ok(())
}

#[test]
fn a_loop_of_locks_and_drops_still_leaves_gaps_for_other_libraries() {
    let server = Server::start();
    let client = patient(&server);
    let lock = client.mutex("a").yield_to_pollers(ms(200));
    // Each hold outlasts the interval, so each release opens a gap.
    eventually("the lock to wait out a gap", || {
        let guard = lock.lock().unwrap();
        std::thread::sleep(ms(300));
        drop(guard);
        client.stats().waited > 0
    });
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn many_drops_in_a_row_are_all_sent_before_any_reply_is_read() -> Result<()> {
    let server = Server::start();
    let client = patient(&server);
    let (first, guard) = (
        client.mutex("first").lock()?,
        client.multi((0..200).map(|it| it.to_string())).lock()?,
    );
    let before = server.proxy().requests();
    server.proxy().delay(Direction::Replies, ms(200));
    // The others are written to a connection that has been found slow.
    drop(first);
    eventually("the first key to go", || !exists(&server, "first"));
    drop(guard);
    eventually("the keys to go", || lock_keys(&server).is_empty());
    assert!(server.proxy().requests() - before < 150);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_stream_of_drops_does_not_keep_a_dead_connection_in_use() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| builder.release_in_background());
    let lock = |name: usize| client.mutex(name.to_string()).lease(secs(600)).lock();
    let mut guards = (0..300).map(lock).collect::<Result<Vec<_>>>()?;
    let _dead = server.proxy().on(wire::release, Action::DropRequest);
    // The drops come far more often than a request times out.
    while exists(&server, "299") {
        drop(
            guards
                .pop()
                .expect("the first release should have been retried"),
        );
        std::thread::sleep(PATIENCE / 300);
    }
    Ok(())
}

#[test]
fn a_key_that_expires_while_its_release_is_retried_was_not_lost() -> Result<()> {
    let client = ClientBuilder::in_memory().release_in_background().build()?;
    let guard = client.mutex("a").fixed_lease(SHORT).lock()?;
    let outage = client.simulator()?.outage();
    // This may have run, so the release is retried past the end of the lease.
    assert_eq!(kind(guard.extend_to(secs(600))), Unavailable);
    drop(guard);
    std::thread::sleep(SHORT);
    drop(outage);
    client.shutdown(PATIENCE);
    assert_eq!(client.stats().lost, 0);
    Ok(())
}
