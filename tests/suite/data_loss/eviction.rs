//! A server that is full, and evicts.

use super::*;

const LIST: &str = "leasehold:{shards}:list";

fn evicting(policy: &str) -> Server {
    Server::start_with(&["--maxmemory", "6mb", "--maxmemory-policy", policy])
}

/// Caches values that last longer than any lock, until every key that expires sooner has been evicted.
fn fill(server: &Server) {
    let (mut connection, value) = (server.connection(), "x".repeat(20_000));
    for number in 0..1200 {
        let mut set = redis::cmd("SET");
        set.arg(format!("cache:{number}"))
            .arg(&value)
            .arg(("EX", 1_000_000));
        set.exec(&mut connection).unwrap();
    }
}

fn without_expiry(server: &Server) -> Vec<String> {
    let mut keys = server.keys();
    keys.retain(|key| key != LIST && server.query::<i64>(&["PTTL", key]) == -1);
    keys
}

#[test]
fn every_kind_of_holder_keeps_its_lock_on_a_full_server_even_if_it_is_cut_off() -> Result<()> {
    let server = evicting("volatile-ttl");
    let holds = hold_every_kind(&proxied(&server, usual))?;
    server.proxy().refuse();
    server.proxy().cut();
    fill(&server);
    assert!(
        !exists(&server, "plain") && !exists(&server, "redisson") && !exists(&server, "timestamp")
    );
    assert!(exists(&server, LIST));
    let other = Client::builder(server.url()).lazy().build()?;
    for name in [
        "plain",
        "owner-json",
        "quoted-owner-json",
        "redisson",
        "timestamp",
    ] {
        assert!(is_busy(&other.mutex(name).format(name.parse()?)), "{name}");
    }
    elsewhere(|| {
        assert_eq!(kind(other.rw_lock("read").try_write()), Busy);
        assert_eq!(kind(other.rw_lock("write").try_read()), Busy);
        let permits = [(); 2].map(|()| other.semaphore("permits", 2).try_acquire());
        assert!(permits[0].is_ok() && permits[1].is_err());
    });
    fill(&server);
    server.proxy().heal();
    assert!(holds.iter().all(|hold| hold.is_held()));
    drop(holds);
    eventually("every copy to be removed", || {
        without_expiry(&server).is_empty()
    });
    other.mutex("plain").lock()?.unlock()
}

/// A replica that is promoted has evicted nothing either.
#[test]
fn an_evicted_lock_is_still_held_once_the_count_of_evictions_is_reset() -> Result<()> {
    let server = evicting("volatile-ttl");
    let _guard = proxied(&server, usual).mutex("a").lock()?;
    server.proxy().refuse();
    server.proxy().cut();
    fill(&server);
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "8mb"]);
    server.query::<()>(&["CONFIG", "RESETSTAT"]);
    assert!(!exists(&server, "a") && is_busy(&direct(&server).mutex("a")));
    Ok(())
}

#[test]
fn a_lock_is_copied_alike_whether_or_not_its_script_takes_the_shortcut() -> Result<()> {
    let server = evicting("volatile-lru");
    let lock = direct(&server).mutex("a").lease(secs(600));
    for takes_shortcut in [true, false] {
        let (before, guard) = (server.calls("zrangebyscore"), lock.lock()?);
        assert_eq!(server.calls("zrangebyscore") == before, takes_shortcut);
        let copy = helper_key(&server, "copy");
        let register = copy.replace(":copy:a", ":register");
        let entry = server.query::<(String, u64)>(&["ZPOPMIN", &register]);
        let value = server.query::<String>(&["GET", "a"]);
        assert_eq!(entry.0, format!("copy {copy}"));
        let copied = server.query::<String>(&["GET", &copy]);
        assert_eq!(copied, format!("{} string {value}", entry.1));
        let since: u64 = value.rsplit('=').next().unwrap().parse().unwrap();
        assert!(entry.1.abs_diff(since / 1000 + 600_000) < 4000);
        let ahead = (guard.fencing_token() + 3_600_000_000).to_string();
        guard.unlock()?;
        assert!(without_expiry(&server).is_empty());
        let counter = register.replace(":register", ":token");
        server.query::<()>(&["SET", &counter, &ahead, "EX", "600"]);
    }
    Ok(())
}

#[test]
fn a_holder_restores_its_own_key_and_a_waiter_follows_it() -> Result<()> {
    let server = evicting("volatile-lru");
    let guard = direct(&server).mutex("a").lock()?;
    let waiter = waiter(&direct(&server).mutex("a"));
    await_blocked(&server, 1);
    fill(&server);
    server.query::<()>(&["DEL", "a"]);
    guard.extend_to(secs(60))?;
    let waiter = waiter.blocked();
    guard.unlock()?;
    waiter.join().map(drop)
}

#[test]
fn no_job_runs_again_on_a_full_server() -> Result<()> {
    let server = evicting("volatile-ttl");
    let job = |client: &Client, key| client.once(key, secs(600)).fingerprint("100 EUR");
    let daily = |client: &Client| {
        client
            .schedule("daily")
            .every(secs(86_400))
            .run_if_due(|_, _| Result::Ok(()))
    };
    let client = direct(&server);
    job(&client, "small").run(|_| Result::Ok("paid"))?;
    job(&client, "large").run(|_| Result::Ok("x".repeat(100_000)))?;
    assert!(daily(&client)?.is_some());
    fill(&server);
    for key in server
        .keys()
        .iter()
        .filter(|key| key.contains("}:record:") || key.contains("}:run:"))
    {
        server.query::<()>(&["DEL", key]);
    }
    let other = direct(&server);
    assert_eq!(job(&other, "small").peek()?.unwrap(), b"paid");
    fails(
        job(&other, "large").run(|_| Result::Ok("again")),
        Invalid,
        "already ran",
    );
    fails(
        job(&other, "large").fingerprint("9 EUR").peek(),
        Invalid,
        "different request",
    );
    assert!(daily(&other)?.is_none());
    assert!(job(&other, "small").forget()? && job(&other, "small").peek()?.is_none());
    Ok(())
}

#[test]
fn force_unlock_ends_a_hold_and_so_does_del_until_the_server_has_evicted() -> Result<()> {
    let server = evicting("volatile-lru");
    let (client, other) = (direct(&server), direct(&server).mutex("a"));
    let guard = client.mutex("a").lock()?;
    server.query::<()>(&["DEL", "a"]);
    rival(&other).release()?;
    assert_eq!(kind(guard.unlock()), Lost);
    fill(&server);
    let guard = client.mutex("a").lock()?;
    assert!(other.force_unlock()?);
    rival(&other).release()?;
    assert_eq!(kind(guard.unlock()), Lost);
    Ok(())
}

#[test]
fn what_a_crashed_holder_leaves_expires_and_is_removed_by_later_locks() -> Result<()> {
    let server = evicting("volatile-lru");
    fill(&server);
    let client = direct(&server);
    client
        .mutex("{a}1")
        .fixed_lease(SHORT)
        .lock()?
        .leave_to_expire()?;
    client
        .rw_lock("{a}2")
        .fixed_lease(SHORT)
        .write()?
        .leave_to_expire()?;
    assert_eq!(without_expiry(&server).len(), 3);
    eventually("later locks to tidy up", || {
        drop(client.mutex("{a}3").lock().unwrap());
        without_expiry(&server).is_empty()
    });
    Ok(())
}

#[test]
fn a_copy_follows_a_mark_that_is_kept_for_less_long() {
    let server = evicting("volatile-lru");
    let job = direct(&server).once("a", secs(600));
    let failure = Error::new(Invalid, "declined");
    fails(job.run(|_| Err::<&str, _>(failure)), Invalid, "declined");
    let copy = (server.keys().into_iter()).find(|it| it.contains(":copy-begun:"));
    let copied = server.query::<String>(&["GET", &copy.unwrap()]);
    let (now, _): (u64, u64) = server.query(&["TIME"]);
    assert!(copied.split(' ').next().unwrap().parse::<u64>().unwrap() / 1000 <= now + 601);
}

/// A renewal during a migration stores a new owner's name in the lock alone.
#[test]
fn a_copy_that_has_an_older_stamp_is_brought_up_to_date_and_kept() -> Result<()> {
    let server = evicting("volatile-lru");
    let _guard = direct(&server).mutex("a").lease(secs(600)).lock()?;
    let restamped = (server.query::<String>(&["GET", "a"])).replace("thread=", "thread=7");
    server.query::<()>(&["SET", "a", &restamped, "KEEPTTL"]);
    assert!(is_busy(&direct(&server).mutex("a")));
    let copied = server.query::<Option<String>>(&["GET", &helper_key(&server, "copy")]);
    assert!(copied.is_some_and(|it| it.ends_with(&restamped)));
    Ok(())
}

#[test]
fn another_librarys_lock_is_never_copied() {
    let server = evicting("volatile-lru");
    server.query::<()>(&["SET", "a", "theirs", "PX", "60000"]);
    assert!(is_busy(&direct(&server).mutex("a")));
    assert!(without_expiry(&server).is_empty());
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_lock_is_renewed_and_released_while_its_slot_migrates() -> Result<()> {
    let setup =
        fixture::Setup::with_args(&["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"]);
    let cluster = fixture::Cluster::launch(&setup);
    let lock = Client::connect(cluster.url())?.mutex("a").lease(SHORT * 2);
    let guard = lock.lock()?;
    let migration = cluster.begin_migration("a");
    migration.move_key("a");
    outlasts(&guard.watch(), SHORT * 3);
    guard.unlock()?;
    migration.move_keys();
    migration.finish();
    lock.try_lock()?.unlock()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn renewals_during_a_migration_leave_a_lock_safe_from_eviction() -> Result<()> {
    let setup =
        fixture::Setup::with_args(&["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"]);
    let cluster = fixture::Cluster::launch(&setup);
    let client = Client::connect(cluster.url())?;
    let (mutex, reader) = (
        client.mutex("a").lease(SHORT * 2).lock()?,
        client.rw_lock("{a}b").lease(SHORT * 2).read()?,
    );
    let migration = cluster.begin_migration("a");
    let (source, target) = (migration.source(), migration.target());
    let copy = source.keys().into_iter().find(|it| it.ends_with(":copy:a"));
    let (copy, token) = (copy.unwrap(), mutex.fencing_token());
    ["a", "{a}b"].iter().for_each(|it| migration.move_key(it));
    let lasts = |seconds: u64| {
        let copied = source.query::<String>(&["GET", &copy]);
        let expiry: u64 = copied.split(' ').next().unwrap().parse().unwrap();
        expiry > token / 1000 + seconds * 1000
    };
    eventually("a renewal of the copy", || lasts(SHORT.as_secs() * 3));
    mutex
        .extend_to(secs(600))
        .and(reader.extend_to(secs(600)))?;
    assert!(lasts(590));
    let mut ask = redis::pipe();
    ask.cmd("ASKING").ignore().pttl("{a}b");
    assert_eq!(ask.query(&mut target.connection()), Ok((-1,)));
    Ok(())
}

#[test]
fn a_server_that_may_evict_any_key_is_refused_unless_that_is_accepted() -> Result<()> {
    let server = evicting("allkeys-lru");
    let lock = direct(&server).mutex("a");
    fails(lock.lock(), Unsupported, "maxmemory-policy is allkeys-lru");
    assert!(lock.holder()?.is_none());
    Client::builder(server.url())
        .accept_eviction()
        .build()?
        .mutex("a")
        .lock()?
        .unlock()?;
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    direct(&server).mutex("a").lock()?.unlock()
}

#[test]
fn a_shared_lock_whose_holder_has_died_does_not_keep_its_name_from_other_kinds() -> Result<()> {
    let server = evicting("volatile-lru");
    let client = direct(&server);
    let dead = client.semaphore("a", 3).fixed_lease(SHORT).acquire()?;
    dead.leave_to_expire()?;
    eventually("a mutex to get the name", || {
        client.mutex("a").try_lock().is_ok()
    });
    assert!(without_expiry(&server).is_empty());
    Ok(())
}

#[test]
fn a_dead_writer_whose_ticket_was_evicted_holds_no_reader_back() -> Result<()> {
    let server = evicting("volatile-lru");
    let lock = direct(&server).rw_lock("a");
    let _reader = lock.read()?;
    server.query::<()>(&["ZADD", &helper_key(&server, "queue-rw"), "1", "1 id=ab"]);
    elsewhere(|| lock.try_read_for(SLACK).map(drop))
}

#[test]
fn a_permit_that_comes_back_too_late_is_told_even_if_the_counter_was_evicted() -> Result<()> {
    let server = evicting("volatile-lru");
    let client = proxied(&server, usual);
    let late = client.semaphore("a", 1).lease(secs(600)).acquire()?;
    server.proxy().refuse();
    server.restart();
    let rival = direct(&server).semaphore("a", 1).lease(SHORT).acquire()?;
    rival.extend_to(secs(600))?;
    server.query::<()>(&["DEL", &helper_key(&server, "token").replace(":a", "")]);
    server.proxy().heal();
    eventually("the holder to hear", || {
        client.stats().reclaimed > 0 || !late.is_held()
    });
    assert!(!late.is_held());
    rival.release()
}

#[test]
fn a_newcomer_is_held_back_after_a_restart_even_if_every_key_with_a_ttl_is_evicted() {
    let server = evicting("volatile-lru");
    let knew = direct(&server).mutex("a");
    server.restart();
    await_held_back(&knew);
    drop(knew);
    let has_ttl = |key: &str| server.query::<i64>(&["PTTL", key]) > 0;
    for key in server
        .query::<Vec<String>>(&["KEYS", "*"])
        .iter()
        .filter(|it| has_ttl(it))
    {
        server.query::<()>(&["DEL", key]);
    }
    fails(
        direct(&server).mutex("a").try_lock(),
        Unavailable,
        "may have lost locks",
    );
    // Once the loss is long past, the next client lets the marker expire.
    let marker = server.query::<String>(&["GET", fixture::MARKER]);
    let identity = marker.split(' ').next().unwrap();
    server.query::<()>(&["SET", fixture::MARKER, &format!("{identity} 1 1")]);
    drop(direct(&server));
    assert!(has_ttl(fixture::MARKER));
}
