//! A job that runs once in each period, on any one of a fleet's machines.

mod calendar;
#[cfg(feature = "cron")]
mod cron;
mod rules;
mod run;

use std::fmt::Display;
use std::time::{Duration, Instant};

use calendar::Calendar;
use rules::{Reading, Rules};
pub use run::{LastRun, Period, RunState};

use super::guard::conclude;
use super::setters::{label_setter, lease_setter};
use crate::acquire::{Patience, Target, Wait};
use crate::backoff::jitter;
use crate::error::{printable, shorten};
use crate::held::{LONGEST, check_duration};
use crate::store::ledger::Ledger;
use crate::store::{Interop, unsupported};
use crate::{Cancel, Error, ErrorKind, Guard, Holder, Mode, Result};

const MOST_RETRIES: u32 = 1000;

/// The loop's longest pause while a period is due and the lock is taken, or the store is out of reach.
const POLL: Duration = Duration::from_secs(1);

/// The loop reads the store's clock at least this often, as its own may drift or stop.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// A record outlives its period by two more, and by at least this.
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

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
/// After a change of period, the next run is for the first period that begins later than the last
/// run's did. A server that loses its data forgets the last run, so the present period can run again.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `run_if_due` is called"]
pub struct Schedule {
    target: Target,
    calendar: Result<Calendar>,
    retries: u32,
    start_within: Duration,
}

/// What one try to run has come to.
enum Try<T, E> {
    /// The job's result, and that of the release.
    Ran(Result<T, E>, Result<()>),
    /// The period is due, and another run has the lock.
    Busy,
    NotDue,
}

impl Schedule {
    pub(crate) fn new(target: Target) -> Self {
        Self {
            target: Target {
                reentrant: false,
                interop: Interop::default(),
                ..target
            },
            calendar: Err(Error::invalid(
                "the schedule has no period; call `every` or `cron`",
            )),
            retries: 0,
            start_within: Duration::MAX,
        }
    }

    /// Makes each period this long: from 10 ms to a year. Periods count from the start of 1970 in UTC, so
    /// an hour begins on the hour, a day at midnight UTC, and a week on Thursday.
    pub fn every(mut self, period: Duration) -> Self {
        self.calendar = Calendar::every(period);
        self
    }

    /// Begins a period at each time that the expression matches, in a time zone such as `"Europe/Berlin"`
    /// or `"UTC"`. Needs the feature `cron`, and the system's time zone database.
    ///
    /// The expression has five fields as in a crontab, or six with seconds first as in Spring. The
    /// `croner` crate reads it. When the clocks go forward, a single fixed time that they skip, such as
    /// `30 2 * * *`, comes just after the jump. When they go back, it comes only the first time. An
    /// expression with a wildcard, step, range or list among its times follows the clock: it loses the
    /// hour that is skipped, and runs in both passes of the hour that is repeated.
    #[cfg(feature = "cron")]
    pub fn cron(mut self, expression: impl AsRef<str>, time_zone: impl AsRef<str>) -> Self {
        let cron = cron::Cron::parse(expression.as_ref(), time_zone.as_ref());
        self.calendar = cron.map(|cron| Calendar::Cron(cron.into()));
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
    /// start at any time in its period, so a new nightly job also runs at once when it is first deployed.
    pub fn start_within(mut self, limit: Duration) -> Self {
        self.start_within = limit;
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

    /// Runs the job in each period that no other machine takes, until it is cancelled or the client is
    /// shut down. It outlasts outages. A job's error is logged as a warning, and the loop goes on.
    ///
    /// # Errors
    /// Only those that retrying cannot fix, such as *invalid* or *denied*. Cancellation gives `Ok`.
    pub fn run<E: Display>(
        &self,
        mut job: impl FnMut(&Period, &Guard) -> Result<(), E>,
    ) -> Result<()> {
        let (rules, wait) = (self.rules()?, self.target.wait(Patience::Forever));
        let mut was_down = false;
        while wait.interrupts.ensure_none().is_ok() {
            let jump = self.ledger()?.next_jump();
            let pause = match self.run_and_plan(&rules, &mut job) {
                Err(error) if error.is_unavailable() || error.is_lost() => {
                    if !std::mem::replace(&mut was_down, true) {
                        self.warn(format_args!(
                            "its schedule will keep trying: {}",
                            error.message()
                        ));
                    }
                    jitter(POLL)
                }
                Err(error) if error.kind() == ErrorKind::Cancelled => break,
                other => {
                    was_down = false;
                    other?
                }
            };
            wait.pause(pause, jump.as_ref());
        }
        Ok(())
    }

    /// Runs the job if this period has not had its run, for a caller with a scheduler of its own. `None`
    /// means that the period has had its run, or that another run is under way.
    ///
    /// A trigger from a clock that is slightly fast belongs to the next period. So in a period's last
    /// 30 s, or its last third if that is less, this may first wait for the next period to begin.
    ///
    /// # Errors
    /// The job's own error, untouched, and those of [`Guard::run`].
    pub fn run_if_due<T, E: From<Error>>(
        &self,
        job: impl FnOnce(&Period, &Guard) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        let (rules, wait) = (self.rules()?, self.target.wait(Patience::Forever));
        let mut edge = None;
        let reading = loop {
            self.target.named(|| wait.interrupts.ensure_none())?;
            let (jump, reading) = (self.ledger()?.next_jump(), self.read()?);
            let awaited = self.target.named(|| rules.awaited_edge(&reading))?;
            match edge
                .get_or_insert(awaited)
                .filter(|edge| *edge > reading.now)
            {
                Some(edge) => wait.pause(edge - reading.now, jump.as_ref()),
                None => break reading,
            }
        };
        match self.try_to_run(&rules, &reading, job)? {
            Try::Ran(done, released) => conclude(done, released).map(Some),
            Try::Busy | Try::NotDue => Ok(None),
        }
    }

    /// The latest run, if there has been one. This needs no period to be set.
    pub fn last_run(&self) -> Result<Option<LastRun>> {
        let id = |holder: &Holder| holder.stamp.as_ref().map(|stamp| stamp.id);
        let Some(first) = self.read()?.last else {
            return Ok(None);
        };
        let is_runner = |holder: &Holder| id(holder) == id(first.runner());
        if first.state != RunState::Running
            || self.target.holders(Mode::Mutex)?.iter().any(is_runner)
        {
            return Ok(Some(first));
        }
        // It may have ended in the usual way between those two looks.
        Ok(self.read()?.last.map(|mut last| {
            if last.state == RunState::Running && is_runner(last.runner()) {
                last.state = RunState::Abandoned;
            }
            last
        }))
    }

    fn rules(&self) -> Result<Rules<'_>> {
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
                self.start_within.min(LONGEST),
                Duration::from_millis(10)..=LONGEST,
            )?;
            Ok(Rules {
                calendar: self.calendar.as_ref().map_err(Error::clone)?,
                retries: self.retries,
                start_within: self.start_within,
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

    fn read(&self) -> Result<Reading> {
        let (name, deadline) = (
            &self.target.name,
            self.target.engine.core.request_deadline(),
        );
        self.target.named(|| {
            name.validate()?;
            let (now, record) = self.ledger()?.read_run(name, deadline)?;
            let last = record
                .map(|record| LastRun::parse(name.as_str(), &record))
                .transpose()?;
            Ok(Reading { now, last })
        })
    }

    /// One round of the loop. Says how long to pause before the next.
    fn run_and_plan<E: Display>(
        &self,
        rules: &Rules<'_>,
        job: impl FnOnce(&Period, &Guard) -> Result<(), E>,
    ) -> Result<Duration> {
        let (reading, read_at) = (self.read()?, Instant::now());
        let span = self
            .target
            .named(|| rules.calendar.period_at(reading.now))?;
        let poll = POLL.min((span.end - span.start) / 10);
        let pause = match self.try_to_run(rules, &reading, job)? {
            Try::Ran(Ok(()), _) => Duration::ZERO,
            Try::Ran(Err(error), _) => {
                let error = printable(&shorten(&error.to_string(), 1024));
                self.warn(format_args!("its scheduled job failed: {error}"));
                poll * 2
            }
            Try::Busy => jitter(poll),
            Try::NotDue => LONGEST_SLEEP,
        };
        Ok(pause.min((span.end - reading.now).saturating_sub(read_at.elapsed())))
    }

    fn try_to_run<T, E>(
        &self,
        rules: &Rules<'_>,
        reading: &Reading,
        job: impl FnOnce(&Period, &Guard) -> Result<T, E>,
    ) -> Result<Try<T, E>> {
        if self.target.named(|| rules.due(reading))?.is_none() {
            return Ok(Try::NotDue);
        }
        let guard = match self.target.guard(Mode::Mutex, Patience::None) {
            Err(error) if error.is_busy() => return Ok(Try::Busy),
            other => other?,
        };
        let reading = self.read()?;
        let Some(period) = self.target.named(|| rules.due(&reading))? else {
            return Ok(Try::NotDue);
        };
        if !self.write(&guard, &period, reading.now, None)? {
            return Ok(Try::Busy);
        }
        if period.skipped > 0 && period.attempt == 1 {
            self.warn(format_args!(
                "its schedule has skipped {} periods, which had no run",
                period.skipped
            ));
        }
        guard.ensure_held()?;
        let (began, done) = (Instant::now(), job(&period, &guard));
        if let Err(error) = self.write(
            &guard,
            &period,
            reading.now,
            Some((began.elapsed(), done.is_ok())),
        ) {
            self.warn(format_args!(
                "the end of its run was not recorded: {}",
                error.message()
            ));
        }
        Ok(Try::Ran(done, guard.unlock()))
    }

    /// A write that fails may have used the period. So this outlasts an outage for as long as the lock
    /// does, and neither a cancellation nor a shutdown stops it.
    fn write(
        &self,
        guard: &Guard,
        period: &Period,
        started: Duration,
        end: Option<(Duration, bool)>,
    ) -> Result<bool> {
        let (settings, ledger) = (&self.target.engine.core.settings, self.ledger()?);
        let timeouts = (settings.request_timeout, settings.outage_timeout);
        let wait = Wait::new(Patience::Forever, timeouts, None, Cancel::new());
        // After a turn, the grant's own claim names the thread before this one.
        let claim = self.target.claim(Mode::Mutex, guard.view().claim().id);
        let (record, length) = (
            period.record(&claim, started, end),
            period.span.end - period.span.start,
        );
        let ttl = length + KEPT_FOR.max(length * 2);
        let write = || ledger.write_run(&claim, &record, ttl, wait.request_deadline());
        self.target
            .named(|| wait.through_outage(|| guard.is_held(), write))
    }

    fn warn(&self, news: std::fmt::Arguments<'_>) {
        let name = self.target.name.as_str();
        (self.target.engine.core.reporter).warn(format_args!("lock {name:?}: {news}"));
    }
}
