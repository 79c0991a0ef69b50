//! Periods that begin at the times of a cron expression.

use std::iter;
use std::ops::Range;
use std::time::Duration;

use croner::Direction::{self, Backward, Forward};
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use super::dialect::{self, Times};
use crate::base::error::shorten;
use crate::{Error, ErrorKind, Result};

/// The longest expression or name of a time zone, in bytes.
const LONGEST: usize = 1024;

/// Enough candidates for an `L-n` to pass through the 28 years in which weekdays repeat.
const MOST_CANDIDATES: usize = 5000;

/// `croner` searches as far as the year 5000. The 40 years from here have every kind of date.
const NEAR_THE_END: Duration = Duration::from_secs(2990 * 31_556_952);

#[derive(Debug)]
pub(super) struct Cron {
    /// The expression, ` in ` and the zone.
    pub(super) text: String,
    times: Times,
    zone: TimeZone,
}

impl Cron {
    pub(super) fn parse(expression: &str, zone: &str) -> Result<Self> {
        if expression.len().max(zone.len()) > LONGEST {
            return Err(Error::invalid(format!(
                "a cron expression or time zone may have {LONGEST} bytes"
            )));
        }
        let context = |what, text| format!("{:?} is no {what}", shorten(text, 100));
        let refuse = |why: String| {
            Error::invalid(format!("{}: {why}", context("cron expression", expression)))
        };
        let fields = Vec::from_iter(expression.split_whitespace()).join(" ");
        let cron = Self {
            text: format!("{fields} in {}", zone.trim()),
            times: dialect::read(&fields.to_ascii_uppercase()).map_err(refuse)?,
            zone: time_zone(zone.trim())
                .map_err(|it| Error::caused(ErrorKind::Invalid, context("time zone", zone), it))?,
        };
        let never = "no date matches its day-of-month, month and day-of-week fields together";
        (cron.find(NEAR_THE_END, Forward)).ok_or_else(|| refuse(never.into()))?;
        Ok(cron)
    }

    pub(super) fn period_at(&self, now: Duration) -> Result<Range<Duration>> {
        let (start, end) =
            (self.find(now, Backward).zip(self.find(now, Forward))).ok_or_else(|| {
                Error::invalid("the cron expression must match a time before now, and one after")
            })?;
        Ok(start..end)
    }

    pub(super) fn starts_after(&self, time: Duration) -> impl Iterator<Item = Duration> {
        iter::successors(self.find(time, Forward), |it| self.find(*it, Forward))
    }

    /// The first match after `time`, or the last that is not after it.
    fn find(&self, time: Duration, direction: Direction) -> Option<Duration> {
        let time = Timestamp::from_second(time.as_secs().try_into().ok()?).ok()?;
        let (mut from, cron) = (
            ZonedDateTime::new(time, self.zone.clone()),
            &self.times.candidates,
        );
        let mut inclusive = direction == Backward;
        for _ in 0..MOST_CANDIDATES {
            let found = match direction {
                Forward => cron.find_next_occurrence(&from, inclusive),
                Backward => cron.find_previous_occurrence(&from, inclusive),
            };
            let found = found.ok()?;
            if self.has_its_day(&found) {
                return Some(Duration::from_secs(
                    found.timestamp().as_second().try_into().ok()?,
                ));
            }
            let day = match direction {
                Forward => found.date().tomorrow().ok()?,
                Backward => found.date(),
            };
            let midnight = self
                .zone
                .to_ambiguous_timestamp(day.into())
                .compatible()
                .ok()?;
            from = ZonedDateTime::new(midnight, self.zone.clone());
            inclusive = direction == Forward;
        }
        None
    }

    fn has_its_day(&self, candidate: &ZonedDateTime) -> bool {
        let (times, date) = (&self.times, candidate.date());
        let before_last = (date.days_in_month() - date.day()) as u16;
        times.before_last.is_empty()
            || times.before_last.contains(&before_last)
            || (times.other_days.iter()).any(|it| it.is_time_matching(candidate).unwrap_or(false))
    }
}

/// UTC and offsets from it need no database. `GMT+8` is ahead of UTC, as in Java.
fn time_zone(name: &str) -> Result<TimeZone, jiff::Error> {
    let capitals = name.to_ascii_uppercase();
    let offset = ["UTC", "GMT"]
        .iter()
        .find_map(|it| capitals.strip_prefix(it));
    let offset = offset.unwrap_or(&capitals);
    if matches!(&*capitals, "UTC" | "GMT" | "Z" | "ETC/UTC") {
        Ok(TimeZone::UTC)
    } else if offset.starts_with(['+', '-']) {
        let (sign, digits) = offset.split_at(1);
        let zero = "0".repeat(usize::from(digits.find(':').unwrap_or(digits.len()) == 1));
        DateTimeParser::new().parse_time_zone(format!("{sign}{zero}{digits}"))
    } else {
        TimeZone::get(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Duration {
        Duration::from_secs(time.parse::<Timestamp>().unwrap().as_second() as u64)
    }

    /// Two machines that look at different times in a period must agree on it, or it would run twice.
    #[test]
    fn every_time_in_a_period_gives_that_period_while_the_clocks_change() -> Result<()> {
        let changes = [
            ("Europe/Berlin", "2026-03-29T01:00:00Z"),
            ("Europe/Berlin", "2026-10-25T01:00:00Z"),
            ("America/Santiago", "2025-04-06T03:00:00Z"),
            ("America/Santiago", "2025-09-07T04:00:00Z"),
            ("Australia/Lord_Howe", "2025-04-05T15:00:00Z"),
            ("Australia/Lord_Howe", "2025-10-04T15:30:00Z"),
        ];
        let expressions = [
            "*/20 * * * *",
            "15 * * * *",
            "*/20 2 * * *",
            "*/20 0,23 * * *",
            "0 */2 * * *",
            "10,45 0-3,23 * * *",
            "0 2,3 * * *",
            "0 0 * * *",
            "30 0 * * SUN",
            "0 0/25 1-2 * * *",
            "0 30 0,2 L-2,L-6,L-23 * *",
        ];
        let (step, hours) = (Duration::from_secs(7 * 60), Duration::from_secs(3 * 3600));
        for (zone, change) in changes {
            for expression in expressions {
                let (cron, mut now) = (Cron::parse(expression, zone)?, at(change) - hours);
                let mut period = cron.period_at(now)?;
                while now < at(change) + hours {
                    now = period.end.min(now + step);
                    let found = cron.period_at(now)?;
                    if now == period.end {
                        period = now..found.end;
                    }
                    assert!(
                        found == period && found.contains(&now),
                        "{expression} in {zone} at {now:?}: {found:?}, not {period:?}"
                    );
                }
            }
        }
        Ok(())
    }

    #[test]
    fn a_fixed_time_has_one_period_on_each_day_that_the_clocks_change() -> Result<()> {
        let nightly = Cron::parse("30 2 * * *", "Europe/Berlin")?;
        for (now, start, end) in [
            // 02:30 does not exist, so that period begins at 03:00.
            (
                "2026-03-29T00:59:59Z",
                "2026-03-28T01:30:00Z",
                "2026-03-29T01:00:00Z",
            ),
            (
                "2026-03-29T01:00:00Z",
                "2026-03-29T01:00:00Z",
                "2026-03-30T00:30:00Z",
            ),
            (
                "2026-03-29T12:00:00Z",
                "2026-03-29T01:00:00Z",
                "2026-03-30T00:30:00Z",
            ),
            // 02:30 comes twice, and only the first counts.
            (
                "2026-10-25T00:30:00Z",
                "2026-10-25T00:30:00Z",
                "2026-10-26T01:30:00Z",
            ),
            (
                "2026-10-25T01:10:00Z",
                "2026-10-25T00:30:00Z",
                "2026-10-26T01:30:00Z",
            ),
            (
                "2026-10-25T01:30:00Z",
                "2026-10-25T00:30:00Z",
                "2026-10-26T01:30:00Z",
            ),
            (
                "2026-10-25T12:00:00Z",
                "2026-10-25T00:30:00Z",
                "2026-10-26T01:30:00Z",
            ),
        ] {
            assert_eq!(nightly.period_at(at(now))?, at(start)..at(end), "{now}");
        }
        assert_eq!(
            nightly.starts_after(at("2026-10-23T00:30:00Z")).nth(3),
            Some(at("2026-10-27T01:30:00Z"))
        );
        Ok(())
    }
}
