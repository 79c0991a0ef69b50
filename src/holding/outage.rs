//! Telling when a call should give up on a store that keeps failing (invariant 5).

use std::time::Instant;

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
pub(super) struct Unconfirmed {
    first: Option<Instant>,
    count: u32,
}

impl Unconfirmed {
    /// Fewer than this may be separate accidents, far apart in one long wait.
    const RUN: u32 = 3;

    pub(super) fn add(&mut self) {
        self.first.get_or_insert_with(Instant::now);
        self.count += 1;
    }

    pub(super) fn since(&self) -> Option<Instant> {
        self.first.filter(|_| self.count >= Self::RUN)
    }
}
