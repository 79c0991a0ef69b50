//! More waiters than there are places or connections.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use fixture::Rule;

use crate::support::*;

/// More than a client keeps places for when they have no connections.
const CROWD: usize = 140;

/// A client on a server that does or does not track keys.
fn client(server: &Server, tracks: bool, settings: fn(ClientBuilder) -> ClientBuilder) -> Client {
    if !tracks {
        server
            .proxy()
            .add(Rule::refuse("CLIENT", "ERR unknown command"));
    }
    proxied(server, |builder| {
        settings(builder).request_timeout(PATIENCE)
    })
}

/// Takes every waiting connection of `client`, and leaves a crowd without any, until it is dropped.
fn idle_crowd(
    server: &Server,
    client: &Client,
    seats: usize,
) -> (Vec<Lease>, Vec<Task<Result<u64>>>) {
    let (owner, names) = (
        direct(server),
        (0..CROWD + seats).map(|name| format!("idle-{name}")),
    );
    let hold = |name| {
        owner
            .mutex(name)
            .lease(secs(600))
            .acquire_as("idle")
            .unwrap()
    };
    let held = names.clone().map(hold).collect();
    let waiters = names
        .map(|name| waiter(&client.mutex(name)).blocked())
        .collect();
    await_blocked(server, seats);
    (held, waiters)
}

fn tickets(server: &Server) -> u64 {
    let keys = server
        .keys()
        .into_iter()
        .filter(|key| key.contains(":tickets-"));
    keys.map(|key| server.query::<u64>(&["ZCARD", &key])).sum()
}

#[test]
fn a_crowd_on_one_shared_lock_keeps_a_few_places_and_is_served_in_order() -> Result<()> {
    type Take = fn(&Client) -> Result<u64>;
    type Hold = fn(&Client) -> Box<dyn Send>;
    let ways: [(Take, Hold); 2] = [
        (
            |client| Ok(client.semaphore("a", 1).acquire()?.fencing_token()),
            |client| Box::new(client.semaphore("a", 1).lease(secs(600)).acquire().unwrap()),
        ),
        (
            |client| Ok(client.rw_lock("a").write()?.fencing_token()),
            |client| {
                let (lock, (hold, held)) = (client.rw_lock("a"), crossbeam_channel::bounded(0));
                task(move || lock.write().map(|_guard| held.iter().count()));
                hold.send(()).unwrap();
                Box::new(hold)
            },
        ),
    ];
    for (take, hold) in ways {
        let server = Server::start();
        let (held, client) = (hold(&direct(&server)), direct(&server));
        let wait = |_| {
            let client = client.clone();
            task(move || take(&client)).blocked()
        };
        let waiters: Vec<_> = (0..100).map(wait).collect();
        await_blocked(&server, 8);
        assert!(tickets(&server) <= 8);
        drop(held);
        let tokens: Vec<_> = waiters.into_iter().map(Task::join).collect::<Result<_>>()?;
        // Those with places race each other to the server, but nobody is called before its turn.
        for (index, token) in tokens.iter().enumerate() {
            let overtaken = tokens[..index]
                .iter()
                .filter(|earlier| *earlier > token)
                .count();
            assert!(overtaken < 8, "{index} overtook {overtaken}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn an_idle_crowd_sends_no_acquires_and_each_waiter_is_woken() -> Result<()> {
    for tracks in [true, false] {
        let server = Server::start();
        let client = client(&server, tracks, |it| {
            it.max_waiting_connections(0).pool_size(2)
        });
        let (held, waiters) = idle_crowd(&server, &client, 0);
        // Those who came before it was a crowd give up their places at their next check.
        eventually("the marks to expire", || {
            !server.keys().iter().any(|key| key.contains(":line:"))
        });
        let count = || {
            [
                // An acquire that finds the lock busy runs this, and the listing of waiters does not.
                server.calls("lindex"),
                server.proxy().seen("GETRANGE"),
            ]
        };
        let (before, started) = (count(), Instant::now());
        waiters[0].stays_blocked_for(secs(2));
        let (after, seconds) = (count(), started.elapsed().as_secs() + 1);
        assert_eq!(after[0], before[0]);
        assert!(
            after[1] - before[1] < seconds * if tracks { 300 } else { 5000 },
            "{before:?} {after:?}"
        );
        // The pool's, renewal's and the watcher's.
        assert!(server.proxy().peak_connections() <= 2 + 1 + 1);
        drop(held);
        // Unless it is woken, each sleeps for 30 s.
        within(PATIENCE / 2, || {
            waiters.into_iter().try_for_each(|it| it.join().map(drop))
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_waiter_in_a_crowd_gets_a_lock_that_never_looks_free() {
    type Visit = fn(&Client, Duration) -> Result<()>;
    fn linger<T>(_held: T) {
        thread::sleep(ms(2));
    }
    let visits: [Visit; 3] = [
        |client, wait| client.mutex("a").try_lock_for(wait).map(linger),
        |client, wait| client.rw_lock("b").try_write_for(wait).map(linger),
        |client, wait| client.semaphore("c", 1).try_acquire_for(wait).map(linger),
    ];
    for tracks in [true, false] {
        let server = Server::start();
        let ours = client(&server, tracks, |it| it.max_waiting_connections(2));
        let _crowd = idle_crowd(&server, &ours, 2);
        for visit in visits {
            let done = AtomicBool::new(false);
            in_parallel(4, |index| {
                let theirs = direct(&server);
                while index > 0 && !done.load(SeqCst) {
                    visit(&theirs, PATIENCE).unwrap();
                }
                if index == 0 {
                    eventually("a line to form", || server.blocked_clients() == 2 + 2);
                    let outcome = (0..3).try_for_each(|_| visit(&ours, PATIENCE / 3));
                    done.store(true, SeqCst);
                    outcome.unwrap();
                }
            });
        }
    }
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_waiter_with_no_ticket_sees_a_shared_lock_gain_room() -> Result<()> {
    for tracks in [true, false] {
        let server = Server::start();
        let ours = client(&server, tracks, |it| it.max_waiting_connections(0));
        let _crowd = idle_crowd(&server, &ours, 0);
        let permit = direct(&server).semaphore("a", 2).lease(secs(600));
        let (older, _newer) = (permit.acquire()?, permit.acquire()?);
        let waiter = task(move || ours.semaphore("a", 2).acquire()).blocked();
        eventually("its first ticket to lapse", || tickets(&server) == 0);
        drop(older);
        drop(within(PATIENCE / 2, || waiter.join())?);
    }
    Ok(())
}

#[test]
fn waiters_get_free_connections_in_order_of_arrival() -> Result<()> {
    let server = Server::start();
    let (ours, theirs) = (
        client(&server, true, |it| it.max_waiting_connections(1)),
        direct(&server),
    );
    let names = ["name-0", "name-1", "name-2", "name-3", "name-4"];
    let held = names.map(|name| rival(&theirs.mutex(name)));
    let (tell, parked) = crossbeam_channel::unbounded();
    let note = move |words: &[String]| tell.send(words[2].clone()).is_err();
    server
        .proxy()
        .add(Rule::refuse("BLPOP", "ERR never").when(note));
    let waiters = names.map(|name| waiter(&ours.mutex(name)).blocked());
    for ((name, held), waiter) in names.into_iter().zip(held).zip(waiters) {
        let list = parked.recv_timeout(PATIENCE).unwrap();
        assert!(list.ends_with(name), "{list}");
        await_blocked(&server, 1);
        drop(held);
        waiter.join()?;
    }
    Ok(())
}

#[test]
fn a_waiter_that_moves_up_to_a_connection_is_passed_the_baton() -> Result<()> {
    let server = Server::start();
    let (ours, theirs) = (
        client(&server, false, |it| it.max_waiting_connections(1)),
        direct(&server),
    );
    let (a, b) = (rival(&theirs.mutex("a")), rival(&theirs.mutex("b")));
    let [first, second] = ["a", "b"].map(|name| waiter(&ours.mutex(name)).blocked());
    let is_overdue = || {
        let mut lines = server
            .keys()
            .into_iter()
            .filter(|key| key.ends_with(":line:b"));
        lines.any(|line| server.query(&["HEXISTS", &line, "overdue"]))
    };
    eventually("the lock to be kept for it", is_overdue);
    drop(a);
    first.join()?;
    await_blocked(&server, 1);
    assert!(!is_overdue());
    drop(b);
    second.join().map(drop)
}

#[test]
fn a_slow_poller_gets_in_and_does_not_hold_the_others_up() -> Result<()> {
    let server = Server::start();
    let poller = Client::builder(server.url())
        .poll_every(secs(3))
        .build()?
        .mutex("a");
    let (done, (tell, windows)) = (AtomicBool::new(false), crossbeam_channel::unbounded());
    in_parallel(4, |index| {
        let lock = direct(&server).mutex("a");
        while index > 0 && !done.load(SeqCst) {
            let _guard = lock.try_lock_for(PATIENCE).unwrap();
            for line in server.keys().iter().filter(|key| key.contains(":line:")) {
                tell.send(server.query::<Option<u64>>(&["HGET", line, "window"]))
                    .unwrap();
            }
        }
        if index == 0 {
            eventually("a line to form", || server.blocked_clients() == 2);
            let outcome = poller.try_lock_for(PATIENCE * 2 / 3);
            done.store(true, SeqCst);
            drop(outcome.unwrap());
        }
    });
    // The lock is never kept for longer than the longest pause of a poller that was passed over.
    assert!(windows.try_iter().flatten().all(|window| window <= 850));
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_full_server_is_backed_off_from_and_its_waiters_still_get_in() -> Result<()> {
    let server = Server::start();
    let (ours, theirs) = (client(&server, true, |it| it.pool_size(1)), direct(&server));
    let names: Vec<_> = (0..60).map(|name| name.to_string()).collect();
    let held: Vec<_> = names
        .iter()
        .map(|name| rival(&theirs.mutex(name).lease(secs(600))))
        .collect();
    let mut admin = server.connection();
    let mut set_limit = |limit: usize| {
        fixture::redis::cmd("CONFIG")
            .arg(("SET", "maxclients", limit))
            .exec(&mut admin)
            .unwrap();
    };
    set_limit(1);
    let waiters: Vec<_> = names
        .iter()
        .map(|name| waiter(&ours.mutex(name)).blocked())
        .collect();
    let (before, started) = (server.proxy().accepted(), Instant::now());
    waiters[0].stays_blocked_for(secs(3));
    let opened = server.proxy().accepted() - before;
    assert!(opened <= 10 * (started.elapsed().as_secs() + 1), "{opened}");
    drop(held);
    let outcome = waiters.into_iter().try_for_each(|it| it.join().map(drop));
    set_limit(100);
    outcome
}

#[test]
fn a_wait_that_is_cancelled_during_its_request_opens_no_connection() -> Result<()> {
    let server = Server::start();
    let (_guard, cancel) = (direct(&server).mutex("a").lock()?, Cancel::new());
    let lock = client(&server, true, usual).mutex("a").cancel_on(&cancel);
    let (before, reply) = (
        server.proxy().accepted(),
        server.proxy().on(wire::acquire, Action::HoldReply),
    );
    let waiter = waiter(&lock);
    reply.wait();
    cancel.cancel();
    reply.release();
    assert_eq!(kind(waiter.join()), Cancelled);
    // A release that ran out of time on a busy machine may open one.
    assert!(server.proxy().seen("BLPOP") == 0 && server.proxy().accepted() <= before + 1);
    Ok(())
}
