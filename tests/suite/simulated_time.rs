//! `Simulator::advance` and the waits that are under way.

use crate::support::*;

const HOUR: Duration = secs(3600);

#[test]
fn every_timed_wait_ends_once_the_clock_has_passed_its_deadline() -> Result<()> {
    let waits: &[fn(&Client) -> Result<()>] = &[
        |it| it.mutex("a").try_lock_for(HOUR).map(drop),
        // This one is behind the first, in the client's own line.
        |it| {
            it.mutex("a")
                .try_lock_until(Instant::now() + HOUR)
                .map(drop)
        },
        |it| it.rw_lock("a").try_read_for(HOUR).map(drop),
        |it| it.semaphore("a", 2).try_acquire_for(HOUR).map(drop),
        |it| it.multi(["a", "b"]).try_lock_for(HOUR).map(drop),
        |it| it.once("a", HOUR).wait(HOUR).run(|_| Ok("")).map(drop),
        #[cfg(feature = "async")]
        |it| pollster::block_on(it.mutex("a").try_lock_for_async(HOUR)).map(drop),
    ];
    let client = Client::in_memory();
    let simulator = client.simulator()?;
    // Time that was skipped before a wait began does not count.
    simulator.advance(HOUR * 2);
    let rival = simulator.rival("a")?;
    let start = |wait: fn(&Client) -> Result<()>| {
        let (its_own, waiting) = (client.clone(), client.stats().waiting);
        let task = task(move || wait(&its_own));
        eventually("it to wait", || client.stats().waiting > waiting);
        task
    };
    let endless = start(|it| it.mutex("a").lock().map(drop));
    let timed = Vec::from_iter(waits.iter().copied().map(start));

    simulator.advance(HOUR / 2);
    // After its first second, a thread in the local line has no timer but its deadline.
    endless.stays_blocked_for(secs(2));
    timed.iter().for_each(|it| it.stays_blocked_for(ms(20)));
    simulator.advance(HOUR / 2);
    timed
        .into_iter()
        .for_each(|it| assert_eq!(kind(it.join()), Busy));
    simulator.advance(Duration::MAX);
    endless.stays_blocked_for(ms(20));
    drop(rival);
    endless.join()
}

#[test]
fn a_multi_lock_counts_the_time_that_was_skipped_for_each_of_its_names() -> Result<()> {
    let client = Client::in_memory();
    let (simulator, lock) = (client.simulator()?, client.multi(["a", "b"]));
    let (first, _second) = (simulator.rival("a")?, simulator.rival("b")?);
    let waiter = task(move || lock.try_lock_for(HOUR).map(drop)).blocked();
    simulator.advance(HOUR / 2);
    drop(first);
    let waiter = waiter.blocked();
    simulator.advance(HOUR / 2);
    assert_eq!(kind(waiter.join()), Busy);
    Ok(())
}

#[test]
fn a_timed_wait_in_an_outage_ends_too() -> Result<()> {
    let builder = ClientBuilder::in_memory().outage_timeout(Duration::MAX);
    let client = builder.build()?;
    let (simulator, lock) = (client.simulator()?, client.mutex("a"));
    let _outage = simulator.outage();
    let waiter = task(move || lock.try_lock_for(HOUR).map(drop)).blocked();
    simulator.advance(HOUR);
    assert_eq!(kind(waiter.join()), Unavailable);
    Ok(())
}
