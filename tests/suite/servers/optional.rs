//! Commands that the client does without.

use fixture::{Cluster, Rule, Sentinel, Setup};
use log::Level;

use super::use_locks;
use crate::support::logs::Logs;
use crate::support::process::alone;
use crate::support::*;

/// Ways to refuse a command that no list of phrases would know.
fn refusals(command: &str) -> [Rule; 3] {
    [
        Rule::refuse(command, "ERR handle request, this is not allowed"),
        Rule::refuse(command, "nope"),
        Rule::hang_up(command),
    ]
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_refusal_in_any_words_is_said_once_and_causes_no_storm() {
    alone(|| {
        let logs = Logs::capture();
        for command in ["INFO", "BLPOP"] {
            for rule in refusals(command) {
                let (server, before) = (Server::start(), logs.count(Level::Warn, ""));
                server.proxy().add(rule);
                let (client, holder) = (proxied(&server, usual), direct(&server));
                let started = Instant::now();
                in_parallel(4, |name| {
                    let _theirs = rival(&holder.mutex(name.to_string()));
                    for _ in 0..3 {
                        assert_eq!(
                            kind(client.mutex(name.to_string()).try_lock_for(BRIEF)),
                            Busy
                        );
                    }
                });
                // Each thread may try twice before it is known, and then one does every 5 s or less.
                let tries = 8 + started.elapsed().as_secs() / 5;
                assert!((1..=tries).contains(&server.proxy().seen(command)));
                assert!(server.proxy().accepted() <= 8 + 2 * tries);
                let said = || logs.count(Level::Warn, "") - before;
                eventually("the warning", || said() > 0);
                client.shutdown(Duration::ZERO);
                let mut lines = logs
                    .lines()
                    .into_iter()
                    .filter(|line| line.0 == Level::Warn);
                let last = lines.next_back().unwrap().1;
                assert!(said() == 1 && last.contains(command), "{:?}", logs.lines());
            }
        }
    });
}

#[test]
fn listing_is_unsupported_in_any_words() {
    for rule in refusals("SCAN") {
        let server = Server::start();
        server.proxy().add(rule);
        let client = proxied(&server, usual);
        (0..20).for_each(|_| fails(client.list(""), Unsupported, "SCAN"));
        assert!(server.proxy().accepted() < 8);
    }
}

#[test]
fn a_command_is_used_again_once_it_is_no_longer_refused() -> Result<()> {
    let server = Server::start();
    let rules = ["BLPOP", "SCAN"].map(|it| server.proxy().add(Rule::refuse(it, "ERR not now")));
    let (client, theirs) = (proxied(&server, usual), rival(&direct(&server).mutex("a")));
    let waiter = waiter(&client.mutex("a")).blocked();
    fails(client.list(""), Unsupported, "SCAN");
    eventually("BLPOP to be refused", || server.proxy().seen("BLPOP") > 0);
    rules
        .into_iter()
        .for_each(|rule| server.proxy().remove(rule));
    await_blocked(&server, 1);
    eventually("listing to work", || client.list("").is_ok());
    theirs.release().and(waiter.join().map(drop))
}

#[test]
fn one_hang_up_or_a_server_that_is_loading_costs_no_ability() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    server.proxy().add(Rule::hang_up("SCAN").times(1));
    client.list("")?;
    server
        .proxy()
        .add(Rule::refuse("SCAN", "LOADING wait").times(1));
    fails(client.list(""), Unavailable, "LOADING");
    let down = server.proxy().add(Rule::refuse("", "ERR no upstream host"));
    fails(client.list(""), Unavailable, "no upstream");
    server.proxy().remove(down);
    client.list("").map(drop)
}

#[test]
fn no_version_is_refused() -> Result<()> {
    for version in [Some("4.0.0"), Some("new"), None] {
        let server = Server::start();
        server
            .proxy()
            .add(Rule::info_field("redis_version", version));
        use_locks(&Client::builder(server.proxy().url()))?;
    }
    Ok(())
}

fn steady_behind_proxies() -> Setup {
    Setup {
        proxied: true,
        failure_timeout: PATIENCE,
        ..Setup::default()
    }
}

#[test]
fn a_sentinels_primary_need_not_have_role() -> Result<()> {
    let sentinel = Sentinel::launch(&steady_behind_proxies());
    let proxy = sentinel.primary().proxy();
    // ROLE is asked only where INFO is refused.
    proxy.add(Rule::refuse("INFO", "ERR unknown command 'INFO'"));
    proxy.add(Rule::refuse("ROLE", "ERR unknown command 'ROLE'"));
    use_locks(&Client::builder(sentinel.url()))?;
    assert!(proxy.seen("ROLE") > 0);
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_cluster_may_announce_no_host_or_refuse_to_tell_its_slots() -> Result<()> {
    let cluster = Cluster::launch(&steady_behind_proxies());
    let rules: [fn() -> Rule; 4] = [
        || Rule::slot_hosts(Some("?")),
        || Rule::slot_hosts(Some("")),
        || Rule::slot_hosts(None),
        || Rule::refuse("CLUSTER", "ERR command is not allowed"),
    ];
    for rule in rules {
        for server in cluster.servers() {
            server.proxy().add(rule());
        }
        let client = Client::connect(cluster.primaries()[0].proxy().url())?;
        let _guard = client.multi(["a", "b", "c"]).lock()?;
        assert!(
            cluster
                .primaries()
                .iter()
                .all(|it| lock_keys(it).len() == 1)
        );
    }
    Ok(())
}

#[test]
fn a_healthy_server_gets_one_request_for_a_lock_and_one_for_its_release() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, |builder| builder.request_timeout(PATIENCE));
    let cycle = || {
        client.mutex("a").lease(secs(600)).lock()?.unlock()?;
        client.rw_lock("b").lease(secs(600)).read()?.unlock()
    };
    cycle()?;
    let (requests, mut commands) = (server.proxy().requests(), server.proxy().commands());
    (0..50).try_for_each(|_| cycle())?;
    *commands.get_mut("EVALSHA").unwrap() += 200;
    assert_eq!(server.proxy().commands(), commands);
    assert_eq!(server.proxy().requests() - requests, 200);
    assert_eq!((commands["INFO"], server.proxy().accepted()), (1, 1));
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_cluster_that_hides_its_slots_lists_nothing_partial_and_survives_a_failover() -> Result<()> {
    let cluster = Cluster::launch(&Setup {
        proxied: true,
        ..Setup::default()
    });
    for server in cluster.servers() {
        (server.proxy()).add(Rule::refuse("CLUSTER", "ERR command is not allowed"));
    }
    let (old, seed) = (cluster.primary_of("a"), cluster.primary_of("b"));
    let client = Client::connect(seed.proxy().url())?;
    fails(client.list(""), Unsupported, "CLUSTER SLOTS");
    client.mutex("a").lock()?.unlock()?;
    old.kill();
    cluster.wait_for_new_primary("a", old);
    client.mutex("{a}2").try_lock_for(PATIENCE)?.unlock()
}

#[test]
fn without_epochs_one_sentinel_cannot_move_the_client() -> Result<()> {
    let setup = steady_behind_proxies();
    let (current, outdated) = (Sentinel::launch(&setup), Sentinel::launch(&setup));
    let stray = &outdated.sentinels()[0];
    for sentinel in current.sentinels().iter().chain([stray]) {
        (sentinel.proxy()).add(Rule::refuse("SENTINEL MASTER", "ERR unknown subcommand"));
    }
    stray.proxy().refuse();
    let url = format!("{}&node=127.0.0.1:{}", current.url(), stray.proxy().port());
    let (client, primary) = (Client::connect(url)?, current.primary());
    current.sentinels().iter().for_each(Server::kill);
    stray.proxy().heal();
    eventually("two surveys", || {
        stray.proxy().seen("SENTINEL GET-MASTER-ADDR-BY-NAME") > 2
    });
    let _guard = client.mutex("a").lock()?;
    assert!(exists(primary, "a"));
    Ok(())
}

#[test]
fn a_server_need_not_have_ping() -> Result<()> {
    let server = Server::start();
    for command in ["INFO", "PING"] {
        (server.proxy()).add(Rule::refuse(command, "ERR unknown command"));
    }
    use_locks(&Client::builder(server.proxy().url()))
}

#[test]
fn a_connection_that_a_full_server_closed_costs_no_ability() -> Result<()> {
    let server = Server::start();
    let client = proxied(&server, usual);
    (server.proxy()).add(Rule::refuse("SCAN", "ERR max number of clients reached").times(1));
    server.proxy().add(Rule::hang_up("PING").times(1));
    client.list("").map(drop)
}

#[test]
fn a_waiter_that_blocked_earlier_does_not_end_the_back_off() -> Result<()> {
    let server = Server::start();
    let (client, theirs) = (proxied(&server, usual), direct(&server));
    let _held = ["a", "b"].map(|name| rival(&theirs.mutex(name)));
    let _early = waiter(&client.mutex("a"));
    await_blocked(&server, 1);
    (server.proxy()).add(Rule::refuse("BLPOP", "ERR no room"));
    let started = Instant::now();
    assert_eq!(kind(client.mutex("b").try_lock_for(secs(3))), Busy);
    assert!(server.proxy().seen("BLPOP") <= 2 + started.elapsed().as_secs() / 5);
    Ok(())
}
