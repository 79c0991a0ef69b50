//! The line in which one client's threads wait for a lock.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use leasehold::store::{Acquire, Grant, Release, Renew, Store};

use crate::support::*;

#[test]
fn readers_in_the_local_line_enter_together_ahead_of_the_next_writer() -> Result<()> {
    let server = Server::start();
    let memory = Client::in_memory();
    let beside = || {
        memory
            .simulator()
            .unwrap()
            .another_process()
            .build()
            .unwrap()
    };
    for (ours, theirs) in [(direct(&server), direct(&server)), (beside(), beside())] {
        let (writing, inside) = (theirs.rw_lock("a").write()?, Arc::new(Barrier::new(50)));
        let read = |_| {
            let (lock, inside) = (ours.rw_lock("a"), inside.clone());
            task(move || lock.read().map(|_guard| inside.wait()).is_ok()).blocked()
        };
        let readers: Vec<_> = (0..50).map(read).collect();
        let next = task(move || theirs.rw_lock("a").write().map(drop)).blocked();
        drop(writing);
        assert!(readers.into_iter().all(Task::join));
        next.join()?;
    }
    Ok(())
}

/// A client whose store calls `before` ahead of each acquire, and fails if that does.
fn hooked(before: impl Fn() -> Result<()> + Send + Sync + 'static) -> ClientBuilder {
    struct Hooked<F>(F, table::Table);
    impl<F: Fn() -> Result<()> + Send + Sync + 'static> Store for Hooked<F> {
        fn acquire(&self, request: &Acquire<'_>) -> Result<Option<Grant>> {
            self.0().and_then(|()| self.1.acquire(request))
        }
        fn renew(&self, request: &Renew<'_>) -> Result<bool> {
            self.1.renew(request)
        }
        fn release(&self, request: &Release<'_>) -> Result<bool> {
            self.1.release(request)
        }
        fn supports(&self, _: leasehold::Mode) -> bool {
            true
        }
    }
    ClientBuilder::with_store(Hooked(before, table::Table::default()))
}

#[test]
fn acquires_of_a_lock_that_nobody_waits_for_are_not_serialised() -> Result<()> {
    let all_under_way = Barrier::new(64);
    let meet = move || {
        all_under_way.wait();
        Ok(())
    };
    let client = hooked(meet).build()?;
    let take =
        move |_| client.rw_lock("a").read().is_ok() && client.semaphore("b", 64).acquire().is_ok();
    assert_eq!(task(move || in_parallel(64, take)).join(), [true; 64]);
    Ok(())
}

#[test]
fn a_line_widens_while_its_lock_has_room() -> Result<()> {
    let (tell, asks) = crossbeam_channel::unbounded();
    // The first 32 threads have places. The test answers for each of the rest.
    let hold_up = move || {
        let (answer, answered) = crossbeam_channel::bounded::<()>(0);
        if thread::current().name() == Some("late") && tell.send(answer).is_ok() {
            let _ = answered.recv();
        }
        Ok(())
    };
    let permits = hooked(hold_up).build()?.semaphore("a", 1000);
    let all = permits.many(1000).acquire()?;
    let (waits, waiting) = crossbeam_channel::unbounded();
    let wait = |index| {
        let (permits, waits) = (permits.clone(), waits.clone());
        let thread = thread::Builder::new().name(if index < 32 { "early" } else { "late" }.into());
        let thread = thread.spawn(move || {
            logs::on_wait(waits);
            permits.acquire()
        });
        waiting.recv_timeout(PATIENCE).unwrap();
        thread.unwrap()
    };
    let mut waiters = Vec::from_iter((0..200).map(wait)).into_iter();
    let join = |waiter: thread::JoinHandle<Result<Lease>>| waiter.join().unwrap().map(drop);
    drop(all);
    waiters.by_ref().take(32).try_for_each(join)?;
    let next = || asks.recv_timeout(PATIENCE).unwrap();
    (0..32).for_each(|_| drop(next()));
    let under_way: Vec<_> = (0..64).map(|_| next()).collect();
    drop((under_way, asks));
    waiters.try_for_each(join)
}

#[test]
fn a_failure_before_a_long_wait_in_line_is_no_outage() -> Result<()> {
    let ((tell, asks), (open, gate)) = (
        crossbeam_channel::unbounded(),
        crossbeam_channel::bounded::<()>(0),
    );
    let (has_failed, is_armed) = (AtomicBool::new(false), Arc::new(AtomicBool::new(false)));
    let armed = is_armed.clone();
    let before = move || {
        if thread::current().name() == Some("last") && !has_failed.swap(true, SeqCst) {
            return Err(Error::new(Unavailable, "a passing fault"));
        }
        if armed.load(SeqCst) && tell.send(()).is_ok() {
            let _ = gate.recv();
        }
        Ok(())
    };
    let permit = hooked(before)
        .outage_timeout(BRIEF)
        .build()?
        .semaphore("a", 1);
    let held = permit.acquire()?;
    is_armed.store(true, SeqCst);
    // Every place is taken, and none has heard that the lock is busy, so the last thread tries.
    let take = |permit: leasehold::Semaphore| move || permit.acquire().map(drop);
    let first = [(); 8].map(|()| task(take(permit.clone())));
    (0..8).for_each(|_| asks.recv_timeout(PATIENCE).unwrap());
    let last = thread::Builder::new()
        .name("last".into())
        .spawn(take(permit))
        .unwrap();
    first[0].stays_blocked_for(BRIEF * 3);
    drop((open, held));
    first.into_iter().try_for_each(Task::join)?;
    last.join().unwrap()
}

#[test]
fn an_outage_ends_the_waits_of_a_whole_local_line() -> Result<()> {
    let client = ClientBuilder::in_memory().outage_timeout(BRIEF).build()?;
    let (simulator, _rival) = (client.simulator()?, client.simulator()?.rival("a")?);
    let wait = |_| {
        let permit = client.semaphore("a", 1);
        task(move || kind(permit.acquire())).blocked()
    };
    let waiters: Vec<_> = (0..100).map(wait).collect();
    let _outage = simulator.outage();
    within(BRIEF + SLACK, || {
        assert!(waiters.into_iter().all(|it| it.join() == Unavailable))
    });
    Ok(())
}

#[cfg(target_os = "linux")]
#[test]
fn a_thread_in_the_local_line_sleeps_until_it_is_called() {
    // Waiting for a lock that another test's thread has would count as a sleep.
    process::alone(|| count_sleeps().unwrap());
}

#[cfg(target_os = "linux")]
fn count_sleeps() -> Result<()> {
    let lock = Client::in_memory().mutex("a");
    let (guard, (tell, thread)) = (lock.lock()?, crossbeam_channel::bounded(1));
    let waiter = task(move || {
        tell.send(std::fs::canonicalize("/proc/thread-self").unwrap())
            .unwrap();
        lock.lock().map(drop)
    });
    let (waiter, status) = (waiter.blocked(), thread.recv().unwrap().join("status"));
    let sleeps = || {
        let status = std::fs::read_to_string(&status).unwrap();
        let count = status.split_once("\nvoluntary_ctxt_switches:").unwrap().1;
        count
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = sleeps();
    waiter.stays_blocked_for(secs(3));
    // It may still have been on its way to sleep.
    assert!(sleeps() <= before + 4);
    drop(guard);
    waiter.join()
}
