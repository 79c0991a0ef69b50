//! Lists of waiters and notes need no majority, so one member keeps them. But any member may have a lock's queue.

use std::time::{Duration, Instant};

use super::store::Quorum;
use crate::backend::board::{Blockers, Board, Entry};
use crate::base::Name;
use crate::wire::stamp::{ClaimId, NoteId, Stamp};
use crate::{Mode, Result};

impl Board for Quorum {
    fn set_entry(
        &self,
        lock: &Name,
        id: ClaimId,
        entry: Option<&Entry>,
        by: Instant,
    ) -> Result<()> {
        self.members.first().store.set_entry(lock, id, entry, by)
    }

    fn entries(&self, lock: &Name, by: Instant) -> Result<Vec<Entry>> {
        self.members.first().store.entries(lock, by)
    }

    fn write_note(
        &self,
        near: &Name,
        id: NoteId,
        note: &str,
        ttl: Duration,
        by: Instant,
    ) -> Result<()> {
        (self.members.first().store).write_note(near, id, note, ttl, by)
    }

    fn read_note(&self, near: &Name, id: NoteId, by: Instant) -> Result<Option<String>> {
        self.members.first().store.read_note(near, id, by)
    }

    /// A holder counts if a majority may have it, and a writer wherever it has queued.
    fn blockers(&self, lock: &Name, mode: Mode, by: Instant) -> Result<Blockers> {
        let lock = lock.beside(lock.as_str());
        let mut poll = self.ask_all(by, move |store| store.blockers(&lock, mode, by));
        poll.finish()?;
        let needed = self.members.majority() - poll.unheard();
        let all = || poll.answers().map(|(_, it)| it);
        let is_read = poll.count(|it| it.writers.is_some()) >= needed;
        let writers = all().flat_map(|it| it.writers.iter().flatten());
        Ok(Blockers {
            now: all().next().map_or(Duration::ZERO, |it| it.now),
            holders: repeated(all().flat_map(|it| &it.holders), needed),
            writers: is_read.then(|| repeated(writers, 1)),
        })
    }
}

/// One stamp of each claim that has at least this many.
fn repeated<'a>(stamps: impl Iterator<Item = &'a Stamp>, least: usize) -> Vec<Stamp> {
    let mut stamps = Vec::from_iter(stamps);
    stamps.sort_by_key(|it| it.id);
    let claims = stamps.chunk_by(|a, b| a.id == b.id);
    Vec::from_iter(
        claims
            .filter(|it| it.len() >= least)
            .map(|it| it[0].clone()),
    )
}
