//! Clients whose lists of shards overlap but differ.

use fixture::Shards;

use crate::restrictions::{add_user, as_user, documented_acl};
use crate::support::*;

const KEY: &str = "leasehold:{shards}:list";

fn names() -> impl Iterator<Item = String> {
    (0..20).map(|name| format!("n{name}"))
}

fn url<'a>(host: &str, shards: impl IntoIterator<Item = &'a Server>) -> String {
    let nodes = Vec::from_iter(shards.into_iter().map(|it| format!("{host}:{}", it.port())));
    format!("redis-sharded://{}", nodes.join(","))
}

fn lazy(url: &str) -> Client {
    Client::builder(url).lazy().build().unwrap()
}

/// Asserts that a client is refused at the start, and that one which starts lazily gets no lock.
#[track_caller]
fn is_refused(builder: ClientBuilder) {
    fails(builder.clone().build(), Invalid, "two holders");
    let client = builder.lazy().build().unwrap();
    names().for_each(|name| fails(client.mutex(name).try_lock(), Invalid, "two holders"));
    fails(client.rw_lock("a").read(), Invalid, "two holders");
    fails(client.list(""), Invalid, "two holders");
}

#[test]
fn another_spelling_or_other_members_are_refused_under_the_documented_acl() -> Result<()> {
    let (shards, extra) = (Shards::start(), Server::start());
    let all = shards.servers();
    (all.iter().chain([&extra])).for_each(|server| add_user(server, &documented_acl()));
    let builder = |url| as_user(Client::builder(url));
    let held = builder(shards.url()).build()?.multi(names()).lock()?;
    for other in [
        url("localhost", all),
        url("127.0.0.1", &all[1..]),
        url("127.0.0.1", all.iter().chain([&extra])),
        url("127.0.0.1", [&all[0], &extra]),
        url("127.0.0.1", [&all[0]]),
        all[0].url(),
    ] {
        is_refused(builder(other));
    }
    // A refused list is written nowhere.
    assert!(extra.keys().is_empty());

    let error = error(builder(url("localhost", all)).build());
    for shard in all {
        let has = |host| (error.message()).contains(&format!("{host}:{}", shard.port()));
        assert!(has("localhost") && has("127.0.0.1"), "{error}");
    }
    assert!(error.message().contains("stop all of those clients"));
    held.unlock()
}

#[test]
fn shards_are_refused_while_one_of_them_is_in_use_alone() -> Result<()> {
    let shards = Shards::start();
    let alone = &shards.servers()[0];
    let _held = direct(alone).multi(names()).lock()?;
    is_refused(Client::builder(shards.url()));
    // The spelling of a lone server moves no name.
    assert!(is_busy(&lazy(&url("localhost", [alone])).mutex("n0")));
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_shard_that_is_down_or_has_restarted_lets_no_other_list_in() -> Result<()> {
    let shards = Shards::start();
    let (all, client) = (shards.servers(), Client::connect(shards.url())?);
    client.multi(names()).lock()?.unlock()?;
    all[0].kill();
    is_refused(Client::builder(url("127.0.0.1", &all[1..])));
    all[0].restart();
    is_refused(Client::builder(url("localhost", all)));
    eventually("the list to be put back", || exists(&all[0], KEY));
    is_refused(Client::builder(all[0].url()));
    client.multi(names()).lock()?.unlock()
}

#[test]
fn a_new_list_needs_all_of_its_shards_and_a_known_one_needs_one() -> Result<()> {
    let shards = Shards::start();
    let [a, b, common] = [0, 1, 2].map(|index| &shards.servers()[index]);
    let (ours, theirs) = (url("127.0.0.1", [a, common]), url("127.0.0.1", [b, common]));
    let held = lazy(&ours).multi(names()).lock()?;
    let name = lock_keys(a).remove(0);
    common.kill();
    let other = lazy(&theirs);
    names().for_each(|it| {
        fails(
            other.mutex(it).try_lock(),
            Unavailable,
            "every shard must answer",
        )
    });
    assert!(is_busy(&Client::connect(ours)?.mutex(name)));
    drop(held);
    Ok(())
}

#[test]
fn a_frozen_shard_keeps_a_new_client_from_no_other() -> Result<()> {
    let shards = Shards::start();
    let all = Client::connect(shards.url())?.multi(names()).lock()?;
    let name = lock_keys(&shards.servers()[1]).remove(0);
    all.unlock()?;
    shards.servers()[0].freeze();
    let client = Client::builder(shards.url()).request_timeout(SLACK).lazy();
    client.build()?.mutex(name).try_lock()?.unlock()
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn the_list_can_be_changed_once_its_clients_are_gone() -> Result<()> {
    let shards = Shards::start();
    let old = Client::connect(shards.url())?;
    old.mutex("a").lease(SHORT).lock()?.unlock()?;
    let new = lazy(&url("localhost", shards.servers()));
    assert_eq!(kind(new.mutex("a").try_lock()), Invalid);
    drop(old);
    eventually("the old list to run out", || {
        std::thread::sleep(ms(100));
        new.mutex("a").try_lock().is_ok()
    });
    is_refused(Client::builder(shards.url()));
    Ok(())
}

#[test]
fn the_list_is_in_use_for_as_long_as_any_lease() -> Result<()> {
    let (shards, alone) = (Shards::start(), Server::start());
    for (url, server) in [(shards.url(), &shards.servers()[0]), (alone.url(), &alone)] {
        let in_use_for = || {
            let (now, _): (u64, u64) = server.query(&["TIME"]);
            let value: String = server.query(&["GET", KEY]);
            ms(value.split(' ').next().unwrap().parse().unwrap()) - secs(now)
        };
        let guard = Client::connect(url)?.mutex("a").lease(secs(600)).lock()?;
        eventually("the lease to be covered", || {
            exists(server, KEY) && in_use_for() >= guard.remaining()
        });
        guard.extend_to(secs(6000))?;
        eventually("the extension to be covered", || {
            in_use_for() >= guard.remaining()
        });
    }
    Ok(())
}

#[test]
fn a_holder_stops_renewing_if_another_list_has_got_in() -> Result<()> {
    let shards = Shards::start();
    let guard = Client::connect(shards.url())?
        .mutex("a")
        .lease(SHORT)
        .lock()?;
    let (now, _): (u64, u64) = shards.servers()[0].query(&["TIME"]);
    shards.servers()[0].query::<()>(&["SET", KEY, &format!("{} a:1,b:1", (now + 600) * 1000)]);
    await_end(&guard.watch());
    Ok(())
}

/// Asserts that the client gets none of the names, which another client holds.
#[track_caller]
fn enters_none(client: &Client, held: &[String]) {
    let entered = held.iter().filter(|it| client.mutex(it).try_lock().is_ok());
    assert_eq!(entered.count(), 0, "names that had two holders");
}

#[test]
fn lists_of_three_whose_only_common_shard_is_down_share_no_name() -> Result<()> {
    let [ours, theirs] = [(); 2].map(|()| Shards::start());
    let (ours, theirs) = (ours.servers(), theirs.servers());
    let _held = lazy(&url("127.0.0.1", ours)).multi(names()).lock()?;
    ours[0].kill();
    let other = lazy(&url("127.0.0.1", [&ours[0], &theirs[0], &theirs[1]]));
    enters_none(&other, &lock_keys(&ours[1]));
    Ok(())
}

#[test]
fn a_shard_that_has_just_restarted_grants_no_name_that_another_shard_has() -> Result<()> {
    let shards = Shards::start();
    let all = shards.servers();
    let _held = lazy(&shards.url()).multi(names()).lock()?;
    let (held, alone) = (lock_keys(&all[1]), lazy(&all[0].url()));
    all[0].kill();
    all[0].restart();
    enters_none(&alone, &held);
    Ok(())
}

#[test]
fn a_server_that_is_in_use_alone_is_told_so_again_after_a_restart() -> Result<()> {
    let shards = Shards::start();
    let alone = &shards.servers()[0];
    let _held = direct(alone).multi(names()).lease(secs(600)).lock()?;
    alone.restart();
    eventually("its list to be back", || exists(alone, KEY));
    is_refused(Client::builder(shards.url()));
    Ok(())
}

#[test]
fn a_new_list_waits_for_the_clients_that_a_restarted_shard_had() -> Result<()> {
    let shards = Shards::start();
    let (all, restarted) = (shards.servers(), Instant::now());
    all[0].restart();
    let first = waiter(&lazy(&shards.url()).mutex("a").lease(SHORT));
    eventually("the list to be recorded", || exists(&all[1], KEY));
    assert!(restarted.elapsed() > ms(1400));
    first.join().map(drop)
}
