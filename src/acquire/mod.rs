//! Getting a lock: the one path by which every primitive acquires. It knows nothing of Redis.
//!
//! `machine` decides what to do, and an [`Acquisition`](acquisition::Acquisition) does it. Neither sleeps:
//! [`blocking`] does that on the caller's thread, and `future` for a task.

mod acquisition;
mod driver;
#[cfg(feature = "async")]
pub(crate) mod future;
mod line;
mod machine;
mod queue;
#[cfg(feature = "async")]
pub(crate) mod request;
mod target;
mod wait;

pub(crate) use driver::blocking;
pub(crate) use line::Lines;
pub(crate) use machine::limits::Patience;
pub(crate) use target::Target;
pub(crate) use wait::{Wait, await_releases};
