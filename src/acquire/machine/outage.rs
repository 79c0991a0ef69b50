//! Telling when a call should give up on a store that keeps failing (invariant 5).

use std::time::Instant;

use super::limits::Limits;

/// An unbroken run of failures to reach the store.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Outage<E> {
    pub(crate) since: Instant,
    last: Instant,
    pub(super) error: E,
}

impl<E: Clone> Outage<E> {
    pub(crate) fn new(since: Instant, last: Instant, error: &E) -> Self {
        let error = error.clone();
        Self { since, last, error }
    }

    /// Whether it has had a failure during this call. An earlier one says nothing about now.
    pub(super) fn is_current(&self, limits: &Limits) -> bool {
        self.last > limits.started
    }

    /// Whether a call need not even try.
    pub(super) fn is_final(&self, limits: &Limits, now: Instant) -> bool {
        self.is_current(limits) && limits.has_outlasted(self.since, now)
    }
}

/// The grants of one call that could not be confirmed.
///
/// While replicas are down, contenders see each other's doomed grants as a busy lock. Such an answer
/// seems to end the outage, so a run of these is counted as one outage all the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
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

    use super::super::limits::Patience;
    use super::*;

    #[test]
    fn a_failure_answers_only_the_calls_that_began_before_it() {
        let (since, second) = (Instant::now(), Duration::from_secs(1));
        let limits = Limits::new(since, Patience::Forever, (second, Duration::ZERO));
        let is_final = |last| Outage::new(since, last, &()).is_final(&limits, last);
        assert!(is_final(since + second) && !is_final(since));
    }

    #[test]
    fn three_failures_are_an_outage_however_far_apart_and_two_are_not() {
        let (mut failures, start) = (Unconfirmed::default(), Instant::now());
        let runs = [0, 40, 600].map(|seconds| failures.add(start + Duration::from_secs(seconds)));
        assert_eq!(runs, [None, None, Some(start)]);
    }
}
