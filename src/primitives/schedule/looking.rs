//! Keeping a schedule's plan up to date, and the warnings that rest on it.

use std::fmt::Arguments;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::rules::{Reading, Rules, SAME_TIME};
use super::{RunState, Schedule, kept_for};
use crate::Result;
use crate::backend::ledger::Part;

/// How often a plan that has not changed is stored again, so that it does not expire.
const REFRESH: Duration = Duration::from_secs(24 * 3600);

impl Schedule {
    /// Reads all that is stored, warns of what is amiss, and brings the plan up to date.
    pub(super) fn look(&self, rules: &Rules<'_>, by: Instant) -> Result<Reading> {
        let reading = self.read(&[Part::Run, Part::Plan, Part::Pause], by)?;
        let (now, calendar) = (reading.now, rules.calendar.text());
        let span = self.target.named(|| rules.calendar.period_at(now))?;
        // A plan from a clock that was ahead starts again.
        let stored = reading.plan.clone().filter(|it| it.seen <= now + SAME_TIME);
        let mut plan = stored.unwrap_or_default();
        if plan.calendar != calendar {
            (plan.calendar, plan.since, plan.seen) = (calendar, now, now);
        } else if plan.seen + REFRESH <= now {
            plan.seen = now;
        }
        if rules.is_spare_trigger(&reading, &span) {
            plan.asked = now;
        }
        if let Some(last) = &reading.last {
            let is_abandoned = || {
                let settled = self.settle(last.clone(), by).ok().flatten();
                settled.is_some_and(|it| it.state == RunState::Abandoned)
            };
            if plan.warned != last.started && is_abandoned() {
                plan.warned = last.started;
                let runner = last.runner();
                self.alert(format_args!("its last run, on {runner}, was abandoned"));
            }
            let period = span.start.as_millis() as u64;
            let is_news = || self.warned_for.swap(period, Relaxed) != period;
            if last.started > now + SAME_TIME && is_news() {
                let seconds = (last.started - now).as_secs();
                self.alert(format_args!(
                    "the server's clock has gone back by at least {seconds} s since its last run"
                ));
            } else if last.period < span.start && rules.gives_way(&reading, &span) && is_news() {
                self.alert(format_args!(
                    "the calendar {:?} skips this period, as another has replaced it; give each \
                     job one calendar and a name of its own",
                    plan.calendar
                ));
            }
        }
        if reading.plan.as_ref() != Some(&plan) {
            let (old, new) = (&reading.stored[Part::Plan as usize], plan.to_string());
            let ttl = Some(kept_for(span.end - span.start) + REFRESH);
            // No run waits for this. After a failure, the next look tries again.
            let _ = (self.ledger()?).swap(&self.target.name, Part::Plan, [old, &new], ttl, by);
        }
        Ok(reading)
    }

    /// A warning that needs an operator. The command prints those that start as these do.
    fn alert(&self, news: Arguments<'_>) {
        let name = self.name();
        (self.target.engine.core.reporter).warn(format_args!("schedule {name:?}: {news}"));
    }
}
