//! The baton: no lost wake-up, no herd, no starvation.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use fixture::contains;

use crate::support::*;

/// Takes away the waiter's periodic check, which would hide a lost wake-up.
fn stall_checks(server: &Server) -> fixture::Trap {
    server
        .proxy()
        .on(contains("\r\ncheck\r\n"), Action::DropRequest)
}

fn patient(builder: ClientBuilder) -> ClientBuilder {
    builder.request_timeout(PATIENCE * 2)
}

#[test]
fn a_release_at_any_point_before_the_sleep_wakes_the_waiter() -> Result<()> {
    type Matcher = fn(&[u8]) -> bool;
    let points: [(Matcher, _); 3] = [
        (wire::acquire, Action::HoldRequest),
        (wire::acquire, Action::HoldReply),
        (wire::park, Action::HoldRequest),
    ];
    for (request, action) in points {
        let server = Server::start();
        let (guard, lock) = (
            direct(&server).mutex("a").lock()?,
            proxied(&server, patient).mutex("a"),
        );
        let (point, _checks) = (server.proxy().on(request, action), stall_checks(&server));
        let waiter = waiter(&lock);
        point.wait();
        drop(guard);
        point.release();
        waiter.join()?;
    }
    Ok(())
}

#[test]
fn a_waiter_whose_connection_is_cut_gets_in() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lock()?;
    let waiter = waiter(&proxied(&server, usual).mutex("a"));
    await_blocked(&server, 1);
    server.proxy().cut();
    drop(guard);
    within(SLACK, || waiter.join()).map(drop)
}

#[test]
fn processes_are_served_in_order_of_arrival_through_their_checks() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lock()?;
    let arrive = |count| {
        // Later arrivals check less often, so a check that cost the place would reverse the order.
        let waiter = waiter(
            &direct(&server)
                .mutex("a")
                .lease(ms(400 + 80 * count as u64)),
        );
        await_blocked(&server, count);
        waiter
    };
    let waiters: Vec<_> = (1..=5).map(arrive).collect();
    let before = server.calls("blpop");
    waiters[0].stays_blocked_for(secs(1));
    assert_eq!(server.calls("blpop"), before);
    drop(guard);
    let tokens: Vec<_> = waiters
        .into_iter()
        .map(|waiter| waiter.join().unwrap())
        .collect();
    assert!(tokens.is_sorted(), "{tokens:?}");
    Ok(())
}

#[test]
fn a_release_wakes_one_waiter_and_threads_share_one_place() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lock()?;
    let locks = [(); 3].map(|()| direct(&server).mutex("a"));
    let (send, leases) = crossbeam_channel::unbounded();
    for index in 0..12 {
        let (lock, send) = (locks[index % 3].clone(), send.clone());
        task(move || send.send(lock.lock().map(Guard::leave_to_expire)));
    }
    await_blocked(&server, 3);
    let before = server.calls("blpop");
    drop(guard);
    leases.recv_timeout(PATIENCE).unwrap()??;
    // The winner's next thread takes its process's place.
    await_blocked(&server, 3);
    assert!(leases.is_empty());
    // One has ended and one has begun. Which of them is counted depends on the server's version.
    assert_eq!(server.calls("blpop"), before + 1);
    Ok(())
}

#[test]
fn a_newcomer_cannot_slip_in_ahead_of_a_woken_waiter() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a");
    let (guard, woken) = (lock.lock()?, waiter(&proxied(&server, usual).mutex("a")));
    await_blocked(&server, 1);
    // With no script to run, the woken waiter needs another round trip, which leaves a gap.
    server.query::<()>(&["SCRIPT", "FLUSH"]);
    let retry = server
        .proxy()
        .on(contains("\r\nwoken\r\n"), Action::HoldRequest);
    let released = Instant::now();
    drop(guard);
    retry.wait();
    assert!(is_busy(&lock) || released.elapsed() > ms(250));
    retry.release();
    woken.join().map(drop)
}

#[test]
fn an_abandoned_wait_refuses_its_late_acquire() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lock()?;
    let (lock, parked) = (
        proxied(&server, usual).mutex("a"),
        server.proxy().on(wire::park, Action::HoldRequest),
    );
    assert_eq!(elsewhere(|| kind(lock.try_lock_for(SHORT))), Busy);
    drop(guard);
    let scripts = server.calls("evalsha");
    parked.release();
    parked.wait_for_reply();
    eventually("the late acquire to run", || {
        server.calls("evalsha") > scripts
    });
    assert!(!exists(&server, "a"));
    Ok(())
}

#[test]
fn a_waiter_notices_a_deleted_key() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a");
    for waiting in [direct(&server).mutex("a"), lock.clone()] {
        let (_guard, waiter) = (lock.lock()?, waiter(&waiting).blocked());
        server.query::<()>(&["DEL", "a"]);
        within(secs(1) + SLACK, || waiter.join())?;
    }
    Ok(())
}

#[test]
fn a_foreign_holder_with_no_expiry_is_shown_and_waited_for() -> Result<()> {
    let server = Server::start();
    server.query::<()>(&["SET", "a", "theirs"]);
    let lock = direct(&server).mutex("a");
    let holder = lock.holder()?.unwrap();
    assert!(holder.is_foreign() && holder.time_left().is_none());
    let waiter = waiter(&lock).blocked();
    server.query::<()>(&["DEL", "a"]);
    within(SLACK, || waiter.join()).map(drop)
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_hundred_parked_waiters_send_few_commands() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lease(secs(600)).lock()?;
    let locks = [(); 10].map(|()| direct(&server).mutex("a"));
    let waiters: Vec<_> = locks.iter().cycle().take(100).map(waiter).collect();
    await_blocked(&server, 10);
    eventually("every thread to be listed", || {
        let listed = locks[0].waiters().unwrap();
        listed.len() == 10 && listed.iter().all(|it| it.behind() == 9)
    });
    let (started, before) = (Instant::now(), server.calls("evalsha"));
    waiters[0].stays_blocked_for(secs(10));
    let (sent, millis) = (
        server.calls("evalsha") - before,
        started.elapsed().as_millis() as u64,
    );
    // Each client checks every 750 ms, and lists its waiters every 5 s. Its watcher looks once.
    let each = (millis / 750 + 1) + (millis / 5000 + 1) + 1;
    assert!(sent <= 10 * each, "{sent} requests");
    drop(guard);
    waiters
        .into_iter()
        .try_for_each(|waiter| waiter.join().map(drop))
}

#[test]
fn pollers_and_baton_waiters_do_not_shut_each_other_out() {
    let server = Server::start();
    let builder = || Client::builder(server.url());
    for poller in [
        builder().poll_every(ms(20)),
        builder().max_waiting_connections(0),
    ] {
        let (poller, done) = (poller.build().unwrap().mutex("a"), AtomicBool::new(false));
        in_parallel(4, |index| {
            let lock = direct(&server).mutex("a");
            while index > 0 && !done.load(SeqCst) {
                let _guard = lock.try_lock_for(PATIENCE).unwrap();
                std::thread::sleep(ms(2));
            }
            if index == 0 {
                eventually("a line to form", || server.blocked_clients() == 2);
                let wins = (0..3)
                    .filter(|_| poller.try_lock_for(secs(5)).is_ok())
                    .count();
                done.store(true, SeqCst);
                assert_eq!(wins, 3);
            }
        });
    }
}

#[test]
fn polling_at_a_fixed_interval_never_blocks() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server).mutex("a").lock()?;
    let waiter = waiter(
        &Client::builder(server.url())
            .poll_every(ms(10))
            .build()?
            .mutex("a"),
    )
    .blocked();
    drop(guard);
    waiter.join()?;
    assert_eq!(server.calls("blpop"), 0);
    Ok(())
}

#[test]
fn waits_on_a_thousand_names_stay_under_the_connection_cap() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| {
        builder.pool_size(4).max_waiting_connections(8)
    });
    let owner = direct(&server);
    let held: Vec<_> = (0..1000)
        .map(|name| owner.mutex(name.to_string()).lock())
        .collect::<Result<_>>()?;
    let lock = move |thread: usize, round: usize| client.mutex((thread * 10 + round).to_string());
    in_parallel(100, |thread| {
        for round in 0..10 {
            let kind = kind(lock(thread, round).try_lock_for(ms(fastrand::u64(1..200))));
            assert!(matches!(kind, Busy | Unavailable), "{kind:?}");
        }
    });
    let last = task(move || in_parallel(100, |thread| lock(thread, 0).lock().is_ok()));
    await_blocked(&server, 8);
    drop(held);
    assert_eq!(last.join(), [true; 100]);
    // The pool, the parked connections, renewal's own and the watcher's. As many again may still be closing.
    let most = 4 + 8 + 1 + 1;
    assert!(server.proxy().peak_connections() <= 2 * most);
    eventually("closed connections to go", || {
        server.proxy().connections() <= most
    });
    Ok(())
}
