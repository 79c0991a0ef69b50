//! Who waits for whom, as one look at the store shows it.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::note::Note;
use super::round::Round;
use crate::Mode;
use crate::backend::board::{Blockers, Board};
use crate::base::Name;
use crate::base::error::shorten;
use crate::wire::stamp::{NoteId, Stamp};

/// About how many commands a server runs for one [`Board::blockers`], besides one for each holder.
const COMMANDS_PER_LOCK: u32 = 5;

/// The most notes that one look reads.
const MOST_NOTES: usize = 10_000;

/// The most steps of a cycle that its description names.
const MOST_NAMED: usize = 20;

pub(super) struct Graph<'a> {
    board: &'a dyn Board,
    /// Any of the client's names, for its store and key prefix.
    near: Arc<Name>,
    /// Those of this client's own threads, which need no request.
    own: HashMap<NoteId, Arc<Note>>,
    /// The notes that have been followed. `None` is a thread that is not known to wait.
    notes: HashMap<NoteId, Option<Arc<Note>>>,
    locks: HashMap<(String, Mode), Option<Blockers>>,
    /// For each lock: its server's clock, and when that was heard.
    clocks: HashMap<String, (Duration, Instant)>,
    pub(super) commands: u32,
}

/// A waiting thread that another cannot go on before.
#[derive(Clone, Copy)]
pub(super) struct Step<'a> {
    id: NoteId,
    /// Of its hold, or of its ticket if it is a writer that is queued ahead.
    pub(super) stamp: &'a Stamp,
    pub(super) note: &'a Note,
    is_holder: bool,
    /// It is one of this client's, and so is known to have been waiting as this look began.
    pub(super) is_own: bool,
    /// Its hold has a limit, or its wait a deadline or a `Cancel`.
    pub(super) can_end: bool,
}

impl<'a> Graph<'a> {
    pub(super) fn new(
        board: &'a dyn Board,
        near: &Arc<Name>,
        own: HashMap<NoteId, Arc<Note>>,
    ) -> Self {
        Self {
            board,
            near: Arc::clone(near),
            own,
            notes: HashMap::new(),
            locks: HashMap::new(),
            clocks: HashMap::new(),
            commands: 0,
        }
    }

    /// Adds the note of one of this client's own threads.
    pub(super) fn add(&mut self, id: NoteId, note: &Arc<Note>) {
        self.notes.remove(&id);
        self.own.insert(id, Arc::clone(note));
    }

    /// What the clock of an explored lock's server said at an earlier `moment`, in milliseconds.
    pub(super) fn clock_at(&self, lock: &str, moment: Instant) -> Option<u64> {
        let (clock, heard) = self.clocks.get(lock)?;
        Some(clock.saturating_sub(*heard - moment).as_millis() as u64)
    }

    fn note(&self, id: NoteId) -> Option<&Note> {
        (self.own.get(&id).or_else(|| self.notes.get(&id)?.as_ref())).map(|note| &**note)
    }

    /// Looks at a lock, and follows the notes from holder to holder. Nothing is read twice.
    pub(super) fn explore(&mut self, round: &mut Round<'_>, lock: &str, mode: Mode) {
        let mut unfollowed = vec![(lock.to_owned(), mode)];
        while let Some(wanted) = unfollowed.pop() {
            if self.locks.contains_key(&wanted) {
                continue;
            }
            let blockers = self.blockers(round, &wanted.0, wanted.1);
            let stamps = blockers
                .iter()
                .flat_map(|it| it.writers.as_ref().unwrap_or(&it.holders));
            for id in stamps.filter_map(|stamp| stamp.note) {
                let is_known = self.own.contains_key(&id) || self.notes.contains_key(&id);
                if !is_known && self.notes.len() < MOST_NOTES {
                    self.commands += 1;
                    let read = |by| self.board.read_note(&self.near, id, by);
                    let text = round
                        .request(self.board.note_lane(&self.near, id), read)
                        .flatten();
                    self.notes
                        .insert(id, text.and_then(|it| Note::parse(&it)).map(Arc::new));
                }
                unfollowed.extend(self.note(id).map(|note| (note.lock.clone(), note.mode)));
            }
            self.locks.insert(wanted, blockers);
        }
    }

    fn blockers(&mut self, round: &mut Round<'_>, lock: &str, mode: Mode) -> Option<Blockers> {
        let name = self.near.beside(lock);
        name.validate().ok()?;
        let lane = round.core.store.lane(name.key());
        let mut blockers = round.request(lane, |by| self.board.blockers(&name, mode, by))?;
        self.commands += COMMANDS_PER_LOCK + blockers.holders.len() as u32;
        // Renewals reorder readers, and each look must find the same cycle.
        blockers.holders.sort_by_key(|stamp| stamp.id);
        self.clocks
            .insert(lock.into(), (blockers.now, Instant::now()));
        Some(blockers)
    }

    /// The threads that the writer of this note waits for. A stamp counts only if its thread's note
    /// names its claim, as a key can outlast its guard.
    fn steps_from(&self, waiter: &Note) -> impl Iterator<Item = Step<'_>> {
        let blockers = self
            .locks
            .get(&(waiter.lock.clone(), waiter.mode))
            .and_then(Option::as_ref);
        // A waiter that has been granted the lock is only slow to hear of it.
        let blockers =
            blockers.filter(|it| it.holders.iter().all(|stamp| stamp.id != waiter.asking));
        let stamps = blockers.into_iter().flat_map(|it| {
            let stamps = it.writers.as_ref().unwrap_or(&it.holders);
            stamps.iter().map(|stamp| (stamp, it.writers.is_none()))
        });
        stamps.filter_map(|(stamp, is_holder)| {
            let (id, note) = (stamp.note?, self.note(stamp.note?)?);
            let has_limit = match is_holder {
                true => note.limit_of(stamp.id)?,
                false => (note.asking == stamp.id).then_some(false)?,
            };
            let (is_own, can_end) = (self.own.contains_key(&id), has_limit || note.is_bounded);
            Some(Step {
                id,
                stamp,
                note,
                is_holder,
                is_own,
                can_end,
            })
        })
    }

    /// A shortest cycle of `allowed` steps that ends with the thread `start`.
    pub(super) fn cycle(
        &self,
        start: NoteId,
        allowed: impl Fn(&Step<'_>) -> bool,
    ) -> Option<Vec<Step<'_>>> {
        // For each thread that has been reached: the thread before it, and the step between them.
        let (mut reached, mut next) =
            (HashMap::new(), VecDeque::from([(start, self.note(start)?)]));
        while !reached.contains_key(&start) {
            let (from, note) = next.pop_front()?;
            for step in self.steps_from(note).filter(&allowed) {
                if let Entry::Vacant(entry) = reached.entry(step.id) {
                    next.push_back((step.id, step.note));
                    entry.insert((from, step));
                }
            }
        }
        let back = |(from, _): &(NoteId, Step<'_>)| (*from != start).then(|| reached[from]);
        let mut cycle =
            Vec::from_iter(std::iter::successors(Some(reached[&start]), back).map(|it| it.1));
        cycle.reverse();
        Some(cycle)
    }
}

/// The cycle in words. It begins with the latest thread to join, so every member has the same text.
pub(super) fn describe(cycle: &[Step<'_>]) -> String {
    let latest = (0..cycle.len()).max_by_key(|index| cycle[*index].note.arrival());
    let clause = |index: usize| {
        let (step, before) = (
            cycle[index % cycle.len()],
            cycle[(index + cycle.len() - 1) % cycle.len()],
        );
        let (held, wanted) = (
            shorten(&before.note.lock, 100),
            shorten(&step.note.lock, 100),
        );
        let holds = step.is_holder.then(|| format!("holds {held:?} and "));
        let how = match step.note.mode {
            Mode::Read => "to read",
            Mode::Write => "to write",
            _ => "for",
        };
        format!(
            "{} {}waits {how} {wanted:?}",
            step.stamp,
            holds.unwrap_or_default()
        )
    };
    let named = (latest.unwrap_or(0)..).take(cycle.len().min(MOST_NAMED));
    let mut clauses = Vec::from_iter(named.map(clause));
    clauses.extend(
        (cycle.len() > MOST_NAMED).then(|| format!("and {} more", cycle.len() - MOST_NAMED)),
    );
    clauses.join("; ")
}
