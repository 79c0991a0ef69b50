//! `Client::ready` says whether a lock can be had, and why not.

use fixture::{Cluster, Rule, Setup, Shards};
use leasehold::NotReady;

use crate::restrictions::{add_user, as_user, documented_acl};
use crate::support::*;

/// The name of the case, which must agree with what an acquire does.
#[track_caller]
fn verdict(client: &Client) -> String {
    let name = |outcome: Result<(), NotReady>| match outcome {
        Ok(()) => "Ready".to_owned(),
        Err(why) => format!("{why:?}").split('(').next().unwrap().into(),
    };
    let verdict = name(client.ready());
    #[cfg(feature = "async")]
    assert_eq!(name(pollster::block_on(client.ready_async())), verdict);
    assert_eq!(client.mutex("a").try_lock().is_ok(), verdict == "Ready");
    verdict
}

fn lazy(url: impl AsRef<str>) -> Client {
    Client::builder(url).lazy().build().unwrap()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn it_follows_a_server_through_each_kind_of_trouble() {
    let (server, primary) = (Server::start(), Server::start());
    server.kill();
    let client = lazy(server.url());
    assert_eq!(verdict(&client), "Unreachable");
    server.restart();
    eventually("it to be ready", || client.ready().is_ok());
    assert_eq!(server.keys(), [""; 0]);

    let set = |name, value| ["CONFIG", "SET", name, value];
    let port = primary.port().to_string();
    for (trouble, remedy, why) in [
        (
            &set("maxmemory", "1")[..],
            &set("maxmemory", "0")[..],
            "Full",
        ),
        (
            &set("min-replicas-to-write", "1"),
            &set("min-replicas-to-write", "0"),
            "ReadOnly",
        ),
        (
            &["REPLICAOF", "127.0.0.1", &port],
            &["REPLICAOF", "NO", "ONE"],
            "ReadOnly",
        ),
    ] {
        server.query::<()>(trouble);
        assert_eq!(verdict(&client), why, "{trouble:?}");
        assert_eq!(verdict(&lazy(server.url())), why, "{trouble:?}");
        server.query::<()>(remedy);
        eventually("it to be ready", || client.ready().is_ok());
        assert_eq!(verdict(&client), "Ready");
    }

    server.freeze();
    assert_eq!(within(secs(8) + SLACK, || verdict(&client)), "Unreachable");
    client.shutdown(Duration::ZERO);
    assert_eq!(verdict(&client), "ShutDown");
}

#[test]
fn the_documented_acl_is_enough_and_a_lesser_one_is_denied() {
    let server = Server::start();
    let client = || {
        as_user(Client::builder(server.url()))
            .lazy()
            .build()
            .unwrap()
    };
    assert_eq!(verdict(&client()), "Denied");
    add_user(&server, &documented_acl());
    assert_eq!(verdict(&client()), "Ready");
    for rule in ["-set", "-time", "resetkeys"] {
        add_user(&server, &[documented_acl(), vec![rule]].concat());
        assert_eq!(verdict(&client()), "Denied", "{rule}");
    }
}

#[test]
fn any_other_refusal_has_the_servers_words() {
    let server = Server::start();
    let client = proxied(&server, usual);
    (server.proxy()).add(Rule::refuse("EVALSHA", "LOADING the dataset"));
    assert_eq!(verdict(&client), "Refused");
    assert!(client.ready().unwrap_err().to_string().contains("LOADING"));
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn it_tries_each_primary_once_and_leaves_no_key() {
    let shards = Shards::start();
    let cluster = Cluster::launch(&Setup {
        failure_timeout: PATIENCE,
        ..Setup::default()
    });
    for (url, primaries) in [
        (cluster.url(), cluster.primaries()),
        (shards.url(), shards.servers().iter().collect()),
    ] {
        let client = lazy(url);
        client.ready().unwrap();
        for primary in primaries {
            assert_eq!((primary.calls("del"), primary.keys()), (1, vec![]));
        }
    }
    let client = lazy(shards.url());
    for shard in shards.servers() {
        shard.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        let why = client.ready().unwrap_err();
        assert!(matches!(why, NotReady::Full(_)), "{why}");
        assert!(why.to_string().contains(&shard.port().to_string()));
        shard.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    }
    // A client with another list of shards could take no lock.
    let _guard = client.mutex("b").lock().unwrap();
    assert_eq!(verdict(&lazy(shards.servers()[0].url())), "Refused");
}

#[test]
fn a_server_that_has_lost_its_data_is_holding_back() -> Result<()> {
    let server = Server::start();
    let client = direct(&server);
    let _guard = client.mutex("b").lock()?;
    server.restart();
    eventually("the holder to reclaim", || client.stats().reclaimed > 0);
    assert_eq!(verdict(&client), "HoldingBack");
    Ok(())
}

#[test]
fn a_server_that_evicts_is_ready_only_if_locks_are_safe_there() {
    for (policy, why) in [("allkeys-lru", "Refused"), ("volatile-lru", "Ready")] {
        let server = Server::start_with(&["--maxmemory", "50mb", "--maxmemory-policy", policy]);
        let client = lazy(server.url());
        assert_eq!(client.ready().is_ok(), why == "Ready");
        assert_eq!(server.keys(), [""; 0]);
        assert_eq!(verdict(&client), why);
    }
}
