//! A server that restarts from a stale snapshot.

use fixture::{Action, Direction, contains};

use super::*;

#[test]
fn a_marker_that_a_snapshot_brings_back_shows_the_restart_to_a_newcomer() {
    let server = Server::start();
    drop(direct(&server));
    server.query::<()>(&["SAVE"]);
    server.restart_from_snapshot();
    fails(
        direct(&server).mutex("a").try_lock(),
        Unavailable,
        HELD_BACK,
    );
}

#[test]
fn holders_displace_those_that_a_stale_snapshot_brings_back() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let stale = hold_every_kind(&client)?;
    let stale_writer = client.rw_lock("turned").write()?;
    server.query::<()>(&["SAVE"]);
    drop((stale, stale_writer));
    let holds = hold_every_kind(&client)?;
    let reader = client.rw_lock("turned").read()?;
    server.restart_from_snapshot();
    await_reclaims(&client, holds.len() as u64 + 1);
    assert_eq!(client.stats().lost, 0);
    reader.unlock()?;
    drop(holds);
    // A stale reader or permit cannot be told from a live one, and expires by itself.
    assert_eq!(lock_keys(&server), ["permits", "read"]);
    Ok(())
}

#[test]
fn a_writer_that_has_become_a_reader_comes_back_as_one() -> Result<()> {
    for has_snapshot in [false, true] {
        let server = Server::start();
        let (client, other) = (direct(&server), direct(&server));
        let lock = client.rw_lock("a");
        let (writer, reader) = (lock.write()?, lock.read()?);
        server.query::<()>(&["SAVE"]);
        writer.unlock()?;
        let second = other.rw_lock("a");
        let second = elsewhere(|| second.read().map(|guard| guard.fencing_token()));
        assert!(second? > reader.fencing_token());
        if has_snapshot {
            server.restart_from_snapshot()
        } else {
            server.restart()
        }
        eventually("the reader to be one again", || {
            server
                .query::<Option<f64>>(&["ZSCORE", "a", "read"])
                .is_some()
        });
        reader.unlock()?;
    }
    Ok(())
}

/// Takes a share of "a", as the kind of lock whose waiters have this line.
fn shared(client: &Client, line: &str) -> Result<Box<dyn leasehold::Held>> {
    Ok(match line {
        "readers-rw" => Box::new(client.rw_lock("a").read()?),
        _ => Box::new(client.semaphore("a", 3).acquire()?),
    })
}

/// Gives the holders of "a" the tickets that they had while they waited, and gives those keys.
fn put_in_line(server: &Server, line: &str) -> [String; 2] {
    let tickets = format!("tickets-{}", line.split_once('-').unwrap().1);
    let keys = [line, &tickets].map(|part| helper_key(server, part));
    let holders = server.query::<Vec<String>>(&["ZRANGEBYSCORE", "a", "0", "+inf"]);
    let expiry = (std::time::UNIX_EPOCH.elapsed().unwrap() + secs(10)).as_millis();
    for holder in &holders {
        server.query::<()>(&["ZADD", &keys[0], "1", holder]);
        server.query::<()>(&["ZADD", &keys[1], &expiry.to_string(), holder]);
    }
    keys
}

#[test]
fn a_ticket_that_comes_back_neither_shortens_its_holders_lease_nor_counts_it_twice() -> Result<()> {
    for line in ["readers-rw", "queue-3"] {
        let server = Server::start();
        let client = direct(&server);
        let hold = shared(&client, line)?;
        put_in_line(&server, line);
        // Another caller's script lets in whoever has a ticket.
        elsewhere(|| shared(&client, line).map(drop))?;
        assert!(time_left(&server, "a") >= hold.remaining(), "{line}");
        drop(hold);
        assert!(!exists(&server, "a"), "{line}");
    }
    Ok(())
}

/// Release 0.2.0 would let such a holder in a second time.
#[test]
fn a_holder_that_reclaims_gives_up_the_ticket_that_a_snapshot_brings_back() -> Result<()> {
    for line in ["readers-rw", "queue-3"] {
        let server = Server::start();
        let client = direct(&server);
        let hold = shared(&client, line)?;
        let keys = put_in_line(&server, line);
        // In one pipeline, so that the holder never finds its key gone.
        let mut without_key = fixture::redis::pipe();
        without_key
            .rename("a", "aside")
            .cmd("SAVE")
            .rename("aside", "a");
        without_key.exec(&mut server.connection()).unwrap();
        server.restart_from_snapshot();
        await_reclaims(&client, 1);
        assert!(hold.is_held() && !keys.iter().any(|it| exists(&server, it)));
    }
    Ok(())
}

#[test]
fn an_extension_that_a_snapshot_lacks_is_written_again() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let holds = [
        client.mutex("a").fixed_lease(secs(60)).lock()?,
        client.rw_lock("b").lease(secs(60)).write()?,
    ];
    server.query::<()>(&["SAVE"]);
    holds.iter().try_for_each(|it| it.extend_to(secs(600)))?;
    server.restart_from_snapshot();
    for hold in &holds {
        eventually("the key to outlast its holder", || {
            time_left(&server, hold.name()) >= hold.remaining()
        });
        assert!(hold.is_held());
    }
    Ok(())
}

#[test]
fn a_writer_whose_downgrade_got_no_reply_comes_back_as_a_reader() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let lock = client.rw_lock("a");
    let (writer, reader) = (lock.write()?, lock.read()?);
    server.proxy().black_hole(Direction::Replies);
    assert_eq!(kind(writer.unlock()), Unavailable);
    server.restart();
    server.proxy().heal();
    await_reclaims(&client, 1);
    assert!(
        server
            .query::<Option<f64>>(&["ZSCORE", "a", "read"])
            .is_some()
    );
    reader.unlock()
}

#[test]
fn an_extension_whose_reply_outlasts_the_server_is_written_again() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| builder.request_timeout(PATIENCE * 2));
    let lease = rival(&client.mutex("a").fixed_lease(secs(60)));
    server.query::<()>(&["SAVE"]);
    let reply = server.proxy().on(wire::renew, Action::HoldReply);
    let extending = task(move || lease.extend_to(secs(600)).map(|()| lease));
    reply.wait();
    server.restart_from_snapshot();
    eventually("the extension to be back", || {
        time_left(&server, "a") > secs(500)
    });
    reply.release();
    extending.join()?.release()
}

#[test]
fn a_waiter_that_a_stale_ticket_has_let_in_gives_way_to_the_holder() -> Result<()> {
    for (line, kind, policy) in [
        ("queue-rw", "write", "noeviction"),
        ("queue-1", "permits:1", "volatile-lru"),
    ] {
        let server = Server::start_with(&["--maxmemory", "1gb", "--maxmemory-policy", policy]);
        let client = proxied(&server, usual);
        let hold: Box<dyn leasehold::Held> = match kind {
            "write" => Box::new(client.rw_lock("a").write()?),
            _ => Box::new(client.semaphore("a", 1).acquire()?),
        };
        let [queue, tickets] = put_in_line(&server, line);
        server.proxy().refuse();
        server.restart();
        // Any release that comes before the reclaim runs `admit`.
        server.query::<()>(&["ZADD", &queue, "1", "1 id=ab"]);
        server.query::<()>(&["ZADD", &tickets, "9000000000000", "1 id=ab"]);
        let script = [
            include_str!("../../../src/wire/lua/common.lua"),
            include_str!("../../../src/wire/lua/shared/common.lua"),
            "load() admit()",
        ];
        let private = "p".repeat(40);
        server.query::<()>(&[
            "EVAL",
            &script.concat(),
            "5",
            "a",
            &queue,
            "readers",
            &tickets,
            &private,
            "1",
            kind,
        ]);
        assert!(exists(&server, "a"));
        server.proxy().heal();
        eventually("the holder to hear", || {
            client.stats().reclaimed > 0 || !hold.is_held()
        });
        let waiter = server.query::<Option<f64>>(&["ZSCORE", "a", "1 id=ab"]);
        assert!(hold.is_held() && waiter.is_none(), "{kind}");
    }
    Ok(())
}

/// Otherwise it would look like a holder of the new life, and so outrank the others that reclaim.
#[test]
fn a_holder_that_its_own_stale_ticket_has_let_in_still_reclaims() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let permit = client.semaphore("a", 2).lease(secs(600)).acquire()?;
    let [holder]: [String; 1] = server.query(&["ZRANGEBYSCORE", "a", "0", "+inf"]);
    let [since]: [String; 1] = server.query(&["ZRANGE", "a", "0", "0"]);
    let entered = || server.query::<f64>(&["ZSCORE", "a", &since]);
    let before = entered();
    server.proxy().refuse();
    server.restart();
    let now = format!("-{}", std::time::UNIX_EPOCH.elapsed().unwrap().as_millis());
    server.query::<()>(&[
        "ZADD",
        "a",
        "-1",
        "permits:2",
        &now,
        &since,
        "9000000000000.5",
        &holder,
    ]);
    server.proxy().heal();
    await_reclaims(&client, 1);
    assert_eq!(entered(), before);
    permit.release()
}

#[test]
fn a_downgrade_that_a_renewal_overtakes_still_lets_the_waiting_readers_in() -> Result<()> {
    let server = Server::start();
    let lock = proxied(&server, |it| it.request_timeout(PATIENCE))
        .rw_lock("a")
        .lease(LEASE / 2);
    let (writer, reader) = (lock.write()?, lock.read()?);
    let [first, second] = [(); 2].map(|()| direct(&server).rw_lock("a"));
    let next_writer = task(move || first.write().map(drop));
    await_blocked(&server, 1);
    let next_reader = task(move || second.read().map(drop));
    await_blocked(&server, 2);
    let downgrade = server.proxy().on(contains("queue-rw"), Action::HoldRequest);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually("a renewal to store the mode", || {
                server
                    .query::<Option<f64>>(&["ZSCORE", "a", "read"])
                    .is_some()
            });
            downgrade.release();
        });
        writer.unlock()
    })?;
    next_reader.join()?;
    reader.unlock().and(next_writer.join())
}
