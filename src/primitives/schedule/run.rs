//! One run of a scheduled job, and its stored record:
//!
//! `1 <period> <step> <stamp> attempt=<n> skipped=<n> started=<ms> end=<ms>
//! [replaced=<ms>-<ms>] [took=<ms> ok=<0|1>] [lost=1] [retry=1]`

use std::ops::Range;
use std::time::{Duration, SystemTime};

use crate::backend::ledger::position;
use crate::wire::Claim;
use crate::wire::stamp::Fields;
use crate::{Error, ErrorKind, Holder, Mode, Result};

/// A stored time past this many milliseconds, in the year 6429, is damage.
const LATEST: u64 = 1 << 47;

pub(super) fn stored_time(millis: &str) -> Option<Duration> {
    (millis.parse().ok().filter(|it| *it < LATEST)).map(Duration::from_millis)
}

/// The period that a scheduled job is run for. Its times are on the server's clock.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Period {
    pub(super) span: Range<Duration>,
    pub(super) attempt: u32,
    pub(super) skipped: u64,
    /// The last period that was run for the calendar which this one has replaced.
    pub(super) replaced: Option<Range<Duration>>,
}

impl Period {
    /// When the period began. It is the same on every machine, so it can name the run's output.
    pub fn start(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.span.start
    }

    /// When the next period begins.
    pub fn end(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.span.end
    }

    /// 1, or more if this is a [retry](crate::Schedule::retries).
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// How many periods before this one had no run. For a cron expression it counts up to 10,000.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }

    /// The record of the claim's run, which began at `started`. `end` is how long it took, and whether it
    /// succeeded.
    pub(super) fn record(
        &self,
        claim: &Claim,
        started: Duration,
        end: Option<(Duration, bool)>,
    ) -> String {
        let Self {
            attempt, skipped, ..
        } = self;
        let (period, step) = (
            self.span.start.as_millis(),
            2 * u64::from(*attempt) + u64::from(end.is_some()),
        );
        let (stamp, started) = (claim.stamp(), started.as_millis());
        let mut record = format!(
            "1 {period} {step} {stamp} attempt={attempt} skipped={skipped} started={started}"
        );
        record += &format!(" end={}", self.span.end.as_millis());
        if let Some(Range { start, end }) = &self.replaced {
            record += &format!(" replaced={}-{}", start.as_millis(), end.as_millis());
        }
        record.extend(
            end.map(|(took, ok)| format!(" took={} ok={}", took.as_millis(), u8::from(ok))),
        );
        record
    }
}

/// What became of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RunState {
    /// It has not ended, and still has its lock.
    Running,
    /// The job returned `Ok`.
    Succeeded,
    /// The job returned an error, or panicked.
    Failed,
    /// Its lock is gone, and it never said how it ended. It crashed, hangs or was cut off.
    Abandoned,
    /// The job ended after it had lost its lock, so it may have overlapped another run.
    Lost,
}

/// A schedule's latest run, as the store saw it a moment ago. Its times are on the server's clock.
#[derive(Clone, Debug)]
pub struct LastRun {
    pub(super) period: Duration,
    pub(super) started: Duration,
    pub(super) attempt: u32,
    pub(super) skipped: u64,
    pub(super) state: RunState,
    /// When its period ends. Version 0.2.0 stored none.
    pub(super) end: Option<Duration>,
    pub(super) replaced: Option<Range<Duration>>,
    /// The job returned `Ok`, with or without its lock.
    pub(super) is_done: bool,
    /// An operator has asked for another attempt.
    pub(super) is_wanted_again: bool,
    duration: Option<Duration>,
    runner: Holder,
}

impl LastRun {
    /// A run that has not ended is read as `Running`.
    pub(super) fn parse(name: &str, record: &str) -> Result<Self> {
        let fields = Fields(record);
        let time = |name| stored_time(fields.raw(name)?);
        let replaced = || {
            let (start, end) = fields.raw("replaced")?.split_once('-')?;
            Some(stored_time(start)?..stored_time(end)?)
        };
        let read = || {
            Some(Self {
                period: Duration::from_millis(position(record).filter(|it| it.0 < LATEST)?.0),
                started: time("started")?,
                attempt: fields.number("attempt")?,
                skipped: fields.number("skipped")?,
                state: match fields.raw("ok") {
                    None => RunState::Running,
                    Some(_) if fields.raw("lost").is_some() => RunState::Lost,
                    Some("1") => RunState::Succeeded,
                    Some(_) => RunState::Failed,
                },
                end: time("end"),
                replaced: replaced(),
                is_done: fields.raw("ok") == Some("1"),
                is_wanted_again: fields.raw("retry").is_some(),
                duration: time("took"),
                runner: Holder::new(name, Mode::Mutex, record.splitn(4, ' ').nth(3)?),
            })
        };
        let message =
            "its record of the last run is damaged, or was written by a later version of leasehold";
        read().ok_or_else(|| Error::new(ErrorKind::Unsupported, message))
    }

    /// When the period that it ran for began.
    pub fn period_start(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.period
    }

    /// When it began.
    pub fn started(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.started
    }

    /// How long the job took, if it has ended.
    pub fn duration(&self) -> Option<Duration> {
        self.duration
    }

    /// What became of it.
    pub fn state(&self) -> RunState {
        self.state
    }

    /// Who ran it: host, process, thread and label.
    pub fn runner(&self) -> &Holder {
        &self.runner
    }

    /// See [`Period::attempt`].
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// See [`Period::skipped`].
    pub fn skipped(&self) -> u64 {
        self.skipped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_records_stay_readable_and_others_are_refused() {
        let record = "1 3600000 5 leasehold/1 id=000102030405060708090a0b0c0d0e0f host=web-1 pid=42 thread=7 \
                      attempt=2 skipped=3 started=3600250 took=40 ok=0 later=field";
        let (run, ms) = (LastRun::parse("a", record).unwrap(), Duration::from_millis);
        assert_eq!(
            (run.period, run.started, run.duration),
            (ms(3_600_000), ms(3_600_250), Some(ms(40)))
        );
        assert_eq!(
            (run.attempt, run.skipped, run.state),
            (2, 3, RunState::Failed)
        );
        assert_eq!(run.runner.host(), Some("web-1"));
        for other in ["", "junk", &record.replacen('1', "2", 1)] {
            assert_eq!(
                LastRun::parse("a", other).unwrap_err().kind(),
                ErrorKind::Unsupported
            );
        }
    }
}
