//! `leasehold doctor`.

use fixture::{Deployment, Rule, Service, Topology};
use serde_json::Value;

use super::call;
use crate::restrictions::{add_user, documented_acl};
use crate::support::*;

/// Each finding that is not `ok`, as its verdict and check.
#[track_caller]
fn doubts(url: &str, code: i32) -> Vec<String> {
    let report: Value =
        serde_json::from_str(&call(url, &["doctor", "--json"]).is(code, "").out).unwrap();
    assert_eq!(report["ok"], code == 0);
    let findings = report["findings"].as_array().unwrap().iter();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let doubts = findings.filter(|finding| finding["verdict"] != "ok");
    (doubts.map(|it| text(&it["verdict"]) + " " + &text(&it["check"]))).collect()
}

const UNKNOWN: [&str; 5] = [
    "unknown version",
    "unknown role",
    "unknown eviction",
    "unknown persistence",
    "unknown replicas",
];

#[test]
fn it_says_what_to_change_and_leaves_no_lock() {
    let server = Server::start();
    (call(&server.url(), &["doctor"]).is(0, "version: it reports "))
        .is(0, "holders reclaim their locks")
        .is(0, "replicas: 0")
        .is(0, "mutex: handed over in ")
        .is(0, "a result was replayed");
    assert_eq!(doubts(&server.url(), 0), ["warn replicas"]);
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1gb"]);
    server.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "volatile-lru"]);
    call(&server.url(), &["doctor"]).is(0, "a copy with no expiry protects each lock");
    server.query::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    call(&server.url(), &["doctor"]).is(1, "set maxmemory-policy to noeviction");
    assert!(lock_keys(&server).is_empty());
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn it_and_status_say_why_new_locks_are_held_back_and_run_does_not_skip_its_job() {
    let server = Server::start();
    server.query::<()>(&["SAVE"]);
    server.restart_from_snapshot();
    let words = "new locks are held back for";
    call(&server.url(), &["status", "a"]).is(0, words);
    call(&server.url(), &["doctor"]).is(1, words);
    call(&server.url(), &["run", "-n", "a", "--", "true"]).is(69, words);
}

#[test]
fn it_names_missing_rights() {
    let server = Server::start();
    let url = format!("redis://app:p%40ss%2F%23@127.0.0.1:{}", server.port());
    let doctor = || call(&url, &["doctor", "--key-prefix", "app:"]);
    add_user(&server, &documented_acl());
    doctor()
        .is(0, "mutex: handed over")
        .is(0, "allow +client|tracking");
    call(&url, &["doctor"]).is(1, "--key-prefix");
    add_user(&server, &["-blpop", "-info"]);
    doctor().is(0, "allow +blpop").is(0, "allow +info");
    add_user(&server, &["-evalsha"]);
    doctor().is(1, "evalsha");
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn it_looks_at_every_primary() {
    let cluster = Deployment::start(Topology::Cluster);
    let report = call(&cluster.url(), &["doctor"]).is(0, "").out;
    for line in ["replicas: 1", "mutex: handed over", "BLPOP: it works"] {
        assert_eq!(report.matches(line).count(), 3, "{report}");
    }

    let shards = Deployment::start(Topology::Shards);
    shards.primaries()[1].kill();
    let report = call(&shards.url(), &["doctor"]).is(1, "refused").out;
    assert_eq!(report.matches("it answers").count(), 2, "{report}");
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn it_shows_each_member_of_a_quorum_and_the_other_commands_work_there() {
    let quorum = Deployment::start(Topology::Quorum);
    let (url, members) = (quorum.url(), quorum.servers());
    let report = call(&url, &["doctor"]).is(0, "mutex: handed over").out;
    assert_eq!(report.matches("vote: it has one").count(), 3, "{report}");
    assert!(!report.contains("warn"), "{report}");

    members[0].restart();
    let report = call(&url, &["doctor"]).is(1, "a result was replayed").out;
    let port = members[0].port();
    assert!(report.contains(&format!("{port} has no vote")), "{report}");
    assert_eq!(report.matches("FAIL").count(), 1, "{report}");

    let _held = rival(&Client::connect(&url).unwrap().mutex("a"));
    call(&url, &["list"]).is(0, "rival");
    call(&url, &["unlock", "--force", "a"]).is(0, "");
    call(&url, &["run", "a", "--", "echo", "ran"]).is(0, "ran");
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn it_says_what_is_missing_and_what_it_cannot_know() {
    let envoy = Service::Envoy.start();
    let missing = [
        "warn listing",
        "warn BLPOP",
        "warn CLIENT TRACKING",
        "warn INFO",
    ];
    assert_eq!(doubts(&envoy.url(), 0), [&UNKNOWN[..], &missing].concat());
    call(&envoy.url(), &["doctor"]).is(0, "waiters will poll");

    let server = Server::start();
    for field in ["maxmemory_policy", "aof_enabled", "connected_slaves"] {
        server.proxy().add(Rule::info_field(field, None));
    }
    assert_eq!(doubts(&server.proxy().url(), 0), UNKNOWN[2..]);
    call(&server.url(), &["doctor", "--poll-every", "50ms"]).is(0, "no waiter was seen to block");
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn it_fails_a_server_that_answers_everything_and_keeps_nothing() {
    for (lost, failure) in [(":record:", "fail run-once"), (":mutex:", "fail mutex")] {
        let server = Server::start();
        server.proxy().add(Rule::in_scripts(&format!(
            "if command == 'SET' and string.find(args[1], '{lost}', 1, true) then return {{ok = 'OK'}} end"
        )));
        assert_eq!(doubts(&server.proxy().url(), 1)[1], failure);
    }
    let old = Service::ElastiCacheServerless2024.start();
    call(&old.url(), &["doctor"]).is(1, "locks need TIME");
}

#[test]
#[ignore = "needs twemproxy and Kvrocks: run scripts/test --all"]
fn it_tells_the_truth_of_twemproxy_and_kvrocks() {
    let twemproxy = Deployment::start(Topology::Twemproxy);
    let missing = [
        "warn listing",
        "warn BLPOP",
        "warn CLIENT TRACKING",
        "warn INFO",
    ];
    assert_eq!(
        doubts(&twemproxy.url(), 0),
        [&UNKNOWN[..], &missing].concat()
    );
    let kvrocks = Deployment::start(Topology::Kvrocks);
    call(&kvrocks.url(), &["doctor"]).is(0, "it reports Kvrocks");
    assert_eq!(
        doubts(&kvrocks.url(), 0),
        [
            UNKNOWN[2],
            UNKNOWN[3],
            "warn replicas",
            "warn CLIENT TRACKING"
        ]
    );
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn it_examines_every_primary_of_a_cluster_that_hides_its_slots() {
    let setup = fixture::Setup {
        proxied: true,
        failure_timeout: PATIENCE,
        ..Default::default()
    };
    let cluster = fixture::Cluster::launch(&setup);
    for server in cluster.servers() {
        (server.proxy()).add(Rule::refuse("CLUSTER", "ERR command is not allowed"));
    }
    let run = call(&cluster.primaries()[0].proxy().url(), &["doctor"]);
    let out = run.is(0, "CLUSTER SLOTS cannot be used").out;
    assert_eq!(out.matches("mutex: handed over").count(), 3, "{out}");
}
