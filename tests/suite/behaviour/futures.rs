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
