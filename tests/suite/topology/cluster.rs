use fixture::{Cluster, Setup};

use crate::restrictions::{add_user, as_user, documented_acl, use_everything};
use crate::support::*;

fn steady() -> Cluster {
    Cluster::launch(&Setup {
        failure_timeout: PATIENCE,
        ..Setup::default()
    })
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn any_node_or_any_live_seed_leads_to_the_whole_cluster() -> Result<()> {
    let cluster = steady();
    let _guard = Client::connect(cluster.url())?
        .multi(["a", "b", "c", "d"])
        .lock()?;
    for url in cluster.node_urls() {
        assert_eq!(Client::connect(url)?.list("")?.len(), 4);
    }
    let frozen = cluster.replica_of("a");
    frozen.freeze();
    let url = format!(
        "{}?node=127.0.0.1:{}",
        frozen.url(),
        cluster.primary_of("a").port()
    );
    assert!(
        within(SLACK, || Client::connect(url))?
            .mutex("b")
            .is_locked()?
    );
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn the_documented_acl_is_enough() -> Result<()> {
    let cluster = steady();
    let rules = [documented_acl(), vec!["+cluster|slots", "+asking"]].concat();
    cluster
        .servers()
        .iter()
        .for_each(|server| add_user(server, &rules));
    use_everything(&as_user(Client::builder(cluster.url())))
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn held_and_awaited_locks_survive_a_slot_migration() -> Result<()> {
    let cluster = steady();
    let (client, other) = (
        Client::connect(cluster.url())?,
        Client::connect(cluster.url())?,
    );
    let [kept, moved, stays] = ["{t}kept", "{t}moved", "{t}stays"]
        .map(|name| client.mutex(name).lease(SHORT).lock().unwrap());
    let (writing, rw_lock) = (
        client.rw_lock("{t}rw").lease(SHORT).write()?,
        other.rw_lock("{t}rw"),
    );
    let waiters = ["{t}kept", "{t}moved"].map(|name| waiter(&other.mutex(name)));
    let reader = task(move || rw_lock.read()?.unlock());
    await_blocked(cluster.primary_of("t"), 3);

    let migration = cluster.begin_migration("t");
    ["{t}kept", "{t}moved", "{t}rw"]
        .into_iter()
        .for_each(|key| migration.move_key(key));
    outlasts(&kept.watch(), SHORT * 2);
    moved.unlock().and(stays.unlock())?;
    assert!(!migration.source().keys().contains(&"{t}stays".into()));
    migration.finish();

    outlasts(&kept.watch(), SHORT);
    waiters[0].stays_blocked_for(ms(10));
    kept.unlock().and(writing.unlock()).and(reader.join())?;
    waiters
        .into_iter()
        .try_for_each(|waiter| waiter.join().map(drop))
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_seed_that_has_left_the_cluster_erases_no_route() -> Result<()> {
    let cluster = steady();
    let retired = Server::start_with(&["--cluster-enabled", "yes"]);
    let client = Client::connect(format!(
        "{}?node=127.0.0.1:{}",
        cluster.url(),
        retired.port()
    ))?;
    let _guard = client.mutex("a").lock()?;
    for _ in 0..30 {
        assert_eq!(client.list("")?.len(), 1);
    }
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_migration_to_a_hung_node_delays_no_other_renewal() -> Result<()> {
    let cluster = steady();
    let client = Client::connect(cluster.url())?;
    let mut names = (0..).map(|number: u32| number.to_string());
    let neighbour = names.find(|name| cluster.primary_of(name) == cluster.primary_of("a"));
    let _moving = client.mutex("a").lease(secs(6)).lock()?;
    let staying = client.mutex(neighbour.unwrap()).lease(SHORT).lock()?;
    let migration = cluster.begin_migration("a");
    migration.move_key("a");
    migration.target().freeze();
    outlasts(&staying.watch(), secs(5));
    migration.target().thaw();
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_sharded_url_that_names_a_clusters_nodes_lists_nothing() {
    let cluster = steady();
    let nodes = cluster.primaries().into_iter();
    let nodes = Vec::from_iter(nodes.map(|node| format!("127.0.0.1:{}", node.port())));
    let builder = Client::builder(format!("redis-sharded://{}", nodes.join(","))).lazy();
    for may_read_info in ["+info", "-info"] {
        let rules = [documented_acl(), vec![may_read_info]].concat();
        (cluster.servers().iter()).for_each(|server| add_user(server, &rules));
        let client = as_user(builder.clone()).build().unwrap();
        fails(client.list(""), Invalid, "cluster node");
        fails(client.mutex("a").try_lock(), Invalid, "cluster node");
    }
}
