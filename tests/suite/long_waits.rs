//! What showing a wait costs, the warning of a slow one, and forgetting a run-once record.

use fixture::contains;
use log::Level;

use crate::support::knot::*;
use crate::support::logs::Logs;
use crate::support::process::alone;
use crate::support::*;

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_short_wait_is_never_shown_and_a_long_one_leaves_one_note_for_all_its_holds() -> Result<()> {
    let server = Server::start();
    let (_rival, client) = (rival(&direct(&server).mutex("a")), proxied(&server, usual));
    let shown =
        [":waiters:", ":note:"].map(|key| server.proxy().on(contains(key), Action::HoldReply));
    let holds = client
        .multi((0..300).map(|it| it.to_string()))
        .lease(secs(600));
    let guard = holds.lock()?;
    assert_eq!(kind(client.mutex("a").try_lock_for(BRIEF)), Busy);
    drop(guard);
    assert!(!shown.iter().any(|trap| trap.has_fired()));

    shown.iter().for_each(|trap| trap.release());
    let _waiting = strand(move || holds.lock(), move || client.mutex("a").lock()).pull();
    await_listed(&direct(&server).mutex("a"));
    let notes = || {
        server
            .keys()
            .iter()
            .filter(|key| key.contains(":note:"))
            .count()
    };
    eventually("one note", || notes() == 1);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_crowd_of_long_waits_costs_under_a_command_a_second_each() {
    const CROWD: usize = 800;
    let (server, cancel) = (Server::start(), Cancel::new());
    let (_rival, client) = (rival(&direct(&server).mutex("a")), direct(&server));
    let own = |index: usize| client.mutex(index.to_string()).lease(secs(600));
    let strand = |index| crossing(own(index), client.mutex("a").cancel_on(&cancel));
    let crowd = Vec::from_iter(
        Vec::from_iter((0..CROWD).map(strand))
            .into_iter()
            .map(Strand::pull),
    );
    let notes = || {
        server
            .keys()
            .iter()
            .filter(|key| key.contains(":note:"))
            .count()
    };
    eventually("every note", || notes() == CROWD);

    let commands = || {
        let info: fixture::redis::InfoDict = server.query(&["INFO", "stats"]);
        info.get::<u64>("total_commands_processed").unwrap()
    };
    let (started, before) = (Instant::now(), commands());
    crowd[0].stays_blocked_for(secs(6));
    let rate = (commands() - before) as f64 / started.elapsed().as_secs_f64();
    assert!(rate < CROWD as f64, "{rate} commands a second");
    cancel.cancel();
}

#[test]
fn a_slow_wait_logs_one_warning_that_names_the_holder() {
    alone(|| {
        let (logs, server) = (Logs::capture(), Server::start());
        let _rival = rival(&direct(&server).mutex("a").label("nightly\nreport"));
        let builder = Client::builder(server.url());
        fails(
            builder.clone().warn_after(ms(5)).build(),
            Invalid,
            "warn_after",
        );
        builder.clone().warn_after(Duration::MAX).build().unwrap();
        let waiting = waiter(&builder.warn_after(secs(1)).build().unwrap().mutex("a"));
        let warnings = || logs.count(Level::Warn, "request rival [nightly\\nreport]");
        eventually("the warning", || warnings() > 0);
        waiting.stays_blocked_for(secs(2));
        assert_eq!((warnings(), logs.count(Level::Warn, "")), (1, 1));
    });
}

#[test]
fn a_late_copy_of_a_forget_spares_a_newer_record() -> Result<()> {
    let server = Server::start();
    let once = proxied(&server, usual).once("k", secs(600));
    assert!(!once.forget()?);
    let late = server.proxy().on(contains(":record:"), Action::HoldRequest);
    assert_eq!(kind(once.forget()), Unavailable);
    once.run(|_| Ok::<_, Error>("newer"))?;
    late.release();
    late.wait_for_reply();
    assert_eq!(once.peek()?.unwrap(), b"newer");
    Ok(())
}

#[test]
fn the_simulator_can_take_and_lose_a_run_once_job() -> Result<()> {
    let client = Client::in_memory();
    let (simulator, once) = (
        client.simulator()?,
        client.once("k", secs(600)).wait(Duration::ZERO),
    );
    let rival = simulator.rival("k")?;
    assert_eq!(
        (kind(once.run(|_| Ok(""))), client.list("")?.len()),
        (Busy, 1)
    );
    drop(rival);
    let lost = once.run(|_| {
        simulator.lose("k");
        Ok("")
    });
    assert_eq!(kind(lost), Lost);
    Ok(())
}

/// After a turn, the server names the first thread until the next renewal.
#[test]
fn a_thread_that_has_passed_its_turn_on_is_not_named_as_the_holder() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| {
        builder.turn(secs(1)).request_timeout(PATIENCE)
    });
    let lock = client.mutex("a").lease(secs(600));
    // A busy machine can miss the turn, or ask only after the renewal.
    let is_turn = || {
        let (guard, next) = (
            lock.clone().label("first").lock()?,
            lock.clone().label("next"),
        );
        let ((has, has_it), (done, is_done)) = (
            crossbeam_channel::bounded(0),
            crossbeam_channel::bounded::<()>(0),
        );
        let next = task(move || next.lock().map(|_guard| (has.send(()), is_done.recv()))).blocked();
        drop(guard);
        has_it.recv().unwrap();
        assert_eq!(lock.holder()?.unwrap().label(), Some("next"));
        assert_eq!(client.list("a")?[0].label(), Some("next"));
        let is_turn = server
            .query::<String>(&["GET", "a"])
            .contains("label=first");
        drop(done);
        next.join().map(|_| is_turn)
    };
    eventually("a turn", || is_turn().unwrap());
    Ok(())
}
