use fixture::Shards;

use crate::support::*;

fn names() -> impl Iterator<Item = String> {
    (0..60).map(|name| format!("n{name}"))
}

#[test]
fn names_spread_over_shards_in_whatever_order_they_are_listed() -> Result<()> {
    let shards = Shards::start();
    let _all = Client::connect(shards.url())?.multi(names()).lock()?;
    assert!(
        shards
            .servers()
            .iter()
            .all(|shard| lock_keys(shard).len() >= 5)
    );
    let [a, b, c] = [0, 1, 2].map(|index| format!("127.0.0.1:{}", shards.servers()[index].port()));
    let reversed = Client::connect(format!("redis-sharded://{c}?node={b}&node={a}"))?;
    assert!(names().all(|name| is_busy(&reversed.mutex(name))));
    fails(
        Client::connect(format!("redis://{a}?node={b}")),
        Invalid,
        "redis-sharded://",
    );
    Ok(())
}

#[test]
fn a_dead_shard_fails_its_own_names_which_never_move() -> Result<()> {
    let shards = Shards::start();
    let all = Client::connect(shards.url())?.multi(names()).lock()?;
    let doomed = lock_keys(&shards.servers()[0]);
    all.unlock()?;
    shards.servers()[0].kill();
    let client = Client::connect(shards.url())?;
    for name in names() {
        let outcome = client
            .mutex(&name)
            .try_lock()
            .map(drop)
            .map_err(|error| error.kind());
        assert_eq!(
            outcome,
            if doomed.contains(&name) {
                Err(Unavailable)
            } else {
                Ok(())
            }
        );
    }
    Ok(())
}

#[test]
fn a_shard_that_hangs_delays_no_renewal_or_loss_report_elsewhere() -> Result<()> {
    let shards = Shards::start();
    let client = Client::builder(shards.url())
        .request_timeout(PATIENCE)
        .build()?;
    // A long lease gives the stuck renewal a long timeout.
    let _all = client.multi(names()).lease(secs(9)).lock()?;
    let [hung, healthy] = [0, 1].map(|index| &shards.servers()[index]);
    let leases: Vec<_> = (0..60)
        .map(|name| client.mutex(format!("s{name}")).lease(SHORT).lock())
        .collect::<Result<_>>()?;
    let short_ones = |server| {
        lock_keys(server)
            .into_iter()
            .filter_map(|key| key.strip_prefix('s')?.parse::<usize>().ok())
    };
    let (lost, kept) = (
        short_ones(hung).next().unwrap(),
        short_ones(healthy).next().unwrap(),
    );
    hung.freeze();
    within(SHORT + SLACK, || await_end(&leases[lost].watch()));
    outlasts(&leases[kept].watch(), secs(4));
    healthy.query::<()>(&["DEL", &format!("s{kept}")]);
    within(SLACK, || await_end(&leases[kept].watch()));
    hung.thaw();
    Ok(())
}
