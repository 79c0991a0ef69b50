//! What a store says about who waits for a lock.

use std::fmt;
use std::time::Duration;

use crate::Mode;
use crate::backend::board::Entry;
use crate::base::Name;
use crate::wire::Claim;
use crate::wire::stamp::{self, Fields, Stamp};

/// One client's longest waiter for a lock, as the store saw it a moment ago.
///
/// A wait shows once it has lasted a second, or later if its client has hundreds of long waits. One whose
/// process has died shows for a few more seconds. Like a [`Holder`](crate::Holder), this is for people and
/// dashboards, and `Display` says who it is.
#[derive(Clone, Debug)]
pub struct Waiter {
    name: String,
    mode: Mode,
    stamp: Stamp,
    waited: Duration,
    behind: usize,
    deadlock: Option<String>,
}

impl Waiter {
    /// The text of the entry for the waiter with this claim.
    pub(super) fn write(claim: &Claim, behind: usize, deadlock: Option<&str>) -> String {
        let mut text = format!(
            "{} mode={} behind={behind}",
            claim.stamp(),
            claim.mode.to_word()
        );
        text.extend(deadlock.map(|cycle| format!(" deadlock={}", stamp::escape(cycle))));
        text
    }

    /// The waiters in a lock's list, longest first.
    pub(crate) fn read(lock: &Name, entries: Vec<Entry>) -> Vec<Self> {
        let read = |entry: Entry| {
            let fields = Fields(&entry.text);
            Some(Self {
                name: lock.as_str().into(),
                mode: Mode::from_word(fields.raw("mode")?)?,
                stamp: Stamp::find(&entry.text)?,
                waited: entry.waited,
                behind: fields.number("behind")?,
                deadlock: fields.text("deadlock"),
            })
        };
        let mut waiters = Vec::from_iter(entries.into_iter().filter_map(read));
        waiters.sort_by_key(|waiter| std::cmp::Reverse(waiter.waited));
        waiters
    }

    /// The lock's name, without the client's key prefix.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How it wants to hold the lock.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The waiter's host name.
    pub fn host(&self) -> &str {
        &self.stamp.host
    }

    /// The waiter's process id.
    pub fn pid(&self) -> u32 {
        self.stamp.pid
    }

    /// The waiter's thread, numbered as in [`Holder::thread`](crate::Holder::thread).
    pub fn thread(&self) -> u64 {
        self.stamp.thread
    }

    /// The name of the waiter's thread, if it has one.
    pub fn thread_name(&self) -> Option<&str> {
        self.stamp.thread_name.as_deref()
    }

    /// The text given to [`label`](crate::Mutex::label), if any.
    pub fn label(&self) -> Option<&str> {
        self.stamp.label.as_deref()
    }

    /// How long it has waited.
    pub fn waited(&self) -> Duration {
        self.waited
    }

    /// How many more threads of its client have waited a second or more for the lock, in the same way.
    pub fn behind(&self) -> usize {
        self.behind
    }

    /// A description of the cycle, if this waiter or one behind it is in a deadlock.
    pub fn deadlock(&self) -> Option<&str> {
        self.deadlock.as_deref()
    }
}

impl fmt::Display for Waiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stamp.fmt(f)
    }
}
