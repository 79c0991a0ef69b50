//! The lives that one client has known, from which it judges how each new one began.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;

use parking_lot::{Mutex, RwLock};

use super::clock::Step;
use super::facts::{Eviction, Facts};
use super::life::{Life, Origin};
use crate::net::address::Address;
use crate::rt::clock::Moment;

/// A cluster's addresses can change without end, so only this many lives are kept.
const MOST_LIVES: usize = 1024;

/// What is known of the server at one address.
#[derive(Clone, Default)]
pub(in crate::net) enum Known {
    /// No connection has been opened.
    #[default]
    Nothing,
    /// It refuses INFO, so a loss of data cannot be noticed.
    Unreadable,
    Replica,
    Primary(Arc<Life>),
}

impl Known {
    pub(in crate::net) fn life(self) -> Option<Arc<Life>> {
        match self {
            Self::Primary(life) => Some(life),
            _ => None,
        }
    }
}

pub(in crate::net) struct History {
    /// Every primary follows the last, whatever its address, as with Sentinel.
    is_one_line: bool,
    is_durable: bool,
    /// Some server has been seen to evict keys that expire, and no others.
    has_evicting: AtomicBool,
    has_any: AtomicBool,
    state: Mutex<Lives>,
    /// Each is woken whenever a life follows another.
    watchers: Mutex<Vec<Waker>>,
}

#[derive(Default)]
struct Lives {
    /// When this client first saw a primary.
    since: Option<Moment>,
    latest: Vec<Entry>,
}

/// The latest life at an address.
struct Entry {
    address: Address,
    life: Arc<Life>,
    /// The process that it took over from, unless by a promotion. It can answer again only through a proxy.
    displaced: Option<String>,
    /// It has since been seen as a replica.
    has_ended: bool,
}

impl History {
    pub(in crate::net) fn new(is_one_line: bool, is_durable: bool) -> Arc<Self> {
        Arc::new(Self {
            is_one_line,
            is_durable,
            has_evicting: AtomicBool::new(false),
            has_any: AtomicBool::new(false),
            state: Mutex::default(),
            watchers: Mutex::default(),
        })
    }

    pub(in crate::net) fn is_empty(&self) -> bool {
        !self.has_any.load(Acquire)
    }

    pub(in crate::net) fn has_evicting(&self) -> bool {
        self.has_evicting.load(Acquire)
    }

    pub(in crate::net) fn subscribe(&self, waker: Waker) {
        self.watchers.lock().push(waker);
    }

    /// Brings `known` up to date. Says what has happened to the server, if it has begun another life.
    pub(in crate::net) fn observe(
        &self,
        address: &Address,
        known: &RwLock<Known>,
        mut facts: Facts,
    ) -> Option<&'static str> {
        self.has_evicting
            .fetch_or(facts.eviction == Eviction::Expiring, Release);
        let mut state = self.state.lock();
        if let Some(here) = state.latest.iter_mut().find(|it| it.address == *address) {
            let last = here.life.facts();
            let is_same = last.process.is_none() || facts.continues(&last);
            // This reply may have been overtaken by one from the next life.
            if (!is_same || facts.is_replica) && facts.sent < last.sent {
                return None;
            }
            // Two processes that answer by turns are behind a balancing proxy, which has no identity.
            if last.process.is_none()
                || (facts.process.is_some() && facts.process == here.displaced)
            {
                facts.process = None;
            }
            here.has_ended |= facts.is_replica;
            if is_same && !here.has_ended {
                let life = Arc::clone(&here.life);
                *known.write() = Known::Primary(Arc::clone(&life));
                drop(state);
                return self.step(address, known, &life, life.update(facts)?);
            }
        }
        if facts.is_replica {
            *known.write() = Known::Replica;
            return None;
        }
        let is_before = |it: &Entry| {
            let is_source = |(id, _): &(String, u64)| it.life.has_had_stream(id);
            self.is_one_line || facts.inherited.as_ref().is_some_and(is_source)
        };
        let index = (state.latest.iter().position(is_before))
            .or_else(|| state.latest.iter().position(|it| it.address == *address));
        let before = index.map(|index| state.latest.remove(index));
        let origin = match &before {
            Some(before) => self.origin(&facts, &before.life),
            None if state.since.is_some_and(|since| facts.started_after(since)) => Origin::Restart,
            None => Origin::Clean,
        };
        let news = match origin {
            _ if before.is_none() || facts.process.is_none() => None,
            Origin::Restart => Some("has restarted"),
            _ => Some("is another primary than before"),
        };
        let before = before.map(|it| it.life);
        self.begin(state, (address, known), (facts, origin), before.as_deref());
        news
    }

    /// Ends a life whose clock has stepped forward, unless another thread has.
    pub(in crate::net) fn step(
        &self,
        address: &Address,
        known: &RwLock<Known>,
        life: &Arc<Life>,
        step: Step,
    ) -> Option<&'static str> {
        let state = self.state.lock();
        state.latest.iter().find(|it| Arc::ptr_eq(&it.life, life))?;
        self.begin(
            state,
            (address, known),
            (life.facts(), Origin::Step(step)),
            Some(life),
        );
        Some("has stepped its clock forward")
    }

    fn origin(&self, facts: &Facts, before: &Life) -> Origin {
        let last = before.facts();
        match &facts.inherited {
            _ if facts.process.is_none() => Origin::Clean,
            Some((id, length))
                if *id == last.stream.0 && before.replicas(|it| it.are_all_within(*length)) =>
            {
                Origin::Clean
            }
            None if !facts.was_up_at(last.sent) => Origin::Restart,
            Some((id, _)) if before.has_had_stream(id) => Origin::Failover,
            _ if self.is_one_line || facts.process == last.process => Origin::Failover,
            _ => Origin::Stranger,
        }
    }

    fn begin(
        &self,
        mut state: parking_lot::MutexGuard<'_, Lives>,
        (address, known): (&Address, &RwLock<Known>),
        (facts, origin): (Facts, Origin),
        before: Option<&Life>,
    ) {
        let changed_at = state.since.map(|_| Moment::now());
        state.since.get_or_insert(facts.read);
        self.has_any.store(true, Release);
        let life = Arc::new(Life::new(facts, origin, changed_at, self.is_durable));
        before.inspect(|before| life.inherit(before));
        *known.write() = Known::Primary(Arc::clone(&life));
        state.latest.retain(|it| it.address != *address);
        let excess = state.latest.len().saturating_sub(MOST_LIVES);
        state.latest.drain(..excess);
        state.latest.push(Entry {
            address: address.clone(),
            life,
            displaced: before
                .and_then(|it| it.facts().process)
                .filter(|_| matches!(origin, Origin::Stranger | Origin::Restart)),
            has_ended: false,
        });
        drop(state);
        if changed_at.is_some() {
            self.watchers.lock().iter().for_each(Waker::wake_by_ref);
        }
    }
}
