use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{mem, thread};

use crate::support::*;

behaviours! {
    fn a_hold_that_is_released_in_the_background_never_refuses_its_own_client(world) {
        let client = world.builder.clone().release_in_background().pool_size(2).build()?;
        in_parallel(4, |thread| {
            let name = ["a", "b", "c", "d"][thread];
            for _ in 0..5 {
                drop(client.mutex(name).try_lock().unwrap());
                drop(client.multi([name]).try_lock().unwrap());
                drop(client.rw_lock(name).try_write().unwrap());
                drop(client.semaphore(name, 1).try_acquire().unwrap());
            }
        });
        client.shutdown(PATIENCE);
        assert_eq!((world.held().as_str(), client.stats().lost), ("", 0));
    }

    fn a_held_lock_is_busy_for_other_threads_and_clients(world) {
        let (lock, other) = world.pair();
        let guard = lock.lock()?;
        assert!(is_busy(&lock) && is_busy(&other) && other.is_locked()?);
        assert!(lock.is_held_by_current_thread() && !elsewhere(|| lock.is_held_by_current_thread()));
        assert!(!is_busy(&world.client.mutex("b")));
        drop(guard);
        assert!(!other.is_locked()? && !is_busy(&other) && !lock.is_held_by_current_thread());
    }

    fn contenders_lose_no_update_and_get_rising_tokens(world) {
        let (counter, last_token) = (AtomicU64::new(0), AtomicU64::new(0));
        let clients = [world.another(), world.another(), world.another()];
        in_parallel(6, |index| {
            for _ in 0..40 {
                let guard = clients[index % 3].mutex("a").lock().unwrap();
                let seen = counter.load(SeqCst);
                thread::yield_now();
                counter.store(seen + 1, SeqCst);
                assert!(last_token.swap(guard.fencing_token(), SeqCst) < guard.fencing_token());
            }
        });
        assert_eq!(counter.into_inner(), 240);
        assert!(last_token.into_inner() < 1 << 53);
    }

    fn reentry_keeps_the_token_and_guards_drop_in_any_order(world) {
        let (lock, other) = world.pair();
        let (first, second) = (lock.lock()?, lock.try_lock()?);
        let third = world.client.mutex("a").try_lock_until(Instant::now())?;
        assert_eq!((third.hold_count(), third.fencing_token()), (3, first.fencing_token()));
        drop((first, third));
        assert!(second.is_held() && second.hold_count() == 1 && is_busy(&other));
        second.unlock()?;
        assert!(!is_busy(&other));
    }

    fn non_reentrant_is_an_error_and_no_deadlock(world) {
        let lock = world.client.mutex("a").non_reentrant();
        let guard = lock.lock()?;
        assert_eq!(kind(lock.lock()), Reentered);
        assert!(guard.is_held() && guard.hold_count() == 1);
    }

    fn a_timed_wait_ends_at_its_deadline_and_leaves_no_trace(world) {
        let (lock, other) = world.pair();
        let guard = lock.lock()?;
        for lock in [&lock, &other] {
            let started = Instant::now();
            assert_eq!(elsewhere(|| kind(lock.try_lock_for(BRIEF))), Busy);
            assert!((BRIEF..BRIEF + SLACK).contains(&started.elapsed()));
        }
        drop(guard);
        assert!(!is_busy(&other));
    }

    fn a_wait_of_duration_max_has_no_deadline(world) {
        let (lock, other) = world.pair();
        let guard = lock.lock()?;
        let waiter = task(move || other.try_lock_for(Duration::MAX).map(drop)).blocked();
        drop(guard);
        waiter.join()?;
    }

    fn cancelling_ends_local_and_remote_waits(world) {
        let ((lock, other), cancel) = (world.pair(), Cancel::new());
        let guard = lock.lock()?;
        let waiters = [&lock, &other].map(|lock| waiter(&lock.clone().cancel_on(&cancel)).blocked());
        cancel.cancel();
        assert_eq!(waiters.map(|waiter| kind(waiter.join())), [Cancelled; 2]);
        drop(guard);
        assert_eq!(kind(lock.clone().cancel_on(&cancel).lock()), Cancelled);
        assert!(!is_busy(&lock));
    }

    fn a_panic_or_the_end_of_a_thread_frees_its_locks(world) {
        let [a, b] = ["a", "b"].map(|name| world.client.mutex(name));
        let panics = move || {
            let _guard = a.lock().unwrap();
            std::panic::resume_unwind(Box::new(()));
        };
        thread::spawn(panics).join().unwrap_err();
        thread::spawn(move || mem::forget(b.lock().unwrap())).join().unwrap();
        assert_eq!(world.held(), "");
    }

    fn any_name_locks_waits_renews_and_releases(world) {
        let (other, long) = (world.another(), "n".repeat(4096));
        let names = [
            "a", "x{t}y", "a{b", "a}b", "a{}b", "}a", " a b ", "'\"]]--\\", "a\r\nb\0", "订单", "*%s", &long,
        ];
        for name in names {
            let guard = world.client.mutex(name).lock()?;
            let waiter = waiter(&other.mutex(name)).blocked();
            guard.extend_to(secs(60))?;
            assert!(world.list(name).is_none_or(|holders| holders[0].name() == name));
            let token = guard.fencing_token();
            guard.unlock()?;
            assert!(waiter.join()? > token);
        }
    }

    fn holder_describes_the_owner(world) {
        let (lock, other) = world.pair();
        assert!(other.holder()?.is_none());
        let _guard = lock.lease(secs(30)).lock()?;
        let holder = other.holder()?.unwrap();
        assert_eq!((holder.name(), holder.pid()), ("a", Some(std::process::id())));
        assert_eq!(holder.thread_name(), thread::current().name());
        assert!(!holder.is_foreign() && !holder.host().unwrap().is_empty());
        assert!((secs(20)..=secs(30)).contains(&holder.time_left().unwrap()));
        assert!(holder.age().unwrap() < secs(10));
    }

    fn holder_catches_up_with_a_thread_that_took_a_turn(world) {
        let lock = world.builder.clone().turn(secs(1)).build()?.mutex("a");
        let guard = lock.lock()?;
        let next = task(move || {
            let _guard = lock.lock().unwrap();
            eventually("the stamp to change", || lock.holder().unwrap().unwrap().thread_name().is_none());
        });
        let next = next.blocked();
        drop(guard);
        next.join();
    }

    fn list_finds_every_primitive_under_a_literal_prefix(world) {
        let client = &world.client;
        let _held = (client.mutex("j*1").lock()?, client.rw_lock("j*2").read()?, client.mutex("jx").lock()?);
        let (permits, book) = (client.semaphore("j*3", 2), client.rw_lock("j*3"));
        let _permits = world.has_semaphores().then(|| [permits.acquire().unwrap(), permits.acquire().unwrap()]);
        if _permits.is_none() {
            in_parallel(2, |_| book.read().and_then(Guard::leave_to_expire).unwrap());
        }
        let Some(holders) = world.list("j*") else {
            return Ok(());
        };
        assert_eq!(holders.iter().map(|holder| holder.name()).collect::<Vec<_>>(), ["j*1", "j*2", "j*3", "j*3"]);
        assert!(holders.iter().all(|holder| holder.age().and(holder.time_left()).is_some()));
        assert_eq!(client.list("")?.len(), 5);
    }

    fn force_unlock_lets_a_waiter_in_and_the_holder_learns(world) {
        let (lock, other) = world.pair();
        let guard = lock.clone().lease(SHORT).lock()?;
        let waiter = waiter(&other).blocked();
        assert!(other.force_unlock()?);
        assert!(waiter.join()? > guard.fencing_token());
        await_end(&guard.watch());
        assert_eq!((kind(lock.lock()), kind(guard.unlock())), (Lost, Lost));
        assert!(!other.force_unlock()?);
    }

    fn run_passes_results_on_and_reports_loss(world) {
        let (lock, other) = world.pair();
        assert_eq!(lock.lock()?.run(|_| Ok::<_, Error>(7))?, 7);
        fails(lock.lock()?.run(|_| Err::<(), _>(Error::new(Denied, "mine"))), Denied, "mine");
        assert_eq!(kind(lock.lock()?.run(|_| other.force_unlock())), Lost);
        assert!(!lock.is_locked()?);
    }

    #[ignore = "slow: run scripts/test --all"]
    fn shutdown_ends_waits_and_waits_for_guards(world) {
        let (lock, other) = world.pair();
        let _rival = rival(&world.another().mutex("b"));
        let guard = lock.clone().lease(SHORT).lock()?;
        let (waiter, client) = (waiter(&world.client.mutex("b")).blocked(), world.client.clone());
        let shutdown = task(move || client.shutdown(Duration::MAX));
        assert_eq!((kind(waiter.join()), kind(world.client.mutex("c").lock())), (Cancelled, Cancelled));
        outlasts(&guard.watch(), SHORT * 3 / 2);
        shutdown.stays_blocked_for(Duration::ZERO);
        drop(guard);
        shutdown.join();
        assert!(!other.is_locked()?);
    }

    fn shutdown_never_frees_a_lock_under_running_work(world) {
        let (lock, other) = world.pair();
        let guard = lock.lock()?;
        world.client.shutdown(ms(10));
        assert!(!guard.is_held() && is_busy(&other));
        drop(guard);
        assert!(!is_busy(&other));
    }

    fn one_name_serves_one_kind_of_primitive(world) {
        let other = world.another();
        let take = |client: &Client, primitive| -> Result<Box<dyn std::any::Any>> {
            Ok(match primitive {
                0 => Box::new(client.mutex("a").try_lock_for(PATIENCE)?),
                1 => Box::new(client.rw_lock("a").try_read()?),
                2 => Box::new(client.semaphore("a", 1).try_acquire()?),
                _ => Box::new(client.semaphore("a", 3).try_acquire()?),
            })
        };
        let kinds = 3 + u8::from(world.has_semaphores());
        for first in 0..kinds {
            let _held = take(&world.client, first)?;
            for second in (0..kinds).filter(|second| *second != first) {
                elsewhere(|| fails(take(&other, second), Invalid, "in use as a"));
                fails(take(&world.client, second), Invalid, "in use as a");
            }
        }
    }
}
