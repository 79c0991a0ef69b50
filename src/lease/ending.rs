//! The ways in which a hold ends.

use std::sync::Arc;
use std::time::Instant;

use crate::Result;

/// How a hold ends. A tenure ends as its last hold does, unless it is lost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Released,
    /// It was released before its `min_hold` was up, so its key stays until then.
    Kept,
    /// It was released with no work done under it, so `min_hold` does not apply.
    Unused,
    LeftToExpire,
    /// Another hold of the same thread goes on with the tenure.
    Outlived,
    /// The same, and the writer becomes a reader.
    Downgraded,
    /// Lost, because its deadline passed.
    Expired,
    /// Lost, because its key is gone or has another owner.
    Removed,
    /// Lost, because it outlasted the grace of the client's shutdown.
    ShutDown,
}

impl Ending {
    pub(super) fn is_loss(self) -> bool {
        matches!(self, Self::Expired | Self::Removed | Self::ShutDown)
    }
}

/// How long the thread that ends a hold waits for its release.
#[derive(Clone)]
pub(crate) enum Parting {
    /// For the client's `request_timeout`.
    Awaited,
    By(Instant),
    /// Not at all. Other threads see to the answer.
    Posted,
    /// The same, but the executor sends it, as a task's thread must not touch a socket.
    #[cfg_attr(not(feature = "async"), expect(dead_code))]
    PostedForTask(Option<Receipt>),
}

impl Parting {
    pub(super) fn is_for_task(&self) -> bool {
        matches!(self, Self::PostedForTask(_))
    }
}

/// Takes the outcome of a release, and never blocks. It is only dropped if no release is sent.
pub(crate) type Receipt = Arc<dyn Fn(Result<()>) + Send + Sync>;
