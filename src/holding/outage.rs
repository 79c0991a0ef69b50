//! Telling when a call should give up on a store that keeps failing (invariant 5).

use std::time::{Duration, Instant};

use crate::Error;

/// An unbroken run of failures to reach the store.
#[derive(Clone)]
pub(super) struct Outage {
    pub(super) since: Instant,
    pub(super) last: Instant,
    pub(super) error: Error,
}

impl Outage {
    /// Whether a call that began at `started` has spent `limit` in it.
    pub(super) fn has_outlasted(&self, started: Instant, limit: Duration) -> bool {
        self.since.max(started).elapsed() >= limit
    }

    /// Whether that call need not even try. A failure from before it began says nothing about now.
    pub(super) fn is_final(&self, started: Instant, limit: Duration) -> bool {
        self.last > started && self.has_outlasted(started, limit)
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
    use super::*;

    #[test]
    fn a_failure_answers_only_the_calls_that_began_before_it() {
        let (since, second) = (Instant::now(), Duration::from_secs(1));
        let (last, error) = (since + second, Error::unavailable(""));
        let outage = Outage { since, last, error };
        let is_final = |started| outage.is_final(started, Duration::ZERO);
        assert!(is_final(since) && !is_final(last + second));
    }

    #[test]
    fn three_failures_are_an_outage_however_far_apart_and_two_are_not() {
        let (mut failures, start) = (Unconfirmed::default(), Instant::now());
        let runs = [0, 40, 600].map(|seconds| failures.add(start + Duration::from_secs(seconds)));
        assert_eq!(runs, [None, None, Some(start)]);
    }
}
