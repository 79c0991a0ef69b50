//! What an operator can see of a schedule, and do to it. Only `starts_after` needs its calendar.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::calendar::{Calendar, MOST_COUNTED};
use super::rules::trusted;
use super::run::stored_time;
use super::{LastRun, Pause, RunState, Schedule, kept_for};
use crate::backend::ledger::Part;
use crate::lease::{LONGEST, check_duration};
use crate::wire::stamp::ClaimId;
use crate::{Error, Holder, Mode, Result};

/// How long the mark of a resume stays, so that a late copy of the pause cannot undo it.
const RESUMED_FOR: Duration = Duration::from_secs(60);

impl Schedule {
    /// The latest run, if there has been one. This needs no period to be set.
    pub fn last_run(&self) -> Result<Option<LastRun>> {
        let last = self.read(&[Part::Run], self.deadline())?.last;
        last.map_or(Ok(None), |last| self.settle(last, self.deadline()))
    }

    /// Finds out whether a run that has recorded no end still has its lock.
    pub(super) fn settle(&self, run: LastRun, by: Instant) -> Result<Option<LastRun>> {
        let id = |holder: &Holder| holder.stamp.as_ref().map(|stamp| stamp.id);
        let is_runner = |holder: &Holder| id(holder) == id(run.runner());
        if run.state != RunState::Running
            || (self.target.holders_by(Mode::Mutex, by)?.iter()).any(is_runner)
        {
            return Ok(Some(run));
        }
        // It may have ended in the usual way between those two looks.
        Ok(self.read(&[Part::Run], by)?.last.map(|mut last| {
            if last.state == RunState::Running && is_runner(last.runner()) {
                last.state = RunState::Abandoned;
            }
            last
        }))
    }

    /// When the first `count` periods after `time` begin, for at most 10,000. This asks no server, so
    /// [`Client::in_memory`](crate::Client::in_memory) is enough to try an expression.
    pub fn starts_after(&self, time: SystemTime, count: usize) -> Result<Vec<SystemTime>> {
        let time = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        let time = stored_time(&time.as_millis().to_string());
        let time = time.ok_or_else(|| Error::invalid("the time is too far ahead"))?;
        starts(self.rules(false)?.calendar, time, count)
    }

    /// When the next `count` runs are due, by the server's clock and after any pause. With no period set,
    /// it uses the calendar that the job's machines have stored, and is empty if there is none.
    pub fn next_runs(&self, count: usize) -> Result<Vec<SystemTime>> {
        let reading = self.read(&[Part::Run, Part::Plan, Part::Pause], self.deadline())?;
        self.target.named(|| {
            let calendar = match (&self.calendar, &reading.plan) {
                (Some(calendar), _) => calendar.clone()?,
                (None, Some(plan)) => Calendar::parse(&plan.calendar)?,
                (None, None) => return Ok(Vec::new()),
            };
            let after = match reading.pause.as_ref().map(|pause| pause.until) {
                Some(None) => return Ok(Vec::new()),
                Some(Some(until)) => until - Duration::from_millis(1),
                None => reading.now,
            };
            let last = trusted(&reading, &calendar.period_at(reading.now)?);
            starts(
                &calendar,
                last.map_or(after, |it| it.period.max(after)),
                count,
            )
        })
    }

    /// Stops all machines from starting runs, until [`resume`](Self::resume). A run that already has the
    /// lock goes on.
    pub fn pause(&self) -> Result<()> {
        self.set_pause(None).map(drop)
    }

    /// Like [`pause`](Self::pause), but it ends by itself after this time: from 10 ms to a year.
    pub fn pause_for(&self, time: Duration) -> Result<()> {
        let allowed = Duration::from_millis(10)..=LONGEST;
        (self.target).named(|| check_duration("the pause", time, allowed))?;
        self.set_pause(Some(time)).map(drop)
    }

    /// Ends a pause, and says whether there was one. If the present period is still due, a loop runs it
    /// within a minute.
    pub fn resume(&self) -> Result<bool> {
        self.set_pause(Some(Duration::ZERO))
    }

    /// The pause that is in force, if any.
    pub fn paused(&self) -> Result<Option<Pause>> {
        Ok(self.read(&[Part::Pause], self.deadline())?.pause)
    }

    /// Says whether the job was paused before. A length of zero resumes it.
    fn set_pause(&self, length: Option<Duration>) -> Result<bool> {
        self.target.named(|| self.target.validate())?;
        let (stamp, by) = (
            self.target.claim(Mode::Mutex, ClaimId::random()?).stamp(),
            self.deadline(),
        );
        let name = &self.target.name;
        // Only another operator's write makes a round fail.
        loop {
            let reading = self.read(&[Part::Pause], by)?;
            let mut new = format!("{stamp} at={}", reading.now.as_millis());
            new.extend(length.map(|length| match length {
                Duration::ZERO => " until=0".into(),
                _ => format!(" until={}", (reading.now + length).as_millis()),
            }));
            let change = [&*reading.stored[Part::Pause as usize], &new];
            let ttl = length.map(|length| length + RESUMED_FOR);
            if (self.target).named(|| self.ledger()?.swap(name, Part::Pause, change, ttl, by))? {
                return Ok(reading.pause.is_some());
            }
        }
    }

    /// Gives the present period one more attempt if its run did not succeed, and says whether it did so.
    /// The next trigger makes that attempt, or a loop within a minute, whatever `start_within` says.
    ///
    /// # Errors
    /// *Busy* while a run has the lock.
    pub fn retry(&self) -> Result<bool> {
        let (wait, part) = (self.call(), Part::Run);
        let guard = self.lock(&wait)?;
        let reading = self.persist(&wait, |by| self.read(&[part, Part::Plan], by))?;
        let Some(last) = reading.last.filter(|it| it.state != RunState::Succeeded) else {
            return Ok(false);
        };
        let calendar = || Calendar::parse(&reading.plan?.calendar).ok();
        let end = (last.end).or_else(|| Some(calendar()?.period_at(last.period).ok()?.end));
        if end.is_some_and(|end| end <= reading.now) {
            return Ok(false);
        }
        let old = &reading.stored[part as usize];
        let new = format!("{} retry=1", old.trim_end_matches(" retry=1"));
        let length = end.map_or(LONGEST, |end| end.saturating_sub(last.period));
        let is_written = self.write(&guard, [old, &new], kept_for(length))?;
        is_written
            .then_some(true)
            .ok_or_else(|| self.lost_before_writing())
    }

    /// Removes the record of the last run, even a damaged one, and says whether there was one. The
    /// present period can then run again. A pause stays.
    ///
    /// # Errors
    /// *Busy* while a run has the lock.
    pub fn reset(&self) -> Result<bool> {
        let wait = self.call();
        let guard = self.lock(&wait)?;
        let (_, [old, ..]) = self.persist(&wait, |by| self.read_parts(&[Part::Run], by))?;
        let is_written = self.write(&guard, [&old, ""], Duration::ZERO)?;
        is_written
            .then_some(!old.is_empty())
            .ok_or_else(|| self.lost_before_writing())
    }
}

fn starts(calendar: &Calendar, mut time: Duration, count: usize) -> Result<Vec<SystemTime>> {
    if count as u64 > MOST_COUNTED {
        let message = format!("the count is {count}, and the limit is {MOST_COUNTED}");
        return Err(Error::invalid(message));
    }
    let next = |_| {
        time = calendar.period_at(time)?.end;
        Ok(UNIX_EPOCH + time)
    };
    (0..count).map(next).collect()
}
