//! The holders of one key and the line behind them. The rules are those of the Redis scripts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Condvar;

use crate::store::{Claim, Mode};
use crate::{Holder, Result};

#[derive(Default)]
pub(super) struct Slot {
    /// By claim id.
    pub(super) holders: HashMap<String, Tenant>,
    /// By order of arrival.
    pub(super) line: BTreeMap<u64, (Claim, Duration)>,
    pub(super) changed: Arc<Condvar>,
}

pub(super) struct Tenant {
    pub(super) mode: Mode,
    pub(super) stamp: String,
    pub(super) since: Instant,
    pub(super) expiry: Instant,
}

impl Slot {
    pub(super) fn is_unused(&self) -> bool {
        self.holders.is_empty() && self.line.is_empty()
    }

    /// Drops expired holders and lets in the waiters whose turn it is.
    pub(super) fn settle(&mut self) {
        let now = Instant::now();
        self.holders.retain(|_, tenant| tenant.expiry > now);
        while let Some((_, (claim, _))) = self.line.first_key_value()
            && self.has_room(claim.mode)
            && let Some((_, (claim, ttl))) = self.line.pop_first()
        {
            self.admit(&claim, ttl);
        }
    }

    /// What a departing writer does: every waiting reader enters, even from behind another writer.
    pub(super) fn admit_readers(&mut self) {
        let readers = self
            .line
            .extract_if(.., |_, (claim, _)| claim.mode == Mode::Read);
        for (_, (claim, ttl)) in readers.collect::<Vec<_>>() {
            self.admit(&claim, ttl);
        }
    }

    pub(super) fn admit(&mut self, claim: &Claim, ttl: Duration) {
        let since = Instant::now();
        let tenant = Tenant {
            mode: claim.mode,
            stamp: claim.stamp(),
            since,
            expiry: since + ttl,
        };
        self.holders.insert(claim.id().into(), tenant);
        self.changed.notify_all();
    }

    pub(super) fn ensure_same_primitive(&self, mode: Mode) -> Result<()> {
        match self.holders.values().next() {
            // A simulated rival has no stamp, and holds its name against every primitive.
            Some(tenant) if tenant.stamp.is_empty() => Ok(()),
            Some(tenant) if tenant.mode.primitive() != mode.primitive() => {
                Err(mode.clash_with(tenant.mode))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn has_room(&self, mode: Mode) -> bool {
        let mut held = self.holders.values().map(|tenant| tenant.mode);
        match mode {
            Mode::Mutex | Mode::Write => self.holders.is_empty(),
            Mode::Read => held.next().is_none_or(|other| other == Mode::Read),
            Mode::Permits { count, total } => held
                .try_fold(count, |sum, other| match other {
                    Mode::Permits {
                        count,
                        total: theirs,
                    } if theirs == total => Some(sum + count),
                    _ => None,
                })
                .is_some_and(|sum| sum <= total),
        }
    }

    pub(super) fn next_expiry(&self) -> Option<Instant> {
        self.holders.values().map(|tenant| tenant.expiry).min()
    }

    pub(super) fn describe(&self, key: &str) -> Vec<Holder> {
        let now = Instant::now();
        let describe = |tenant: &Tenant| {
            Holder::new(key, tenant.mode, &tenant.stamp)
                .with_time_left(tenant.expiry - now)
                .with_age(now - tenant.since)
        };
        self.holders.values().map(describe).collect()
    }
}
