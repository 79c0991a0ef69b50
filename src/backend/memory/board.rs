//! The in-memory store's board.

use std::time::{Duration, Instant, SystemTime};

use super::MemoryStore;
use crate::backend::board::{Blockers, Board, Entry, MOST_LISTED};
use crate::base::Name;
use crate::wire::stamp::{ClaimId, NoteId, Stamp};
use crate::{Mode, Result};

impl Board for MemoryStore {
    fn set_entry(&self, lock: &Name, id: ClaimId, entry: Option<&Entry>, _: Instant) -> Result<()> {
        let lists = &mut self.reach()?.board.lists;
        let list = lists.entry(lock.key().into()).or_default();
        list.retain(|other, (entry, set)| *other != id && set.elapsed() < entry.ttl);
        if let Some(entry) = entry.filter(|_| list.len() < MOST_LISTED) {
            list.insert(id, (entry.clone(), Instant::now()));
        }
        if list.is_empty() {
            lists.remove(lock.key());
        }
        Ok(())
    }

    fn entries(&self, lock: &Name, _: Instant) -> Result<Vec<Entry>> {
        let state = self.reach()?;
        let list = state.board.lists.get(lock.key()).into_iter().flatten();
        let live = list.filter_map(|(_, (entry, set))| {
            Some(Entry {
                text: entry.text.clone(),
                waited: entry.waited + set.elapsed(),
                ttl: entry.ttl.checked_sub(set.elapsed())?,
            })
        });
        Ok(live.collect())
    }

    fn write_note(
        &self,
        near: &Name,
        id: NoteId,
        note: &str,
        ttl: Duration,
        _: Instant,
    ) -> Result<()> {
        let (notes, now) = (&mut self.reach()?.board.notes, Instant::now());
        // Sweeping only a full table keeps the cost constant.
        if notes.len() == notes.capacity() {
            notes.retain(|_, (_, expiry)| *expiry > now);
        }
        notes.insert((near.prefix().into(), id), (note.into(), now + ttl));
        Ok(())
    }

    fn read_note(&self, near: &Name, id: NoteId, _: Instant) -> Result<Option<String>> {
        let state = self.reach()?;
        let note = state.board.notes.get(&(near.prefix().into(), id));
        let live = note.filter(|(_, expiry)| *expiry > Instant::now());
        Ok(live.map(|(note, _)| note.clone()))
    }

    fn blockers(&self, lock: &Name, mode: Mode, _: Instant) -> Result<Blockers> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Ok(self.reach()?.update(lock.key(), |slot| {
            let ahead = slot
                .line
                .iter()
                .take_while(|it| it.claim.mode == Mode::Write);
            let ahead = ahead.filter_map(|it| Stamp::find(&it.claim.stamp()));
            let writers = (mode == Mode::Read && slot.has_room(mode)).then(|| ahead.collect());
            let holders = slot
                .holders
                .values()
                .filter_map(|it| Stamp::find(&it.stamp))
                .collect();
            Blockers {
                now,
                holders,
                writers,
                has_queued_reader: slot.line.iter().any(|it| it.claim.mode == Mode::Read),
            }
        }))
    }
}
