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

/// Thaws a server when it is dropped. Without that, each guard that a failing test drops would wait for a
/// whole `request_timeout`, so declare this after the guards.
struct Frozen<'a>(&'a Server);

impl<'a> Frozen<'a> {
    fn new(server: &'a Server) -> Self {
        server.freeze();
        Self(server)
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.0.thaw();
    }
}

/// A client that waits long for a reply, and two names of each of the first two shards.
fn patient_client(shards: &Shards) -> Result<(Client, [Vec<String>; 2])> {
    let builder = Client::builder(shards.url()).request_timeout(PATIENCE);
    let all = builder.clone().build()?.multi(names()).lock()?;
    let placed = [0, 1].map(|index| lock_keys(&shards.servers()[index])[..2].to_vec());
    all.unlock()?;
    Ok((builder.build()?, placed))
}

#[test]
fn a_shard_that_hangs_delays_no_renewal_or_loss_report_elsewhere() -> Result<()> {
    let shards = Shards::start();
    let (client, [hung, healthy]) = patient_client(&shards)?;
    // A long lease gives the stuck renewal a long timeout.
    let _long = client
        .multi([&hung[0], &healthy[0]])
        .lease(secs(9))
        .lock()?;
    let lost = client.mutex(&hung[1]).lease(SHORT).lock()?;
    let kept = client.mutex(&healthy[1]).lease(SHORT).lock()?;
    let _frozen = Frozen::new(&shards.servers()[0]);
    within(SHORT + SLACK, || await_end(&lost.watch()));
    outlasts(&kept.watch(), secs(4));
    shards.servers()[1].query::<()>(&["DEL", &healthy[1]]);
    within(SLACK, || await_end(&kept.watch()));
    Ok(())
}

#[test]
fn a_shard_that_hangs_does_not_keep_the_list_from_being_recorded_elsewhere() -> Result<()> {
    let shards = Shards::start();
    let (client, [_, healthy]) = patient_client(&shards)?;
    client.mutex(&healthy[0]).lock()?.unlock()?;
    let _frozen = Frozen::new(&shards.servers()[0]);
    let record = || shards.servers()[1].query::<String>(&["GET", "leasehold:{shards}:list"]);
    // The first two changes may come from the last refresh that ends, and the first that is stuck.
    for _ in 0..3 {
        let before = record();
        within(SHORT + SLACK, || {
            eventually("a refresh", || record() != before)
        });
    }
    Ok(())
}
