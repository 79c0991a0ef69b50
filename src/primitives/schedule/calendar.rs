//! Cutting time into periods. Every moment here is on the store's clock, as time since 1970.

use std::ops::Range;
use std::time::Duration;

use crate::lease::{LONGEST, check_duration};
use crate::{Error, ErrorKind, Result};

/// A cron expression's periods are counted one by one, and no further than this.
pub(super) const MOST_COUNTED: u64 = 10_000;

#[derive(Clone, Debug)]
pub(super) enum Calendar {
    Every(Duration),
    #[cfg(feature = "cron")]
    Cron(std::sync::Arc<super::cron::Cron>),
}

impl Calendar {
    pub(super) fn every(length: Duration) -> Result<Self> {
        check_duration("the period", length, Duration::from_millis(10)..=LONGEST)?;
        // The store counts in milliseconds.
        Ok(Self::Every(
            Duration::from_millis(length.as_millis() as u64),
        ))
    }

    /// `every <n>ms`, or `<expression> in <zone>`.
    pub(super) fn text(&self) -> String {
        match self {
            Self::Every(length) => format!("every {}ms", length.as_millis()),
            #[cfg(feature = "cron")]
            Self::Cron(cron) => cron.text.clone(),
        }
    }

    /// Reads what [`text`](Self::text) gave.
    pub(super) fn parse(text: &str) -> Result<Self> {
        #[cfg(feature = "cron")]
        if let Some((expression, zone)) = text.rsplit_once(" in ") {
            return Ok(Self::Cron(
                super::cron::Cron::parse(expression, zone)?.into(),
            ));
        }
        let millis = || {
            text.strip_prefix("every ")?
                .strip_suffix("ms")?
                .parse()
                .ok()
        };
        let unknown = "its stored calendar needs the feature `cron`, or a later version";
        let millis = millis().ok_or_else(|| Error::new(ErrorKind::Unsupported, unknown))?;
        Self::every(Duration::from_millis(millis))
    }

    /// The length of every period, unless this is a cron expression.
    pub(super) fn length(&self) -> Option<Duration> {
        match self {
            Self::Every(length) => Some(*length),
            #[cfg(feature = "cron")]
            Self::Cron(_) => None,
        }
    }

    /// Whether one of its periods begins at `start`, and ends at `end` if that is known.
    pub(super) fn has_period(&self, start: Duration, end: Option<Duration>) -> bool {
        (self.period_at(start))
            .is_ok_and(|it| it.start == start && end.is_none_or(|end| end == it.end))
    }

    pub(super) fn period_at(&self, now: Duration) -> Result<Range<Duration>> {
        match self {
            Self::Every(length) => {
                let millis = now.as_millis();
                let start = Duration::from_millis((millis - millis % length.as_millis()) as u64);
                Ok(start..start + *length)
            }
            #[cfg(feature = "cron")]
            Self::Cron(cron) => cron.period_at(now),
        }
    }

    /// How many periods start after `earlier` and before `later`, which is the start of one.
    pub(super) fn periods_between(&self, earlier: Duration, later: Duration) -> u64 {
        match self {
            Self::Every(length) => {
                let number = |time: Duration| (time.as_millis() / length.as_millis()) as u64;
                number(later).saturating_sub(number(earlier) + 1)
            }
            #[cfg(feature = "cron")]
            Self::Cron(cron) => {
                let between = cron
                    .starts_after(earlier)
                    .take_while(|start| *start < later);
                between.take(MOST_COUNTED as usize).count() as u64
            }
        }
    }
}
