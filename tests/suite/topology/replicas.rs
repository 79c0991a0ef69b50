//! A URL that names a replica, and replicas that do not acknowledge.

use crate::support::*;

#[test]
fn a_replica_is_refused_whether_or_not_it_takes_writes() -> Result<()> {
    let server = Server::start();
    let replica = server.start_replica();
    let _held = direct(&server).mutex("a").lock()?;
    let primary = format!("replica of 127.0.0.1:{}", server.port());
    for is_read_only in ["yes", "no"] {
        replica.query::<()>(&["CONFIG", "SET", "replica-read-only", is_read_only]);
        let shards = format!("redis-sharded://127.0.0.1:{},127.0.0.1:1", replica.port());
        for url in [replica.url(), shards] {
            fails(Client::connect(&url), Invalid, &primary);
            let client = Client::builder(url).lazy().build()?;
            fails(client.mutex("a").lock(), Invalid, &primary);
            fails(client.semaphore("b", 1).acquire(), Invalid, &primary);
        }
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_server_that_has_become_a_replica_is_unavailable_until_it_is_a_primary_again() -> Result<()> {
    let (server, other) = (
        Server::start_with(&["--replica-read-only", "no"]),
        Server::start(),
    );
    let lock = direct(&server).mutex("a");
    server.query::<()>(&["REPLICAOF", "127.0.0.1", &other.port().to_string()]);
    server.query::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    fails(lock.try_lock(), Unavailable, "has become a replica");
    server.query::<()>(&["REPLICAOF", "NO", "ONE"]);
    lock.lock()?.unlock()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_renewal_that_finds_the_lock_lost_needs_no_replica() -> Result<()> {
    let server = Server::start();
    let replica = server.start_replica();
    let client = Client::builder(server.url())
        .replica_acks(1)
        .request_timeout(PATIENCE)
        .build()?;
    // By the second, the server has the script and the renewals have their own connection.
    let guards = ["a", "b"].map(|name| client.mutex(name).lease(secs(600)).lock().unwrap());
    replica.kill();
    for guard in &guards {
        server.query::<()>(&["DEL", guard.name()]);
        // The server's notice of the deletion brings the renewal forward.
        within(SLACK, || await_end(&guard.watch()));
        fails(guard.ensure_held(), Lost, "key is gone");
    }
    Ok(())
}

#[test]
fn a_primary_that_is_demoted_soon_grants_nothing_on_an_open_connection() -> Result<()> {
    let (server, other) = (
        Server::start_with(&["--replica-read-only", "no"]),
        Server::start(),
    );
    let _replica = server.start_replica();
    let lock = direct(&server).mutex("a");
    lock.lock()?.unlock()?;
    server.query::<()>(&["REPLICAOF", "127.0.0.1", &other.port().to_string()]);
    eventually("a refusal", || {
        lock.try_lock()
            .is_err_and(|error| error.message().contains("has become a replica"))
    });
    Ok(())
}
