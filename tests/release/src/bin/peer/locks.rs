//! Taking and freeing each primitive.

use leasehold::{Client, Error, ErrorKind, Guard, Lease, MultiLock, Once, Result};

use crate::request::{LEASE, Request};

/// Takes the lock, runs `work` with its token, and releases it.
pub fn hold(client: &Client, request: &Request, work: impl FnOnce(u64)) -> Result<()> {
    let (name, wait) = (request.text("name"), request.wait());
    let rw_lock = client.rw_lock(name).lease(LEASE);
    match request.text("kind") {
        // A timed call with no time has only 250 ms for its request.
        "mutex" if wait.is_zero() => under_guard(request.mutex(client).try_lock()?, work),
        "read" if wait.is_zero() => under_guard(rw_lock.try_read()?, work),
        "write" if wait.is_zero() => under_guard(rw_lock.try_write()?, work),
        "permits" if wait.is_zero() => under_lease(request.semaphore(client).try_acquire()?, work),
        "request" if wait.is_zero() => under_lease(
            request.mutex(client).try_acquire_as(request.text("id"))?,
            work,
        ),
        "mutex" => under_guard(request.mutex(client).try_lock_for(wait)?, work),
        "read" => under_guard(rw_lock.try_read_for(wait)?, work),
        "write" => under_guard(rw_lock.try_write_for(wait)?, work),
        "permits" => under_lease(request.semaphore(client).try_acquire_for(wait)?, work),
        "request" => {
            let mutex = request.mutex(client);
            under_lease(mutex.try_acquire_as_for(request.text("id"), wait)?, work)
        }
        "multi" => {
            let multi = client.multi([request.text("second"), name]);
            let multi = multi.format(request.format()).lease(LEASE);
            let multi = request
                .gap()
                .into_iter()
                .fold(multi, MultiLock::yield_to_pollers);
            let guard = match wait.is_zero() {
                true => multi.try_lock(),
                false => multi.try_lock_for(wait),
            }?;
            work(guard.fencing_token(name).unwrap());
            guard.unlock()
        }
        "once" => under_once(&client.once(name, LEASE).lease(LEASE).wait(wait), work),
        other => panic!("no such kind: {other}"),
    }
}

pub fn under_guard(guard: Guard, work: impl FnOnce(u64)) -> Result<()> {
    work(guard.fencing_token());
    guard.unlock()
}

pub fn under_lease(lease: Lease, work: impl FnOnce(u64)) -> Result<()> {
    work(lease.fencing_token());
    lease.release()
}

/// Work that fails stores nothing, so the next caller runs too.
pub fn under_once(once: &Once, work: impl FnOnce(u64)) -> Result<()> {
    let outcome = once.run(|guard| {
        work(guard.fencing_token());
        Err::<Vec<u8>, _>(Error::new(ErrorKind::Cancelled, "the work gave up"))
    });
    match outcome {
        Err(error) if error.kind() == ErrorKind::Cancelled => Ok(()),
        other => other.map(drop),
    }
}

pub fn force_unlock(client: &Client, request: &Request) -> Result<bool> {
    match request.text("kind") {
        "read" | "write" => client.rw_lock(request.text("name")).force_unlock(),
        "permits" => request.semaphore(client).force_unlock(),
        _ => request.mutex(client).force_unlock(),
    }
}
