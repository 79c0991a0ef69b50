//! Telling when a call should give up on a store that keeps failing (invariant 5).

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::engine::Core;
use crate::Error;
use crate::store::wait::Wait;

/// An unbroken run of failures to reach the store.
#[derive(Clone)]
pub(super) struct Outage {
    pub(super) since: Instant,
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
pub(super) struct Unconfirmed(Option<RangeInclusive<Instant>>);

impl Unconfirmed {
    /// Failures that are further apart than this are separate accidents in one long wait.
    const GAP: Duration = Duration::from_secs(60);

    /// Adds a failure, and returns when its run began.
    pub(super) fn add(&mut self, now: Instant) -> Instant {
        let run = self.0.take().filter(|run| now - *run.end() < Self::GAP);
        *self
            .0
            .insert(run.map_or(now, |run| *run.start())..=now)
            .start()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_long_after_the_last_starts_a_new_run() {
        let (mut failures, start) = (Unconfirmed::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let runs = [0, 50, 100, 600].map(|seconds| failures.add(at(seconds)));
        assert_eq!(runs, [at(0), at(0), at(0), at(600)]);
    }
}
