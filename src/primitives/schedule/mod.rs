//! A job that runs once in each period, on any one of a fleet's machines.

mod calendar;
#[cfg(feature = "cron")]
mod cron;
#[cfg(feature = "cron")]
mod dialect;
mod looking;
mod pause;
mod plan;
mod rules;
mod run;
mod running;
mod scheduler;
mod steering;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use self::calendar::Calendar;
use self::plan::Plan;
use self::rules::{Reading, Rules};
use super::setters::{label_setter, lease_setter};
use crate::acquire::Target;
use crate::backend::ledger::{Ledger, Part};
use crate::lease::{LONGEST, check_duration};
use crate::store::unsupported;
use crate::wire::Interop;
use crate::{Cancel, Error, Result};

pub use pause::Pause;
pub use run::{LastRun, Period, RunState};
pub use scheduler::Scheduler;

const MOST_RETRIES: u32 = 1000;

/// What is stored for a period of this length outlives it by two more, and by at least a week.
fn kept_for(length: Duration) -> Duration {
    length + (length * 2).max(Duration::from_secs(7 * 24 * 3600))
}

/// Runs a job once in each period, however many machines try and however their clocks differ.
///
/// ```
/// use std::time::Duration;
///
/// const DAY: Duration = Duration::from_secs(86_400);
/// let client = leasehold::Client::in_memory();
/// let report = client.schedule("report").every(DAY);
/// let run = || report.run_if_due(|period, _guard| Ok::<_, leasehold::Error>(period.start()));
///
/// let today = run()?.unwrap();
/// assert_eq!(run()?, None);
/// client.simulator()?.advance(DAY);
/// assert_eq!(run()?, Some(today + DAY));
/// # Ok::<(), leasehold::Error>(())
/// ```
///
/// The server's clock says which period it is. A run holds the mutex of the schedule's name, and stores
/// a claim to its period before the job starts. So by default a run that fails or crashes has used its
/// period. A period that ends with no run is skipped and reported, and is never made up for.
///
/// After a change of calendar, the next run is for a period that begins later than the last run's did.
/// While machines have both calendars, the older one gives way, except that either may run where both
/// begin a period. A server that loses its data forgets the last run, so the present period can run again.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `run_if_due` is called"]
pub struct Schedule {
    target: Target,
    calendar: Option<Result<Calendar>>,
    retries: u32,
    start_within: Option<Duration>,
    wait: Option<Duration>,
    /// The period, in ms, for which a wrong clock or a second calendar was last logged.
    warned_for: Arc<AtomicU64>,
}

impl Schedule {
    pub(crate) fn new(target: Target) -> Self {
        Self {
            target: Target {
                reentrant: false,
                interop: Interop::default(),
                ..target
            },
            calendar: None,
            retries: 0,
            start_within: None,
            wait: None,
            warned_for: Arc::default(),
        }
    }

    /// Makes each period this long: from 10 ms to a year. Periods count from the start of 1970 in UTC, so
    /// an hour begins on the hour, a day at midnight UTC, and a week on Thursday.
    pub fn every(mut self, period: Duration) -> Self {
        self.calendar = Some(Calendar::every(period));
        self
    }

    /// Begins a period at each time that the expression matches. Needs the feature `cron`.
    ///
    /// Five fields mean what they do in a crontab, and six, with seconds first, what they do in Spring.
    /// An unclear expression is *invalid*, and the error gives the clear spelling. The time zone is
    /// `"UTC"`, an offset such as `"+08:00"` or `"GMT+8"`, or a name in the system's database, such as
    /// `"Europe/Berlin"`.
    ///
    /// When the clocks change, listed times such as `30 2,14 * * *` come once: just after the jump if
    /// they are skipped, and in the first pass if they are repeated. An expression follows the clock
    /// instead if its second, minute or hour starts with `*`, or is a step such as Spring's `0/5`.
    ///
    /// A new or edited expression waits for its next match, unless the last was within five minutes.
    #[cfg(feature = "cron")]
    pub fn cron(mut self, expression: impl AsRef<str>, time_zone: impl AsRef<str>) -> Self {
        let cron = cron::Cron::parse(expression.as_ref(), time_zone.as_ref());
        self.calendar = Some(cron.map(|cron| Calendar::Cron(cron.into())));
        self
    }

    /// Lets a period be tried up to this many more times if its run fails or crashes: 0 by default, and
    /// at most 1,000. The machine whose run failed gives the others a moment to go first.
    ///
    /// A retry can repeat work. It can also overlap a run that has lost its lock and is still going.
    pub fn retries(mut self, retries: u32) -> Self {
        self.retries = retries;
        self
    }

    /// Skips a period unless its run can start within this time of its beginning. By default a run can
    /// start at any time in its period. For a new [`cron`](Self::cron) expression, this replaces the five minutes.
    pub fn start_within(mut self, limit: Duration) -> Self {
        self.start_within = Some(limit);
        self
    }

    /// Lets [`run_if_due`](Self::run_if_due) and the calls that take the lock wait this long, for a busy
    /// lock or through an outage. By default they wait only through an outage, for the `outage_timeout`.
    pub fn wait(mut self, limit: Duration) -> Self {
        self.wait = Some(limit);
        self
    }

    /// Frees the lock this long after a run began, so that a job that hangs does not stop all later runs.
    /// By default there is no limit.
    ///
    /// It cannot stop the closure. So that run can overlap the next one, or a retry.
    pub fn max_hold(mut self, limit: Duration) -> Self {
        self.target.terms.max_hold = Some(limit);
        self
    }

    super::setters::name_getter!();
    lease_setter!();
    label_setter!();

    /// Lets another thread stop [`run`](Self::run), or stop [`run_if_due`](Self::run_if_due) from waiting
    /// for the next period. A job that has begun runs to its end.
    pub fn cancel_on(mut self, cancel: &Cancel) -> Self {
        self.target.cancel = Some(cancel.clone());
        self
    }

    fn rules(&self, is_triggered: bool) -> Result<Rules<'_>> {
        self.target.named(|| {
            self.target.validate()?;
            if self.retries > MOST_RETRIES {
                return Err(Error::invalid(format!(
                    "retries is {}, and the limit is {MOST_RETRIES}",
                    self.retries
                )));
            }
            check_duration(
                "start_within",
                self.start_within.unwrap_or(LONGEST).min(LONGEST),
                Duration::from_millis(10)..=LONGEST,
            )?;
            let unset = || Error::invalid("the schedule has no period; call `every` or `cron`");
            let calendar = self.calendar.as_ref().ok_or_else(unset)?;
            Ok(Rules {
                calendar: calendar.as_ref().map_err(Error::clone)?,
                retries: self.retries,
                start_within: self.start_within,
                is_triggered,
            })
        })
    }

    fn ledger(&self) -> Result<&dyn Ledger> {
        self.target.named(|| {
            self.target
                .engine
                .usable()?
                .store
                .ledger()
                .ok_or_else(|| unsupported("schedules"))
        })
    }

    /// The store's clock, and the text of each part.
    fn read_parts(&self, parts: &[Part], by: Instant) -> Result<(Duration, [String; 3])> {
        self.target.named(|| {
            self.target.name.validate()?;
            let (now, texts) = self.ledger()?.read(&self.target.name, parts, by)?;
            let mut stored: [String; 3] = Default::default();
            (parts.iter().zip(texts)).for_each(|(part, text)| stored[*part as usize] = text);
            Ok((now, stored))
        })
    }

    fn read(&self, parts: &[Part], by: Instant) -> Result<Reading> {
        let (now, stored) = self.read_parts(parts, by)?;
        let (name, [run, plan, pause]) = (self.name(), &stored);
        let last = (!run.is_empty()).then(|| self.target.named(|| LastRun::parse(name, run)));
        Ok(Reading {
            now,
            last: last.transpose()?,
            plan: Plan::parse(plan),
            pause: Pause::parse(name, pause, now),
            stored,
        })
    }

    fn deadline(&self) -> Instant {
        self.target.engine.core.request_deadline()
    }

    fn warn(&self, news: std::fmt::Arguments<'_>) {
        let name = self.name();
        (self.target.engine.core.reporter).warn(format_args!("lock {name:?}: {news}"));
    }
}
