//! Where long waits are posted for others to see. Only the built-in stores have one. No lock depends
//! on it, and everything on it expires.

use std::time::{Duration, Instant};

use crate::base::Name;
use crate::wire::stamp::{ClaimId, NoteId, Stamp};
use crate::{Mode, Result};

/// The most entries that one lock's list of waiters has.
pub(crate) const MOST_LISTED: usize = 200;

pub(crate) trait Board: Send + Sync {
    /// Adds, replaces or removes the entry `id` in the list of a lock's waiters.
    fn set_entry(
        &self,
        lock: &Name,
        id: ClaimId,
        entry: Option<&Entry>,
        deadline: Instant,
    ) -> Result<()>;

    /// The live entries of a lock's list.
    fn entries(&self, lock: &Name, deadline: Instant) -> Result<Vec<Entry>>;

    /// Stores a thread's note, in the store and under the key prefix of the lock `near`.
    fn write_note(
        &self,
        near: &Name,
        id: NoteId,
        note: &str,
        ttl: Duration,
        deadline: Instant,
    ) -> Result<()>;

    fn read_note(&self, near: &Name, id: NoteId, deadline: Instant) -> Result<Option<String>>;

    /// The [lane](super::Backend::lane) of a note.
    fn note_lane(&self, _near: &Name, _id: NoteId) -> u64 {
        0
    }

    /// Whom a waiter in this mode cannot get the lock before.
    fn blockers(&self, lock: &Name, mode: Mode, deadline: Instant) -> Result<Blockers>;
}

/// One client's waiters for one lock.
#[derive(Clone)]
pub(crate) struct Entry {
    /// A stamp whose id is the entry's, and more fields.
    pub(crate) text: String,
    pub(crate) waited: Duration,
    pub(crate) ttl: Duration,
}

pub(crate) struct Blockers {
    /// The store's clock, as time since 1970.
    pub(crate) now: Duration,
    pub(crate) holders: Vec<Stamp>,
    /// Only for a reader of a lock that is being read, whom the holders do not block: the writers that
    /// are queued ahead of every waiting reader.
    pub(crate) writers: Option<Vec<Stamp>>,
    /// Such a reader has a ticket on this server.
    pub(crate) has_queued_reader: bool,
}
