//! One life of a primary, as one client knows it.

use std::time::Duration;

use parking_lot::Mutex;

use super::clock::{Clock, Reading, Step};
use super::facts::{Eviction, Facts};
use super::gate::{Admission, Gate, Past, Settle};
use super::replicas::Replicas;
use crate::rt::clock::Moment;
use crate::rt::times::LONGEST_WAIT;
use crate::rt::times::SETTLE;

/// How far a token can run ahead of the greatest time seen, and still be one that a client made.
const FURTHEST_AHEAD: u64 = 1_000_000;

/// How many restarts back a promoted replica's primary is still recognised.
const MOST_RESTARTS: usize = 64;

/// How a life began, as far as this client can tell.
#[derive(Clone, Copy)]
pub(super) enum Origin {
    /// It knows of nothing that was lost.
    Clean,
    Restart,
    /// A replica that may lack some writes was promoted.
    Failover,
    /// The address leads to an unrelated server. That may be a proxy's doing, so others are not told.
    Stranger,
    Step(Step),
}

pub(in crate::net) struct Life {
    /// When this client noticed it, unless it is the first that the client has known.
    pub(in crate::net) changed_at: Option<Moment>,
    origin: Origin,
    /// What was known when it was noticed.
    first: Facts,
    state: Mutex<Knowledge>,
}

struct Knowledge {
    facts: Facts,
    gate: Gate,
    /// The server's time when the life was first seen, in microseconds.
    began: u64,
    replicas: Replicas,
    clock: Clock,
    /// The streams that it had before it restarted, which a replica may still have.
    lost_streams: Vec<String>,
    /// The slot whose marker was last told how the life began.
    told: Option<usize>,
    /// No later token may be less than this.
    floor: u64,
    /// When the last request that it answered was sent.
    answered: Moment,
    /// The same for the life before it.
    earlier_answered: Option<Moment>,
}

impl Knowledge {
    /// The latest comes first.
    fn streams(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.facts.stream.0).chain(&self.lost_streams)
    }
}

/// The marker's answer: when the life was first seen, by both clocks, and the last loss of data.
pub(in crate::net) struct Marked {
    pub(in crate::net) began: u64,
    pub(in crate::net) seen: Past,
    pub(in crate::net) loss: Option<Past>,
}

impl Life {
    /// `is_durable` says that the server loses nothing when it restarts.
    pub(super) fn new(
        facts: Facts,
        origin: Origin,
        changed_at: Option<Moment>,
        is_durable: bool,
    ) -> Self {
        let is_safe = facts.process.is_none()
            || (is_durable
                && facts.inherited.is_none()
                && matches!(origin, Origin::Clean | Origin::Restart));
        let gate = Gate {
            settle: if is_safe {
                Settle::Over
            } else {
                Settle::Unasked
            },
            loss: matches!(origin, Origin::Stranger).then(Past::now),
        };
        let state = Knowledge {
            gate,
            began: facts.clock.map_or(u64::MAX, |it| it.micros),
            replicas: Replicas::new(&facts),
            clock: Clock::new(facts.process.is_some(), facts.clock),
            lost_streams: Vec::new(),
            told: None,
            floor: 0,
            answered: facts.sent,
            earlier_answered: None,
            facts: facts.clone(),
        };
        Self {
            changed_at,
            origin,
            first: facts,
            state: Mutex::new(state),
        }
    }

    /// Takes over what outlasts the life before it.
    pub(super) fn inherit(&self, before: &Self) {
        let (before, mut state) = (before.state.lock(), self.state.lock());
        state.floor = before.floor;
        state.earlier_answered = Some(before.answered.max(before.facts.sent));
        state
            .gate
            .add_loss(before.gate.loss.filter(|_| self.first.process.is_some()));
        match self.origin {
            Origin::Step(_) => {
                state.clock = before.clock.after_step();
                state.lost_streams.clone_from(&before.lost_streams);
            }
            Origin::Restart => {
                state.lost_streams = before.streams().take(MOST_RESTARTS).cloned().collect();
            }
            _ => {}
        }
    }

    /// Whether a replica with this stream of writes has been its own, now or before a restart.
    pub(super) fn has_had_stream(&self, id: &str) -> bool {
        self.state.lock().streams().any(|it| it == id)
    }

    /// Whether it may lack what an earlier life had.
    pub(in crate::net) fn is_successor(&self) -> bool {
        !matches!(self.origin, Origin::Clean) || self.first.inherited.is_some()
    }

    pub(super) fn facts(&self) -> Facts {
        self.state.lock().facts.clone()
    }

    /// When the latest INFO was sent, and how long the stream of writes was then.
    pub(in crate::net) fn last_seen(&self) -> (Moment, u64) {
        let facts = &self.state.lock().facts;
        (facts.sent, facts.stream.1)
    }

    pub(in crate::net) fn last_answered(&self) -> Moment {
        self.state.lock().answered
    }

    /// Notes that it has answered a request that was `sent` then.
    pub(in crate::net) fn note_answer(&self, sent: Moment) {
        let answered = &mut self.state.lock().answered;
        *answered = sent.max(*answered);
    }

    /// Takes in later facts about the same life.
    pub(super) fn update(&self, facts: Facts) -> Option<Step> {
        let state = &mut *self.state.lock();
        let step = state.clock.note(facts.clock);
        if facts.sent > state.facts.sent {
            state.replicas.update(&facts, &state.facts);
            state.facts = facts;
        }
        step
    }

    pub(in crate::net) fn replicas<T>(&self, action: impl FnOnce(&mut Replicas) -> T) -> T {
        action(&mut self.state.lock().replicas)
    }

    /// Its policy, if that can evict any key at all.
    pub(in crate::net) fn unsafe_policy(&self) -> Option<String> {
        match &self.state.lock().facts.eviction {
            Eviction::Any(policy) => Some(policy.clone()),
            Eviction::None | Eviction::Expiring => None,
        }
    }

    pub(in crate::net) fn evicts(&self) -> bool {
        self.state.lock().facts.eviction != Eviction::None
    }

    /// The id of its process, and the least time that this has been up.
    pub(in crate::net) fn process(&self) -> Option<(String, Duration)> {
        let age = (self.first.least_age).saturating_add(self.first.read.elapsed());
        let id = self.first.process.as_ref()?;
        Some((id.replace(char::is_whitespace, "_"), age))
    }

    pub(in crate::net) fn admission(&self, lease: Duration) -> Admission {
        self.state.lock().gate.admission(lease, Moment::now())
    }

    /// The slot whose marker has been told of a loss, for as long as another marker would need telling.
    pub(in crate::net) fn told(&self) -> Option<usize> {
        let is_recent = (self.changed_at).is_some_and(|it| it.elapsed() < LONGEST_WAIT);
        let has_news = !matches!(self.origin, Origin::Clean | Origin::Stranger);
        self.state.lock().told.filter(|_| has_news && is_recent)
    }

    /// The arguments of `lua/marker.lua`, for the marker in this slot.
    pub(in crate::net) fn report(
        &self,
        slot: usize,
    ) -> (Option<String>, u64, u8, &'static str, u8) {
        let (has_moved, state) = (self.told().is_some_and(|it| it != slot), self.state.lock());
        let (facts, start) = (&state.facts, self.start(&state));
        let mut age = start.ago + start.noted.elapsed();
        let news = match self.origin {
            _ if state.gate.settle != Settle::Unasked && !has_moved => "",
            Origin::Clean | Origin::Stranger => "",
            Origin::Restart => "restart",
            Origin::Step(step) if step.length <= SETTLE => "nudge",
            // Only this word dates a loss, and new locks must not wait all over again.
            _ if has_moved => {
                age = self.changed_at.map_or(age, |it| it.elapsed());
                "restart"
            }
            Origin::Failover => "failover",
            Origin::Step(_) => "step",
        };
        let millis = age.min(LONGEST_WAIT * 2).as_millis() as u64;
        (
            facts.identity(),
            millis,
            facts.inherited.is_some().into(),
            news,
            (facts.eviction == Eviction::Expiring).into(),
        )
    }

    /// The latest that the process can have started. A replacement can start long before it takes over,
    /// so this is never before the last answer of the one that it replaced.
    fn start(&self, state: &Knowledge) -> Past {
        let (noted, age) = (self.first.read, self.first.least_age);
        let answered = (state.earlier_answered).filter(|_| matches!(self.origin, Origin::Restart));
        Past {
            noted,
            ago: answered.map_or(age, |answered| age.min(noted - answered)),
        }
    }

    /// Takes in the answer to a check-in that was `sent` then. With none, it goes by what it knows itself.
    /// Says whether that has shown a loss of data.
    pub(in crate::net) fn check_in(
        &self,
        slot: usize,
        sent: Moment,
        marked: Option<Marked>,
    ) -> bool {
        let mut state = self.state.lock();
        let was_told = state.told.replace(slot).is_some();
        // INFO has no time before Redis 6.2.
        state.clock.begin_with(marked.as_ref().map(|it| Reading {
            micros: it.began.saturating_add(it.seen.ago.as_micros() as u64),
            sent,
            read: it.seen.noted,
        }));
        let start = self.start(&state);
        let noticed = Past {
            noted: self.changed_at.unwrap_or(self.first.read),
            ago: Duration::ZERO,
        };
        let Marked { began, seen, loss } = marked.unwrap_or(Marked {
            began: state.began,
            seen: noticed,
            loss: match self.origin {
                Origin::Clean | Origin::Stranger => None,
                Origin::Restart => Some(start),
                Origin::Failover | Origin::Step(_) => Some(noticed),
            },
        });
        // Nothing tells when a replica was promoted, or when a snapshot had been loaded.
        let end = match self.origin {
            Origin::Step(_) => seen.plus(SETTLE),
            _ if self.first.inherited.is_some() => seen.plus(SETTLE),
            _ => (seen.plus(SETTLE)).min(start.plus(self.first.longest_start + SETTLE)),
        };
        // The marker's own count is exact, and any other must have ended before it was read.
        let is_over = seen.ago >= SETTLE || end <= sent.max(self.first.read);
        if state.gate.settle != Settle::Over {
            state.gate.settle = if is_over {
                Settle::Over
            } else {
                Settle::Until(end)
            };
        }
        let was_known = state.gate.loss.is_some();
        state.gate.add_loss(loss.filter(|it| it.ago < LONGEST_WAIT));
        state.began = match self.origin {
            Origin::Step(step) => step.expected,
            _ if was_told => began.min(state.began),
            _ => began,
        };
        !was_known && state.gate.loss.is_some()
    }

    /// The server's time when the life began, once the marker has been asked.
    pub(in crate::net) fn began(&self) -> Option<u64> {
        let state = self.state.lock();
        (state.gate.settle != Settle::Unasked).then_some(state.began)
    }

    pub(in crate::net) fn floor(&self) -> u64 {
        self.state.lock().floor
    }

    /// Notes a token. If it is the server's clock, `sent` is when it was asked for.
    pub(in crate::net) fn note_token(&self, token: u64, sent: Option<Moment>) -> Option<Step> {
        let mut state = self.state.lock();
        if sent.is_some() || token < state.floor + FURTHEST_AHEAD {
            state.floor = state.floor.max(token);
        }
        let (micros, read) = (token, Moment::now());
        state
            .clock
            .note(sent.map(|sent| Reading { micros, sent, read }))
    }

    /// A token that is greater than all that have been noted.
    pub(in crate::net) fn next_token(&self) -> u64 {
        let mut state = self.state.lock();
        state.floor += 1;
        state.floor
    }
}
