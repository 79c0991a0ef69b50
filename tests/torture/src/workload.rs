//! The operations that workers mix. They use only the public API.

use std::thread;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use leasehold::{Cancel, Client, ErrorKind, Guard, Mutex, Result};

use crate::history::{Event, Mode, Time, ms, now};
use crate::worker::{Actor, Recording};

/// The longest lease that any worker asks for.
pub const LEASE: Duration = ms(1000);
pub const REQUEST_TIMEOUT: Duration = ms(400);

/// The mutexes, the read-write lock and the semaphore that everyone wants.
pub const HOT: [&str; 4] = ["hot-a", "hot-b", "hot-rw", "hot-permits"];

/// What `docs/guarantees.md` allows a timed call beyond its deadline.
const GRACE: Duration = ms(250);

const PERMITS: u32 = 3;

pub fn operate(actor: &mut Actor, client: &Client) {
    // One thread keeps off the hot names, so that work goes on while a dead holder blocks them.
    let choice = if actor.owner.1 == 0 {
        0
    } else {
        actor.rng.u8(..10)
    };
    let (hot, cold) = (
        HOT[actor.rng.usize(..2)],
        format!("cold-{}", actor.rng.u16(..)),
    );
    let outcome = match choice {
        0 | 1 => mutex(actor, client, &cold),
        2..=5 => mutex(actor, client, hot),
        6 => multi(actor, client, &cold),
        7 | 8 => read_write(actor, client),
        _ => permits(actor, client),
    };
    match outcome.as_ref().map_err(|error| (error.kind(), error)) {
        Ok(()) | Err((ErrorKind::Busy | ErrorKind::Cancelled | ErrorKind::Lost, _)) => {}
        Err((ErrorKind::Unavailable, _)) => thread::sleep(ms(5)),
        Err((_, error)) => Event::Surprise(error.to_string()).emit(),
    }
}

/// Acquires by one of the ways to wait. `Duration::MAX` blocks.
fn acquire<T>(actor: &mut Actor, call: impl FnOnce(Duration, &Cancel) -> Result<T>) -> Result<T> {
    let (wait, cancel) = (ms(actor.rng.u64(..100)), Cancel::new());
    match actor.rng.u8(..8) {
        0 => actor.timed(GRACE, || call(Duration::ZERO, &cancel)),
        1..=3 => actor.timed(wait + GRACE, || call(wait, &cancel)),
        4 => thread::scope(|scope| {
            let (_returned, returns) = crossbeam_channel::bounded::<()>(0);
            let cancel = &cancel;
            scope.spawn(move || {
                if returns.recv_timeout(wait) == Err(RecvTimeoutError::Timeout) {
                    cancel.cancel();
                }
            });
            actor.timed(wait + REQUEST_TIMEOUT + GRACE, || {
                call(Duration::MAX, cancel)
            })
        }),
        _ => call(Duration::MAX, &cancel),
    }
}

/// Mostly no time at all, and now and then longer than a lease.
fn linger(length: u16, recording: &mut Recording<impl Fn() -> Duration>) {
    let steps = match length {
        0 => 130,
        1..=3 => 30,
        4..=60 => 1,
        _ => 0,
    };
    for _ in 0..steps {
        thread::sleep(ms(10));
        recording.observe();
    }
}

fn work(actor: &mut Actor, name: &str, mode: Mode, asked: Time, guard: &Guard) {
    let token = guard.fencing_token();
    let mut recording = actor.enter(name, mode, token, asked, || guard.remaining());
    let length = actor.rng.u16(..2000);
    if mode == Mode::Read {
        return linger(length, &mut recording);
    }
    actor
        .resource
        .increment(name, token, || linger(length, &mut recording));
}

fn mutex(actor: &mut Actor, client: &Client, name: &str) -> Result<()> {
    let lock = client.mutex(name).lease(LEASE);
    let lock = match actor.rng.u8(..12) {
        0 => lock.fixed_lease(ms(200)),
        1 => lock.max_hold(ms(700)),
        _ => lock,
    };
    let asked = now();
    let guard = match actor.rng.u8(..12) {
        0 => actor.timed(2 * REQUEST_TIMEOUT + GRACE, || lock.try_lock())?,
        _ => acquire(actor, |wait, cancel| {
            lock.clone().cancel_on(cancel).try_lock_for(wait)
        })?,
    };
    match actor.rng.u8(..12) {
        0 => actor
            .timed(REQUEST_TIMEOUT, || guard.extend_to(ms(100)))
            .or_else(past_max_hold)?,
        1 | 2 => nest(&lock, &guard)?,
        _ => {}
    }
    work(actor, name, Mode::Mutex, asked, &guard);
    actor.timed(REQUEST_TIMEOUT, || guard.unlock())
}

fn past_max_hold(error: leasehold::Error) -> Result<()> {
    if error.message().contains("max_hold") {
        Ok(())
    } else {
        Err(error)
    }
}

fn nest(lock: &Mutex, outer: &Guard) -> Result<()> {
    let inner = lock.lock()?;
    if (inner.fencing_token(), inner.hold_count()) != (outer.fencing_token(), 2) {
        Event::Surprise(format!("{inner:?} is no re-entry of {outer:?}")).emit();
    }
    Ok(())
}

fn multi(actor: &mut Actor, client: &Client, cold: &str) -> Result<()> {
    let mut names = [HOT[0], HOT[1], cold];
    actor.rng.shuffle(&mut names);
    let (lock, asked) = (client.multi(names).lease(LEASE), now());
    let guard = acquire(actor, |wait, cancel| {
        lock.cancel_on(cancel).try_lock_for(wait)
    })?;
    let recordings = names.map(|name| {
        let token = guard.fencing_token(name).unwrap();
        let recording = actor.enter(name, Mode::Multi, token, asked, || guard.remaining());
        actor.resource.increment(name, token, || ());
        recording
    });
    drop(recordings);
    // A release can take almost the whole timeout and still succeed.
    actor.timed(3 * REQUEST_TIMEOUT, || guard.unlock())
}

fn read_write(actor: &mut Actor, client: &Client) -> Result<()> {
    let (lock, asked) = (client.rw_lock(HOT[2]).lease(LEASE), now());
    let mode = if actor.rng.u8(..4) == 0 {
        Mode::Write
    } else {
        Mode::Read
    };
    let mut guard = acquire(actor, |wait, cancel| match mode {
        Mode::Write => lock.clone().cancel_on(cancel).try_write_for(wait),
        _ => lock.clone().cancel_on(cancel).try_read_for(wait),
    })?;
    work(actor, HOT[2], mode, asked, &guard);
    if mode == Mode::Write && actor.rng.bool() {
        guard = lock.read()?;
        work(actor, HOT[2], Mode::Read, asked, &guard);
    }
    actor.timed(REQUEST_TIMEOUT, || guard.unlock())
}

fn permits(actor: &mut Actor, client: &Client) -> Result<()> {
    let (count, total) = (actor.rng.u32(1..=PERMITS), PERMITS);
    let (lock, asked) = (
        client.semaphore(HOT[3], total).lease(LEASE).many(count),
        now(),
    );
    let lease = acquire(actor, |wait, cancel| {
        lock.cancel_on(cancel).try_acquire_for(wait)
    })?;
    let mode = Mode::Permits { count, total };
    let mut recording = actor.enter(HOT[3], mode, lease.fencing_token(), asked, || {
        lease.remaining()
    });
    thread::sleep(ms(1));
    linger(actor.rng.u16(..2000), &mut recording);
    drop(recording);
    actor.timed(REQUEST_TIMEOUT, || lease.release())
}
