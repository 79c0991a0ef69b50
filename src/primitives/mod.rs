//! What users hold: one primitive or guard per file. They know nothing of Redis.

pub(crate) mod election;
#[cfg(feature = "async")]
mod futures;
pub(crate) mod guard;
pub(crate) mod held;
pub(crate) mod lease;
pub(crate) mod multi;
pub(crate) mod mutex;
pub(crate) mod once;
pub(crate) mod rw_lock;
pub(crate) mod schedule;
pub(crate) mod semaphore;
mod setters;
mod target;
pub(crate) mod watch;
