//! The death of a primary, with and without replica acknowledgement.

use fixture::{Deployment, Topology};

use super::builder;
use crate::support::*;

fn a_lock_with_acknowledgement_survives(topology: Topology) -> Result<()> {
    let deployment = Deployment::start(topology);
    let client = || builder(&deployment).replica_acks(1).build();
    let guard = client()?.mutex("a").lease(secs(30)).lock()?;
    let (other, old) = (client()?.mutex("a"), deployment.server_of("a").unwrap());
    let waiter = waiter(&other);
    await_blocked(old, 1);

    old.kill();
    let new = deployment.wait_for_new_primary("a", old);
    assert!(exists(new, "a"));
    deployment.rejoin(old);
    await_blocked(new, 1);
    let before = guard.remaining();
    eventually("a renewal on the new primary", || {
        guard.remaining() > before
    });

    let (waiter, token) = (waiter.blocked(), guard.fencing_token());
    guard.unlock()?;
    assert!(waiter.join()? > token);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_lock_with_acknowledgement_survives_a_sentinel_failover() -> Result<()> {
    a_lock_with_acknowledgement_survives(Topology::Sentinel)
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_lock_with_acknowledgement_survives_a_cluster_failover() -> Result<()> {
    a_lock_with_acknowledgement_survives(Topology::Cluster)
}

#[test]
fn an_acquire_that_no_replica_acknowledges_is_undone() -> Result<()> {
    let server = Server::start();
    let replica = server.start_replica();
    let client = Client::builder(server.url())
        .replica_acks(1)
        .request_timeout(secs(3))
        .build()?;
    let guard = client.mutex("held").lease(SHORT * 2).lock()?;
    assert!(exists(&replica, "held"));
    replica.freeze();
    fails(
        client.mutex("a").try_lock(),
        Unavailable,
        "0 of the 1 required replicas",
    );
    fails(
        client.rw_lock("b").try_read(),
        Unavailable,
        "0 of the 1 required replicas",
    );
    assert!(!exists(&server, "a") && !exists(&server, "b"));
    await_end(&guard.watch());
    Ok(())
}

#[test]
fn contenders_give_up_when_the_replicas_stay_down() {
    let server = Server::start();
    let builder = Client::builder(server.url())
        .replica_acks(1)
        .request_timeout(ms(400));
    let lock = || {
        builder
            .clone()
            .outage_timeout(secs(1))
            .build()
            .unwrap()
            .mutex("a")
    };
    let locks = [(); 3].map(|()| lock());
    let contenders: Vec<_> = (0..60).map(|index| waiter(&locks[index % 3])).collect();
    within(secs(10), || {
        for contender in contenders {
            // The last try may run out of time before its WAIT is answered.
            assert_eq!(kind(contender.join()), Unavailable);
        }
    });
}
