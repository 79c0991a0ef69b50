//! The holders of one key and the line behind them. The rules are those of the Redis scripts.

use std::collections::{HashMap, VecDeque};
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::wire::Claim;
use crate::{Holder, Mode, Result};

#[derive(Default)]
pub(super) struct Slot {
    /// By claim id.
    pub(super) holders: HashMap<String, Tenant>,
    /// By order of arrival.
    pub(super) line: VecDeque<Waiting>,
}

pub(super) struct Waiting {
    pub(super) claim: Claim,
    pub(super) ttl: Duration,
    pub(super) waker: Waker,
}

pub(super) struct Tenant {
    pub(super) mode: Mode,
    pub(super) stamp: String,
    pub(super) since: Instant,
    pub(super) expiry: Instant,
}

impl Tenant {
    pub(super) fn new(claim: &Claim, ttl: Duration) -> Self {
        let since = Instant::now();
        Self {
            mode: claim.mode,
            stamp: claim.stamp(),
            since,
            expiry: since + ttl,
        }
    }
}

impl Slot {
    pub(super) fn is_unused(&self) -> bool {
        self.holders.is_empty() && self.line.is_empty()
    }

    /// Drops expired holders and lets in the waiters whose turn it is.
    pub(super) fn settle(&mut self) {
        let now = Instant::now();
        self.holders.retain(|_, tenant| tenant.expiry > now);
        while (self.line.front()).is_some_and(|first| self.has_room(first.claim.mode))
            && let Some(first) = self.line.pop_front()
        {
            self.admit(first);
            // The new holder may expire sooner than the next waiter expects.
            self.line.front().inspect(|next| next.waker.wake_by_ref());
        }
    }

    /// What a departing writer does: every waiting reader enters, even from behind another writer.
    pub(super) fn admit_readers(&mut self) {
        for waiting in std::mem::take(&mut self.line) {
            match waiting.claim.mode {
                Mode::Read => self.admit(waiting),
                _ => self.line.push_back(waiting),
            }
        }
    }

    fn admit(&mut self, Waiting { claim, ttl, waker }: Waiting) {
        self.holders
            .insert(claim.id().into(), Tenant::new(&claim, ttl));
        waker.wake();
    }

    pub(super) fn wake_line(&self) {
        self.line.iter().for_each(|it| it.waker.wake_by_ref());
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

    /// How soon a holder expires.
    pub(super) fn free_in(&self) -> Duration {
        let first = self.holders.values().map(|tenant| tenant.expiry).min();
        first.map_or(Duration::MAX, |expiry| expiry - Instant::now())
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
