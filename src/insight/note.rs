//! What a waiting thread tells others: which claims it holds, and which lock it waits for.
//!
//! `leasehold/1 wait=<32 hex> count=<n> joined=<ms> bounded=<0|1> mode=<word> lock=<text> asking=<32 hex> holds=<list> limited=<list>`

use std::collections::HashMap;
use std::fmt;

use super::long_wait::LongWait;
use crate::Mode;
use crate::wire::stamp::{ClaimId, Fields, escape};

/// A list has only this many digits of each claim's id. They need only tell one thread's holds apart.
const DIGITS: usize = 12;

pub(super) struct Note {
    pub(super) wait: ClaimId,
    /// How many earlier copies the store has acknowledged.
    pub(super) count: u64,
    /// When the wait began, in milliseconds on the clock of the wanted lock's server.
    pub(super) joined: u64,
    pub(super) is_bounded: bool,
    pub(super) mode: Mode,
    pub(super) lock: String,
    pub(super) asking: ClaimId,
    /// The start of each held claim's id, and whether the hold has a limit.
    holds: HashMap<String, bool>,
}

impl Note {
    pub(super) fn of(wait: &LongWait, count: u64, joined: u64) -> Self {
        let held = wait.holds.iter().filter(|view| view.is_held());
        let holds = held.map(|view| (view.claim().id()[..DIGITS].into(), view.has_limit()));
        Self {
            wait: wait.claim.id,
            count,
            joined,
            is_bounded: wait.traits.is_bounded,
            mode: wait.claim.mode,
            lock: wait.claim.name.as_str().into(),
            asking: *wait.asking.lock(),
            holds: holds.collect(),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let fields = Fields(text.strip_prefix("leasehold/1 ")?);
        let list = |name, has_limit| {
            let ids = fields.raw(name).unwrap_or_default().split_terminator(',');
            ids.map(move |id| (id.to_owned(), has_limit))
        };
        Some(Self {
            wait: ClaimId::parse(fields.raw("wait")?)?,
            count: fields.number("count")?,
            joined: fields.number("joined")?,
            is_bounded: fields.raw("bounded")? != "0",
            mode: Mode::from_word(fields.raw("mode")?)?,
            lock: fields.text("lock")?,
            asking: ClaimId::parse(fields.raw("asking")?)?,
            holds: list("holds", false).chain(list("limited", true)).collect(),
        })
    }

    /// Whether the thread's hold by this claim has a limit. `None` if it has no such hold.
    pub(super) fn limit_of(&self, claim: ClaimId) -> Option<bool> {
        self.holds.get(&claim.as_str()[..DIGITS]).copied()
    }

    /// Orders waits by when they began, in the same way in every process.
    pub(super) fn arrival(&self) -> (u64, ClaimId) {
        (self.joined, self.wait)
    }
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, joined, .. } = self;
        let (wait, bounded) = (self.wait.as_str(), u8::from(self.is_bounded));
        write!(
            f,
            "leasehold/1 wait={wait} count={count} joined={joined} bounded={bounded}"
        )?;
        let (mode, lock, asking) = (
            self.mode.to_word(),
            escape(&self.lock),
            self.asking.as_str(),
        );
        write!(f, " mode={mode} lock={lock} asking={asking}")?;
        for (field, wanted) in [("holds", false), ("limited", true)] {
            write!(f, " {field}=")?;
            let mut ids = self
                .holds
                .iter()
                .filter(|(_, has_limit)| **has_limit == wanted);
            ids.try_for_each(|(id, _)| write!(f, "{id},"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_notes_stay_readable() {
        let [wait, free, limited] = ["1", "2", "3"].map(|digit| digit.repeat(32));
        let text = format!(
            "leasehold/1 wait={wait} count=4 joined=1798218000000 bounded=0 mode=read lock=a%20b \
             asking={wait} holds=222222222222, limited=333333333333,"
        );
        let note = Note::parse(&format!("{text} later=field")).unwrap();
        assert_eq!((note.to_string(), note.lock.as_str()), (text, "a b"));
        let limits = [wait, free, limited].map(|id| note.limit_of(ClaimId::parse(&id).unwrap()));
        assert_eq!(limits, [None, Some(false), Some(true)]);
    }
}
