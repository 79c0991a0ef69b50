//! Finding deadlocks, and breaking them.
//!
//! Each long wait that others may depend on leaves a [`Note`], and follows other threads' notes to see
//! whether they lead back to it. Notes are read at different moments and outlive their waits, so a
//! cycle is at first only suspected. It is real once the same holds and waits have been seen again,
//! and every note has then been written afresh. Only the latest waiter to join acts on it.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::Level;

use super::graph::{self, Graph, Step};
use super::long_wait::LongWait;
use super::note::Note;
use super::round::{BreakDeadlocks, Round};
use crate::Mode;
use crate::backend::board::Board;
use crate::wire::Claim;
use crate::wire::stamp::ClaimId;

/// The most commands that one round spends on looks, though it finishes the look that it has begun.
const LOOK_BUDGET: u32 = 120;

/// Only a new wait can close a cycle. So a wait looks in every round until it is this old, and then
/// more and more rarely, for a cycle that a fault has hidden.
const YOUNG: Duration = Duration::from_millis(2500);
const RAREST_LOOK: Duration = Duration::from_secs(30);

/// How many notes are written each second, within the two limits on the time between a note's copies.
const NOTES_PER_SECOND: u32 = 250;
const FASTEST_REWRITE: Duration = Duration::from_millis(700);
const SLOWEST_REWRITE: Duration = Duration::from_secs(2);

const NOTE_TTL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Detector {
    cases: BTreeMap<ClaimId, Case>,
}

/// What is known of one wait.
#[derive(Default)]
struct Case {
    /// Its latest note, and when that was made. The first needs a look, for the server's clock.
    note: Option<(Arc<Note>, Instant)>,
    /// How many of its notes the store has acknowledged.
    count: u64,
    /// `None` is at once.
    next_look: Option<Instant>,
    /// The cycle that it was last seen in, as the claim and the wait of each step.
    cycle: Vec<(ClaimId, ClaimId)>,
    verdict: Verdict,
    /// The cycle that it last logged.
    reported: Vec<(ClaimId, ClaimId)>,
}

#[derive(Default)]
enum Verdict {
    #[default]
    SeenOnce,
    /// These were the counts of other clients' notes after every hold of the cycle had been seen.
    SeenAgain(Vec<u64>),
    Real(Arc<str>),
}

impl Detector {
    /// The description of the deadlock that the wait is in.
    pub(super) fn cycle_of(&self, wait: &LongWait) -> Option<Arc<str>> {
        match &self.cases.get(&wait.claim.id)?.verdict {
            Verdict::Real(text) => Some(Arc::clone(text)),
            _ => None,
        }
    }

    /// `waits` are sorted by id.
    pub(super) fn examine(&mut self, round: &mut Round<'_>, waits: &[Arc<LongWait>]) {
        (self.cases).retain(|id, _| waits.binary_search_by_key(id, |it| it.claim.id).is_ok());
        let (waits, harmless): (Vec<_>, Vec<_>) = waits.iter().partition(|it| can_block_others(it));
        for wait in harmless {
            // Its holds have ended, and any cycle with them. Its notes' count must never start again.
            (self.cases.entry(wait.claim.id)).and_modify(|case| case.weigh(&[]));
        }
        let (Some(board), Some(first)) = (round.core.store.board(), waits.first()) else {
            return;
        };
        let own = |wait: &&Arc<LongWait>| {
            let (note, _) = self.cases.get(&wait.claim.id)?.note.as_ref()?;
            Some((wait.claim.owner.note, Arc::clone(note)))
        };
        let mut graph = Graph::new(
            board,
            &first.claim.name,
            waits.iter().filter_map(own).collect(),
        );

        // Suspects go first, and then the youngest.
        let (now, mut due) = (Instant::now(), waits.clone());
        due.retain(|it| self.case(it).next_look.is_none_or(|next| next <= now));
        due.sort_by_cached_key(|it| (!self.case(it).is_suspect(), Reverse(it.traits.started)));
        for wait in due {
            if graph.commands < LOOK_BUDGET {
                self.case(wait).look(round, wait, &mut graph);
            }
        }

        let rewrite = Duration::from_secs(1) * waits.len() as u32 / NOTES_PER_SECOND;
        for wait in waits {
            self.case(wait).write(
                round,
                wait,
                board,
                rewrite.clamp(FASTEST_REWRITE, SLOWEST_REWRITE),
            );
        }
    }

    fn case(&mut self, wait: &LongWait) -> &mut Case {
        self.cases.entry(wait.claim.id).or_default()
    }
}

/// A semaphore's permits belong to no thread, so a wait for them leads to nobody. A queued writer holds
/// back readers even if it holds nothing.
fn can_block_others(wait: &LongWait) -> bool {
    match wait.claim.mode {
        Mode::Permits { .. } => false,
        Mode::Write if *wait.asking.lock() != ClaimId::NONE => true,
        _ => wait.holds.iter().any(|view| view.is_held()),
    }
}

impl Case {
    fn is_suspect(&self) -> bool {
        !self.cycle.is_empty() && !matches!(self.verdict, Verdict::Real(_))
    }

    fn look(&mut self, round: &mut Round<'_>, wait: &LongWait, graph: &mut Graph<'_>) {
        let Claim {
            name, mode, owner, ..
        } = &wait.claim;
        graph.explore(round, name.as_str(), *mode);
        // Without an answer, it looks again in the next round.
        let Some(joined) = graph.clock_at(name.as_str(), wait.traits.started) else {
            return;
        };
        let first = || (Arc::new(Note::of(wait, 0, joined)), wait.traits.started);
        let own = Arc::clone(&self.note.get_or_insert_with(first).0);
        graph.add(owner.note, &own);
        self.judge(round, wait, &own, graph);
        let age = wait.traits.started.elapsed();
        // A cycle is shown for as long as its last look has found it.
        let pause = (age / 2).min(if self.cycle.is_empty() {
            RAREST_LOOK
        } else {
            YOUNG
        });
        self.next_look = (age >= YOUNG && !self.is_suspect()).then(|| Instant::now() + pause);
    }

    fn write(
        &mut self,
        round: &mut Round<'_>,
        wait: &LongWait,
        board: &dyn Board,
        every: Duration,
    ) {
        // A wait that has ended since the round began must not look alive.
        let is_due = |(_, made): &&mut (_, Instant)| {
            (self.count == 0 || made.elapsed() >= every) && !wait.has_ended()
        };
        let Some((note, made)) = self.note.as_mut().filter(is_due) else {
            return;
        };
        (*note, *made) = (
            Arc::new(Note::of(wait, self.count, note.joined)),
            Instant::now(),
        );
        let (near, id) = (&wait.claim.name, wait.claim.owner.note);
        let write = |by| board.write_note(near, id, &note.to_string(), NOTE_TTL, by);
        self.count += u64::from(round.request(board.note_lane(near, id), write).is_some());
    }

    fn judge(&mut self, round: &Round<'_>, wait: &LongWait, own: &Note, graph: &Graph<'_>) {
        let id = wait.claim.owner.note;
        let is_earlier = |step: &Step<'_>| step.note.arrival() <= own.arrival();
        let cycle = graph.cycle(id, |_| true).map(|any| {
            (graph.cycle(id, |step| is_earlier(step) && !step.can_end))
                .or_else(|| graph.cycle(id, is_earlier))
                .unwrap_or(any)
        });
        let cycle = cycle.unwrap_or_default();
        self.weigh(&cycle);
        let Verdict::Real(text) = &self.verdict else {
            return;
        };
        if !cycle.iter().all(is_earlier) || self.reported == self.cycle {
            return;
        }
        self.reported.clone_from(&self.cycle);
        let breaks = match round.settings.breaking {
            BreakDeadlocks::Never => false,
            BreakDeadlocks::IfEndless => !cycle.iter().any(|step| step.can_end),
            BreakDeadlocks::Always => true,
        };
        let (reporter, name) = (&round.core.reporter, &wait.claim.name);
        let what = if breaks {
            "ending this wait"
        } else {
            "waiting on"
        };
        reporter.log(
            Level::Error,
            format_args!("lock {:?}: deadlock, {what}: {text}", name.as_str()),
        );
        reporter.deadlock(name, wait.traits.started.elapsed(), text);
        if breaks {
            wait.broken_by.get_or_init(|| text.to_string());
            wait.breaker.cancel();
        }
    }

    /// Moves the verdict on by one look, which has found this cycle.
    fn weigh(&mut self, cycle: &[Step<'_>]) {
        let seen = Vec::from_iter(cycle.iter().map(|step| (step.stamp.id, step.note.wait)));
        let counts = || {
            cycle
                .iter()
                .filter(|step| !step.is_own)
                .map(|step| step.note.count)
        };
        if seen.is_empty() || seen != self.cycle {
            (self.cycle, self.verdict) = (seen, Verdict::SeenOnce);
            return;
        }
        match &self.verdict {
            Verdict::SeenOnce => self.verdict = Verdict::SeenAgain(counts().collect()),
            // The next copy of a note may have been on its way already, but not the one after it.
            Verdict::SeenAgain(before)
                if counts()
                    .zip(before)
                    .all(|(now, then)| now.saturating_sub(*then) >= 2) =>
            {
                self.verdict = Verdict::Real(graph::describe(cycle).into());
            }
            Verdict::SeenAgain(_) | Verdict::Real(_) => {}
        }
    }
}
