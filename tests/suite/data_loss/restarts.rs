//! A server that restarts empty.

use fixture::{Action, Rule, contains};
use leasehold::EventKind;

use super::*;

#[test]
fn every_kind_of_holder_keeps_its_lock_through_restart_after_restart() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let (holds, keys) = (hold_every_kind(&client)?, lock_keys(&server));
    for restarts in 1..=3 {
        server.restart();
        await_reclaims(&client, restarts * holds.len() as u64);
        assert_eq!(lock_keys(&server), keys);
    }
    assert!(holds.iter().all(|hold| hold.is_held()));
    assert_eq!(
        client.mutex("plain").holder()?.unwrap().pid(),
        Some(std::process::id())
    );
    drop(holds);
    assert!(lock_keys(&server).is_empty());
    assert_eq!(client.stats().lost, 0);
    Ok(())
}

#[test]
fn a_waiter_goes_on_waiting_and_follows_the_release_with_a_greater_token() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let guard = client.mutex("a").lock()?;
    let other = Client::builder(server.url())
        .outage_timeout(secs(5))
        .build()?;
    let waiter = waiter(&other.mutex("a").lease(secs(7)));
    await_blocked(&server, 1);
    server.restart();
    await_reclaims(&client, 1);
    // It parks again only when grants may begin, which is after its `outage_timeout`.
    await_blocked(&server, 1);
    let token = guard.fencing_token();
    guard.unlock()?;
    assert!(waiter.join()? > token);
    assert_eq!(other.stats().held_back, 1);
    Ok(())
}

#[test]
fn no_rival_enters_beside_a_holder_that_is_cut_off() -> Result<()> {
    let server = Server::start();
    let holder = rival(&proxied(&server, usual).mutex("a").lease(LEASE));
    let lock = direct(&server).mutex("a").lease(LEASE);
    server.proxy().refuse();
    server.restart();
    await_held_back(&lock);
    // A client that never knew the server hears of the loss from the marker.
    let newcomer = direct(&server).mutex("a").lease(LEASE);
    let rivals = [&lock, &newcomer].map(|lock| rival_of(&holder, lock));
    for rival in rivals {
        assert!(!rival.join()?);
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_replacement_that_started_while_the_old_server_answered_is_held_back() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, usual).mutex("a").lease(LEASE);
    let cut_off = fixture::Proxy::start(server.port());
    let holder = rival(&Client::connect(cut_off.url())?.mutex("a").lease(LEASE));
    // As in a rolling update, it has been up for over a lease when the address first leads to it.
    outlasts(&holder.watch(), LEASE + secs(2));
    holder.extend_to(LEASE)?;
    assert!(is_busy(&lock));
    cut_off.refuse();
    let uptime = (LEASE.as_secs() + 1).to_string();
    (server.proxy()).add(Rule::info_field("uptime_in_seconds", Some(&uptime)));
    server.restart();
    assert!(!rival_of(&holder, &lock).join()?);
    Ok(())
}

fn settles_from_when_it_first_answers(uptime: &str, flag: &str) -> Result<()> {
    let server = Server::start();
    server.restart();
    for (field, value) in [("uptime_in_seconds", uptime), (flag, "1")] {
        server.proxy().add(Rule::info_field(field, Some(value)));
    }
    let began = Instant::now();
    proxied(&server, usual).mutex("a").lock()?.unlock()?;
    assert!(began.elapsed() >= secs(1));
    Ok(())
}

#[test]
fn a_server_that_is_met_while_it_loads_settles_from_when_it_first_answers() -> Result<()> {
    settles_from_when_it_first_answers("10", "loading")
}

/// It refuses every key for 2 s, so nobody can have told of the restart before then.
#[test]
fn a_cluster_node_that_has_restarted_settles_from_when_it_first_answers() -> Result<()> {
    settles_from_when_it_first_answers("3", "cluster_enabled")
}

#[test]
fn an_idle_client_tells_a_newcomer_of_the_restart() {
    let server = Server::start();
    let _idle = direct(&server);
    server.restart();
    eventually("the idle client to write the marker", || {
        exists(&server, fixture::MARKER)
    });
    let lock = direct(&server).mutex("a");
    fails(lock.try_lock(), Unavailable, "may have lost locks");
    fails(lock.try_lock_for(SHORT), Unavailable, HELD_BACK);
}

#[test]
fn a_holder_that_comes_back_after_a_rival_has_been_in_is_told() -> Result<()> {
    let server = Server::start();
    let guard = proxied(&server, usual).mutex("a").lock()?;
    let lock = direct(&server).mutex("a").lease(SHORT * 2);
    server.proxy().refuse();
    server.restart();
    // Its lease is shorter than the holder's, so it does not wait long enough.
    rival(&lock).release()?;
    server.proxy().heal();
    await_end(&guard.watch());
    fails(guard.unlock(), Lost, "key is gone");
    Ok(())
}

#[test]
fn a_key_that_is_removed_after_it_was_reclaimed_stays_lost() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let guard = client.mutex("a").lease(LEASE).lock()?;
    server.restart();
    await_reclaims(&client, 1);
    // The reclaim began with a renewal that was sent before the restart was noticed.
    guard.extend_to(LEASE)?;
    server.query::<()>(&["FLUSHALL"]);
    await_end(&guard.watch());
    assert!(!exists(&server, "a"));
    Ok(())
}

#[test]
fn a_release_straight_after_a_restart_is_no_loss_and_keeps_its_min_hold() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let guards = [
        client.mutex("a").lock()?,
        client.mutex("b").min_hold(secs(60)).lock()?,
    ];
    server.proxy().refuse();
    server.restart();
    server.proxy().heal();
    eventually("the server to be reached", || {
        client.mutex("c").holder().is_ok()
    });
    guards.into_iter().try_for_each(|guard| guard.unlock())?;
    assert_eq!(lock_keys(&server), ["b"]);
    Ok(())
}

#[test]
fn a_release_is_no_loss_if_the_undoing_of_a_reclaim_overtakes_it() -> Result<()> {
    let server = Server::start();
    let lease = rival(&proxied(&server, |it| it.request_timeout(PATIENCE)).mutex("a"));
    let token = format!("\n{0}\r\n$16\r\n{0}\r", lease.fencing_token());
    let renewals_reclaim = server.proxy().on(contains(&token), Action::HoldRequest);
    server.restart();
    renewals_reclaim.wait();
    // Only the release that follows a reclaim asks for a tombstone.
    let own_release = server.proxy().on(
        contains("\r\n0\r\n$1\r\n0\r\n$1\r\n1\r\n"),
        Action::HoldRequest,
    );
    let release = task(move || lease.release());
    own_release.wait();
    server.query::<()>(&["DEL", "a"]);
    renewals_reclaim.release();
    renewals_reclaim.wait_for_reply();
    eventually("the reclaim to be undone", || !exists(&server, "a"));
    own_release.release();
    release.join()
}

fn a_late_reclaim_leaves_nothing(
    before_release: fn(&leasehold::Guard) -> Result<()>,
) -> Result<()> {
    let server = Server::start();
    let guard = proxied(&server, |it| it.request_timeout(PATIENCE))
        .mutex("a")
        .lock()?;
    let token = format!("\n{0}\r\n$16\r\n{0}\r", guard.fencing_token());
    let reclaim = server.proxy().on(contains(&token), Action::HoldRequest);
    server.restart();
    reclaim.wait();
    before_release(&guard)?;
    guard.unlock()?;
    // Only the tombstone can stop it now.
    server.proxy().black_hole(fixture::Direction::Replies);
    reclaim.release();
    reclaim.wait_for_reply();
    assert!(!exists(&server, "a"));
    Ok(())
}

#[test]
fn a_reclaim_that_lands_after_the_release_leaves_nothing() -> Result<()> {
    a_late_reclaim_leaves_nothing(|_| Ok(()))
}

#[test]
fn a_reclaim_that_lands_after_the_release_does_not_lengthen_a_min_hold() -> Result<()> {
    for is_shared in [false, true] {
        let (server, min_hold, lease) = (Server::start(), secs(60), secs(600));
        let client = proxied(&server, |it| it.request_timeout(PATIENCE));
        let guard = match is_shared {
            true => client
                .rw_lock("a")
                .lease(lease)
                .min_hold(min_hold)
                .write()?,
            false => client.mutex("a").lease(lease).min_hold(min_hold).lock()?,
        };
        let token = format!("\n{0}\r\n$16\r\n{0}\r", guard.fencing_token());
        let reclaim = server.proxy().on(contains(&token), Action::HoldRequest);
        server.restart();
        reclaim.wait();
        guard.extend_to(lease).and(guard.unlock())?;
        // Its reply would have the client shorten the key again.
        server.proxy().black_hole(fixture::Direction::Replies);
        reclaim.release();
        reclaim.wait_for_reply();
        assert!(time_left(&server, "a") <= min_hold + SLACK, "{is_shared}");
    }
    Ok(())
}

#[test]
fn a_reclaim_that_lands_after_another_and_the_release_leaves_nothing() -> Result<()> {
    a_late_reclaim_leaves_nothing(|guard| {
        [60, 90]
            .map(secs)
            .into_iter()
            .try_for_each(|it| guard.extend_to(it))
    })
}

#[test]
fn a_new_server_grants_after_a_short_settle_and_so_does_one_that_is_flushed() -> Result<()> {
    let server = Server::start();
    server.restart();
    for builder in [
        Client::builder(server.url())
            .lazy()
            .request_timeout(PATIENCE),
        Client::builder(server.url()),
    ] {
        let client = builder.build()?;
        within(secs(2) + SLACK, || client.mutex("a").try_lock())?.unlock()?;
        assert_eq!(client.stats().held_back, 0);
        server.query::<()>(&["FLUSHALL"]);
        client.mutex("a").try_lock()?.unlock()?;
    }
    Ok(())
}

#[test]
fn a_newcomer_waits_out_the_settle_in_which_a_slow_client_speaks_up() {
    let server = Server::start();
    let _knew = proxied(&server, usual);
    server.proxy().refuse();
    server.restart();
    let url = server.url();
    // Its second reading of the marker is kept back, so that a busy machine cannot make the other late.
    let newcomer = fixture::Proxy::start(server.port());
    let mut readings = 0;
    let is_second = move |request: &[u8]| {
        readings += usize::from(contains("EVALSHA")(request) && contains("}:server")(request));
        readings == 2
    };
    // The caller and its monitor can both make that reading. The next trap never sees what this one catches.
    let [second, third] = [is_second; 2].map(|it| newcomer.on(it, Action::HoldRequest));
    let builder =
        Client::builder(url.replace(&server.port().to_string(), &newcomer.port().to_string()));
    let lock = builder
        .lazy()
        .request_timeout(PATIENCE)
        .build()
        .unwrap()
        .mutex("a");
    let attempt = task(move || lock.try_lock().map(drop));
    second.wait();
    server.proxy().heal();
    eventually("the loss to be written", || {
        !server
            .query::<String>(&["GET", fixture::MARKER])
            .ends_with(" 0")
    });
    second.release();
    third.release();
    fails(attempt.join(), Unavailable, "may have lost locks");
}

#[test]
fn a_server_that_is_trusted_to_persist_grants_at_once_after_a_restart() -> Result<()> {
    let server = Server::start_with(&["--appendonly", "yes", "--appendfsync", "always"]);
    let client = Client::builder(server.url()).trust_persistence().build()?;
    let guard = client.mutex("a").lock()?;
    server.restart();
    client.mutex("b").lock()?.unlock()?;
    assert_eq!(client.stats().held_back, 0);
    guard.unlock()
}

#[test]
fn hang_ups_on_info_during_a_restart_do_not_hide_it() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let guard = client.mutex("a").lock()?;
    server.proxy().add(Rule::hang_up("INFO").times(2));
    server.restart();
    eventually("a reclaim or a loss", || {
        client.stats().reclaimed > 0 || !guard.is_held()
    });
    guard.unlock()
}

#[test]
fn a_leader_stays_the_only_one() -> Result<()> {
    let server = Server::start();
    let (clients, stop) = ([direct(&server), direct(&server)], Cancel::new());
    let (tell, terms) = crossbeam_channel::unbounded();
    let campaigns = clients.each_ref().map(|client| {
        let (election, tell) = (
            client.election("a").lease(LEASE).cancel_on(&stop),
            tell.clone(),
        );
        task(move || {
            election.run(|term| drop((tell.send(term.clone()), term.wait_for_end(Duration::MAX))))
        })
    });
    let term = terms.recv_timeout(PATIENCE).unwrap();
    await_blocked(&server, 1);
    server.restart();
    // The standby parks again once grants may begin.
    await_blocked(&server, 1);
    assert!(term.is_leader() && terms.is_empty());
    stop.cancel();
    campaigns.into_iter().try_for_each(Task::join)
}

#[test]
fn the_observer_and_the_log_show_a_restart() {
    process::alone(|| show_a_restart().unwrap());
}

fn show_a_restart() -> Result<()> {
    let (server, logs) = (Server::start(), logs::Logs::capture());
    let (tell, events) = crossbeam_channel::unbounded();
    let client = Client::builder(server.url())
        .observer(move |event| drop(tell.send(event.clone())))
        .build()?;
    let _guard = client.mutex("a").lock()?;
    server.restart();
    await_reclaims(&client, 1);
    await_held_back(&client.mutex("b"));
    let mut events = std::iter::from_fn(|| events.recv_timeout(PATIENCE).ok());
    assert_eq!(
        events
            .find(|it| it.kind() == EventKind::Reclaimed)
            .unwrap()
            .name(),
        "a"
    );
    assert!(
        events
            .find(|it| it.kind() == EventKind::HeldBack)
            .unwrap()
            .duration()
            <= secs(30)
    );
    let has_logged =
        |words: &str| logs.count(log::Level::Warn, &format!(":{} {words}", server.port())) == 1;
    eventually("two warnings", || {
        has_logged("has restarted") && has_logged("may have lost locks")
    });
    Ok(())
}

#[test]
fn a_proxy_that_answers_for_several_servers_holds_nothing_back_for_long() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    for process in ["other", "third", "other"] {
        let rules = [("run_id", process), ("uptime_in_seconds", "86400")];
        let rules =
            rules.map(|(field, value)| server.proxy().add(Rule::info_field(field, Some(value))));
        server.proxy().cut();
        eventually("a new connection", || client.mutex("a").holder().is_ok());
        rules
            .into_iter()
            .for_each(|rule| server.proxy().remove(rule));
    }
    client.mutex("a").try_lock()?.unlock()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_hundred_thousand_locks_are_all_reclaimed() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let take = |number| {
        client
            .mutex(format!("a{number}"))
            .lease(secs(300))
            .acquire_as("x")
    };
    let leases = in_parallel(20, |thread| {
        (0..5000)
            .map(|it| take(thread * 5000 + it))
            .collect::<Result<Vec<_>>>()
    });
    let leases = leases.into_iter().collect::<Result<Vec<_>>>()?;
    server.restart();
    // A busy machine may take long over them all, but must not stop.
    let names = Vec::from_iter((0..100_000).map(|number| format!("a{number}")));
    for count in (5000..=100_000).step_by(5000) {
        eventually("more locks to be reclaimed", || {
            server.query::<usize>(&["DBSIZE"]) >= count
        });
    }
    for chunk in names.chunks(5000) {
        let exists = Vec::from_iter(
            ["EXISTS"]
                .into_iter()
                .chain(chunk.iter().map(String::as_str)),
        );
        eventually("the last to be reclaimed", || {
            server.query::<usize>(&exists) == chunk.len()
        });
    }
    assert!(leases.iter().flatten().all(Lease::is_held));
    server.kill();
    client.shutdown(Duration::ZERO);
    std::mem::forget(leases);
    Ok(())
}

#[test]
fn a_background_release_is_answered_though_the_next_acquire_is_held_back() -> Result<()> {
    let server = Server::start();
    let client = Client::builder(server.url())
        .release_in_background()
        .build()?;
    let (guard, other) = (
        client.mutex("a").lock()?,
        client.mutex("b").lease(secs(600)),
    );
    server.restart();
    await_reclaims(&client, 1);
    await_held_back(&other);
    guard.extend_to(ms(1))?;
    drop(guard);
    fails(other.try_lock(), Unavailable, HELD_BACK);
    within(SLACK, || client.shutdown(PATIENCE));
    assert!(!exists(&server, "a"));
    Ok(())
}
