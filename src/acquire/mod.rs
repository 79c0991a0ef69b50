//! Getting a lock: the one path by which every primitive acquires. It knows nothing of Redis.
//!
//! An [`Acquisition`](machine::Acquisition) is a state machine that never sleeps, and [`blocking`] runs
//! one on the caller's thread. `future` runs one for a task. This layer calls `held`, which never calls it.

mod driver;
#[cfg(feature = "async")]
pub(crate) mod future;
mod line;
mod machine;
mod outage;
mod queue;
#[cfg(feature = "async")]
pub(crate) mod request;
mod target;
mod wait;

pub(crate) use driver::blocking;
pub(crate) use line::Lines;
pub(crate) use target::Target;
pub(crate) use wait::{Patience, Wait};
