use crate::support::*;

behaviours! {
    fn a_lease_is_renewed_and_a_longer_wait_works(world) {
        let (lock, other) = world.pair();
        let guard = lock.lease(SHORT).lock()?;
        let waiter = waiter(&other.lease(SHORT));
        outlasts(&guard.watch(), SHORT * 3 / 2);
        assert!(guard.remaining() < SHORT);
        let waiter = waiter.blocked();
        guard.unlock()?;
        waiter.join()?;
    }

    #[ignore = "slow: run scripts/test --all"]
    fn a_fixed_lease_ends_under_a_guard_that_is_never_dropped(world) {
        let lock = world.client.mutex("a").lease(secs(30));
        let guard = lock.clone().fixed_lease(SHORT).lock()?;
        let successor = rival(&lock);
        fails(guard.ensure_held(), Lost, "fixed lease");
        assert_eq!((guard.remaining(), kind(guard.extend_to(secs(90)))), (Duration::ZERO, Lost));
        assert_eq!(kind(guard.unlock()), Lost);
        assert!(lock.holder()?.unwrap().time_left().unwrap() <= secs(30));
        successor.release()?;
    }

    #[ignore = "slow: run scripts/test --all"]
    fn max_hold_ends_a_renewed_lease(world) {
        let (lock, other) = world.pair();
        let started = Instant::now();
        let guard = lock.lease(SHORT).max_hold(SHORT * 3 / 2).lock()?;
        assert_eq!(kind(guard.extend_to(SHORT * 2)), Invalid);
        waiter(&other).join()?;
        assert!(started.elapsed() > SHORT * 3 / 2 - ms(50));
        fails(guard.ensure_held(), Lost, "max_hold");
    }

    fn min_hold_outlasts_the_drop_and_a_shutdown(world) {
        let (lock, other) = world.pair();
        let started = Instant::now();
        drop(lock.clone().min_hold(SHORT).lock()?);
        assert_eq!(kind(lock.try_lock()), Busy);
        world.client.shutdown(secs(1));
        waiter(&other).join()?;
        assert!((SHORT..SHORT + SLACK).contains(&started.elapsed()));
    }

    fn extending_never_shortens_and_renewal_keeps_it(world) {
        let lock = world.client.mutex("a").lease(SHORT);
        let guard = lock.lock()?;
        guard.extend_to(secs(60))?;
        guard.extend_to(ms(20))?;
        outlasts(&guard.watch(), SHORT / 2);
        assert!(guard.remaining() > secs(50));
        assert!(lock.holder()?.unwrap().time_left().unwrap() > secs(50));
    }

    #[ignore = "slow: run scripts/test --all"]
    fn the_outermost_hold_decides_and_nothing_leaks_into_the_next(world) {
        let renewed = world.client.mutex("a").lease(SHORT);
        let fixed = world.client.mutex("a").fixed_lease(SHORT);
        let (outer, inner) = (fixed.lock()?, renewed.lock()?);
        await_end(&inner.watch());
        drop((outer, inner));
        let (outer, inner) = (renewed.lock()?, fixed.lock()?);
        drop(outer);
        outlasts(&inner.watch(), SHORT * 5 / 4);
    }

    fn a_turn_never_changes_the_next_threads_terms(world) {
        let lock = world.builder.clone().turn(secs(1)).build()?.mutex("a");
        let guard = lock.lock()?;
        let fixed = lock.clone().fixed_lease(secs(20));
        let next = task(move || fixed.lock().map(|guard| guard.remaining())).blocked();
        drop(guard);
        assert!(next.join()? < secs(20));
    }

    fn a_lost_grant_is_never_passed_on(world) {
        let lock = world.builder.clone().turn(secs(1)).build()?.mutex("a");
        let (guard, same) = (lock.lock()?, lock.clone());
        let next = task(move || same.lock()?.run(|_| same.is_locked())).blocked();
        lock.force_unlock()?;
        drop(guard);
        assert!(next.join()?);
    }

    fn a_waiter_gets_its_whole_lease(world) {
        let (lock, other) = world.pair();
        for other in [other.clone(), other.fixed_lease(secs(30))] {
            let guard = lock.lock()?;
            let waiter = task(move || {
                let guard = other.lock().unwrap();
                eventually("the full lease", || guard.remaining() > secs(20));
                other.holder().unwrap().unwrap().time_left().unwrap()
            });
            let waiter = waiter.blocked();
            drop(guard);
            assert!(waiter.join() > secs(20));
        }
    }

    #[ignore = "slow: run scripts/test --all"]
    fn a_lock_left_to_expire_refuses_even_its_own_thread(world) {
        let lock = world.client.mutex("a").lease(SHORT);
        let started = Instant::now();
        lock.lock()?.leave_to_expire()?;
        assert_eq!(kind(lock.try_lock()), Busy);
        assert_eq!(lock.lock()?.hold_count(), 1);
        assert!(started.elapsed() >= SHORT);
    }

    fn a_detached_guard_is_unlocked_by_name_on_its_own_thread(world) {
        let lock = world.client.mutex("a");
        lock.lock()?.detach();
        assert!(is_busy(&lock));
        assert_eq!(elsewhere(|| kind(lock.unlock())), Invalid);
        world.client.mutex("a").unlock()?;
        assert_eq!((lock.is_locked()?, kind(lock.unlock())), (false, Invalid));
    }
}
