//! Notices from the server: they make a removal known at once, and nothing depends on them.

use fixture::{Rule, contains};
use leasehold::Format;

use crate::restrictions::{add_user, as_user, documented_acl};
use crate::support::*;

/// No renewal, and no expiry, comes within a test.
const LONG: Duration = secs(600);

const FORMATS: [Format; 5] = [
    Format::Plain,
    Format::OwnerJson,
    Format::QuotedOwnerJson,
    Format::Redisson,
    Format::Timestamp,
];

fn tracked_keys(server: &Server) -> usize {
    let stats: fixture::redis::InfoDict = server.query(&["INFO", "stats"]);
    stats.get("tracking_total_keys").unwrap()
}

#[track_caller]
fn await_tracking(server: &Server) {
    eventually("a key to be tracked", || tracked_keys(server) > 0);
}

/// Takes away a waiter's own checks, which come first in their requests. The watcher's do not.
fn stall_own_checks(server: &Server) -> fixture::Trap {
    let is_check =
        |request: &[u8]| contains("\r\ncheck\r\n")(request) || contains("\r\nrace\r\n")(request);
    let is_own = move |request: &[u8]| is_check(request) && !contains("EXISTS")(request);
    server.proxy().on(is_own, Action::DropRequest)
}

#[test]
fn a_holder_learns_of_a_removal_long_before_its_renewal() -> Result<()> {
    type Removal = fn(&Server, Format);
    let removals: [Removal; 3] = [
        |server, _| server.query(&["DEL", "a"]),
        |server, _| server.query(&["FLUSHALL"]),
        |server, format| {
            let lock = direct(server).mutex("a").format(format);
            assert!(lock.force_unlock().unwrap());
            rival(&lock).leave_to_expire().unwrap();
        },
    ];
    for (format, remove) in FORMATS
        .into_iter()
        .flat_map(|it| removals.map(|remove| (it, remove)))
    {
        let server = Server::start();
        let guard = direct(&server)
            .mutex("a")
            .format(format)
            .lease(LONG)
            .lock()?;
        await_tracking(&server);
        remove(&server, format);
        await_end(&guard.watch());
        fails(guard.unlock(), Lost, "its key is gone");
    }
    let server = Server::start();
    let (reading, permit) = (
        direct(&server).rw_lock("a").lease(LONG).read()?,
        direct(&server)
            .semaphore("b", 3)
            .many(2)
            .lease(LONG)
            .acquire()?,
    );
    eventually("both to be tracked", || tracked_keys(&server) == 2);
    server.query::<()>(&["DEL", "a", "b"]);
    [reading.watch(), permit.watch()].iter().for_each(await_end);
    Ok(())
}

#[test]
fn a_watched_hold_that_is_sound_causes_no_renewal() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let hold = |format| {
        client
            .mutex(format!("{format:?}"))
            .format(format)
            .lease(LONG)
            .lock()
    };
    let guards: Vec<_> = FORMATS.into_iter().map(hold).collect::<Result<_>>()?;
    let permit = client.semaphore("a", 3).lease(LONG).acquire()?;
    eventually("all to be tracked", || tracked_keys(&server) >= 6);
    guards.iter().try_for_each(|guard| guard.extend_to(LONG))?;
    let before = server.calls("evalsha");
    outlasts(&permit.watch(), secs(1));
    assert_eq!(server.calls("evalsha"), before);
    Ok(())
}

#[test]
fn at_most_a_thousand_holds_are_watched() -> Result<()> {
    let server = Server::start();
    let guard = direct(&server)
        .multi((0..1100).map(|it| it.to_string()))
        .lease(LONG)
        .lock()?;
    eventually("the holds to be tracked", || tracked_keys(&server) >= 1000);
    outlasts(&guard.watch(), secs(1));
    assert_eq!(tracked_keys(&server), 1000);
    Ok(())
}

#[test]
fn a_removal_while_the_watchers_connection_is_down_is_still_seen() -> Result<()> {
    for action in [Action::CutBeforeRequest, Action::DropReply] {
        let server = Server::start();
        let guard = proxied(&server, usual).mutex("a").lease(LONG).lock()?;
        await_tracking(&server);
        let look = server.proxy().on(contains("GETRANGE"), action);
        guard.extend_to(LONG)?;
        look.wait();
        server.query::<()>(&["DEL", "a"]);
        await_end(&guard.watch());
    }
    Ok(())
}

#[test]
fn a_parked_waiter_needs_no_check_of_its_own_to_follow_a_removal() -> Result<()> {
    let holders: [(Format, &[&str]); 3] = [
        (Format::Plain, &["SET", "a", "theirs"]),
        (Format::Plain, &["SET", "a", "leasehold/1 id=0 since=1"]),
        (Format::Redisson, &["HSET", "a", "uuid:1", "1"]),
    ];
    for (format, hold) in holders {
        let server = Server::start();
        let lock = proxied(&server, usual).mutex("a").format(format);
        server.query::<()>(hold);
        let _checks = stall_own_checks(&server);
        let _waiter = waiter(&lock);
        await_blocked(&server, 1);
        await_tracking(&server);
        server.query::<()>(&["DEL", "a"]);
        // The waiter's thread may be stuck in its stalled check, so this asks only the server.
        eventually("its BLPOP to end", || server.calls("rpush") > 0);
    }
    let server = Server::start();
    let ours = proxied(&server, |it| it.request_timeout(PATIENCE * 2)).rw_lock("a");
    let (_writing, _checks) = (
        direct(&server).rw_lock("a").lease(LONG).write()?,
        stall_own_checks(&server),
    );
    let _writer = task(move || ours.write().map(drop)).blocked();
    server.query::<()>(&["DEL", "a"]);
    eventually("its BLPOP to end", || server.calls("rpush") > 0);
    Ok(())
}

#[test]
fn a_hand_over_that_never_happens_holds_up_no_waiter() -> Result<()> {
    for has_baton in [true, false] {
        let server = Server::start();
        let lock = proxied(&server, |it| it.request_timeout(PATIENCE * 2)).mutex("a");
        server.query::<()>(&["SET", "a", "theirs"]);
        let (_checks, _waiter) = (stall_own_checks(&server), waiter(&lock));
        await_blocked(&server, 1);
        await_tracking(&server);
        // As a release leaves it, just before another library's client takes the lock.
        let line = server
            .keys()
            .into_iter()
            .find(|key| key.ends_with(":line:a"))
            .unwrap();
        let (seconds, _): (u64, u64) = server.query(&["TIME"]);
        let until = (seconds + if has_baton { 600 } else { 2 }) * 1000;
        server.query::<()>(&["HSET", &line, "handover", &until.to_string()]);
        if has_baton {
            server.query::<()>(&["RPUSH", &line.replace(":line:", ":signal:"), "baton"]);
            eventually("the mark to go", || {
                !server.query::<bool>(&["HEXISTS", &line, "handover"])
            });
        } else {
            server.query::<()>(&["DEL", "a"]);
            // An idle watcher looks again after 10 s in any case.
            within(secs(2) + SLACK, || {
                eventually("its BLPOP to end", || server.calls("rpush") > 0)
            });
        }
    }
    Ok(())
}

#[test]
fn the_watcher_does_not_keep_a_stuck_waiters_grant_alive() -> Result<()> {
    let server = Server::start();
    let (guard, ours) = (
        direct(&server).mutex("a").lease(LONG).lock()?,
        proxied(&server, usual),
    );
    let (tell, stuck) = crossbeam_channel::bounded(0);
    let waiter = std::thread::spawn(move || {
        // The logger blocks on the line that says that this thread is waiting.
        logs::on_wait(tell);
        ours.mutex("a").lock().map(drop)
    });
    await_blocked(&server, 1);
    eventually("the watcher's check", || server.proxy().seen("EXISTS") > 0);
    drop(guard);
    direct(&server)
        .mutex("a")
        .try_lock_for(PATIENCE)?
        .unlock()?;
    drop(stuck);
    waiter.join().unwrap()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_waiter_behind_a_foreign_holder_sends_under_three_requests_a_second() -> Result<()> {
    let holders: [(Format, &[&str]); 2] = [
        (Format::Plain, &["SET", "a", "theirs"]),
        (Format::Redisson, &["HSET", "a", "uuid:1", "1"]),
    ];
    for (format, hold) in holders {
        let server = Server::start();
        server.query::<()>(hold);
        let waiter = waiter(&proxied(&server, usual).mutex("a").format(format));
        await_tracking(&server);
        let (before, started) = (server.proxy().requests(), Instant::now());
        waiter.stays_blocked_for(secs(3));
        let sent = server.proxy().requests() - before;
        assert!(sent < 3 * started.elapsed().as_secs(), "{sent}");
        server.query::<()>(&["DEL", "a"]);
        waiter.join()?;
    }
    Ok(())
}

#[test]
fn a_server_that_agrees_to_track_and_tells_nothing_delays_no_waiter_for_long() -> Result<()> {
    for connections in [0, 1] {
        let server = Server::start();
        server.proxy().add(Rule::raw("CLIENT", b"+OK\r\n"));
        server.query::<()>(&["SET", "a", "theirs"]);
        let client = proxied(&server, |it| it.max_waiting_connections(connections));
        let waiter = waiter(&client.mutex("a"));
        eventually("tracking to seem on", || server.proxy().seen("CLIENT") > 0);
        waiter.stays_blocked_for(BRIEF);
        server.query::<()>(&["DEL", "a"]);
        within(secs(1) + SLACK, || waiter.join())?;
    }
    Ok(())
}

#[test]
fn two_more_rights_turn_tracking_on() -> Result<()> {
    let server = Server::start();
    add_user(
        &server,
        &[
            &documented_acl()[..],
            &["+client|tracking", "+client|caching"],
        ]
        .concat(),
    );
    let guard = as_user(Client::builder(server.url()))
        .build()?
        .mutex("a")
        .lease(LONG)
        .lock()?;
    await_tracking(&server);
    server.query::<()>(&["DEL", "app:a"]);
    await_end(&guard.watch());
    Ok(())
}

#[test]
fn the_documented_acl_serves_waiters_that_have_no_connection() -> Result<()> {
    let server = Server::start();
    add_user(&server, &documented_acl());
    crate::restrictions::use_everything(
        &as_user(Client::builder(server.url())).max_waiting_connections(0),
    )?;
    let refusals = format!(
        "{:?}",
        server.query::<fixture::redis::Value>(&["ACL", "LOG", "128"])
    );
    let looks = ["getrange", "exists", "hget", "zscore", "zrange"];
    assert!(
        !looks.iter().any(|command| refusals.contains(command)),
        "{refusals}"
    );
    Ok(())
}

#[test]
fn finished_holds_and_waits_leave_no_key_tracked() -> Result<()> {
    let server = Server::start();
    let (ours, theirs) = (direct(&server), direct(&server));
    for name in ["a", "b", "c"] {
        let guard = theirs.mutex(name).lease(LONG).lock()?;
        await_tracking(&server);
        let (checks, lock) = (server.calls("evalsha"), ours.mutex(name));
        let waiter = task(move || lock.lock()?.leave_to_expire()).blocked();
        eventually("the watcher's check", || {
            server.calls("evalsha") > checks + 1
        });
        assert_eq!(tracked_keys(&server), 1);
        drop(guard);
        waiter.join()?;
        // A look may be on its way, and the key is tracked until it is next written.
        eventually("no key to be tracked", || {
            server.query::<()>(&["PEXPIRE", name, "600000"]);
            tracked_keys(&server) == 0
        });
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_holders_watch_follows_its_slot_without_waiting_for_a_renewal() -> Result<()> {
    let cluster = fixture::Cluster::launch(&fixture::Setup {
        failure_timeout: PATIENCE,
        proxied: true,
        ..Default::default()
    });
    let guard = Client::connect(cluster.url())?
        .mutex("a")
        .lease(LONG)
        .lock()?;
    let source = cluster.primary_of("a");
    await_tracking(source);
    let others = cluster.servers().iter().filter(|it| *it != source);
    let refuse = |it: &Server| {
        it.proxy()
            .add(Rule::refuse("EVALSHA", "LOADING the dataset"))
    };
    let rules = Vec::from_iter(others.map(|server| (server, refuse(server))));

    let target = cluster.move_slot("a");
    await_tracking(target);
    (rules.into_iter()).for_each(|(server, rule)| server.proxy().remove(rule));
    target.query::<()>(&["DEL", "a"]);
    await_end(&guard.watch());
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_server_that_closes_idle_connections_closes_the_watchers_only_once() -> Result<()> {
    let server = Server::start_with(&["--timeout", "1"]);
    let guard = proxied(&server, usual).mutex("a").lease(LONG).lock()?;
    let openings = || server.calls("hello") / 2;
    eventually("the connection to be replaced", || openings() >= 2);
    outlasts(&guard.watch(), secs(5));
    // A busy machine can be late with a heartbeat, though hardly twice.
    assert!(openings() <= 3, "{}", openings());
    server.query::<()>(&["DEL", "a"]);
    await_end(&guard.watch());
    Ok(())
}
