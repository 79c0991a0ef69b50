//! A replica that takes over, with or without all that the primary had.

use fixture::{Deployment, Rule, Sentinel, Setup, Topology};

use super::*;

fn connect(deployment: &Deployment) -> Client {
    Client::connect(deployment.url()).unwrap()
}

/// The replica is cut off, and cannot log in again.
fn cut_replicas(primary: &Server) {
    primary.query::<()>(&["ACL", "SETUSER", "default", "-psync", "-sync"]);
    primary.query::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
}

fn a_replica_that_had_everything_grants_after_the_settle(topology: Topology) -> Result<()> {
    let deployment = Deployment::start(topology);
    let (client, old) = (connect(&deployment), deployment.server_of("a").unwrap());
    // A busy machine must not make the client go on without the replica.
    let holder = Client::builder(deployment.url())
        .replica_acks(1)
        .request_timeout(PATIENCE)
        .build()?;
    let guard = holder.mutex("a").lock()?;
    let waiter = waiter(&connect(&deployment).mutex("a"));
    await_blocked(old, 1);
    old.kill();
    let new = deployment.wait_for_new_primary("a", old);
    within(secs(3) + SLACK, || client.mutex("{a}b").lock())?.unlock()?;
    await_blocked(new, 1);
    assert!(guard.is_held() && holder.stats().reclaimed == 0);
    let token = guard.fencing_token();
    guard.unlock()?;
    assert!(waiter.join()? > token);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_sentinel_replica_that_had_everything_grants_after_the_settle() -> Result<()> {
    a_replica_that_had_everything_grants_after_the_settle(Topology::Sentinel)
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_cluster_replica_that_had_everything_grants_after_the_settle() -> Result<()> {
    a_replica_that_had_everything_grants_after_the_settle(Topology::Cluster)
}

fn a_holder_reclaims_from_a_replica_that_lagged(topology: Topology) -> Result<()> {
    let deployment = Deployment::start(topology);
    let (client, old) = (connect(&deployment), deployment.server_of("a").unwrap());
    cut_replicas(old);
    let guard = client.mutex("a").lock()?;
    old.kill();
    let new = deployment.wait_for_new_primary("a", old);
    await_reclaims(&client, 1);
    assert!(exists(new, "a"));
    fails(
        connect(&deployment).mutex("{a}b").try_lock(),
        Unavailable,
        "may have lost locks",
    );
    guard.unlock()
}

#[test]
fn a_holder_reclaims_from_a_sentinel_replica_that_lagged() -> Result<()> {
    a_holder_reclaims_from_a_replica_that_lagged(Topology::Sentinel)
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_holder_reclaims_from_a_cluster_replica_that_lagged() -> Result<()> {
    a_holder_reclaims_from_a_replica_that_lagged(Topology::Cluster)
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn an_idle_rival_sees_that_the_replica_lagged_and_waits_for_a_holder_that_is_cut_off() -> Result<()>
{
    let deployment = Deployment::start(Topology::Sentinel);
    let (lock, old) = (
        connect(&deployment).mutex("a").lease(secs(12)),
        deployment.server_of("a").unwrap(),
    );
    cut_replicas(old);
    // This holder knows only the old primary's address.
    let holder = rival(&direct(old).mutex("a").lease(secs(12)));
    // The rival reads INFO every second, and only then can it know.
    outlasts(&holder.watch(), secs(3));
    old.kill();
    assert!(!rival_of(&holder, &lock).join()?);
    Ok(())
}

/// Promotes the replica of `a` at once, whatever it lacks. A cluster closes no connection for that.
fn take_over(replica: &Server) {
    replica.query::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
}

#[test]
fn a_node_that_becomes_the_primary_again_holds_new_locks_back() -> Result<()> {
    let cluster = fixture::Cluster::launch(&Setup {
        proxied: true,
        ..Setup::default()
    });
    let (first, second) = (cluster.primary_of("a"), cluster.replica_of("a"));
    let client = Client::builder(cluster.url()).replica_acks(0).build()?;
    // A busy client is redirected before it has seen its old primary as a replica.
    let unseen = first.proxy().add(Rule::refuse("INFO", "BUSY not now"));
    second.query::<()>(&["CLUSTER", "FAILOVER"]);
    cluster.wait_for_new_primary("a", first);
    cluster.wait_until_settled();
    cut_replicas(second);
    let holder = rival(&Client::connect(second.url())?.mutex("a").lease(secs(15)));
    client.mutex("{a}b").lease(SHORT).lock()?.unlock()?;
    first.proxy().remove(unseen);
    take_over(first);
    eventually("new locks to be held back", || {
        let error = error(client.mutex("a").try_lock());
        (error.message()).contains(&format!(":{} may have lost", first.proxy().port()))
    });
    holder.release()
}

/// A client that is redirected knows at first only one of the node's slots, which has the same effect.
#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_loss_is_written_again_when_a_nodes_marker_is_in_another_slot() -> Result<()> {
    let cluster = fixture::Cluster::start();
    let (old, new) = (cluster.primary_of("b"), cluster.replica_of("b"));
    let knew = Client::connect(cluster.url())?;
    cut_replicas(old);
    let _unreplicated = knew.mutex("b").lock()?;
    take_over(new);
    let has_loss = |marker: &str| {
        let value = new.try_query::<Option<String>>(&["GET", marker]);
        value.is_ok_and(|it| it.is_some_and(|it| !it.ends_with(" 0")))
    };
    eventually("the loss to be written", || has_loss(fixture::MARKER));
    cluster.wait_until_settled();
    cluster.move_slot(fixture::MARKER);
    eventually("the loss to be written again", || {
        let _redirected = knew.mutex("{3560}").is_locked();
        let markers = new.query::<Vec<String>>(&["KEYS", "*}:server"]);
        markers.iter().any(|it| has_loss(it))
    });
    let newcomer = Client::connect(new.url())?.mutex("{b}c").lease(secs(600));
    fails(newcomer.try_lock(), Unavailable, "may have lost locks");
    Ok(())
}

#[test]
fn a_record_is_put_back_on_a_node_that_was_last_seen_as_a_replica() -> Result<()> {
    let cluster = fixture::Cluster::start();
    let (old, new) = (cluster.primary_of("a"), cluster.replica_of("a"));
    let job = Client::connect(new.url())?.once("{a}", secs(600));
    cut_replicas(old);
    job.run(|_| Result::Ok("paid"))?;
    take_over(new);
    eventually("the record to be put back", || {
        assert!(!matches!(job.peek(), Ok(None)), "it was forgotten");
        new.keys().iter().any(|key| key.contains(":record:"))
    });
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn the_small_side_of_a_partition_grants_nothing() -> Result<()> {
    for replicas in [1, 2] {
        let sentinel = Sentinel::launch(&Setup {
            replicas,
            ..Setup::default()
        });
        // A client that has locked may have had the primary confirmed a moment ago.
        let (holder, client) = (
            Client::connect(sentinel.url())?,
            Client::connect(sentinel.url())?,
        );
        let guard = holder.mutex("held").lease(secs(3)).lock()?;
        // The client, the primary and any second replica can still reach each other.
        sentinel.replicas()[0].freeze();
        sentinel.sentinels()[..2].iter().for_each(Server::freeze);
        fails(
            client.mutex("a").try_lock(),
            Unavailable,
            "no majority confirms",
        );
        await_end(&guard.watch());
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_client_that_sends_no_wait_stops_on_the_small_side_of_a_partition() -> Result<()> {
    let sentinel = Sentinel::start();
    sentinel
        .primary()
        .query::<()>(&["ACL", "SETUSER", "default", "-wait"]);
    let builder = Client::builder(sentinel.url());
    let locks = [
        builder.clone().build()?.mutex("a"),
        builder.replica_acks(0).build()?.mutex("b"),
    ];
    sentinel.replicas()[0].freeze();
    sentinel.sentinels()[..2].iter().for_each(Server::freeze);
    for lock in locks {
        fails(lock.try_lock(), Unavailable, "no majority confirms");
    }
    Ok(())
}

#[test]
fn a_manual_failover_lets_no_second_holder_in() {
    let sentinel = Sentinel::start();
    let (old, inside) = (
        sentinel.primary(),
        std::sync::Mutex::new(None::<leasehold::Watch>),
    );
    let clients = [(); 2].map(|()| Client::connect(sentinel.url()).unwrap());
    let is_over = std::sync::atomic::AtomicBool::new(false);
    in_parallel(3, |index| {
        let Some(client) = clients.get(index) else {
            sentinel.sentinels()[0].query::<()>(&["SENTINEL", "FAILOVER", Sentinel::MASTER]);
            let new = sentinel.wait_for_new_primary(old);
            let before = new.calls("evalsha");
            eventually("locks on the new primary", || {
                new.calls("evalsha") > before + 100
            });
            return is_over.store(true, std::sync::atomic::Ordering::SeqCst);
        };
        while !is_over.load(std::sync::atomic::Ordering::SeqCst) {
            let lease = client.mutex("a").lease(secs(3)).acquire_as("x").unwrap();
            let last = inside.lock().unwrap().replace(lease.watch());
            assert!(!last.is_some_and(|last| last.is_held() && lease.is_held()));
            // The holder stays for a few requests, so that a second one would meet it.
            (0..5).for_each(|_| drop(client.mutex("a").holder()));
        }
    });
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn locks_go_on_without_a_frozen_replica_and_wait_for_it_again_once_it_has_caught_up() -> Result<()>
{
    let server = Server::start();
    let replica = server.start_replica();
    // That one loads the scripts, and may already have found the replica late.
    drop(proxied(&server, usual));
    let lock = Client::connect(server.proxy().url())?.mutex("a");
    let waits = || server.proxy().seen("WAIT");
    replica.freeze();
    let before = waits();
    for _ in 0..20 {
        lock.try_lock()?.unlock()?;
    }
    assert_eq!(waits(), before + 1);
    replica.thaw();
    let before = waits();
    eventually("a lock to wait for the replica", || {
        lock.try_lock().is_ok() && waits() > before
    });
    Ok(())
}

#[test]
fn a_replica_costs_no_round_trip_and_acks_of_zero_send_no_wait() -> Result<()> {
    let server = Server::start();
    let _replica = server.start_replica();
    let lock = proxied(&server, |it| it.replica_acks(1).request_timeout(PATIENCE)).mutex("a");
    lock.lock()?.unlock()?;
    let sent = || ["EVALSHA", "WAIT"].map(|command| server.proxy().seen(command));
    let [scripts, waits] = sent();
    lock.lock()?.unlock()?;
    assert_eq!(sent(), [scripts + 2, waits + 1]);
    proxied(&server, |it| it.replica_acks(0))
        .mutex("a")
        .lock()?
        .unlock()?;
    assert_eq!(sent()[1], waits + 1);
    Ok(())
}

#[test]
fn a_script_that_the_server_lacks_does_not_wait_out_the_replicas() -> Result<()> {
    let server = Server::start();
    let replica = server.start_replica();
    let client = Client::builder(server.url())
        .replica_acks(1)
        .request_timeout(PATIENCE * 4)
        .build()?;
    let _holder = rival(&client.mutex("a"));
    replica.freeze();
    server.query::<()>(&["SCRIPT", "FLUSH"]);
    server.query::<()>(&["SET", "unacknowledged", "1"]);
    assert!(within(PATIENCE, || is_busy(&client.mutex("a"))));
    // The release would queue behind the WAIT that nobody needs.
    replica.thaw();
    Ok(())
}

#[test]
fn locks_work_where_wait_is_refused_or_hung_up_on() -> Result<()> {
    let server = Server::start();
    let _replica = server.start_replica();
    for rule in [
        Rule::refuse("WAIT", "NOPERM no"),
        Rule::refuse("WAIT", "ERR unknown command"),
        Rule::hang_up("WAIT"),
    ] {
        let rule = server.proxy().add(rule);
        let lock = proxied(&server, usual).mutex("a");
        lock.lock()?.unlock()?;
        let before = server.proxy().seen("WAIT");
        lock.try_lock()?.unlock()?;
        assert!(before > 0 && server.proxy().seen("WAIT") <= before + 1);
        server.proxy().remove(rule);
    }
    Ok(())
}

#[test]
fn the_usual_lease_outlasts_the_failover_time_that_is_reported() -> Result<()> {
    let (sentinel, cluster) = (Sentinel::start(), fixture::Cluster::start());
    let lease = |url: String| Result::Ok(Client::connect(url)?.mutex("a").lock()?.remaining());
    assert!(lease(sentinel.url())? <= secs(30) && lease(cluster.url())? <= secs(34));
    for it in sentinel.sentinels() {
        it.query::<()>(&[
            "SENTINEL",
            "SET",
            Sentinel::MASTER,
            "down-after-milliseconds",
            "30000",
        ]);
    }
    for it in cluster.servers() {
        it.query::<()>(&["CONFIG", "SET", "cluster-node-timeout", "15000"]);
    }
    assert!((secs(70)..=secs(84)).contains(&lease(sentinel.url())?));
    assert!((secs(40)..=secs(54)).contains(&lease(cluster.url())?));
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_guard_and_a_waiter_come_through_a_failover_at_sentinels_own_defaults() -> Result<()> {
    let sentinel = Sentinel::start();
    for it in sentinel.sentinels() {
        it.query::<()>(&[
            "SENTINEL",
            "SET",
            Sentinel::MASTER,
            "down-after-milliseconds",
            "30000",
        ]);
    }
    let (client, old) = (Client::connect(sentinel.url())?, sentinel.primary());
    let guard = client.mutex("a").lock()?;
    let other = Client::connect(sentinel.url())?.mutex("a");
    let waiter = std::thread::spawn(move || other.lock().map(drop));
    await_blocked(old, 1);
    old.kill();
    outlasts(&guard.watch(), secs(31));
    sentinel.wait_for_new_primary(old);
    eventually("a renewal", || guard.extend_to(secs(60)).is_ok());
    guard.unlock()?;
    waiter.join().unwrap()
}
