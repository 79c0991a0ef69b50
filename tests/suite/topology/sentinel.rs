use fixture::{Sentinel, Setup};
use leasehold::Credentials;

use crate::support::*;

#[test]
fn a_frozen_sentinel_hangs_nothing() -> Result<()> {
    let sentinel = Sentinel::start();
    sentinel.sentinels()[0].freeze();
    let builder = Client::builder(sentinel.url());
    within(SLACK, || {
        builder
            .clone()
            .request_timeout(PATIENCE)
            .build()?
            .mutex("a")
            .lock()?
            .unlock()
    })?;
    sentinel.sentinels().iter().for_each(Server::freeze);
    assert_eq!(
        within(ms(200) + SLACK, || kind(
            builder.request_timeout(ms(200)).build()
        )),
        Unavailable
    );
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn holders_and_waiters_leave_a_demoted_primary() -> Result<()> {
    let sentinel = Sentinel::start();
    let (old, client) = (sentinel.primary(), || Client::connect(sentinel.url()));
    let guard = client()?.mutex("a").lock()?;
    let waiter = waiter(&client()?.mutex("a"));
    await_blocked(old, 1);
    eventually("the replica to have the lock", || {
        exists(sentinel.replicas()[0], "a")
    });
    sentinel.sentinels()[0].query::<()>(&["SENTINEL", "FAILOVER", Sentinel::MASTER]);
    let new = sentinel.wait_for_new_primary(old);
    await_blocked(new, 1);
    // The holder sends nothing meanwhile, and the old primary still takes writes.
    outlasts(&guard.watch(), secs(1) + SLACK);
    guard.unlock()?;
    within(SLACK, || waiter.join()).map(drop)
}

#[test]
fn sentinels_have_their_own_credentials_and_mistakes_are_named() -> Result<()> {
    let setup = Setup {
        password: Some("data".into()),
        sentinel_password: Some("watch".into()),
        ..Setup::default()
    };
    let sentinel = Sentinel::launch(&setup);
    let builder = |url: String| Client::builder(url).credentials(Credentials::password("data"));
    let url = sentinel.url() + "&sentinel_password=watch";
    assert_eq!(kind(builder(sentinel.url()).build()), Denied);
    builder(url.clone()).build()?.mutex("a").lock()?.unlock()?;
    builder(sentinel.url())
        .sentinel_credentials(Credentials::password("watch"))
        .build()?;
    fails(
        builder(url.replace("=main", "=other")).build(),
        Invalid,
        "knows no master",
    );
    let plain =
        Client::builder(sentinel.sentinels()[0].url()).credentials(Credentials::password("watch"));
    fails(plain.build(), Invalid, "redis-sentinel://");
    Ok(())
}

#[test]
#[ignore = "slow: run scripts/test --all"]
fn a_sentinel_that_missed_a_failover_is_not_followed() -> Result<()> {
    // A deployment that never failed over stands in for a sentinel and primary that were cut off.
    let (current, outdated) = (Sentinel::start(), Sentinel::start());
    let (informed, old) = (current.sentinels(), current.primary());
    informed[0].query::<()>(&["SENTINEL", "FAILOVER", Sentinel::MASTER]);
    let new = current.wait_for_new_primary(old);
    let port = outdated.sentinels()[0].port();
    let client = Client::connect(format!("{}&node=127.0.0.1:{port}", current.url()))?;
    let guard = client.mutex("a").lease(SHORT).lock()?;
    informed.iter().for_each(Server::freeze);
    outlasts(&guard.watch(), secs(3));
    assert!(exists(new, "a"));
    Ok(())
}
