//! Servers that lose what they acknowledged: restarts, failovers, eviction and steps of the clock.

mod clocks;
mod eviction;
mod failovers;
mod records;
mod restarts;
mod snapshots;

use leasehold::{Format, Lease};

use crate::support::*;

pub use clocks::shift_clock;

/// Long enough for a busy machine to reclaim within, and short enough to wait out.
const LEASE: Duration = Duration::from_secs(6);

const HELD_BACK: &str = "new locks are held back";

/// A mutex in each format, both sides of a read-write lock, and a permit.
fn hold_every_kind(client: &Client) -> Result<Vec<Box<dyn leasehold::Held>>> {
    let formats = [
        Format::Plain,
        Format::OwnerJson,
        Format::QuotedOwnerJson,
        Format::Redisson,
        Format::Timestamp,
    ];
    // A slow test must not outlast a holder that it has cut off.
    let lease = secs(600);
    let mut holds = Vec::<Box<dyn leasehold::Held>>::new();
    for format in formats {
        holds.push(Box::new(
            client
                .mutex(format.to_string())
                .format(format)
                .lease(lease)
                .lock()?,
        ));
    }
    holds.push(Box::new(client.rw_lock("read").lease(lease).read()?));
    holds.push(Box::new(client.rw_lock("write").lease(lease).write()?));
    holds.push(Box::new(
        client.semaphore("permits", 2).lease(lease).acquire()?,
    ));
    Ok(holds)
}

/// A helper key of the lock "a", which must be the only one that has been taken.
fn helper_key(server: &Server, part: &str) -> String {
    let counter = server.keys().into_iter().find(|it| it.ends_with(":token"));
    counter.unwrap().replace("token", &format!("{part}:a"))
}

fn await_reclaims(client: &Client, count: u64) {
    eventually("the holders to reclaim", || {
        client.stats().reclaimed >= count
    });
}

/// Takes a lock on a thread of its own, and says whether `holder` still thought that it had it then.
fn rival_of(holder: &Lease, lock: &Mutex) -> Task<Result<bool>> {
    let (watch, lock) = (holder.watch(), lock.clone());
    task(move || lock.lock().map(|_guard| watch.is_held()))
}

/// Waits until a client that knew the server has noticed its new life.
fn await_held_back(lock: &Mutex) {
    eventually("new locks to be held back", || {
        let error = error(lock.try_lock());
        assert_eq!(error.kind(), Unavailable, "{error}");
        error.message().contains(HELD_BACK)
    });
}
