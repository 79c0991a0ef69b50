use pollster::block_on;

use crate::futures::{await_waiting, begun};
use crate::support::*;

behaviours! {
    fn futures_on_one_thread_exclude_each_other_and_other_clients(world) {
        let (here, there) = world.pair();
        let first = block_on(here.lock_async())?;
        assert_eq!(kind(block_on(here.try_lock_async())), Busy);
        assert_eq!(kind(here.try_lock()), Busy);
        assert_eq!(kind(block_on(there.try_lock_for_async(BRIEF))), Busy);

        let (second, token) = (begun(there.lock_async()), first.fencing_token());
        drop(first);
        let second = block_on(second)?;
        assert!(second.fencing_token() > token);
        block_on(second.release_async())?;
        drop(block_on(there.try_lock_until_async(Instant::now() + PATIENCE))?);
        block_on(there.try_lock_async())?.release()?;
    }

    fn among_duplicate_futures_one_runs_and_a_failure_is_told_to_the_next(world) {
        let jobs = [&world.client, &world.another()].map(|client| client.once("k", PATIENCE));
        let declined = async |_| Err::<&str, _>(Error::new(Denied, "declined"));
        fails(block_on(jobs[0].run_async(declined)), Denied, "declined");
        assert!(jobs[1].holder()?.is_none());

        let outcomes = in_parallel(8, |index| {
            let work = async |attempt: leasehold::Attempt| {
                let refused = jobs[1].clone().wait(Duration::ZERO).run_async(declined);
                assert_eq!(kind(refused.await), Busy);
                Ok::<_, Error>([attempt.unfinished_attempts() as u8])
            };
            block_on(jobs[index % 2].run_async(work)).unwrap()
        });
        assert!(outcomes.iter().all(|outcome| outcome.value == [1]));
        assert_eq!(outcomes.iter().filter(|outcome| !outcome.replayed).count(), 1);
    }

    #[ignore = "slow: run scripts/test --all"]
    fn futures_share_permits_and_reading_but_not_writing(world) {
        let total = if world.has_semaphores() { 3 } else { 1 };
        let (pool, book) = (world.client.semaphore("s", total), world.client.rw_lock("rw"));
        let _two = (total > 1).then(|| block_on(pool.many(2).acquire_async())).transpose()?;
        let third = block_on(pool.try_acquire_async())?;
        assert_eq!(kind(block_on(pool.try_acquire_for_async(BRIEF))), Busy);
        let readers = [block_on(book.read_async())?, block_on(book.try_read_async())?];
        assert_eq!(kind(block_on(book.try_write_async())), Busy);

        let (permit, writer) = (begun(pool.acquire_async()), begun(book.write_async()));
        await_waiting(&world.client, 2);
        drop((third, readers));
        let (_permit, _writer) = (block_on(permit)?, block_on(writer)?);
        assert_eq!(kind(block_on(book.try_read_for_async(BRIEF))), Busy);
    }
}
