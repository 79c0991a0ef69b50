//! Threads and time.

pub(crate) mod backoff;
pub(crate) mod cancel;
pub(crate) mod channels;
pub(crate) mod clock;
pub(crate) mod report;
#[cfg(feature = "async")]
pub(crate) mod tasks;
pub(crate) mod threads;
pub(crate) mod wakers;
