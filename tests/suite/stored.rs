//! What goes over the wire and what is kept in Redis. Later releases must still pass the cases that
//! spell out stored values.

use leasehold::{Format, Mode};

use crate::support::*;

const STAMP: &str = "leasehold/1 id=000102030405060708090a0b0c0d0e0f host=h pid=4 thread=2";

#[test]
fn an_uncontended_hold_is_two_round_trips_and_reentry_is_none() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    let round_trips = |action: &dyn Fn() -> Result<()>| {
        action().unwrap();
        let before = server.proxy().requests();
        action().unwrap();
        server.proxy().requests() - before
    };
    assert_eq!(round_trips(&|| client.mutex("a").lock()?.unlock()), 2);
    assert_eq!(
        round_trips(&|| client.mutex("a").acquire_as("id")?.release()),
        2
    );
    assert_eq!(round_trips(&|| client.rw_lock("a").read()?.unlock()), 2);
    assert_eq!(round_trips(&|| client.rw_lock("a").write()?.unlock()), 2);
    assert_eq!(
        round_trips(&|| client.semaphore("a", 2).acquire()?.release()),
        2
    );

    let lock = client.mutex("a");
    let _outer = lock.lock()?;
    assert_eq!(round_trips(&|| lock.lock()?.unlock()), 0);
    let before = heap::allocations_by_this_thread();
    drop(lock.lock()?);
    assert_eq!(heap::allocations_by_this_thread(), before);
    Ok(())
}

#[test]
fn the_lock_is_a_readable_string_at_prefix_and_name() -> Result<()> {
    let server = Server::start();
    let client = Client::builder(server.url()).key_prefix("app:").build()?;
    let guard = client.mutex("orders:42").lock()?;
    assert_eq!(
        server.keys(),
        [
            "app:leasehold:{10266}:token",
            "app:leasehold:{shards}:list",
            "app:orders:42"
        ]
    );
    let value: String = server.query(&["GET", "app:orders:42"]);
    assert!(value.starts_with("leasehold/1 id="), "{value}");
    assert!(value.contains(&format!(" pid={} thread=", std::process::id())));
    assert!(value.ends_with(&format!(" since={}", guard.fencing_token())));
    Ok(())
}

#[test]
fn version_1_locks_and_records_are_read_and_respected() -> Result<()> {
    let server = Server::start();
    let (client, far) = (direct(&server), "99999999999999");
    server.query::<()>(&["SET", "mutex", &format!("{STAMP} request=r since=1")]);
    server.query::<()>(&["ZADD", "rw", "-1", "write", far, &format!("1 {STAMP}")]);
    server.query::<()>(&[
        "ZADD",
        "pool",
        "-2",
        "permits:3",
        far,
        &format!("2 {STAMP}"),
    ]);
    let modes: Vec<_> = client
        .list("")?
        .iter()
        .map(|holder| holder.mode())
        .collect();
    assert_eq!(
        modes,
        [
            Mode::Mutex,
            Mode::Permits { count: 2, total: 3 },
            Mode::Write
        ]
    );
    assert_eq!(kind(client.mutex("mutex").try_lock()), Busy);
    assert_eq!(kind(client.rw_lock("rw").try_read()), Busy);
    assert_eq!(
        kind(client.semaphore("pool", 3).many(2).try_acquire()),
        Busy
    );
    client.mutex("mutex").release_as("r")?;

    let tagged = Client::builder(server.url()).key_prefix("{0}").build()?;
    server.query::<()>(&[
        "SET",
        "{0}leasehold:{0}:record:leasehold:once:k",
        "\x01\0paid",
    ]);
    assert_eq!(
        tagged
            .once("k", secs(1))
            .run(|_| Ok::<_, Error>("again"))?
            .value,
        b"paid"
    );
    Ok(())
}

#[test]
fn every_key_has_an_expiry() -> Result<()> {
    let server = Server::start();
    let (client, other) = (direct(&server), direct(&server));
    let _held = (
        client.mutex("m").lock()?,
        client.rw_lock("rw").write()?,
        client.semaphore("s", 1).acquire()?,
    );
    let _formats = [Format::Redisson, Format::Timestamp].map(|format| {
        client
            .mutex(format!("{format:?}"))
            .format(format)
            .lock()
            .unwrap()
    });
    client.once("k", secs(60)).run(|_| Ok::<_, Error>(""))?;
    let (rw_lock, semaphore) = (other.rw_lock("rw"), other.semaphore("s", 1));
    assert_eq!(kind(semaphore.try_acquire_for(BRIEF)), Busy);
    let _waiters = (
        waiter(&other.mutex("m")),
        task(move || rw_lock.read().map(drop)),
        task(move || semaphore.acquire()),
    );
    await_blocked(&server, 3);
    for key in server.keys() {
        assert_ne!(server.query::<i64>(&["PTTL", &key]), -1, "{key}");
    }
    other.shutdown(SLACK);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn tokens_rise_through_a_flush_a_restart_and_a_clock_that_is_behind() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a");
    let token = || lock.lock().unwrap().fencing_token();
    let first = token();
    server.query::<()>(&["FLUSHALL"]);
    let second = token();
    server.restart();
    let third = token();
    assert!(first < second && second < third);

    let ahead = third + 3_600_000_001;
    server.query::<()>(&["SET", &server.keys()[0], &ahead.to_string()]);
    assert_eq!([token(), token()], [ahead + 1, ahead + 2]);
    Ok(())
}

#[test]
fn turns_cost_no_round_trip_and_their_tokens_never_outrun_the_clock() {
    let server = Server::start();
    let lock = proxied(&server, |builder| builder.turn(secs(1))).mutex("a");
    let (guard, before) = (lock.lock().unwrap(), server.proxy().requests());
    let next = waiter(&lock).blocked();
    let first = guard.fencing_token();
    drop(guard);
    assert_eq!(next.join().unwrap(), first + 1);
    assert!(server.proxy().requests() - before <= 2);

    let greatest = in_parallel(4, |_| {
        (0..2000)
            .map(|_| lock.lock().unwrap().fencing_token())
            .max()
    });
    server.query::<()>(&["FLUSHALL"]);
    assert!(Some(lock.lock().unwrap().fencing_token()) > greatest.into_iter().max().unwrap());
}

#[test]
fn a_turn_of_zero_sends_every_acquire_to_the_server() {
    let server = Server::start();
    let lock = proxied(&server, |builder| builder.turn(Duration::ZERO)).mutex("a");
    let before = server.proxy().requests();
    in_parallel(4, |_| (0..25).for_each(|_| drop(lock.lock().unwrap())));
    assert!(server.proxy().requests() - before >= 200);
}

#[test]
fn ordinary_keys_are_not_listed_and_keys_is_never_sent() -> Result<()> {
    let server = Server::start();
    let fill = "for i = 1, 2000 do redis.call('SET', 'data' .. i, 1798218000000 + i) end";
    server.query::<()>(&["EVAL", fill, "0"]);
    server.query::<()>(&["HSET", "hash", "leasehold", "a kind of tenure"]);
    server.query::<()>(&["ZADD", "zset", "-1", "read", "99999999999999", "a book"]);
    server.query::<()>(&["SET", "log", &format!("the holder was {STAMP}")]);
    let client = direct(&server);
    let formats = [
        Format::OwnerJson,
        Format::QuotedOwnerJson,
        Format::Redisson,
        Format::Timestamp,
    ];
    let _held = formats.map(|format| {
        client
            .mutex(format!("{format:?}"))
            .format(format)
            .lock()
            .unwrap()
    });
    let names: Vec<_> = client
        .list("")?
        .iter()
        .map(|holder| holder.name().to_owned())
        .collect();
    assert_eq!(names, formats.map(|format| format!("{format:?}")));
    assert_eq!(server.calls("keys"), 0);
    Ok(())
}

#[test]
fn any_two_formats_exclude_each_other() {
    use Format::*;
    let server = Server::start();
    let (ours, theirs) = (direct(&server), direct(&server));
    let formats = [Plain, OwnerJson, QuotedOwnerJson, Redisson, Timestamp];
    for (first, second) in formats
        .into_iter()
        .flat_map(|first| formats.map(|second| (first, second)))
    {
        let guard = ours.mutex("a").format(first).lock().unwrap();
        elsewhere(|| {
            let attempt = theirs.mutex("a").format(second).try_lock();
            match (first == Redisson, second == Redisson) {
                (true, false) => fails(attempt, Invalid, "Format::Redisson"),
                (false, true) => fails(attempt, Invalid, "Format::Plain"),
                _ => assert_eq!(kind(attempt), Busy, "{first:?} then {second:?}"),
            }
        });
        guard.extend_to(secs(60)).unwrap();
        guard.unlock().unwrap();
    }
}

#[test]
fn the_timestamp_format_respects_live_legacy_holders_and_replaces_expired_ones() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a").format(Format::Timestamp);
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let expiry = now() + 300;
    server.query::<()>(&["SET", "a", &expiry.to_string()]);
    assert!(lock.holder()?.unwrap().is_foreign());
    let guard = lock.lock()?;
    assert!(now() >= expiry && server.query::<u128>(&["GET", "a"]) > now());

    // A legacy client takes over, and our release must not undo that.
    server.query::<()>(&["GETSET", "a", &(now() + 99_000).to_string()]);
    assert_eq!(kind(guard.unlock()), Lost);
    assert!(exists(&server, "a"));
    Ok(())
}

#[test]
fn a_shared_locks_key_outlasts_its_holder_so_that_no_script_loses_it_halfway() -> Result<()> {
    const MARGIN: &str = "local expiry = redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2]
        local left, time = redis.call('PTTL', KEYS[1]), redis.call('TIME')
        return time[1] * 1000 + time[2] / 1000 + left - expiry";
    let server = Server::start();
    let _guard = direct(&server).rw_lock("a").read()?;
    assert!(server.query::<i64>(&["EVAL", MARGIN, "1", "a"]) >= 25);
    Ok(())
}

#[test]
fn a_shared_lock_whose_holders_have_expired_has_no_holders() -> Result<()> {
    let server = Server::start();
    let permits = direct(&server).semaphore("a", 2);
    let long = permits.acquire()?;
    permits
        .clone()
        .fixed_lease(SHORT)
        .acquire()?
        .leave_to_expire()?;
    long.release()?;
    eventually("the holder to expire", || {
        permits.holders().unwrap().is_empty()
    });
    Ok(())
}

#[test]
fn inspecting_or_forcing_a_name_as_another_primitive_fails_on_both_stores() -> Result<()> {
    let server = Server::start();
    for client in [direct(&server), Client::in_memory()] {
        let permit = client.semaphore("a", 2).acquire()?;
        fails(client.mutex("a").is_locked(), Invalid, "a semaphore");
        fails(client.mutex("a").force_unlock(), Invalid, "a semaphore");
        permit.release()?;
    }
    Ok(())
}

#[test]
fn a_result_that_outlasts_a_shutdown_is_still_recorded() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let _ = client.once("a", secs(60)).run(|_| {
        client.shutdown(Duration::ZERO);
        Ok::<_, Error>("first")
    });
    let duplicate = direct(&server)
        .once("a", secs(60))
        .run(|_| Ok::<_, Error>("second"))?;
    assert_eq!(duplicate.value, b"first");
    Ok(())
}

#[test]
fn a_redisson_lock_says_write_and_its_release_spares_other_fields() -> Result<()> {
    let server = Server::start();
    let lock = direct(&server).mutex("a").format(Format::Redisson);
    let guard = lock.lock()?;
    assert_eq!(server.query::<String>(&["HGET", "a", "mode"]), "write");
    server.query::<()>(&["HSET", "a", "mode", "read", "theirs:1", "1"]);
    guard.unlock()?;
    let fields: std::collections::BTreeMap<String, String> = server.query(&["HGETALL", "a"]);
    assert_eq!(
        format!("{fields:?}"),
        r#"{"mode": "read", "theirs:1": "1"}"#
    );
    assert!(is_busy(&lock) && time_left(&server, "a") > Duration::ZERO);
    assert!(lock.force_unlock()? && !exists(&server, "a"));
    Ok(())
}
