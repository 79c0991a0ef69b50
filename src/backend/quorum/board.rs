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

    fn blockers(&self, lock: &Name, mode: Mode, by: Instant) -> Result<Blockers> {
        let lock = lock.beside(lock.as_str());
        let mut poll = self.ask_all(by, move |store| store.blockers(&lock, mode, by));
        poll.finish()?;
        let needed = self.members.majority() - poll.unheard();
        Ok(merge(
            &Vec::from_iter(poll.answers().map(|(_, it)| it)),
            needed,
        ))
    }
}

/// A holder counts if the `needed` members have it. A writer holds a reader back only where both have queued.
fn merge(all: &[&Blockers], needed: usize) -> Blockers {
    let has_queued_reader = all.iter().any(|it| it.has_queued_reader);
    let queues = all
        .iter()
        .filter(|it| it.has_queued_reader == has_queued_reader);
    let writers = queues.flat_map(|it| it.writers.iter().flatten());
    let is_read = all.iter().filter(|it| it.writers.is_some()).count() >= needed;
    Blockers {
        now: all.first().map_or(Duration::ZERO, |it| it.now),
        holders: repeated(all.iter().flat_map(|it| &it.holders), needed),
        writers: is_read.then(|| repeated(writers, 1)),
        has_queued_reader,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_on_another_member_blocks_only_a_reader_that_has_no_ticket() {
        let member = |writer: u8, has_queued_reader| {
            let stamp = format!("leasehold/1 id={writer:032} host=a pid=1 thread=1");
            Blockers {
                now: Duration::ZERO,
                holders: Vec::new(),
                writers: Some(vec![Stamp::find(&stamp).unwrap()]),
                has_queued_reader,
            }
        };
        let writers = |has_ticket| {
            let merged = merge(&[&member(1, false), &member(2, has_ticket)], 2);
            let ids = merged.writers.unwrap().into_iter().map(|it| it.id);
            Vec::from_iter(ids.map(|it| it.as_str().parse::<u8>().unwrap()))
        };
        assert_eq!((writers(true), writers(false)), (vec![2], vec![1, 2]));
    }
}
