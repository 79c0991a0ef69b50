//! Whether a period is due. This only reckons, on the store's clock.

use std::ops::Range;
use std::time::Duration;

use super::calendar::{Calendar, MOST_COUNTED};
use super::pause::Pause;
use super::plan::Plan;
use super::run::{LastRun, Period};
use crate::Result;

/// The most that an outside trigger may come before its period, unless a third of the period is less.
const MOST_EARLY: Duration = Duration::from_secs(30);

/// How late the first run of a cron expression may start, unless `start_within` says.
const JUST_BEGUN: Duration = Duration::from_secs(5 * 60);

/// How far daylight saving moves a trigger. A record that is further ahead comes from a wrong clock.
const HOUR: Duration = Duration::from_secs(3600);

/// How far apart two triggers can be, and still be for the same time of day.
pub(super) const SAME_TIME: Duration = Duration::from_secs(5 * 60);

/// The store's clock, and what it has for a schedule.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) now: Duration,
    pub(super) last: Option<LastRun>,
    pub(super) plan: Option<Plan>,
    pub(super) pause: Option<Pause>,
    /// The text of the run record, the plan and the pause, for a write that replaces one.
    pub(super) stored: [String; 3],
}

pub(super) struct Rules<'a> {
    pub(super) calendar: &'a Calendar,
    pub(super) retries: u32,
    pub(super) start_within: Option<Duration>,
    /// A scheduler of the caller's decides when to ask.
    pub(super) is_triggered: bool,
}

impl Rules<'_> {
    /// The period that should be run by whoever gets the lock, if any.
    pub(super) fn due(&self, reading: &Reading) -> Result<Option<Period>> {
        let (span, now) = (self.calendar.period_at(reading.now)?, reading.now);
        if reading.pause.is_some() || self.gives_way(reading, &span) {
            return Ok(None);
        }
        if self.is_moved_by_daylight_saving(reading, &span) {
            return Ok(Some(
                self.period(reading, self.calendar.period_at(span.end)?),
            ));
        }
        let is_in_time = self.is_in_time(reading, &span);
        let is_due = match (trusted(reading, &span), &reading.last) {
            (Some(last), _) if last.period == span.start => {
                last.is_wanted_again
                    || (is_in_time && !last.is_done && last.attempt <= self.retries)
            }
            (Some(last), _) => is_in_time && last.period < span.start,
            // The run on the wrong clock counted the periods since the run before it.
            (None, Some(ahead)) if ahead.skipped != MOST_COUNTED => {
                is_in_time && self.calendar.periods_between(now, ahead.period) != ahead.skipped
            }
            (None, _) => is_in_time,
        };
        Ok(is_due.then(|| self.period(reading, span)))
    }

    /// What a run for `span` would be, after the last run.
    pub(super) fn period(&self, reading: &Reading, span: Range<Duration>) -> Period {
        let (attempt, skipped, replaced) = match trusted(reading, &span) {
            None => (1, 0, None),
            Some(last) if last.period == span.start => (
                last.attempt.saturating_add(1),
                last.skipped,
                last.replaced.clone(),
            ),
            Some(last) if self.owns(last) => {
                let skipped = self.calendar.periods_between(last.period, span.start);
                (1, skipped, last.replaced.clone())
            }
            // Both calendars begin a period now, so coming first does not make this one the newer.
            Some(last) if last.end == Some(span.start) && self.is_replaced_in(last) => {
                (1, 0, last.replaced.clone())
            }
            Some(last) => (1, 0, last.end.map(|end| last.period..end)),
        };
        Period {
            span,
            attempt,
            skipped,
            replaced,
        }
    }

    /// A run is this calendar's if it was for one of its periods, however the calendar was spelled.
    fn owns(&self, last: &LastRun) -> bool {
        self.calendar.has_period(last.period, last.end)
    }

    /// Whether a run's record names this calendar as the one that was replaced.
    fn is_replaced_in(&self, last: &LastRun) -> bool {
        (last.replaced.iter()).any(|it| self.calendar.has_period(it.start, Some(it.end)))
    }

    /// Whether this calendar, and no other, has been in use since `time`.
    fn is_in_use_since(&self, reading: &Reading, time: Duration) -> bool {
        (reading.plan.iter())
            .any(|plan| plan.since <= time && plan.calendar == self.calendar.text())
    }

    /// A new cron expression does not run a period that began long before it was deployed.
    fn is_in_time(&self, reading: &Reading, span: &Range<Duration>) -> bool {
        let age = reading.now - span.start;
        age <= self.start_within.unwrap_or(JUST_BEGUN)
            || self.start_within.is_none()
                && (self.calendar.length().is_some()
                    || self.is_in_use_since(reading, span.start)
                    || trusted(reading, span).is_some_and(|last| self.owns(last)))
    }

    /// Whether the calendar that replaced this one still seems to be in use, so that both would run.
    /// After a roll-back it falls silent, and this one goes on.
    pub(super) fn gives_way(&self, reading: &Reading, span: &Range<Duration>) -> bool {
        trusted(reading, span).is_some_and(|last| {
            self.is_replaced_in(last)
                && last.end.is_some_and(|end| reading.now < end)
                && !self.owns(last)
                && !self.is_in_use_since(reading, span.start.saturating_sub(JUST_BEGUN))
        })
    }

    /// Whether a trigger at a fixed local time has been moved back across the edge of its period. It
    /// then comes an hour too soon after the last, with none between, and stays early all summer.
    fn is_moved_by_daylight_saving(&self, reading: &Reading, span: &Range<Duration>) -> bool {
        let (Some(length), Some(last)) = (self.watched_length(), &reading.last) else {
            return false;
        };
        let expected = last.started + length - HOUR * u32::from(last.started >= last.period);
        last.period == span.start
            && self.owns(last)
            && reading.now.abs_diff(expected) <= SAME_TIME
            && span.end - reading.now <= HOUR + SAME_TIME
            && (reading.plan.iter()).all(|plan| plan.asked <= last.started)
    }

    /// Whether this trigger shows that triggers come more often than once in a period.
    pub(super) fn is_spare_trigger(&self, reading: &Reading, span: &Range<Duration>) -> bool {
        self.watched_length().is_some()
            && span.end - reading.now > HOUR + SAME_TIME
            && reading.last.as_ref().is_some_and(|last| {
                last.period == span.start
                    && reading.now > last.started + HOUR / 2
                    && (reading.plan.iter()).all(|plan| plan.asked <= last.started)
            })
    }

    /// In a shorter period, a trigger that is an hour early is more likely a spare one.
    fn watched_length(&self) -> Option<Duration> {
        (self.calendar.length()).filter(|length| self.is_triggered && *length >= HOUR * 6)
    }

    /// When the next period begins, if a trigger that comes now is an early one for that period.
    pub(super) fn awaited_edge(&self, reading: &Reading) -> Result<Option<Duration>> {
        let Reading { now, last, .. } = reading;
        let span = self.calendar.period_at(*now)?;
        let margin = ((span.end - span.start) / 3).min(MOST_EARLY);
        // Triggers that come this late in every period are not aimed at its edge. If they waited, those
        // that come a little sooner would find their period used.
        let is_habit = |last: &LastRun| {
            let its_own = self.calendar.period_at(last.period);
            its_own.is_ok_and(|it| {
                it.end >= span.start
                    && it.end.saturating_sub(last.started) <= margin * 3 / 2
                    && last.attempt == 1
            })
        };
        // It is harder to begin waiting than to go on with it, so that jitter does not flip between the two.
        let reach = match last {
            Some(last) if is_habit(last) => return Ok(None),
            Some(last) if last.period == span.start => margin,
            _ if !self.is_in_time(reading, &span) => margin,
            _ => margin * 2 / 3,
        };
        Ok((span.end - *now <= reach).then_some(span.end))
    }
}

/// The last run, unless the store's clock was so far ahead then that waiting for it would lose runs.
pub(super) fn trusted<'a>(reading: &'a Reading, span: &Range<Duration>) -> Option<&'a LastRun> {
    (reading.last.as_ref()).filter(|last| last.period <= span.end.max(reading.now + HOUR))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mode;
    use crate::wire::Claim;

    /// The periods that are run when each of `machines` triggers hourly, at `phase` give or take 5 s.
    fn runs(machines: u32, phase: Duration, seed: u64) -> Result<Vec<u64>> {
        let (calendar, mut rng) = (Calendar::every(HOUR)?, fastrand::Rng::with_seed(seed));
        let rules = Rules {
            calendar: &calendar,
            retries: 0,
            start_within: None,
            is_triggered: true,
        };
        let (claim, mut runs) = (Claim::new("a", Mode::Mutex)?, Vec::new());
        let mut reading = Reading::default();
        for hour in 10..110 {
            let jitter = |_| {
                HOUR * hour + phase + Duration::from_millis(rng.u64(..10_000))
                    - Duration::from_secs(5)
            };
            let mut triggers = Vec::from_iter((0..machines).map(jitter));
            triggers.sort();
            let mut ready = Vec::new();
            let mut run = |reading: &mut Reading| {
                if let Some(period) = rules.due(reading)? {
                    runs.push(period.span.start.as_secs() / 3600);
                    let record = period.record(&claim, reading.now, Some((Duration::ZERO, true)));
                    reading.last = Some(LastRun::parse("a", &record)?);
                }
                Result::Ok(())
            };
            for trigger in triggers {
                reading.now = trigger;
                match rules.awaited_edge(&reading)? {
                    Some(edge) => ready.push(edge),
                    None => run(&mut reading)?,
                }
            }
            for edge in ready {
                reading.now = edge;
                run(&mut reading)?;
            }
        }
        Ok(runs)
    }

    #[test]
    fn triggers_that_jitter_around_the_edge_run_every_period_once() -> Result<()> {
        for (machines, seed) in
            (1..=3).flat_map(|machines| (0..10).map(move |seed| (machines, seed)))
        {
            assert_eq!(
                runs(machines, Duration::ZERO, seed)?,
                Vec::from_iter(10..110)
            );
        }
        Ok(())
    }

    #[test]
    fn a_new_calendar_loses_no_period_to_an_old_one_that_wins_their_common_edge() -> Result<()> {
        let calendars = [Calendar::every(HOUR * 24)?, Calendar::every(HOUR)?];
        let (claim, mut runs) = (Claim::new("a", Mode::Mutex)?, Vec::new());
        let mut reading = Reading::default();
        for hour in 20..80 {
            reading.now = HOUR * hour;
            for calendar in &calendars {
                let rules = Rules {
                    calendar,
                    retries: 0,
                    start_within: None,
                    is_triggered: false,
                };
                if let Some(period) = rules.due(&reading)? {
                    runs.push(period.span.start.as_secs() / 3600);
                    let record = period.record(&claim, reading.now, Some((Duration::ZERO, true)));
                    reading.last = Some(LastRun::parse("a", &record)?);
                }
            }
        }
        assert_eq!(runs[1..], Vec::from_iter(20..80));
        Ok(())
    }

    #[test]
    fn an_early_trigger_waits_if_it_is_too_late_for_the_present_period() -> Result<()> {
        let rules = Rules {
            calendar: &Calendar::every(HOUR)?,
            retries: 0,
            start_within: Some(HOUR / 60),
            is_triggered: true,
        };
        let reading = Reading {
            now: HOUR * 10 - Duration::from_secs(25),
            ..Reading::default()
        };
        assert_eq!(rules.awaited_edge(&reading)?, Some(HOUR * 10));
        Ok(())
    }

    #[test]
    fn triggers_at_any_other_time_settle_into_one_run_a_period() -> Result<()> {
        for (machines, before_edge) in
            (1..=3).flat_map(|machines| (0..70).map(move |it| (machines, it)))
        {
            let runs = runs(machines, HOUR - Duration::from_secs(before_edge), 1)?;
            let is_steady = runs[2..].windows(2).all(|pair| pair[1] == pair[0] + 1);
            assert!(
                is_steady,
                "{machines} machines, {before_edge} s early: {runs:?}"
            );
        }
        Ok(())
    }
}
