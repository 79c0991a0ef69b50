//! A server that restarts from a stale snapshot.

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
    let counter = server.keys().into_iter().find(|it| it.ends_with(":token"));
    let key = |part: &str| {
        counter
            .as_ref()
            .unwrap()
            .replace("token", &format!("{part}:a"))
    };
    let keys = [
        key(line),
        key(&format!("tickets-{}", line.split_once('-').unwrap().1)),
    ];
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
