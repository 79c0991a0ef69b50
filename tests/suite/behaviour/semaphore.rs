use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::support::*;

behaviours! {
    #[ignore = "slow: run scripts/test --all"]
    fn permits_are_capped_renewed_and_movable(world) {
        if !world.has_semaphores() {
            return Ok(());
        }
        let (ours, theirs) = (world.client.semaphore("a", 3).lease(SHORT), world.another().semaphore("a", 3));
        let (one, two) = (elsewhere(|| ours.acquire())?, theirs.many(2).try_acquire()?);
        outlasts(&one.watch(), SHORT * 3 / 2);
        assert_eq!((kind(ours.try_acquire()), kind(theirs.try_acquire_for(BRIEF))), (Busy, Busy));
        let waiter = task(move || ours.many(2).acquire()).blocked();
        two.release()?;
        let _two = waiter.join()?;
        assert_eq!(theirs.holders()?.len(), 2);
        assert!(theirs.force_unlock()?);
        await_end(&one.watch());
    }

    fn contenders_never_exceed_the_count(world) {
        if !world.has_semaphores() {
            return Ok(());
        }
        let inside = AtomicU32::new(0);
        in_parallel(6, |index| {
            let count = index as u32 % 3 + 1;
            let permits = world.another().semaphore("a", 4).many(count);
            for _ in 0..25 {
                let _permits = permits.try_acquire_for(PATIENCE).unwrap();
                assert!(inside.fetch_add(count, SeqCst) + count <= 4);
                std::thread::yield_now();
                inside.fetch_sub(count, SeqCst);
            }
        });
    }

    fn small_requests_do_not_pass_a_large_one(world) {
        if !world.has_semaphores() {
            return Ok(());
        }
        let (small, large) = (world.client.semaphore("a", 3), world.another().semaphore("a", 3).many(3));
        let one = small.acquire()?;
        let large = task(move || large.acquire());
        eventually("the large request to queue", || small.try_acquire().is_err());
        drop(one);
        drop(large.join()?);
        drop(small.try_acquire_until(Instant::now() + PATIENCE)?);
    }

    fn a_cancelled_request_stops_holding_others_back(world) {
        if !world.has_semaphores() {
            return Ok(());
        }
        let (small, cancel) = (world.client.semaphore("a", 2), Cancel::new());
        let (_one, large) = (small.acquire()?, small.many(2).cancel_on(&cancel));
        let large = task(move || large.acquire());
        eventually("the large request to queue", || small.try_acquire().is_err());
        cancel.cancel();
        assert_eq!(kind(large.join()), Cancelled);
        drop(small.try_acquire_for(SLACK)?);
    }

    fn impossible_counts_are_errors(world) {
        if !world.has_semaphores() {
            return Ok(());
        }
        let semaphore = world.client.semaphore("a", 3);
        fails(semaphore.many(0).acquire(), Invalid, "0 permits");
        fails(semaphore.many(4).acquire(), Invalid, "the 3 that exist");
        fails(world.client.semaphore("a", 0).acquire(), Invalid, "0 permits");
    }
}
