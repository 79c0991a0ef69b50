//! Taking the hot names through futures, some of which are dropped as they wait.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::thread;
use std::time::Duration;

use leasehold::{Client, Lease, Result};
use pollster::block_on;

use crate::history::{Mode, ms, now};
use crate::worker::Actor;
use crate::workload::{GRACE, HOT, LEASE, REQUEST_TIMEOUT, work};

type Acquire = Pin<Box<dyn Future<Output = Result<Lease>>>>;

/// `mutex` is the name to take if the choice falls on a mutex.
pub fn operate(actor: &mut Actor, client: &Client, mutex: &str) -> Result<()> {
    let timed = actor.rng.bool().then(|| ms(actor.rng.u64(..100)));
    let (wait, asked) = (timed.unwrap_or(Duration::MAX), now());
    let (book, pool) = (
        client.rw_lock(HOT[2]).lease(LEASE),
        client.semaphore(HOT[3], actor.permits).lease(LEASE),
    );
    let permit = Mode::Permits {
        count: 1,
        total: actor.permits,
    };
    let (name, mode, mut future): (_, _, Acquire) = match actor.rng.u8(..6) {
        0 => (HOT[2], Mode::Read, Box::pin(book.try_read_for_async(wait))),
        1 => (
            HOT[2],
            Mode::Write,
            Box::pin(book.try_write_for_async(wait)),
        ),
        2 => (HOT[3], permit, Box::pin(pool.try_acquire_for_async(wait))),
        _ => (
            mutex,
            Mode::Mutex,
            Box::pin(client.mutex(mutex).lease(LEASE).try_lock_for_async(wait)),
        ),
    };
    if actor.rng.u8(..4) == 0 {
        let mut context = Context::from_waker(Waker::noop());
        drop(actor.timed(Duration::ZERO, || future.as_mut().poll(&mut context)));
        thread::sleep(Duration::from_micros(actor.rng.u64(..5000)));
        actor.timed(Duration::ZERO, || drop(future));
        return Ok(());
    }
    let lease = match timed {
        Some(wait) => actor.timed(wait + GRACE, || block_on(future))?,
        None => block_on(future)?,
    };
    if mode == permit {
        drop(actor.enter(name, mode, lease.fencing_token(), asked, || {
            lease.remaining()
        }));
    } else {
        work(actor, name, mode, asked, &lease);
    }
    actor.end(2 * REQUEST_TIMEOUT, lease, |lease| {
        block_on(lease.release_async())
    })
}
