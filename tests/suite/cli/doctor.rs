//! `leasehold doctor`.

use fixture::{Deployment, Topology};

use super::call;
use crate::restrictions::{add_user, documented_acl};
use crate::support::*;

#[test]
fn it_says_what_to_change_and_leaves_no_lock() {
    let server = Server::start();
    (call(&server.url(), &["doctor"]).is(0, "reachable, version: "))
        .is(0, "set appendonly yes")
        .is(0, "replicas: 0");
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1gb"]);
    server.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    call(&server.url(), &["doctor"]).is(1, "set maxmemory-policy to noeviction");
    assert!(lock_keys(&server).is_empty());
}

#[test]
fn it_names_missing_rights() {
    let server = Server::start();
    let url = format!("redis://app:p%40ss%2F%23@127.0.0.1:{}", server.port());
    let doctor = || call(&url, &["doctor", "--key-prefix", "app:"]);
    add_user(&server, &documented_acl());
    doctor().is(0, "ok    rights: mutexes");
    call(&url, &["doctor"]).is(1, "--key-prefix");
    add_user(&server, &["-blpop", "-info"]);
    doctor().is(0, "allow +blpop").is(0, "allow +info");
    add_user(&server, &["-evalsha"]);
    doctor().is(1, "evalsha");
}

#[test]
fn it_looks_at_every_primary() {
    let cluster = Deployment::start(Topology::Cluster);
    let report = call(&cluster.url(), &["doctor"]).is(0, "").out;
    assert_eq!(report.matches("replicas: 1").count(), 3, "{report}");

    let shards = Deployment::start(Topology::Shards);
    shards.primaries()[1].kill();
    let report = call(&shards.url(), &["doctor"]).is(1, "reachability").out;
    assert_eq!(report.matches("reachable, ").count(), 2, "{report}");
}
