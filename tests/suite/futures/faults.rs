//! Futures beside a lost lock, a silent server, and wakers that misbehave.

use std::sync::Arc;
use std::task::Wake;

use fixture::Shards;
use pollster::block_on;

use super::*;

#[test]
fn a_loss_ends_the_awaited_hold_and_fails_the_awaited_release() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a").lease(SHORT * 2);
    let lease = block_on(lock.lock_async())?;
    let ended = lease.watch().ended_async();
    let ended = task(move || block_on(ended));
    ended.stays_blocked_for(ms(100));
    server.query::<()>(&["DEL", "a"]);
    ended.join();
    block_on(lease.watch().ended_async());
    fails(block_on(lease.release_async()), Lost, "lock \"a\"");

    // Here the release is the first to find out.
    let lease = block_on(lock.lease(secs(600)).lock_async())?;
    server.query::<()>(&["DEL", "a"]);
    assert_eq!(kind(block_on(lease.release_async())), Lost);
    Ok(())
}

#[test]
fn a_server_that_hangs_keeps_no_future_past_its_bound_and_delays_no_other_server() -> Result<()> {
    let shards = Shards::start();
    let client = Client::builder(shards.url())
        .request_timeout(PATIENCE * 2)
        .build()?;
    let names = || (0..150).map(|name| format!("n{name}"));
    let all = client.multi(names()).lock()?;
    let [stuck, sound] = [0, 1].map(|shard| lock_keys(&shards.servers()[shard]));
    all.unlock()?;
    shards.servers()[0].freeze();
    assert!(stuck.len() > 20);
    let cancel = Cancel::new();
    let hogs = Vec::from_iter(
        stuck[2..]
            .iter()
            .map(|name| begun(client.mutex(name).lock_async())),
    );
    let timed = client.mutex(&stuck[0]).try_lock_for_async(BRIEF);
    let cancelled = begun(client.mutex(&stuck[1]).cancel_on(&cancel).lock_async());
    cancel.cancel();
    within(BRIEF + SLACK, || {
        fails(block_on(timed), Unavailable, "no thread was free");
        assert_eq!(kind(block_on(cancelled)), Cancelled);
    });
    within(SLACK, || {
        block_on(block_on(client.mutex(&sound[0]).lock_async())?.release_async())
    })?;
    shards.servers()[0].thaw();
    hogs.into_iter()
        .try_for_each(|hog| block_on(hog)?.release())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_waker_that_blocks_or_panics_stops_no_renewal() {
    struct Unruly(crossbeam_channel::Sender<()>);
    impl Wake for Unruly {
        fn wake(self: Arc<Self>) {
            // The first message says that it has been called, and the second is never taken.
            while self.0.send(()).is_ok() {}
            panic!("this waker is meant to panic");
        }
    }
    // Gives the waiting future, which must be kept, and the messages of its waker.
    let begin_awaiting = |lease: &Lease| {
        let (tell, called) = crossbeam_channel::bounded(0);
        let waker = Waker::from(Arc::new(Unruly(tell)));
        let mut ended = Box::pin(lease.watch().ended_async());
        let poll = ended.as_mut().poll(&mut Context::from_waker(&waker));
        assert!(poll.is_pending());
        (ended, called)
    };
    process::alone(|| {
        let server = Server::start();
        let client = direct(&server);
        let kept = block_on(client.mutex("kept").lease(SHORT).lock_async()).unwrap();
        let lost = block_on(client.mutex("lost").fixed_lease(SHORT).lock_async()).unwrap();
        let (_ended, called) = begin_awaiting(&lost);
        called.recv_timeout(PATIENCE).unwrap();
        outlasts(&kept.watch(), SHORT * 2);
        drop(called);

        let (_ended, woken) = begin_awaiting(&kept);
        drop(kept);
        woken.recv_timeout(PATIENCE).unwrap();
    });
}

#[test]
fn a_seat_that_comes_free_passes_a_future_that_has_no_thread_for_it() -> Result<()> {
    let server = Server::start();
    let client = Client::builder(server.url())
        .max_waiting_connections(9)
        .build()?;
    let names = || (0..30).map(|name| name.to_string());
    let other = direct(&server);
    let _held = other.multi(names().chain(["b".into()])).lock()?;
    let (held, parked) = (
        rival(&other.mutex("a")),
        waiter(&client.mutex("a")).blocked(),
    );
    let _futures = Vec::from_iter(names().map(|name| begun(client.mutex(name).lock_async())));
    await_blocked(&server, 9);
    await_waiting(&client, 31);
    let _seatless = waiter(&client.mutex("b")).blocked();
    drop(held);
    parked.join()?;
    await_blocked(&server, 9);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn long_lines_of_futures_all_fail_soon_after_their_server_hangs() -> Result<()> {
    let server = Server::start();
    let client = Client::builder(server.url())
        .request_timeout(SHORT / 2)
        .outage_timeout(SHORT)
        .build()?;
    let name = |number: u32| (number % 200).to_string();
    let held = direct(&server)
        .multi((0..200).map(name))
        .lease(secs(600))
        .lock()?;
    let mut futures = Vec::new();
    // Thirty deep, and in batches, so that none queues for long while the server still works.
    for batch in 0..120_u32 {
        let lock = |number: u32| begun(client.mutex(name(batch * 50 + number)).lock_async());
        futures.extend((0..50).map(lock));
        await_waiting(&client, futures.len() as u64);
    }
    // Each wait is woken once more, when it becomes a long one.
    outlasts(&held.watch(), SHORT);
    server.freeze();
    within(SHORT * 9 + SLACK, || {
        for future in futures {
            assert_eq!(kind(block_on(future)), Unavailable);
        }
    });
    server.thaw();
    Ok(())
}

#[test]
fn a_release_waits_behind_no_acquire_and_ends_in_time_if_it_is_unanswered() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |it| it.request_timeout(SHORT));
    let leases = Vec::from_iter(
        (0..20).map(|name| block_on(client.mutex(format!("held{name}")).lock_async()).unwrap()),
    );
    server.proxy().black_hole(Direction::Requests);
    let _hogs =
        Vec::from_iter((0..100).map(|name| begun(client.mutex(name.to_string()).lock_async())));
    let watch = leases[0].watch();
    let releases = Vec::from_iter(leases.into_iter().map(Lease::release_async));
    assert!(!watch.is_held());
    within(SHORT + SLACK, || {
        releases
            .into_iter()
            .for_each(|it| assert_eq!(kind(block_on(it)), Unavailable))
    });
    Ok(())
}

#[test]
fn a_grant_that_is_lost_before_its_poll_is_not_given_out() -> Result<()> {
    let client = Client::in_memory();
    let held = rival(&client.mutex("a"));
    let future = begun(client.mutex("a").lock_async());
    drop(held);
    eventually("the grant", || client.stats().acquired == 2);
    client.simulator()?.lose("a");
    block_on(future)?.ensure_held()
}

#[test]
fn an_awaited_release_outlasts_a_broken_connection() -> Result<()> {
    for action in [Action::CutBeforeRequest, Action::CutAfterRequest] {
        let server = Server::start();
        let client = proxied(&server, |it| it.request_timeout(PATIENCE));
        let lease = block_on(client.mutex("a").lock_async())?;
        let cut = server.proxy().on(fixture::contains("EVAL"), action);
        block_on(lease.release_async())?;
        cut.wait();
        assert!(!exists(&server, "a"));
    }
    Ok(())
}

#[test]
fn a_try_whose_grants_are_all_lost_before_its_polls_comes_to_an_end() {
    let server = Server::start();
    let client = proxied(&server, |it| it.request_timeout(PATIENCE));
    let mut future = Box::pin(client.mutex("a").try_lock_async());
    let acquired = client.stats().acquired;
    for grants in 1..=2 {
        let request = server.proxy().on(wire::acquire, Action::HoldRequest);
        assert!(
            future
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
        request.wait();
        request.release();
        eventually("the grant to be given back", || {
            client.stats().released == acquired + grants && !exists(&server, "a")
        });
    }
    fails(block_on(future), Lost, "not polled in time");
}

#[test]
fn a_removed_key_is_a_loss_however_late_the_release_is_answered() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| builder.request_timeout(PATIENCE));
    let lease = block_on(client.mutex("a").fixed_lease(SHORT).lock_async())?;
    let (end, reply) = (
        Instant::now() + SHORT,
        server.proxy().on(wire::release, Action::HoldReply),
    );
    server.query::<()>(&["DEL", "a"]);
    let released = lease.release_async();
    reply.wait();
    eventually("the lease to be over", || Instant::now() > end);
    reply.release();
    assert_eq!(kind(block_on(released)), Lost);
    Ok(())
}
