//! What a client tells about itself: events and counters.

use std::sync::Arc;
use std::time::Duration;

use super::Name;

pub(crate) type Observer = Arc<dyn Fn(&Event) + Send + Sync>;

/// What an [`Event`] is about. Re-entry makes no event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// A hold began. The duration is how long the call took.
    Acquired,
    /// A call had to wait, whether or not it got the lock. The duration is how long the call took.
    Waited,
    /// A hold ended, lost or not. The duration is how long it lasted.
    Released,
    /// A renewal got no answer, and will be retried. The duration is the lease that is left.
    RenewalFailed,
    /// A lock was lost. The duration is how long it had been held.
    Lost,
    /// This client's thread was the latest to join a deadlock, which [`Event::cycle`] describes. The
    /// duration is how long it had waited.
    Deadlock,
    /// A server lost a held lock, and its holder has written it back. The duration is how long it had
    /// been held.
    Reclaimed,
    /// A call found new locks held back, as a server may have lost some. The duration is how much longer
    /// that lasts.
    HeldBack,
}

/// Something that happened to a lock. See [`ClientBuilder::observer`](crate::ClientBuilder::observer).
#[derive(Clone, Debug)]
pub struct Event {
    pub(crate) kind: EventKind,
    pub(crate) name: Arc<Name>,
    pub(crate) duration: Duration,
    pub(crate) cycle: Option<Arc<str>>,
}

impl Event {
    /// What happened.
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// The lock's name, without the key prefix.
    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// The time that the [`EventKind`] describes.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// For a deadlock: who holds and waits for which lock, in one line.
    pub fn cycle(&self) -> Option<&str> {
        self.cycle.as_deref()
    }
}

/// A client's counts of each [`EventKind`] since it was built.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(default)
)]
#[non_exhaustive]
pub struct Stats {
    /// Holds that have begun and not ended.
    pub held: u64,
    /// Calls that are waiting now.
    pub waiting: u64,
    /// Holds begun.
    pub acquired: u64,
    /// Calls that had to wait.
    pub waited: u64,
    /// Holds ended.
    pub released: u64,
    /// Renewals that got no answer.
    pub renewals_failed: u64,
    /// Locks lost.
    pub lost: u64,
    /// Deadlocks that one of this client's threads was the latest to join.
    pub deadlocks: u64,
    /// Locks written back to a server that had lost them.
    pub reclaimed: u64,
    /// Calls that found new locks held back.
    pub held_back: u64,
    /// Events and log lines dropped because the observer or logger fell 10,000 behind.
    pub reports_dropped: u64,
}
