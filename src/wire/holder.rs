//! What a store says about who has a lock.

use std::fmt;
use std::time::Duration;

use super::stamp::Stamp;
use crate::Mode;

/// One holder of a lock, as the store saw it a moment ago.
///
/// It is for people and dashboards. By the time you read it the lock may have changed hands, and
/// containers can share a host name and pid, so never decide ownership from it. `Display` says who it is
/// in one line, which is safe for a log or a terminal.
///
/// With the feature `serde` it has the fields `name`, `mode`, `time_left`, `age` and `owner`. The last is
/// null for a foreign holder, and otherwise has `host`, `pid`, `thread`, `thread_name`, `request_id`,
/// `label` and `is_finished`.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Holder {
    pub(crate) name: String,
    pub(crate) mode: Mode,
    #[cfg_attr(feature = "serde", serde(rename = "owner"))]
    pub(crate) stamp: Option<Stamp>,
    pub(crate) time_left: Option<Duration>,
    pub(crate) age: Option<Duration>,
}

impl Holder {
    /// Describes a holder, for a [`Store`](crate::store::Store). `stamp` is what
    /// [`Claim::stamp`](crate::wire::Claim::stamp) returned; any other text makes a foreign holder.
    pub fn new(key: &str, mode: Mode, stamp: &str) -> Self {
        Self {
            name: key.into(),
            mode,
            stamp: Stamp::find(stamp),
            time_left: None,
            age: None,
        }
    }

    /// A store knows only whole keys, and users only names.
    pub(crate) fn strip_prefix(holders: &mut [Self], prefix: &str) {
        for holder in holders {
            if let Some(name) = holder.name.strip_prefix(prefix) {
                holder.name = name.into();
            }
        }
    }

    /// Sets [`time_left`](Self::time_left).
    #[must_use]
    pub fn with_time_left(mut self, time_left: Duration) -> Self {
        self.time_left = Some(time_left);
        self
    }

    /// Sets [`age`](Self::age).
    #[must_use]
    pub fn with_age(mut self, age: Duration) -> Self {
        self.age = Some(age);
        self
    }

    /// The lock's name, without the client's key prefix.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// How the lock is held.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// Whether another library took the lock. Only [`time_left`](Self::time_left) is known then.
    pub fn is_foreign(&self) -> bool {
        self.stamp.is_none()
    }

    /// The holder's host name.
    pub fn host(&self) -> Option<&str> {
        Some(&self.stamp.as_ref()?.host)
    }

    /// The holder's process id.
    pub fn pid(&self) -> Option<u32> {
        Some(self.stamp.as_ref()?.pid)
    }

    /// The holder's thread. Each process numbers its threads from 1 as they first use a lock.
    pub fn thread(&self) -> Option<u64> {
        Some(self.stamp.as_ref()?.thread)
    }

    /// The name of the holder's thread, if it has one.
    pub fn thread_name(&self) -> Option<&str> {
        self.stamp.as_ref()?.thread_name.as_deref()
    }

    /// The id given to [`acquire_as`](crate::Mutex::acquire_as), if the lock was taken that way.
    pub fn request_id(&self) -> Option<&str> {
        self.stamp.as_ref()?.request_id.as_deref()
    }

    /// The text given to [`label`](crate::Mutex::label), if any.
    pub fn label(&self) -> Option<&str> {
        self.stamp.as_ref()?.label.as_deref()
    }

    /// Whether the holder has released the lock, which now only waits out its
    /// [`min_hold`](crate::Mutex::min_hold).
    pub fn is_finished(&self) -> bool {
        self.stamp.as_ref().is_some_and(|stamp| stamp.is_finished)
    }

    /// How long the lock lasts if it is never renewed. `None` if it has no expiry.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }

    /// How long ago the store granted the lock.
    pub fn age(&self) -> Option<Duration> {
        self.age
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.stamp {
            Some(stamp) => stamp.fmt(f),
            None => f.write_str("another library"),
        }
    }
}
