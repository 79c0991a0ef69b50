//! Requests and replies that are dropped, cut off or late.

use fixture::redis::ConnectionLike;

use crate::support::*;

#[test]
fn an_acquire_whose_reply_is_lost_is_held_once_or_undone() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, usual).mutex("a").lease(secs(600));
    server.proxy().on(wire::acquire, Action::DropReply);
    assert_eq!(kind(lock.try_lock()), Unavailable);
    eventually("the key to go", || !exists(&server, "a"));

    for action in [
        Action::DropReply,
        Action::CutAfterRequest,
        Action::CutBeforeRequest,
    ] {
        let trap = server.proxy().on(wire::acquire, action);
        let guard = lock.try_lock_for(PATIENCE)?;
        trap.wait();
        assert_eq!(guard.hold_count(), 1);
        guard.unlock()?;
        assert!(!exists(&server, "a"));
    }
    Ok(())
}

#[test]
fn an_acquire_that_lands_after_its_clean_up_takes_nothing() {
    let server = Server::start();
    let client = proxied(&server, usual);
    let late = server.proxy().on(wire::acquire, Action::HoldRequest);
    assert_eq!(kind(client.mutex("a").try_lock()), Unavailable);
    client.shutdown(PATIENCE);
    late.release();
    late.wait_for_reply();
    assert!(!exists(&server, "a"));
}

#[test]
fn a_dropped_release_is_retried() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, usual).mutex("a").lease(secs(600));
    let guard = lock.lock()?;
    server.proxy().on(wire::release, Action::DropRequest);
    assert_eq!(kind(guard.unlock()), Unavailable);
    lock.try_lock_for(PATIENCE)?.unlock()?;
    assert!(!is_busy(&direct(&server).mutex("a")));
    Ok(())
}

#[test]
fn a_lost_release_reply_is_no_loss_and_spares_the_next_holder() -> Result<()> {
    for action in [Action::DropReply, Action::CutAfterRequest] {
        let server = Server::start();
        let client = proxied(&server, usual);
        let (guard, other) = (client.mutex("a").lock()?, direct(&server).mutex("a"));
        let next = task(move || rival(&other));
        await_blocked(&server, 1);
        let trap = server.proxy().on(wire::release, action);
        assert_eq!(guard.run(|_| Ok::<_, Error>("done"))?, "done");
        client.shutdown(PATIENCE);
        trap.wait();
        assert_eq!(client.stats().lost, 0);
        next.join().release()?;
    }
    Ok(())
}

#[test]
fn the_lease_counts_from_the_request_however_late_the_reply() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, usual).mutex("a").fixed_lease(secs(10));
    server.proxy().delay(Direction::Replies, ms(500));
    let guard = lock.lock()?;
    let on_server = time_left(&server, "a");
    assert!(guard.remaining() < on_server);
    guard.extend_to(secs(11))?;
    let on_server = time_left(&server, "a");
    assert!(guard.remaining() < on_server);
    Ok(())
}

#[test]
fn a_grant_that_expired_on_its_way_is_never_returned() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, |builder| builder.request_timeout(PATIENCE))
        .mutex("a")
        .lease(SHORT);
    let reply = server.proxy().on(wire::acquire, Action::HoldReply);
    let attempt = task(move || lock.try_lock().map(drop));
    reply.wait();
    let successor = rival(&direct(&server).mutex("a"));
    reply.release();
    assert_eq!(kind(attempt.join()), Unavailable);
    successor.release()
}

#[test]
fn a_late_renewal_never_lowers_an_extension() -> Result<()> {
    let server = Server::start();
    let guard = proxied(&server, usual).mutex("a").lease(SHORT * 3).lock()?;
    let renewal = server.proxy().on(wire::renew, Action::HoldRequest);
    renewal.wait();
    guard.extend_to(secs(600))?;
    renewal.release();
    renewal.wait_for_reply();
    assert!(time_left(&server, "a") > secs(500) && guard.remaining() > secs(500));
    Ok(())
}

#[test]
fn a_renewal_that_succeeds_too_late_revives_nothing_and_is_undone() -> Result<()> {
    let server = Server::start();
    let guard = proxied(&server, |builder| builder.request_timeout(PATIENCE))
        .mutex("a")
        .fixed_lease(SHORT)
        .lock()?;
    let (reply, watch) = (
        server.proxy().on(wire::renew, Action::HoldReply),
        guard.watch(),
    );
    let courier = task(move || {
        await_end(&watch);
        reply.release();
    });
    assert_eq!(kind(guard.extend_to(secs(600))), Lost);
    courier.join();
    eventually("the key to go", || !exists(&server, "a"));
    assert!(!guard.is_held());
    Ok(())
}

#[test]
fn a_renewal_in_flight_does_not_make_an_unlock_look_like_a_loss() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| builder.request_timeout(PATIENCE));
    let lease = rival(&client.mutex("a").lease(secs(6)));
    let renewal = server.proxy().on(wire::renew, Action::HoldReply);
    renewal.wait();
    let release = server.proxy().on(wire::release, Action::HoldRequest);
    let unlocking = task(move || lease.release());
    release.wait();
    renewal.release();
    unlocking.stays_blocked_for(ms(300));
    release.release();
    unlocking.join()
}

#[test]
fn a_forced_unlock_that_is_sent_twice_spares_the_next_holder() -> Result<()> {
    let server = Server::start();
    let (operator, others) = (proxied(&server, usual), direct(&server));
    operator.mutex("warm-up").force_unlock()?;
    operator.semaphore("warm-up", 1).force_unlock()?;
    let (lock, permits) = (others.mutex("a"), others.semaphore("b", 1));
    let _stuck = (rival(&direct(&server).mutex("a")), permits.acquire()?);
    let next = [
        task(move || rival(&lock)),
        task(move || permits.acquire().unwrap()),
    ];
    await_blocked(&server, 2);
    server.proxy().on(|_| true, Action::CutAfterRequest);
    assert!(operator.mutex("a").force_unlock()?);
    server.proxy().on(|_| true, Action::CutAfterRequest);
    assert!(operator.semaphore("b", 1).force_unlock()?);
    next.into_iter().try_for_each(|next| next.join().release())
}

#[test]
fn the_first_copy_of_a_resent_acquire_takes_nothing_later() -> Result<()> {
    for is_free in [true, false] {
        let server = Server::start();
        let lock = proxied(&server, usual).mutex("a");
        let holder = (!is_free).then(|| rival(&direct(&server).mutex("a")));
        let (keep, copies) = crossbeam_channel::unbounded();
        let first =
            move |request: &[u8]| wire::acquire(request) && keep.send(request.to_vec()).is_ok();
        server.proxy().on(first, Action::CutBeforeRequest);
        assert_eq!(lock.try_lock().is_ok(), is_free);
        drop(holder);
        server
            .connection()
            .req_packed_command(&copies.recv().unwrap())
            .unwrap();
        assert!(!exists(&server, "a"));
    }
    Ok(())
}

#[test]
fn a_writer_whose_grant_lapsed_on_its_way_gets_a_new_token() -> Result<()> {
    let server = Server::start();
    let (ours, theirs) = (
        proxied(&server, usual).rw_lock("a"),
        direct(&server).rw_lock("a"),
    );
    let first = theirs.write()?;
    let grant = server.proxy().on(wire::park, Action::HoldReply);
    let writer = task(move || ours.write().map(|guard| guard.fencing_token()));
    await_blocked(&server, 1);
    let check = server.proxy().on(
        |request| fixture::contains("check")(request),
        Action::HoldRequest,
    );
    drop(first);
    check.wait();
    // As if the grant had run out while the writer was paused.
    server.query::<()>(&["DEL", "a"]);
    let second = theirs.write()?;
    let token = second.fencing_token();
    check.release();
    check.wait_for_reply();
    drop(second);
    grant.release();
    assert!(writer.join()? > token);
    Ok(())
}

#[test]
fn a_waiter_that_the_watcher_let_in_again_gets_a_new_token() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| builder.request_timeout(PATIENCE));
    let (ours, theirs) = (client.mutex("a"), direct(&server).mutex("a"));
    let _watched = client.mutex("b").lock()?;
    eventually("tracking", || {
        server.proxy().seen("GETRANGE") + server.proxy().seen("EXISTS") > 0
    });
    // On a busy machine the waiter's own check could come first, and end the wait.
    let is_own = |request: &[u8]| wire::acquire(request) && fixture::contains("check")(request);
    let own_check = server.proxy().on(is_own, Action::HoldRequest);
    // The watcher would stop if it saw the pipeline's grant.
    let is_look = |request: &[u8]| {
        ["EXISTS", "check"]
            .iter()
            .all(|it| fixture::contains(it)(request))
            && !wire::acquire(request)
    };
    let look = server.proxy().on(is_look, Action::HoldRequest);
    // Behind a foreign holder, the watcher goes on checking whoever has the lock next.
    server.query::<()>(&["SET", "a", "theirs"]);
    let grant = server.proxy().on(wire::park, Action::HoldReply);
    let (waiter, is_ours) = (waiter(&ours), || {
        theirs.holder().unwrap().is_some_and(|it| !it.is_foreign())
    });
    await_blocked(&server, 1);
    look.wait();
    theirs.force_unlock()?;
    eventually("its pipeline to win", is_ours);
    // As if a holder with a greater token had come and gone.
    let counter = server
        .keys()
        .into_iter()
        .filter(|key| key.ends_with(":token"));
    let token = 1_u64 << 52;
    let rival = "redis.call('DEL', 'a') for _, key in ipairs(ARGV) do redis.call('SET', key, '4503599627370496') end";
    let counter: Vec<_> = counter.collect();
    let words = ["EVAL", rival, "0"]
        .into_iter()
        .chain(counter.iter().map(String::as_str));
    server.query::<()>(&Vec::from_iter(words));
    look.release();
    eventually("a check to take the lock again", is_ours);
    grant.release();
    own_check.release();
    assert!(waiter.join()? > token);
    Ok(())
}

#[test]
fn a_waiter_that_lost_its_connection_keeps_the_grant_of_a_long_wait() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, |builder| builder.outage_timeout(Duration::ZERO)).mutex("a");
    let holder = rival(&direct(&server).mutex("a"));
    server.proxy().on(wire::park, Action::CutBeforeRequest);
    let waiter = waiter(&lock);
    waiter.stays_blocked_for(ms(2500));
    drop(holder);
    waiter.join().map(drop)
}

#[test]
fn a_lock_that_is_left_to_expire_stays_though_its_confirmation_fails() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, usual).mutex("a");
    let holder = rival(&direct(&server).mutex("a"));
    let release = server.proxy().on(wire::release, Action::DropRequest);
    (0..2).for_each(|_| drop(server.proxy().on(wire::renew, Action::DropRequest)));
    let leaving = task(move || lock.lock()?.leave_to_expire());
    await_blocked(&server, 1);
    drop(holder);
    let _ = leaving.join();
    assert!(!release.has_fired());
    Ok(())
}

#[test]
fn a_late_copy_of_a_forced_unlock_that_found_nothing_removes_nothing() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, usual).mutex("a");
    lock.force_unlock()?;
    let (keep, copies) = crossbeam_channel::unbounded();
    server.proxy().on(
        move |request| keep.send(request.to_vec()).is_ok(),
        Action::CutBeforeRequest,
    );
    assert!(!lock.force_unlock()?);
    let guard = lock.lock()?;
    server
        .connection()
        .req_packed_command(&copies.recv().unwrap())
        .unwrap();
    guard.unlock()
}

#[test]
fn one_slow_release_leaves_none_of_a_multi_lock_behind() -> Result<()> {
    let server = Server::start();
    let guard = proxied(&server, |builder| builder.request_timeout(PATIENCE))
        .multi(["a", "b"])
        .lock()?;
    server.proxy().delay(Direction::Replies, ms(300));
    guard.unlock()
}

#[test]
fn a_wait_that_runs_out_is_busy_even_if_its_last_request_is_not_answered() {
    let server = Server::start();
    let _rival = rival(&direct(&server).mutex("a"));
    let lock = proxied(&server, usual).mutex("a");
    let leaving = server.proxy().on(wire::release, Action::DropRequest);
    assert_eq!(kind(lock.try_lock_for(BRIEF)), Busy);
    leaving.wait();
}

#[test]
fn a_late_forget_spares_the_record_of_the_next_thread_in_line() -> Result<()> {
    use std::io::{Read, Write};

    let server = Server::start();
    let client = proxied(&server, |builder| {
        builder.turn(secs(1)).request_timeout(PATIENCE)
    });
    let once = client.once("k", secs(600));
    once.forget()?;
    let (keep, kept) = crossbeam_channel::unbounded();
    let is_forget =
        move |it: &[u8]| fixture::contains("record:")(it) && keep.send(it.to_vec()).is_ok();
    let forget = server.proxy().on(is_forget, Action::HoldReply);
    let (first, next, late) = (once.clone(), once.clone(), kept);
    let forgetting = task(move || first.forget());
    forget.wait();
    // A third thread keeps the grant, if it is passed on, until the copy has landed.
    let running = task(move || next.run(|_| Ok::<_, Error>("newer")).map(drop)).blocked();
    let (lock, port) = (client.mutex("leasehold:once:k"), server.port());
    let landing = task(move || {
        lock.lock()?.run(|_| {
            let mut stream = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream.write_all(&late.recv().unwrap()).unwrap();
            stream.read_exact(&mut [0]).unwrap();
            Result::Ok(())
        })
    });
    let landing = landing.blocked();
    forget.release();
    forgetting.join().and(running.join()).and(landing.join())?;
    assert_eq!(once.peek()?.as_deref(), Some(&b"newer"[..]));
    Ok(())
}

#[test]
fn an_extension_that_lands_after_the_release_does_not_lengthen_a_min_hold() -> Result<()> {
    let server = Server::start();
    let (client, min_hold) = (proxied(&server, usual), secs(60));
    let guards = [
        client.mutex("a").min_hold(min_hold).lock()?,
        client.rw_lock("b").min_hold(min_hold).write()?,
    ];
    for guard in guards {
        let name = guard.name().to_owned();
        guard.extend_to(ms(1))?;
        let late = server
            .proxy()
            .on(fixture::contains("\r\n6061"), Action::HoldRequest);
        assert_eq!(kind(guard.extend_to(secs(600))), Unavailable);
        guard.unlock()?;
        let before = server.calls("evalsha");
        late.release();
        eventually("the extension to land", || server.calls("evalsha") > before);
        assert!(time_left(&server, &name) <= min_hold + SLACK, "{name}");
    }
    Ok(())
}
