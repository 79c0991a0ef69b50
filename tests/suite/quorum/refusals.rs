//! What only looks like a quorum.

use fixture::Rule;

use super::*;
use crate::restrictions::{add_user, as_user, documented_acl};

fn url<'a>(members: impl IntoIterator<Item = &'a Server>) -> String {
    let nodes = members
        .into_iter()
        .map(|it| format!("127.0.0.1:{}", it.port()));
    format!("redis-quorum://{}", Vec::from_iter(nodes).join(","))
}

fn builder(url: &str) -> ClientBuilder {
    Client::builder(url).request_timeout(PATIENCE)
}

/// Asserts that a client is refused at the start, and that one which starts lazily gets no lock.
#[track_caller]
fn is_refused(builder: ClientBuilder, kind: leasehold::ErrorKind, words: &str) {
    fails(builder.clone().build(), kind, words);
    fails(
        builder.lazy().build().unwrap().mutex("a").try_lock(),
        kind,
        words,
    );
}

#[test]
fn fewer_than_three_servers_are_refused() {
    for hosts in ["a", "a?node=b", "a,b?node=A:6379"] {
        let client = Client::builder(format!("redis-quorum://{hosts}"))
            .lazy()
            .build();
        fails(client, Invalid, "needs from 3 to 15 different servers");
    }
}

#[test]
fn one_server_under_two_names_is_refused() {
    let servers = [Server::start(), Server::start()];
    let url = format!("{},127.0.0.1:{}", url(&servers), servers[0].proxy().port());
    is_refused(builder(&url), Invalid, "are one server");
}

#[test]
fn a_replica_of_another_member_is_refused() {
    let servers = [Server::start(), Server::start()];
    let replica = servers[0].start_replica();
    is_refused(
        builder(&url(servers.iter().chain([&replica]))),
        Invalid,
        "is a replica",
    );
}

#[test]
fn a_member_that_could_lose_data_unnoticed_is_refused() -> Result<()> {
    let evicting =
        Server::start_with(&["--maxmemory", "1gb", "--maxmemory-policy", "volatile-lru"]);
    let servers = [Server::start(), Server::start()];
    let builder_with = |port| builder(&format!("{},127.0.0.1:{port}", url(&servers)));
    let anonymous = Server::start();
    anonymous.proxy().add(Rule::info_field("run_id", None));
    is_refused(
        builder_with(anonymous.proxy().port()),
        Unsupported,
        "restarts cannot be seen",
    );
    is_refused(builder_with(evicting.port()), Unsupported, "may evict keys");
    builder_with(evicting.port())
        .accept_eviction()
        .build()?
        .mutex("a")
        .lock()?
        .unlock()
}

#[test]
fn other_lists_are_refused_under_the_documented_acl() -> Result<()> {
    let servers = [(); 5].map(|()| Server::start());
    servers
        .iter()
        .for_each(|server| add_user(server, &documented_acl()));
    let client = as_user(builder(&url(&servers[..3]))).build()?;
    client.once("job", PATIENCE).run(|_| Result::Ok(""))?;
    let guard = client.mutex("a").lock()?;
    for other in [
        url(&servers[1..4]),
        url(&servers[2..]),
        url(&servers),
        url(&servers[..3]).replace("quorum", "sharded"),
        servers[0].url(),
    ] {
        is_refused(as_user(builder(&other)), Invalid, "two holders");
    }
    assert!(servers[4].keys().iter().all(|it| !it.contains("{shards}")));

    // The one member that the two lists share is down.
    servers[2].kill();
    is_refused(
        as_user(builder(&url(&servers[2..]))),
        Unavailable,
        "every member must answer",
    );
    guard.unlock()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_new_list_is_taken_once_the_old_one_is_out_of_use_and_keeps_the_records() -> Result<()> {
    let servers = [(); 4].map(|()| Server::start());
    let run = |members, result| {
        let once = builder(&url(members))
            .request_timeout(SHORT)
            .build()?
            .once("job", PATIENCE * 2);
        once.lease(SHORT)
            .run(|_| Result::Ok(result))
            .map(|it| it.value)
    };
    run(&servers[..3], "first")?;
    let mut helper = None;
    eventually("the old list to be free", || {
        helper = builder(&url(&servers[1..])).build().ok();
        helper.is_some()
    });
    servers[1..].iter().for_each(await_vote);
    assert!(servers[3].keys().iter().any(|it| it.contains("value-job")));
    assert_eq!(run(&servers[1..], "second")?, b"first");
    Ok(())
}
