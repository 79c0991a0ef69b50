//! A hold that belongs to no thread.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::guard::{conclude, local_queries};
use crate::lease::{Ending, Hold, View};
use crate::{Error, Result, Watch};

/// A hold that belongs to no thread: a mutex held by [request id](crate::Mutex::acquire_as), a
/// [semaphore](crate::Semaphore)'s permits, or any lock that async code has taken.
///
/// It is renewed and released like a [`Guard`](crate::Guard), but it can move to another thread and is
/// not reentrant. No thread's end releases it, so one that is forgotten is renewed until its `max_hold`.
#[must_use = "it is released as soon as it is dropped"]
#[clippy::has_significant_drop]
pub struct Lease {
    pub(super) hold: Hold,
}

impl Lease {
    pub(super) fn new(hold: Hold) -> Self {
        Self { hold }
    }

    fn view(&self) -> &Arc<View> {
        &self.hold.view
    }

    local_queries!();

    /// See [`Guard::extend_to`](crate::Guard::extend_to).
    pub fn extend_to(&self, duration: Duration) -> Result<()> {
        self.hold.extend_to(duration)
    }

    /// Like dropping it, but reports loss and errors as [`Guard::unlock`](crate::Guard::unlock) does.
    pub fn release(self) -> Result<()> {
        self.hold.end(Ending::Released)
    }

    /// See [`Guard::run`](crate::Guard::run).
    pub fn run<T, E: From<Error>>(self, work: impl FnOnce(&Self) -> Result<T, E>) -> Result<T, E> {
        self.ensure_held()?;
        conclude(work(&self), self.release())
    }

    /// Stops renewing, and leaves it taken until its lease runs out or it is released by id.
    pub fn leave_to_expire(self) -> Result<()> {
        self.hold.confirm().and(self.hold.end(Ending::LeftToExpire))
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(self.view()).finish()
    }
}
