//! The operations that workers mix. They use only the public API.

use std::thread;
use std::time::Duration;

use crossbeam_channel::RecvTimeoutError;
use leasehold::{Cancel, Client, ErrorKind, Format, Guard, Held, Lease, MultiGuard, Mutex, Result};

use crate::futures;
use crate::history::{Answer, Event, Mode, Owner, Time, ms, now};
use crate::worker::{Actor, Recording};

/// The longest lease of these operations.
pub const LEASE: Duration = ms(1000);
pub const REQUEST_TIMEOUT: Duration = ms(400);

pub const MIN_HOLD: Duration = ms(10);

/// What everyone wants: two plain mutexes, a read-write lock, a semaphore and a mutex in each of `FORMATS`.
pub const HOT: [&str; 7] = [
    "hot-a",
    "hot-b",
    "hot-rw",
    "hot-permits",
    "hot-json",
    "hot-redisson",
    "hot-timestamp",
];

/// The start of the names that a crowd waits for. Their leases are long, and outlast a killed worker.
pub const IDLE: &str = "idle-";

const FORMATS: [Format; 3] = [Format::OwnerJson, Format::Redisson, Format::Timestamp];

/// What `docs/guarantees.md` allows a timed call beyond its deadline.
pub const GRACE: Duration = ms(250);

pub const PERMITS: u32 = 3;

pub fn operate(actor: &mut Actor, client: &Client) {
    // One thread keeps off the hot names, so that work goes on while a dead holder blocks them.
    let choice = if actor.owner.1 == 0 {
        0
    } else {
        actor.rng.u8(..15)
    };
    let (hot, cold) = (
        HOT[actor.rng.usize(..2)],
        format!("cold-{}", actor.rng.u16(..)),
    );
    let outcome = match choice {
        2 | 7 if actor.releases_in_background => futures::operate(actor, client, hot),
        0 | 1 => mutex(actor, client.mutex(&cold), &cold),
        2..=5 => mutex(actor, client.mutex(hot), hot),
        6 => multi(actor, client, &cold),
        7 | 8 => read_write(actor, client),
        9 => permits(actor, client),
        10 => by_request_id(actor, client, hot),
        11 => once(actor, client),
        12 => in_order(actor, client, hot),
        _ => {
            let index = actor.rng.usize(..FORMATS.len());
            let name = HOT[4 + index];
            let lock = client.mutex(name).format(FORMATS[index]);
            mutex(actor, lock.yield_to_pollers(ms(5)), name)
        }
    };
    expect(outcome);
}

/// Records any error that a fault or a rival does not explain.
pub fn expect(outcome: Result<()>) {
    match outcome.as_ref().map_err(|error| (error.kind(), error)) {
        Ok(()) | Err((ErrorKind::Busy | ErrorKind::Cancelled | ErrorKind::Lost, _)) => {}
        Err((ErrorKind::Unavailable, _)) => thread::sleep(ms(5)),
        Err((_, error)) => Event::Surprise(error.to_string()).emit(),
    }
}

/// Acquires by one of the ways to wait. `Duration::MAX` blocks.
fn acquire<T>(actor: &mut Actor, call: impl FnOnce(Duration, &Cancel) -> Result<T>) -> Result<T> {
    acquire_in_steps(actor, 1, call)
}

/// The same, for a call that has a grace for each of `steps` once it is cancelled.
fn acquire_in_steps<T>(
    actor: &mut Actor,
    steps: u32,
    call: impl FnOnce(Duration, &Cancel) -> Result<T>,
) -> Result<T> {
    let (wait, cancel) = (ms(actor.rng.u64(..100)), Cancel::new());
    let way = actor.rng.u8(..8);
    let outcome = match way {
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
            actor.timed(wait + REQUEST_TIMEOUT + GRACE * steps, || {
                call(Duration::MAX, cancel)
            })
        }),
        _ => call(Duration::MAX, &cancel),
    };
    outcome.inspect_err(|error| suspect(error, way <= 3, cancel.is_cancelled()))
}

/// Only a timed call may be busy, and only a cancelled one may say so.
fn suspect(error: &leasehold::Error, is_timed: bool, is_cancelled: bool) {
    if (error.is_busy() && !is_timed) || (error.kind() == ErrorKind::Cancelled && !is_cancelled) {
        Event::Surprise(error.to_string()).emit();
    }
}

/// Waits for a name that this thread holds by request id, so that it waits at the server until it is
/// cancelled or a fault takes the hold away.
pub fn stand_idle(client: &Client, (worker, index): Owner, lease: Duration, cancel: &Cancel) {
    let name = format!("{IDLE}{worker}-{index}");
    let lock = client.mutex(name).lease(lease).cancel_on(cancel);
    while !cancel.is_cancelled() {
        let outcome = lock
            .acquire_as("idle")
            .and_then(|_first| lock.lock().map(drop));
        match outcome.map_err(|error| (error.kind(), error)) {
            Ok(()) | Err((ErrorKind::Cancelled | ErrorKind::Unavailable, _)) => {}
            Err((_, error)) => Event::Surprise(error.to_string()).emit(),
        }
    }
}

/// Shows that renewal has recovered, with enough names to reach every server.
pub fn outlast_a_lease(client: &Client, worker: u32) -> Result<()> {
    let names = (0..16).map(|index| format!("calm-{worker}-{index}"));
    let guard = client.multi(names).lease(LEASE).lock()?;
    thread::sleep(LEASE * 5 / 4);
    guard.unlock()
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

pub fn work(actor: &mut Actor, name: &str, mode: Mode, asked: Time, guard: &impl Held) {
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

fn mutex(actor: &mut Actor, lock: Mutex, name: &str) -> Result<()> {
    let lock = lock.lease(LEASE);
    let lock = match actor.rng.u8(..48) {
        0..4 => lock.fixed_lease(ms(200)),
        4..8 => lock.max_hold(ms(700)),
        8 => lock.min_hold(MIN_HOLD),
        _ => lock,
    };
    let (asked, requests) = (now(), 2 + u32::from(actor.releases_in_background));
    let guard = match actor.rng.u8(..12) {
        0 => actor.timed(requests * REQUEST_TIMEOUT + GRACE, || lock.try_lock())?,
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
    actor.end(REQUEST_TIMEOUT, guard, Guard::unlock)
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

fn by_request_id(actor: &mut Actor, client: &Client, name: &str) -> Result<()> {
    let (lock, asked) = (client.mutex(name).lease(LEASE), now());
    let id = format!("{:?} at {asked:?}", actor.owner);
    let lease = acquire(actor, |wait, cancel| {
        lock.clone().cancel_on(cancel).try_acquire_as_for(&id, wait)
    })?;
    let token = lease.fencing_token();
    let recording = actor.enter(name, Mode::RequestId, token, asked, || lease.remaining());
    actor.resource.increment(name, token, || ());
    drop(recording);
    if actor.rng.bool() {
        return actor.end(REQUEST_TIMEOUT, lease, Lease::release);
    }
    lease.leave_to_expire()?;
    lock.release_as(&id)
}

/// Names follow the clock, so that duplicates come both at once and after a fault.
fn once(actor: &mut Actor, client: &Client) -> Result<()> {
    let late = actor.rng.u8(..3) == 0;
    let age = if late { actor.rng.u128(..200) } else { 0 };
    run_job(actor, client, (now().as_millis() / 20).saturating_sub(age))
}

pub fn run_job(actor: &mut Actor, client: &Client, number: u128) -> Result<()> {
    let (name, asked) = (format!("job-{number}"), now());
    let once = client.once(&name, Duration::from_secs(600)).lease(LEASE);
    let outcome = once.run(|guard| {
        work(actor, &name, Mode::Once, asked, guard);
        Ok::<_, leasehold::Error>(guard.fencing_token().to_be_bytes())
    });
    let outcome = outcome.inspect_err(|error| suspect(error, false, false))?;
    Event::Answered(Answer {
        name,
        value: u64::from_be_bytes(outcome.value.try_into().unwrap()),
        replayed: outcome.replayed,
        asked,
        returned: now(),
        worker: actor.owner.0,
    })
    .emit();
    Ok(())
}

fn multi(actor: &mut Actor, client: &Client, cold: &str) -> Result<()> {
    let mut names = [HOT[0], HOT[1], cold];
    actor.rng.shuffle(&mut names);
    let (lock, asked) = (client.multi(names).lease(LEASE), now());
    let guard = acquire_in_steps(actor, 2, |wait, cancel| {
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
    actor.end(3 * REQUEST_TIMEOUT, guard, MultiGuard::unlock)
}

/// Waits for the read-write lock while it holds a mutex. Nobody does the reverse.
fn in_order(actor: &mut Actor, client: &Client, name: &str) -> Result<()> {
    let asked = now();
    let guard = client.mutex(name).lease(LEASE).lock()?;
    let _recording = actor.enter(name, Mode::Mutex, guard.fencing_token(), asked, || {
        guard.remaining()
    });
    read_write(actor, client)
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
    actor.end(REQUEST_TIMEOUT, guard, Guard::unlock)
}

fn permits(actor: &mut Actor, client: &Client) -> Result<()> {
    let (count, total) = (actor.rng.u32(1..=actor.permits), actor.permits);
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
    actor.end(REQUEST_TIMEOUT, lease, Lease::release)
}
