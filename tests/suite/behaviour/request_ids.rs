use crate::support::*;

behaviours! {
    #[ignore = "slow: run scripts/test --all"]
    fn a_lease_moves_between_threads_and_is_not_reentrant(world) {
        let lock = world.client.mutex("a").lease(SHORT);
        let lease = elsewhere(|| lock.acquire_as("r 1"))?;
        outlasts(&lease.watch(), SHORT * 3 / 2);
        assert_eq!((kind(lock.try_acquire_as("r 1")), kind(lock.try_lock())), (Busy, Busy));
        assert_eq!(kind(lock.try_acquire_as_until("r 1", Instant::now() + BRIEF)), Busy);
        assert_eq!(lock.holder()?.unwrap().request_id(), Some("r 1"));
        lease.release()?;
        let _guard = lock.lock()?;
        assert_eq!(kind(lock.acquire_as("r 2")), Reentered);
    }

    fn only_the_right_id_extends_or_releases(world) {
        let (lock, other) = world.pair();
        let lease = lock.clone().lease(secs(30)).acquire_as("r-12")?;
        for wrong in ["r-1", "r-123", "R-12"] {
            fails(other.release_as(wrong), Lost, "nothing was changed");
            fails(other.extend_as(wrong, secs(600)), Lost, "nothing was changed");
        }
        assert!(other.holder()?.unwrap().time_left().unwrap() <= secs(30));
        other.extend_as("r-12", secs(600))?;
        assert!(other.holder()?.unwrap().time_left().unwrap() > secs(500));
        other.release_as("r-12")?;

        let successor = other.try_acquire_as("r-12")?;
        assert_eq!(kind(lease.release()), Lost);
        successor.release()?;
    }
}
