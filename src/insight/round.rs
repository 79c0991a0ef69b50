//! One round of work on a client's long waits, and the settings that it follows.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::Result;
use crate::lease::Core;

/// The pause between rounds of work.
pub(super) const TICK: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) warn_after: Duration,
    pub(crate) breaking: BreakDeadlocks,
}

/// Which deadlocks a client ends, by giving one waiter a [`Deadlock`](crate::ErrorKind::Deadlock) error.
/// Those that it leaves are still logged and shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BreakDeadlocks {
    /// None.
    Never,
    /// Those that cannot end by themselves: no wait in the cycle has a deadline or a
    /// [`Cancel`](crate::Cancel), and no hold has a `max_hold` or a fixed lease.
    #[default]
    IfEndless,
    /// Every one.
    Always,
}

/// What each round of the work needs.
pub(super) struct Round<'a> {
    pub(super) core: &'a Core,
    pub(super) settings: Settings,
    /// The lanes that have failed, and until when they are left alone.
    pub(super) resting: HashMap<u64, Instant>,
}

impl Round<'_> {
    /// Makes a request, unless its lane is resting. A failure rests it for the rest of the round, and for
    /// three times as long as it took, so a server that hangs takes little of the time.
    pub(super) fn request<T>(
        &mut self,
        lane: u64,
        request: impl FnOnce(Instant) -> Result<T>,
    ) -> Option<T> {
        if self.resting.contains_key(&lane) {
            return None;
        }
        let (began, outcome) = (Instant::now(), request(self.core.request_deadline()));
        if outcome.as_ref().is_err_and(|error| error.is_unavailable()) {
            self.resting.insert(lane, began + began.elapsed() * 4);
        }
        outcome.ok()
    }
}
