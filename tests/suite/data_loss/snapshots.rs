//! A server that restarts from a stale snapshot.

use fixture::{Direction, Rule};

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
        server.query::<()>(&["RENAME", "a", "aside"]);
        server.query::<()>(&["SAVE"]);
        server.query::<()>(&["RENAME", "aside", "a"]);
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
fn a_waiter_that_a_stale_ticket_has_let_in_gives_way_to_the_holder() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let guard = client.rw_lock("a").write()?;
    // The waiter enters just before the reclaim, whose last argument is when the server's life began.
    server.proxy().add(Rule::in_scripts(
        "if command == 'ZREM' and KEYS[6] and #ARGV == 6 and redis.call('EXISTS', 'a') == 0 then
           local now = redis.call('TIME')[1] * 1000
           local since = string.format('-%.0f', math.max(math.floor(ARGV[6] / 1000), now - 100))
           local expiry = string.format('%.0f', now + 60000)
           redis.call('ZADD', 'a', -1, 'write', expiry, '1 id=ab', since, 'since ab')
         end",
    ));
    server.restart();
    eventually("the holder to hear", || {
        client.stats().reclaimed > 0 || !guard.is_held()
    });
    guard.unlock()
}
