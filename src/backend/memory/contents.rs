//! What the in-memory store keeps for its board and its ledger.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant, SystemTime};

use crate::Cancel;
use crate::backend::board::Entry;
use crate::backend::ledger::Part;
use crate::wire::stamp::{ClaimId, NoteId};

#[derive(Default)]
pub(super) struct BoardContents {
    /// By key. Each entry has the moment at which it was set.
    pub(super) lists: HashMap<String, BTreeMap<ClaimId, (Entry, Instant)>>,
    /// Each note has its expiry.
    pub(super) notes: HashMap<(String, NoteId), (String, Instant)>,
}

#[derive(Default)]
pub(super) struct LedgerContents {
    /// By the lock's key. Each text has its expiry, on the store's clock.
    pub(super) texts: HashMap<(String, Part), (String, Duration)>,
    pub(super) ahead: Duration,
    pub(super) next_jump: Cancel,
}

impl LedgerContents {
    pub(super) fn now(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + self.ahead
    }

    pub(super) fn get(&self, key: &str, part: Part) -> &str {
        let live = (self.texts.get(&(key.into(), part))).filter(|(_, expiry)| *expiry > self.now());
        live.map_or("", |(text, _)| text)
    }

    pub(super) fn set(&mut self, key: &str, part: Part, text: String, ttl: Duration) {
        let now = self.now();
        // Sweeping only a full table keeps the cost constant.
        if self.texts.len() == self.texts.capacity() {
            self.texts.retain(|_, (_, expiry)| *expiry > now);
        }
        self.texts
            .insert((key.into(), part), (text, now.saturating_add(ttl)));
    }
}
