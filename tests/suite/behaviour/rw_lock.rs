use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use leasehold::RwLock;

use crate::support::*;

fn can_read(lock: &RwLock) -> bool {
    elsewhere(|| lock.try_read().is_ok())
}

fn writer(lock: &RwLock) -> Task<Result<u64>> {
    let lock = lock.clone();
    task(move || Ok(lock.write()?.fencing_token()))
}

behaviours! {
    #[ignore = "slow: run scripts/test --all"]
    fn readers_share_and_a_writer_is_alone(world) {
        let (lock, other) = (world.client.rw_lock("a").lease(SHORT), world.another().rw_lock("a"));
        let reading = lock.read()?;
        assert!(can_read(&lock) && can_read(&other));
        outlasts(&reading.watch(), SHORT * 3 / 2);
        assert_eq!(elsewhere(|| kind(other.try_write())), Busy);
        drop(reading);
        let writing = lock.try_write()?;
        assert_eq!(lock.write()?.hold_count(), 2);
        assert_eq!(elsewhere(|| kind(other.try_read_for(BRIEF))), Busy);
        assert_eq!(elsewhere(|| kind(other.try_write_until(Instant::now() + BRIEF))), Busy);
        let (next, token) = (writer(&other).blocked(), writing.fencing_token());
        writing.unlock()?;
        assert!(next.join()? > token);
    }

    fn a_waiting_writer_holds_back_new_readers_but_not_reentry(world) {
        let (lock, other) = (world.client.rw_lock("a"), world.another().rw_lock("a"));
        let reading = lock.read()?;
        let writer = writer(&other);
        eventually("the writer to queue", || !can_read(&lock));
        assert_eq!(lock.try_read()?.hold_count(), 2);
        drop(reading);
        writer.join()?;
    }

    fn a_writer_that_gives_up_lets_waiting_readers_in(world) {
        let (lock, cancel) = (world.client.rw_lock("a"), Cancel::new());
        let _reading = lock.read()?;
        let writer = writer(&world.another().rw_lock("a").cancel_on(&cancel));
        eventually("the writer to queue", || !can_read(&lock));
        let reader = task(move || lock.read().map(drop)).blocked();
        cancel.cancel();
        assert_eq!(kind(writer.join()), Cancelled);
        within(SLACK, || reader.join())?;
    }

    fn all_waiting_readers_enter_when_a_writer_leaves(world) {
        let (writing, other) = (world.client.rw_lock("a").write()?, world.another().rw_lock("a"));
        let inside = Arc::new(Barrier::new(4));
        let readers = [(); 4].map(|()| {
            let (other, inside) = (other.clone(), inside.clone());
            task(move || other.read().map(|_guard| inside.wait()).is_ok()).blocked()
        });
        drop(writing);
        assert_eq!(readers.map(Task::join), [true; 4]);
    }

    fn a_writer_reads_and_downgrades_but_a_reader_never_upgrades(world) {
        let (lock, other) = (world.client.rw_lock("a"), world.another().rw_lock("a"));
        let writing = lock.write()?;
        drop(lock.read()?);
        assert!(writing.is_held() && !can_read(&other));
        let reading = lock.read()?;
        writing.unlock()?;
        assert!(can_read(&other) && reading.is_held());
        assert_eq!((kind(lock.write()), elsewhere(|| kind(other.try_write()))), (Reentered, Busy));
        reading.unlock()?;
        assert!(lock.holders()?.is_empty());
    }

    fn a_writer_that_is_left_to_expire_is_not_released_by_its_reader(world) {
        let lock = world.client.rw_lock("a");
        let (writing, reading) = (lock.write()?, lock.read()?);
        writing.leave_to_expire()?;
        reading.unlock()?;
        assert!(!can_read(&world.another().rw_lock("a")));
    }

    fn each_reader_has_its_own_lease(world) {
        let lock = world.client.rw_lock("a");
        elsewhere(|| lock.clone().lease(SHORT).read()?.leave_to_expire())?;
        let reading = lock.clone().lease(SHORT).read()?;
        eventually("one reader to expire", || lock.holders().unwrap().len() == 1);
        assert!(reading.is_held() && world.another().rw_lock("a").force_unlock()?);
        await_end(&reading.watch());
    }

    fn neither_side_starves_the_other(world) {
        for rare_writes in [true, false] {
            let (inside, done) = (AtomicI32::new(0), AtomicBool::new(false));
            let visit = |lock: &RwLock, writes: bool| {
                let _guard = if writes { lock.try_write_for(PATIENCE) } else { lock.try_read_for(PATIENCE) }.unwrap();
                let weight = if writes { -100 } else { 1 };
                let others = inside.fetch_add(weight, SeqCst);
                thread::yield_now();
                inside.fetch_sub(weight, SeqCst);
                assert!(others == 0 || (others > 0 && !writes));
            };
            in_parallel(4, |index| {
                let lock = world.another().rw_lock("a");
                for round in 0.. {
                    visit(&lock, (index == 0) == rare_writes);
                    if done.fetch_or(index == 0 && round == 20, SeqCst) {
                        break;
                    }
                }
            });
        }
    }
}
