//! The reentrant mutex.

use std::time::{Duration, Instant};

use super::setters::{holding_setters, interop_setters, reentry_setter};
use crate::acquire::{Patience, Target};
use crate::base::Name;
use crate::lease::{LONGEST, check_duration, reentry};
use crate::wire::stamp::ClaimId;
use crate::{Error, ErrorKind, Guard, Holder, Lease, Mode, Result, Waiter};

/// A lock that one thread, of all the processes that use its name, holds at a time.
///
/// The thread that holds it can lock it again, through any client of the same store. The outermost
/// hold's settings apply, and the lock is released when the last guard drops.
///
/// # What it guarantees
///
/// Two owners' guards never both say [`is_held`](Guard::is_held), provided that the server keeps what
/// it acknowledged, clocks drift by under 1%, and nobody deletes the key.
///
/// That cannot stop code which is already running. Say A takes the lock with token 33, checks it, and
/// is paused for a minute just before it writes. Its lease expires, and B takes the lock with token 34
/// and writes. A wakes, and its write lands on top of B's. Only the resource can prevent this: it
/// remembers the greatest [`fencing_token`](Guard::fencing_token) that it has seen, on reads as well as
/// writes, and refuses A's 33.
///
/// # Traps
///
/// `let _ = lock.lock()?` drops the guard at once. Write `let _g = lock.lock()?`.
///
/// A rayon worker that calls rayon under a guard can steal another task, which then re-enters on its
/// behalf. [`non_reentrant`](Self::non_reentrant) turns that into an error.
///
/// Async tasks share threads too, so never keep a guard across an `await`. Use `lock_async`, which comes
/// with the feature `async`.
#[derive(Clone, Debug)]
#[must_use = "a mutex does nothing until it is locked"]
pub struct Mutex {
    pub(super) target: Target,
}

impl Mutex {
    pub(crate) fn new(target: Target) -> Self {
        Self { target }
    }

    super::setters::name_getter!();
    holding_setters!();
    reentry_setter!();
    interop_setters!();

    /// Waits until this thread has the lock. Waiting processes are served in order of arrival.
    ///
    /// # Errors
    /// *Unavailable* after an outage of [`outage_timeout`](crate::ClientBuilder::outage_timeout), and
    /// *lost* on re-entering a lock that has been lost. *Deadlock* if the holder waits, in turn, for a
    /// lock that this thread holds. It is never *busy*.
    pub fn lock(&self) -> Result<Guard> {
        self.target.guard(Mode::Mutex, Patience::Forever)
    }

    /// Takes the lock if it is free and nobody waits for it, or else returns *busy*.
    ///
    /// ```
    /// let client = leasehold::Client::in_memory();
    /// let lock = client.mutex("job");
    /// let _g = lock.try_lock()?;
    /// let other = std::thread::spawn(move || lock.try_lock().map(drop));
    /// assert!(other.join().unwrap().unwrap_err().is_busy());
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn try_lock(&self) -> Result<Guard> {
        self.target.guard(Mode::Mutex, Patience::None)
    }

    /// Waits for at most `wait`, and then returns *busy*. `Duration::MAX` means no deadline.
    ///
    /// It returns within 250 ms of the deadline even if the server is silent.
    pub fn try_lock_for(&self, wait: Duration) -> Result<Guard> {
        self.target.guard(Mode::Mutex, Patience::lasting(wait))
    }

    /// Like [`try_lock_for`](Self::try_lock_for). A deadline that has passed still gets one try.
    pub fn try_lock_until(&self, deadline: Instant) -> Result<Guard> {
        self.target.guard(Mode::Mutex, Patience::until(deadline))
    }

    /// Undoes one [`Guard::detach`] of this thread, like dropping that guard.
    ///
    /// # Errors
    /// *Invalid* if this thread has no detached guard, and otherwise as [`Guard::unlock`].
    pub fn unlock(&self) -> Result<()> {
        self.target
            .named(|| reentry::reattach(&self.target.name, Mode::Mutex)?.exit())
    }

    /// Waits for the lock like [`lock`](Self::lock), and holds it under a request id instead of a thread.
    ///
    /// It is not reentrant: two acquires exclude each other even if they give the same id. Anyone who
    /// can read the key can read the id, so it must not be a secret.
    ///
    /// ```
    /// let client = leasehold::Client::in_memory();
    /// let lock = client.mutex("import");
    /// lock.acquire_as("request-17")?.leave_to_expire()?;
    ///
    /// // Later, in any process:
    /// assert!(lock.release_as("request-18").is_err());
    /// lock.release_as("request-17")?;
    /// assert!(!lock.is_locked()?);
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn acquire_as(&self, request_id: &str) -> Result<Lease> {
        self.target
            .lease(Mode::Mutex, Some(request_id), Patience::Forever)
    }

    /// [`acquire_as`](Self::acquire_as), with the single try of [`try_lock`](Self::try_lock).
    pub fn try_acquire_as(&self, request_id: &str) -> Result<Lease> {
        self.target
            .lease(Mode::Mutex, Some(request_id), Patience::None)
    }

    /// [`acquire_as`](Self::acquire_as), with the wait of [`try_lock_for`](Self::try_lock_for).
    pub fn try_acquire_as_for(&self, request_id: &str, wait: Duration) -> Result<Lease> {
        self.target
            .lease(Mode::Mutex, Some(request_id), Patience::lasting(wait))
    }

    /// [`acquire_as`](Self::acquire_as), with the wait of [`try_lock_until`](Self::try_lock_until).
    pub fn try_acquire_as_until(&self, request_id: &str, deadline: Instant) -> Result<Lease> {
        self.target
            .lease(Mode::Mutex, Some(request_id), Patience::until(deadline))
    }

    /// Makes the lock last at least `ttl` from now, if it is held under this request id. A [`Lease`]
    /// that still exists keeps its own deadline.
    ///
    /// # Errors
    /// *Lost*, with nothing changed, if it is not held under this id.
    pub fn extend_as(&self, request_id: &str, ttl: Duration) -> Result<()> {
        self.target
            .named(|| check_duration("the extension", ttl, Duration::ZERO..=LONGEST))?;
        let id = self.claim_of(request_id)?;
        self.ensure(self.target.extend_claim(id, ttl)?)
    }

    /// Frees the lock now, if it is held under this request id. A [`Lease`] that still exists in
    /// another client may not learn of it until its next renewal, so call this only when that work is
    /// over.
    ///
    /// # Errors
    /// *Lost*, with nothing changed, if it is not held under this id.
    pub fn release_as(&self, request_id: &str) -> Result<()> {
        let id = self.claim_of(request_id)?;
        self.ensure(self.target.release_claim(id)?)
    }

    fn ensure(&self, still_held: bool) -> Result<()> {
        self.target
            .named(|| still_held.then_some(()).ok_or_else(wrong_id))
    }

    /// The acquisition that has the lock under this id. Acting on that, and not on the id, spares a
    /// later acquisition with the same id.
    fn claim_of(&self, request_id: &str) -> Result<ClaimId> {
        self.target.named(|| {
            Name::validate_text("request id", request_id)?;
            let holder = self
                .holder()?
                .filter(|holder| holder.request_id() == Some(request_id));
            holder
                .and_then(|holder| Some(holder.stamp?.id))
                .ok_or_else(wrong_id)
        })
    }

    /// Who has the lock, if anyone.
    pub fn holder(&self) -> Result<Option<Holder>> {
        Ok(self.target.holders(Mode::Mutex)?.pop())
    }

    /// Who has waited for a second or more, longest first. Each [`Waiter`] stands for all of its client's
    /// waiting threads, and at most 200 clients are listed.
    ///
    /// # Errors
    /// *Unsupported* on a custom store.
    pub fn waiters(&self) -> Result<Vec<Waiter>> {
        self.target.waiters()
    }

    /// Whether anyone had the lock a moment ago.
    pub fn is_locked(&self) -> Result<bool> {
        Ok(self.holder()?.is_some())
    }

    /// Whether this thread has the lock and has not lost it. This does no I/O.
    pub fn is_held_by_current_thread(&self) -> bool {
        reentry::is_held(&self.target.name, Mode::Mutex)
    }

    /// Frees the lock whoever has it, and returns whether anyone did.
    ///
    /// This breaks exclusion if the holder is still working. One in another client is told soon if the
    /// server tracks keys, and otherwise at its next renewal. It is for an operator, not for program logic.
    pub fn force_unlock(&self) -> Result<bool> {
        self.target.force_unlock(Mode::Mutex)
    }
}

fn wrong_id() -> Error {
    Error::new(
        ErrorKind::Lost,
        "it is not held under that request id, so nothing was changed",
    )
}
