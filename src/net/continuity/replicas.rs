//! Which of a primary's writes its replicas have vouched for. This is only bookkeeping.
//!
//! A write waits for every replica that is keeping up. One that does not answer promptly is done
//! without until it has caught up. The primary may then be on the small side of a partition, so the
//! sentinels or the cluster must confirm that it is still the primary.

use std::time::Duration;

use super::facts::Facts;
use crate::rt::clock::Moment;

/// A replica that is always too slow holds writes up at most this often.
const PROBATION: Duration = Duration::from_secs(10);

pub(in crate::net) struct Replicas {
    pub(in crate::net) keeping_up: u32,
    /// The most that have been online at once.
    pub(in crate::net) most_online: u32,
    /// When `keeping_up` last fell. An earlier confirmation says nothing about that.
    fell: Moment,
    timed_out: Option<Moment>,
    /// When the last confirmation was asked for.
    confirmed: Option<Moment>,
    /// When a write last counted without the replicas.
    went_on: Option<Moment>,
    /// How long the stream was at some moment when this was surely the primary.
    written: Option<(Moment, u64)>,
}

impl Replicas {
    pub(super) fn new(facts: &Facts) -> Self {
        Self {
            keeping_up: facts.replicas.len() as u32,
            most_online: facts.replicas.len() as u32,
            fell: facts.read,
            timed_out: None,
            confirmed: None,
            went_on: None,
            written: None,
        }
    }

    /// A replica has caught up if it has all that was written by the `earlier` facts.
    pub(super) fn update(&mut self, facts: &Facts, earlier: &Facts) {
        let online = facts.replicas.len() as u32;
        self.most_online = self.most_online.max(online);
        self.lower(online, facts.read);
        if self.timed_out.is_none_or(|at| facts.read - at >= PROBATION) {
            let caught_up = facts.replicas.iter().filter(|it| **it >= earlier.stream.1);
            self.keeping_up = self.keeping_up.max(caught_up.count() as u32);
        }
    }

    pub(in crate::net) fn note_timeout(&mut self, acknowledged: u32, now: Moment) {
        self.lower(acknowledged, now);
        self.timed_out = Some(now);
    }

    fn lower(&mut self, count: u32, now: Moment) {
        if count < self.keeping_up {
            (self.keeping_up, self.fell) = (count, now);
        }
    }

    /// Whether a write counts only after a confirmation, given one from within `age` would do. A
    /// failover could choose any of the `listed` replicas.
    pub(in crate::net) fn needs_confirming(&self, listed: u32, age: Duration, now: Moment) -> bool {
        self.keeping_up < listed.max(self.most_online)
            && (self.confirmed).is_none_or(|at| at < self.fell || now - at > age)
    }

    pub(in crate::net) fn note_confirmed(&mut self, asked: Moment) {
        self.confirmed = self.confirmed.max(Some(asked));
    }

    pub(in crate::net) fn note_gone_on(&mut self, now: Moment) {
        self.went_on = Some(now);
    }

    pub(in crate::net) fn note_written(&mut self, written: (Moment, u64)) {
        self.written = self.written.max(Some(written));
    }

    /// Whether a replica that was promoted with this much of the stream has every write known to count.
    pub(super) fn are_all_within(&self, length: u64) -> bool {
        self.written.is_none_or(|(_, written)| written <= length)
            && self.went_on <= self.written.map(|(at, _)| at)
    }
}
