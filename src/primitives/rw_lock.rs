//! The read-write lock.

use std::time::{Duration, Instant};

use super::setters::{holding_setters, reentry_setter};
use crate::acquire::{Patience, Target};
use crate::lease::reentry;
use crate::{Guard, Holder, Mode, Result, Waiter};

/// A lock for many readers or one writer. Both sides are reentrant, and each holder has its own lease.
///
/// A waiting writer holds back new readers, and when a writer leaves all waiting readers enter, so
/// neither side starves. A waiter that dies holds others back for at most 2 s.
///
/// A writer can also read. To downgrade, take a read guard and then drop the write guard:
///
/// ```
/// let client = leasehold::Client::in_memory();
/// let lock = client.rw_lock("prices");
/// let writing = lock.write()?;
/// let _reading = lock.read()?;
/// drop(writing); // Other readers may enter, and no writer came between.
///
/// // Upgrading could deadlock, so it is an error.
/// assert_eq!(lock.write().unwrap_err().kind(), leasehold::ErrorKind::Reentered);
/// # Ok::<(), leasehold::Error>(())
/// ```
///
/// The waits and errors are those of [`Mutex`](crate::Mutex).
#[derive(Clone, Debug)]
#[must_use = "a lock does nothing until it is taken"]
pub struct RwLock {
    pub(super) target: Target,
}

impl RwLock {
    pub(crate) fn new(target: Target) -> Self {
        Self { target }
    }

    super::setters::name_getter!();
    holding_setters!();
    reentry_setter!();

    /// Waits until this thread may read.
    pub fn read(&self) -> Result<Guard> {
        self.target.guard(Mode::Read, Patience::Forever)
    }

    /// Reads if no writer holds or waits, or else returns *busy*.
    pub fn try_read(&self) -> Result<Guard> {
        self.target.guard(Mode::Read, Patience::None)
    }

    /// Waits to read for at most `wait`.
    pub fn try_read_for(&self, wait: Duration) -> Result<Guard> {
        self.target.guard(Mode::Read, Patience::lasting(wait))
    }

    /// Waits to read until `deadline`.
    pub fn try_read_until(&self, deadline: Instant) -> Result<Guard> {
        self.target.guard(Mode::Read, Patience::until(deadline))
    }

    /// Waits until this thread may write. Writers' fencing tokens rise as a mutex's do.
    pub fn write(&self) -> Result<Guard> {
        self.target.guard(Mode::Write, Patience::Forever)
    }

    /// Writes if nobody holds or waits, or else returns *busy*.
    pub fn try_write(&self) -> Result<Guard> {
        self.target.guard(Mode::Write, Patience::None)
    }

    /// Waits to write for at most `wait`.
    pub fn try_write_for(&self, wait: Duration) -> Result<Guard> {
        self.target.guard(Mode::Write, Patience::lasting(wait))
    }

    /// Waits to write until `deadline`.
    pub fn try_write_until(&self, deadline: Instant) -> Result<Guard> {
        self.target.guard(Mode::Write, Patience::until(deadline))
    }

    /// Undoes one [`Guard::detach`] of this thread: a read guard's if there is one, or else a write
    /// guard's.
    pub fn unlock(&self) -> Result<()> {
        let reattach = |mode| reentry::reattach(&self.target.name, mode);
        self.target.named(|| {
            reattach(Mode::Read)
                .or_else(|_| reattach(Mode::Write))?
                .exit()
        })
    }

    /// The writer, or the readers.
    pub fn holders(&self) -> Result<Vec<Holder>> {
        self.target.holders(Mode::Read)
    }

    /// Who waits to read or write. See [`Mutex::waiters`](crate::Mutex::waiters).
    pub fn waiters(&self) -> Result<Vec<Waiter>> {
        self.target.waiters()
    }

    /// Removes every holder. See [`Mutex::force_unlock`](crate::Mutex::force_unlock).
    pub fn force_unlock(&self) -> Result<bool> {
        self.target.force_unlock(Mode::Write)
    }
}
