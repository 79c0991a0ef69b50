//! Telling when a call should give up on a store that keeps failing (invariant 5).

use std::time::Instant;

use super::engine::Core;
use crate::Error;
use crate::store::wait::Wait;

/// An unbroken run of failures to reach the store.
#[derive(Clone)]
pub(super) struct Outage {
    pub(super) since: Instant,
    pub(super) last: Instant,
    pub(super) error: Error,
}

impl Outage {
    pub(super) fn has_outlasted(&self, core: &Core, wait: &Wait<'_>) -> bool {
        self.since.max(wait.started).elapsed() >= core.settings.outage_timeout
    }
}

/// The grants of one call that could not be confirmed.
///
/// While replicas are down, contenders see each other's doomed grants as a busy lock. Such an answer
/// seems to end the outage, so a run of these is counted as one outage all the same.
#[derive(Default)]
pub(super) struct Unconfirmed {
    first: Option<Instant>,
    count: u32,
}

impl Unconfirmed {
    /// Fewer than this may be separate accidents in one long wait. The time between them proves
    /// nothing, as among many contenders a call's turns are far apart.
    const RUN: u32 = 3;

    /// Adds a failure, and returns when the outage began if there is one.
    pub(super) fn add(&mut self, now: Instant) -> Option<Instant> {
        let first = *self.first.get_or_insert(now);
        self.count = self.count.saturating_add(1);
        (self.count >= Self::RUN).then_some(first)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn three_failures_are_an_outage_however_far_apart_and_two_are_not() {
        let (mut failures, start) = (Unconfirmed::default(), Instant::now());
        let runs = [0, 40, 600].map(|seconds| failures.add(start + Duration::from_secs(seconds)));
        assert_eq!(runs, [None, None, Some(start)]);
    }
}
