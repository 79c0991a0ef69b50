//! What machines tell each other about a schedule between its runs:
//!
//! `calendar=<text> since=<ms> seen=<ms> asked=<ms> warned=<ms>`

use std::fmt;
use std::time::Duration;

use super::run::stored_time;
use crate::wire::stamp::{Fields, escape};

#[derive(Clone, Default, PartialEq)]
pub(super) struct Plan {
    /// The calendar of the last machine to look.
    pub(super) calendar: String,
    /// Since when no machine with another calendar has looked.
    pub(super) since: Duration,
    /// When the plan was last refreshed.
    pub(super) seen: Duration,
    /// When a trigger came well after its period's run.
    pub(super) asked: Duration,
    /// When the last run began that was logged as abandoned.
    pub(super) warned: Duration,
}

impl Plan {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let time = |name| stored_time(Fields(text).raw(name)?);
        Some(Self {
            calendar: Fields(text).text("calendar")?,
            since: time("since")?,
            seen: time("seen")?,
            asked: time("asked")?,
            warned: time("warned")?,
        })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times = [self.since, self.seen, self.asked, self.warned];
        let [since, seen, asked, warned] = times.map(|it| it.as_millis());
        write!(f, "calendar={} since={since} ", escape(&self.calendar))?;
        write!(f, "seen={seen} asked={asked} warned={warned}")
    }
}
