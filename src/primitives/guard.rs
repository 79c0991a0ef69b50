//! The guard of a mutex or a read-write lock.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::lease::reentry::Entry;
use crate::lease::{Hold, View};
use crate::{Error, Result, Watch};

/// The methods that need no I/O, for a type with `view()`.
macro_rules! local_queries {
    () => {
        /// The lock's name, without the client's key prefix.
        pub fn name(&self) -> &str {
            self.view().claim().name.as_str()
        }

        /// A number that is greater for each acquisition of the name, and below 2<sup>53</sup>. Send
        /// it with every read and write, and have the resource refuse one below the greatest seen.
        pub fn fencing_token(&self) -> u64 {
            self.view().token
        }

        /// Whether the lease is still certain to be running. It reads a local deadline and depends on
        /// no other thread. Once false, it stays false.
        pub fn is_held(&self) -> bool {
            self.view().is_held()
        }

        /// [`is_held`](Self::is_held) as a *lost* error that says why, for use with `?`.
        pub fn ensure_held(&self) -> Result<()> {
            self.view().ensure_held()
        }

        /// How long the lock is safe if it is never renewed again. Zero once it is lost.
        pub fn remaining(&self) -> Duration {
            self.view().remaining()
        }

        /// A handle with which other threads can tell when this hold ends.
        pub fn watch(&self) -> Watch {
            Watch::of(self.view())
        }
    };
}
pub(super) use local_queries;

/// A thread's hold on a [`Mutex`](crate::Mutex) or an [`RwLock`](crate::RwLock), released on drop.
///
/// Guards may drop in any order. A drop takes at most the client's request timeout and never panics;
/// if the release fails, it is retried in the background. A guard cannot move to another thread:
///
/// ```compile_fail,E0277
/// let guard = leasehold::Client::in_memory().mutex("a").lock().unwrap();
/// std::thread::spawn(move || drop(guard));
/// ```
#[must_use = "the lock is released as soon as the guard is dropped"]
#[clippy::has_significant_drop]
pub struct Guard {
    pub(super) entry: Entry,
    pub(super) unfinished_attempts: u32,
}

impl Guard {
    pub(super) fn new(entry: Entry) -> Self {
        Self {
            entry,
            unfinished_attempts: 0,
        }
    }

    pub(super) fn view(&self) -> &Arc<View> {
        &self.entry.view
    }

    local_queries!();

    /// How many times this thread has the lock: 1, and one more for each re-entry.
    pub fn hold_count(&self) -> usize {
        self.entry.count()
    }

    /// In the work of a [`Once`](crate::Once): how many [earlier attempts](crate::Once#unfinished-attempts)
    /// began and stored no result, and so may have had their effect. Zero for any other guard.
    pub fn unfinished_attempts(&self) -> u32 {
        self.unfinished_attempts
    }

    /// Makes the lock last at least `duration` from now. It never shortens a lease.
    ///
    /// # Errors
    /// *Invalid* past `max_hold`, and *lost* if the lock is lost.
    pub fn extend_to(&self, duration: Duration) -> Result<()> {
        self.entry.with_hold(|hold| hold.extend_to(duration))
    }

    /// Like dropping the guard, but says what happened.
    ///
    /// # Errors
    /// *Lost* if the lock was lost before this. Any other error is a release that is being retried.
    pub fn unlock(self) -> Result<()> {
        self.entry.exit()
    }

    /// Runs `work`, and unlocks.
    ///
    /// # Errors
    /// The closure's own error, untouched. Otherwise *lost* if the lock was lost, in which case the
    /// work may have been done. A release that merely fails is not an error here.
    ///
    /// ```
    /// let client = leasehold::Client::in_memory();
    /// let result = client.mutex("job").lock()?.run(|_| {
    ///     client.simulator()?.lose("job");
    ///     Ok::<_, leasehold::Error>("done")
    /// });
    /// assert_eq!(result.unwrap_err().kind(), leasehold::ErrorKind::Lost);
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn run<T, E: From<Error>>(self, work: impl FnOnce(&Self) -> Result<T, E>) -> Result<T, E> {
        self.ensure_held()?;
        conclude(work(&self), self.unlock())
    }

    /// Keeps the lock, still renewed, with no guard, until [`Mutex::unlock`](crate::Mutex::unlock) or
    /// [`RwLock::unlock`](crate::RwLock::unlock) is called on this thread or the thread ends.
    pub fn detach(self) {
        self.entry.detach();
    }

    /// Stops renewing, and leaves the lock taken until its lease runs out, to refuse a double submit.
    /// Even this thread is refused meanwhile. If it has other guards, this applies when the last drops.
    pub fn leave_to_expire(self) -> Result<()> {
        self.entry.leave_to_expire();
        self.entry.with_hold(Hold::confirm).and(self.entry.exit())
    }
}

/// Finished work stays finished, unless the lock was lost under it.
pub(super) fn conclude<T, E: From<Error>>(
    done: Result<T, E>,
    released: Result<()>,
) -> Result<T, E> {
    let value = done?;
    match released {
        Err(error) if error.is_lost() => Err(error.into()),
        _ => Ok(value),
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(self.view()).finish()
    }
}
