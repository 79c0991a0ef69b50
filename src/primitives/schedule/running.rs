//! Claiming a period, running its job, and recording how that ended.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::{Duration, Instant};

use super::rules::{Reading, Rules, trusted};
use super::{Period, Schedule, kept_for};
use crate::acquire::{Patience, Wait};
use crate::backend::Caller;
use crate::backend::ledger::Part;
use crate::base::error::{printable, shorten};
use crate::primitives::guard::conclude;
use crate::rt::backoff::jitter;
use crate::wire::Claim;
use crate::{Cancel, Error, ErrorKind, Guard, Mode, Result};

/// The loop's longest pause while a period is due and the lock is taken, or the store is out of reach.
const POLL: Duration = Duration::from_secs(1);

/// The loop reads the store at least this often, as its own clock may drift or stop, and an operator
/// may have stepped in.
pub(super) const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// What one try to run has come to.
enum Try<T, E> {
    /// The job's result, and that of the release.
    Ran(Result<T, E>, Result<()>),
    /// The period is due, and another run has the lock.
    Busy,
    NotDue,
}

impl Schedule {
    /// Runs the job in each period that no other machine takes, until it is cancelled or the client is
    /// shut down. It outlasts outages. A job's error or panic is logged as a warning, and the loop goes
    /// on. For many schedules on a few threads, use a [`Scheduler`](crate::Scheduler).
    ///
    /// # Errors
    /// Only those that retrying cannot fix, such as *invalid* or *denied*. Cancellation gives `Ok`.
    pub fn run<E: Display>(
        &self,
        mut job: impl FnMut(&Period, &Guard) -> Result<(), E>,
    ) -> Result<()> {
        let (wait, mut was_down) = (self.target.wait(Patience::Forever), false);
        self.rules(false)?;
        while !wait.is_over() {
            let jump = self.ledger()?.next_jump();
            wait.pause(self.round(&mut was_down, &mut job)?, jump.as_ref());
        }
        Ok(())
    }

    /// Runs the job if this period has not had its run, for a caller with a scheduler of its own. `None`
    /// means that no run is due, or that another is under way.
    ///
    /// A trigger from a clock that is slightly fast belongs to the next period. So in a period's last
    /// 30 s, or its last third if that is less, this may first wait for the next period to begin. With
    /// [`every`](Self::every) and six hours or more, a period's only trigger can be moved back across its
    /// edge by daylight saving. That trigger runs its period up to an hour before it begins.
    ///
    /// # Errors
    /// The job's own error, untouched, and those of [`Guard::run`]. A panic counts as a failed run, and
    /// goes on to the caller.
    pub fn run_if_due<T, E: From<Error>>(
        &self,
        job: impl FnOnce(&Period, &Guard) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        let (rules, wait, mut edge) = (self.rules(true)?, self.call(), None);
        let reading = loop {
            let jump = self.ledger()?.next_jump();
            let reading = self.persist(&wait, |by| self.look(&rules, by))?;
            let awaited = self.target.named(|| rules.awaited_edge(&reading))?;
            let Some(edge) = edge.get_or_insert(awaited).filter(|it| *it > reading.now) else {
                break reading;
            };
            (self.target.wait(Patience::Forever)).pause(edge - reading.now, jump.as_ref());
        };
        match self.try_to_run(&rules, &reading, &wait, job)? {
            Try::Ran(done, released) => conclude(done, released).map(Some),
            Try::Busy | Try::NotDue => Ok(None),
        }
    }

    /// Runs the job now, even if it is paused or has had its run, and counts that as the present
    /// period's run.
    ///
    /// # Errors
    /// *Busy* while another run has the lock, and those of [`run_if_due`](Self::run_if_due).
    pub fn run_now<T, E: From<Error>>(
        &self,
        job: impl FnOnce(&Period, &Guard) -> Result<T, E>,
    ) -> Result<T, E> {
        let (guard, reading, period) = self.lock_present_period()?;
        // A record of a later period already covers this one, and must stand.
        if trusted(&reading, &period.span).is_some_and(|last| last.period > period.span.start) {
            return guard.run(|guard| job(&period, guard));
        }
        match self.claim_and_run(guard, &reading, &period, job)? {
            Try::Ran(done, released) => conclude(done, released),
            Try::Busy | Try::NotDue => Err(self.lost_before_writing().into()),
        }
    }

    /// Like [`run_now`](Self::run_now), but records no run. A period that is due stays due.
    pub fn run_extra<T, E: From<Error>>(
        &self,
        job: impl FnOnce(&Period, &Guard) -> Result<T, E>,
    ) -> Result<T, E> {
        let (guard, _, period) = self.lock_present_period()?;
        guard.run(|guard| job(&period, guard))
    }

    fn lock_present_period(&self) -> Result<(Guard, Reading, Period)> {
        let (rules, wait) = (self.rules(false)?, self.call());
        let guard = self.lock(&wait)?;
        let reading = self.persist(&wait, |by| self.read(&[Part::Run], by))?;
        let span = self
            .target
            .named(|| rules.calendar.period_at(reading.now))?;
        let period = rules.period(&reading, span);
        Ok((guard, reading, period))
    }

    /// One round of a loop. Says how long to pause before the next.
    pub(super) fn round<E: Display>(
        &self,
        was_down: &mut bool,
        job: impl FnOnce(&Period, &Guard) -> Result<(), E>,
    ) -> Result<Duration> {
        let caught = |period: &Period, guard: &Guard| {
            let job = AssertUnwindSafe(|| job(period, guard).map_err(|it| it.to_string()));
            catch_unwind(job).unwrap_or_else(|_| Err("it panicked".into()))
        };
        let outcome = self.run_and_plan(caught);
        let is_down = |error: &Error| error.is_unavailable() || error.is_lost();
        let was_down = std::mem::replace(was_down, outcome.as_ref().is_err_and(is_down));
        match outcome {
            Err(error) if is_down(&error) => {
                if !was_down {
                    let why = error.message();
                    self.warn(format_args!("its schedule will keep trying: {why}"));
                }
                Ok(jitter(POLL))
            }
            Err(error) if error.kind() == ErrorKind::Cancelled => Ok(Duration::ZERO),
            other => other,
        }
    }

    fn run_and_plan(
        &self,
        job: impl FnOnce(&Period, &Guard) -> Result<(), String>,
    ) -> Result<Duration> {
        let (rules, wait) = (self.rules(false)?, self.target.wait(Patience::None));
        let (reading, read_at) = (self.look(&rules, self.deadline())?, Instant::now());
        let span = self
            .target
            .named(|| rules.calendar.period_at(reading.now))?;
        let poll = POLL.min((span.end - span.start) / 10);
        let pause = match self.try_to_run(&rules, &reading, &wait, job)? {
            Try::Ran(Ok(()), _) => Duration::ZERO,
            Try::Ran(Err(error), _) => {
                let error = printable(&shorten(&error, 1024));
                self.warn(format_args!("its scheduled job failed: {error}"));
                poll * 2
            }
            Try::Busy => jitter(poll),
            Try::NotDue => LONGEST_SLEEP,
        };
        let resumes = reading.pause.and_then(|pause| pause.until);
        let next = span.end.min(resumes.unwrap_or(span.end));
        Ok(pause.min((next - reading.now).saturating_sub(read_at.elapsed())))
    }

    fn try_to_run<T, E>(
        &self,
        rules: &Rules<'_>,
        reading: &Reading,
        wait: &Wait,
        job: impl FnOnce(&Period, &Guard) -> Result<T, E>,
    ) -> Result<Try<T, E>> {
        if self.target.named(|| rules.due(reading))?.is_none() {
            return Ok(Try::NotDue);
        }
        let guard = match self.lock(wait) {
            Err(error) if error.is_busy() => return Ok(Try::Busy),
            other => other?,
        };
        let reading = self.persist(wait, |by| self.look(rules, by))?;
        match self.target.named(|| rules.due(&reading))? {
            Some(period) => self.claim_and_run(guard, &reading, &period, job),
            None => Ok(Try::NotDue),
        }
    }

    fn claim_and_run<T, E>(
        &self,
        guard: Guard,
        reading: &Reading,
        period: &Period,
        job: impl FnOnce(&Period, &Guard) -> Result<T, E>,
    ) -> Result<Try<T, E>> {
        let (claim, ttl) = (
            self.claim(&guard),
            kept_for(period.span.end - period.span.start),
        );
        let (read, begun) = (
            &reading.stored[Part::Run as usize],
            period.record(&claim, reading.now, None),
        );
        if !self.write(&guard, [read, &begun], ttl)? {
            return Ok(Try::Busy);
        }
        if period.skipped > 0 && period.attempt == 1 {
            let count = period.skipped;
            self.warn(format_args!(
                "its schedule has skipped {count} periods, which had no run"
            ));
        }
        guard.ensure_held()?;
        let began = Instant::now();
        let done = catch_unwind(AssertUnwindSafe(|| job(period, &guard)));
        let end = (began.elapsed(), matches!(done, Ok(Ok(_))));
        let mut ended = period.record(&claim, reading.now, Some(end));
        ended.extend((!guard.is_held()).then_some(" lost=1"));
        if let Err(error) = self.write(&guard, [&begun, &ended], ttl) {
            let why = error.message();
            self.warn(format_args!("the end of its run was not recorded: {why}"));
        }
        let released = guard.unlock();
        Ok(Try::Ran(
            done.unwrap_or_else(|panic| resume_unwind(panic)),
            released,
        ))
    }

    /// The limits of a call that begins now.
    pub(super) fn call(&self) -> Wait {
        self.target.wait(match self.wait {
            None => Patience::Forever,
            Some(Duration::ZERO) => Patience::None,
            Some(limit) => Patience::lasting(limit),
        })
    }

    /// Makes a request, and repeats it through an outage for as long as the call may.
    pub(super) fn persist<T>(
        &self,
        wait: &Wait,
        request: impl Fn(Instant) -> Result<T>,
    ) -> Result<T> {
        let uninterrupted = || self.target.named(|| wait.interrupts.ensure_none());
        uninterrupted()?;
        // The wait for a period's edge can use up the call's time, and a request still needs its own.
        let by = || {
            if wait.is_over() {
                self.deadline()
            } else {
                wait.request_deadline()
            }
        };
        let outcome = wait.through_outage(|| true, || request(by()));
        outcome.or_else(|error| uninterrupted().and(Err(error)))
    }

    pub(super) fn lock(&self, wait: &Wait) -> Result<Guard> {
        self.persist(wait, |_| {
            let left = (self.wait.filter(|_| !wait.is_over())).map(|_| wait.patience());
            (self.target).guard(Mode::Mutex, left.unwrap_or(Patience::None))
        })
    }

    /// After a turn, the grant's own claim names the thread before this one.
    fn claim(&self, guard: &Guard) -> Claim {
        self.target.claim(Mode::Mutex, guard.view().claim().id)
    }

    /// A write that fails may have used the period. So this outlasts an outage for as long as the lock
    /// does, and neither a cancellation nor a shutdown stops it.
    pub(super) fn write(&self, guard: &Guard, change: [&str; 2], ttl: Duration) -> Result<bool> {
        let (settings, ledger) = (&self.target.engine.core.settings, self.ledger()?);
        let timeouts = (settings.request_timeout, self.target.holders_patience());
        let wait = Wait::new(Patience::Forever, timeouts, None, Cancel::new());
        guard.view().stop_turns();
        let write = || ledger.write_run(&self.claim(guard), change, ttl, wait.request_deadline());
        (self.target).named(|| wait.through_outage(|| guard.is_held(), write))
    }

    pub(super) fn lost_before_writing(&self) -> Error {
        Error::new(ErrorKind::Lost, "it was lost before its record was written").about(self.name())
    }
}
