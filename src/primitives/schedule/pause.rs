//! An operator's pause of a schedule.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::run::stored_time;
use crate::wire::stamp::Fields;
use crate::{Holder, Mode};

/// Who paused a schedule, and when. Its times are on the server's clock.
#[derive(Clone, Debug)]
pub struct Pause {
    since: Duration,
    pub(super) until: Option<Duration>,
    by: Holder,
}

impl Pause {
    /// Reads `<stamp> at=<ms> [until=<ms>]`. Text that makes no sense still pauses the job.
    pub(super) fn parse(name: &str, text: &str, now: Duration) -> Option<Self> {
        let time = |name| stored_time(Fields(text).raw(name)?);
        (!text.is_empty() && time("until").is_none_or(|until| now < until)).then(|| Self {
            since: time("at").unwrap_or_default(),
            until: time("until"),
            by: Holder::new(name, Mode::Mutex, text),
        })
    }

    /// When it began.
    pub fn since(&self) -> SystemTime {
        UNIX_EPOCH + self.since
    }

    /// When it ends by itself, if it was given an end.
    pub fn until(&self) -> Option<SystemTime> {
        self.until.map(|until| UNIX_EPOCH + until)
    }

    /// Who paused it: host, process, thread and [label](crate::Schedule::label).
    pub fn by(&self) -> &Holder {
        &self.by
    }
}
