use leasehold::{Format, Mode};

use super::{Backend, World};
use crate::support::knot::*;
use crate::support::*;

/// A custom store cannot list waiters, so there this asserts that, and is false.
fn sees_waits(world: &World) -> bool {
    let is_custom = world.backend == Backend::Custom;
    if is_custom {
        fails(world.client.mutex("a").waiters(), Unsupported, "waiters");
    }
    !is_custom
}

/// Thread `n` holds lock `n` and waits for the next. Only the last to wait may get the error.
fn ring(clients: &[Client], name: &str) {
    let count = clients.len();
    let lock = |client: &Client, index: usize| client.mutex(format!("{name}-{}", index % count));
    let strand = |(index, client)| {
        crossing(
            lock(client, index).label(format!("job {index}")),
            lock(client, index + 1),
        )
    };
    let mut strands = Vec::from_iter(clients.iter().enumerate().map(strand));
    let last = strands.pop().unwrap();
    let others = Vec::from_iter(strands.into_iter().map(Strand::pull));
    await_listed(&lock(&clients[0], count - 1));
    let error = error(last.pull().join());
    assert_eq!(error.kind(), Deadlock);
    for index in 0..count {
        let step = format!(
            "[job {index}] holds \"{name}-{index}\" and waits for \"{name}-{}\"",
            (index + 1) % count
        );
        assert!(error.message().contains(&step), "{error}");
    }
    others.into_iter().for_each(|other| other.join().unwrap());
}

behaviours! {
    fn a_sound_store_is_ready_and_keeps_no_lock_for_that(world) {
        world.client.ready().unwrap();
        assert!(world.list("").is_none_or(|holders| holders.is_empty()));
    }

    #[ignore = "slow: run scripts/test --all"]
    fn the_latest_waiter_in_a_cycle_of_any_length_gets_the_error(world) {
        if sees_waits(world) {
            in_parallel(6, |index| {
                let client = |_| if index < 3 { world.client.clone() } else { world.another() };
                ring(&Vec::from_iter((0..[2, 3, 10][index % 3]).map(client)), &index.to_string());
            });
            assert_eq!(world.client.stats().deadlocks, 3);
        }
    }

    #[ignore = "slow: run scripts/test --all"]
    fn a_cycle_is_found_through_a_multi_lock_and_a_queued_writer(world) {
        if !sees_waits(world) {
            return Ok(());
        }
        let [a, b, c] = [(); 3].map(|()| world.another());
        let (prices, multi) = (a.rw_lock("prices"), a.multi(["x", "y"]).format(Format::Timestamp));
        let first_reader = strand(move || prices.read(), move || multi.lock());
        let (y, prices) = (b.mutex("y").format(Format::Timestamp), b.rw_lock("prices"));
        let late_reader = strand(move || y.lock(), move || prices.read());
        let prices = c.rw_lock("prices");
        let others = [first_reader.pull(), task(move || prices.write().map(drop)).blocked()];
        eventually("the writer to be listed", || !c.rw_lock("prices").waiters().unwrap().is_empty());
        fails(late_reader.pull().join(), Deadlock, "waits to write \"prices\"");
        others.into_iter().try_for_each(Task::join)?;
    }

    fn waiters_are_listed_by_client_and_go_when_their_wait_ends(world) {
        if !sees_waits(world) {
            return Ok(());
        }
        let (ours, theirs) = (&world.client, world.another());
        let (count, total) = if world.has_semaphores() { (2, 3) } else { (1, 1) };
        let held = (ours.mutex("a").lock()?, ours.rw_lock("b").read()?, ours.semaphore("c", total).many(total).acquire()?);
        let lock = theirs.mutex("a");
        let line = ["first \"1\"\n", "second", "third"].map(|label| waiter(&lock.clone().label(label)).blocked());
        let (prices, permits) = (theirs.rw_lock("b"), theirs.semaphore("c", total).many(count));
        let shared = [task(move || prices.write().map(drop)), task(move || permits.acquire().map(drop))];
        let all = || {
            let lists = [ours.mutex("a").waiters(), ours.rw_lock("b").waiters(), ours.semaphore("c", total).waiters()];
            Vec::from_iter(lists.into_iter().flat_map(Result::unwrap))
        };
        let expected = [(Mode::Mutex, 2), (Mode::Write, 0), (Mode::Permits { count, total }, 0)];
        eventually("the waiters to be listed", || all().iter().map(|it| (it.mode(), it.behind())).eq(expected));
        let first = lock.waiters()?.remove(0);
        assert_eq!((first.name(), first.label(), first.pid()), ("a", Some("first \"1\"\n"), std::process::id()));
        assert!(first.waited() > ms(900) && first.deadlock().is_none() && !first.to_string().contains('\n'));
        assert_eq!((theirs.stats().waiting, ours.stats().waiting), (5, 0));
        drop(held);
        line.into_iter().try_for_each(|it| it.join().map(drop))?;
        shared.into_iter().try_for_each(Task::join)?;
        assert_eq!(theirs.stats().waiting, 0);
        eventually("the list to empty", || all().is_empty());
    }

    fn a_holder_shows_its_label_and_whether_it_only_waits_out_its_min_hold(world) {
        let (client, label, hold) = (&world.client, "trace=1 since=2 \"é\"", secs(600));
        let formats = [Format::Plain, Format::QuotedOwnerJson, Format::Redisson, Format::Timestamp];
        let mutexes = formats.map(|it| client.mutex(format!("{it:?}")).format(it).label(label).min_hold(hold));
        let prices = client.rw_lock("prices").label(label).min_hold(hold);
        let states = || {
            let holders = mutexes.iter().filter_map(|it| it.holder().unwrap()).chain(prices.holders().unwrap());
            let holders = holders.inspect(|it| assert_eq!(it.label(), Some(label)));
            Vec::from_iter(holders.map(|it| it.is_finished()))
        };
        let guards = (mutexes.each_ref().map(|it| it.lock().unwrap()), prices.read()?);
        assert_eq!(states(), [false; 5]);
        drop(guards);
        // A custom store keeps a stamp as it was given.
        assert_eq!(states(), [world.backend != Backend::Custom; 5]);
        fails(client.mutex("a").label("x".repeat(257)).lock(), Invalid, "limit is 256");
    }

    fn a_record_can_be_looked_at_and_forgotten_but_not_while_its_job_runs(world) {
        let (once, other) = (world.client.once("k", secs(600)).label("import"), world.another().once("k", secs(1)));
        once.run(|_| {
            assert_eq!(elsewhere(|| kind(other.forget())), Busy);
            assert_eq!((other.peek()?, other.holder()?.unwrap().label()), (None, Some("import")));
            Ok::<_, Error>("first")
        })?;
        assert_eq!(other.peek()?.unwrap(), b"first");
        assert!(other.forget()? && !other.forget()? && other.holder()?.is_none());
        assert!(!once.run(|_| Ok::<_, Error>("second"))?.replayed);
    }
}
