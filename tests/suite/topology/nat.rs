//! Sentinel and Cluster that announce addresses which the client cannot reach.

use fixture::{Deployment, Setup, Topology};

use crate::restrictions::use_everything;
use crate::support::*;

#[test]
#[ignore = "slow: run scripts/test --all"]
fn an_address_map_leads_to_every_node_and_through_a_failover() -> Result<()> {
    for topology in [Topology::Sentinel, Topology::Cluster] {
        let deployment = Deployment::launch(topology, &Setup::behind_nat());
        fails(
            Client::connect(deployment.url()),
            Unavailable,
            "cannot connect",
        );
        let map = |builder: ClientBuilder, (from, to)| builder.map_address(from, to);
        let builder =
            (deployment.address_map().into_iter()).fold(Client::builder(deployment.url()), map);
        use_everything(&builder)?;

        let lock = builder.outage_timeout(PATIENCE * 2).build()?.mutex("later");
        let old = deployment.server_of("later").unwrap();
        deployment.wait_until_settled();
        old.kill();
        let new = deployment.wait_for_new_primary("later", old);
        let _guard = lock.lock()?;
        assert!(exists(new, "later"));
    }
    Ok(())
}

#[test]
fn a_bad_address_map_is_refused_and_not_shown() {
    let build = |pairs: &[(&str, &str)]| {
        let builder = Client::builder("redis://127.0.0.1:1").lazy();
        (pairs
            .iter()
            .fold(builder, |it, (from, to)| it.map_address(*from, *to)))
        .build()
    };
    for bad in ["", "a:port", "a:70000", "redis://:hunter2@a:1", "a:1,b:2"] {
        let error = error(build(&[("a:1", bad)]));
        assert!(
            error.kind() == Invalid && !error.message().contains("hunter2"),
            "{bad}"
        );
    }
    fails(
        build(&[("a:1", "b:1"), ("A:1", "b:2")]),
        Invalid,
        "two places",
    );
}
