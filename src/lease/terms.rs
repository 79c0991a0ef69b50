//! How long a lock is held: the lease and its bounds.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::backend::Grant;
use crate::{Error, Result};

/// The longest lease, hold, window or timeout: a year.
pub(crate) const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

/// Anything shorter is over before a reply can arrive, and is most likely a mistaken unit.
const SHORTEST_LEASE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) lease: Duration,
    pub(crate) renewed: bool,
    pub(crate) max_hold: Option<Duration>,
    pub(crate) min_hold: Duration,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            renewed: true,
            max_hold: None,
            min_hold: Duration::ZERO,
        }
    }
}

impl Terms {
    pub(crate) fn validate(&self) -> Result<()> {
        check_duration("the lease", self.lease, SHORTEST_LEASE..=LONGEST)?;
        check_duration(
            "max_hold",
            self.max_hold.unwrap_or(LONGEST),
            SHORTEST_LEASE..=LONGEST,
        )?;
        check_duration("min_hold", self.min_hold, Duration::ZERO..=LONGEST)
    }

    /// Whether nothing in these terms counts from the start of a hold. Only then can a grant be
    /// handed to another thread, or be confirmed after the caller has it.
    pub(crate) fn is_open_ended(&self) -> bool {
        self.renewed && self.max_hold.is_none() && self.min_hold.is_zero()
    }

    /// The lease to ask for, `held` into a hold.
    pub(crate) fn lease_after(&self, held: Duration) -> Duration {
        self.max_hold
            .map_or(self.lease, |max| self.lease.min(max.saturating_sub(held)))
    }

    /// How long a new grant lasts.
    pub(crate) fn lease_of(&self, grant: &Grant) -> Duration {
        let lease = self.lease_after(Duration::ZERO);
        grant.provisional.map_or(lease, |given| given.min(lease))
    }

    /// The key's first TTL. It covers `min_hold`, so that even a crash does not cut that short.
    pub(crate) fn first_ttl(&self) -> Duration {
        self.lease_after(Duration::ZERO).max(self.min_hold)
    }
}

pub(crate) fn check_duration(
    what: &str,
    value: Duration,
    allowed: RangeInclusive<Duration>,
) -> Result<()> {
    if allowed.contains(&value) {
        return Ok(());
    }
    let show = |duration: &Duration| match *duration {
        LONGEST => "366 days".into(),
        other => format!("{other:?}"),
    };
    let (least, most) = (show(allowed.start()), show(allowed.end()));
    Err(Error::invalid(format!(
        "{what} is {value:?}, and must be from {least} to {most}"
    )))
}
