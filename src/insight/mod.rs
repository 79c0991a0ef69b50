//! Waits that have lasted a second: showing them, warning of them, and finding deadlocks among them.
//!
//! A shorter wait never comes here, and so costs nothing. While a client has long waits, one job
//! works on them all, within a budget of commands a second. No lock depends on that job.

mod detector;
mod graph;
mod listing;
mod note;
mod waiter;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::detector::Detector;
use self::listing::Listing;
use crate::lease::{Core, View};
use crate::rt::executor::Lane;
use crate::wire::Claim;
use crate::wire::stamp::ClaimId;
use crate::{Cancel, Result};

pub use detector::BreakDeadlocks;
pub use waiter::Waiter;

/// How long a wait must last to count as long.
pub(crate) const LONG: Duration = Duration::from_secs(1);

/// The most of a thread's holds that can be seen as part of a deadlock.
pub(crate) const MOST_HOLDS: usize = 20_000;

/// The thread's pause between rounds of work.
const TICK: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) warn_after: Duration,
    pub(crate) breaking: BreakDeadlocks,
}

/// All of a client's long waits.
pub(crate) struct LongWaits {
    core: Arc<Core>,
    settings: Settings,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waits: BTreeMap<ClaimId, Arc<LongWait>>,
    has_job: bool,
}

pub(crate) struct LongWait {
    /// What is wanted, and by whom. Its id is the wait's own, and never has a lock.
    claim: Claim,
    started: Instant,
    /// It needs no warning, however long it lasts.
    stands_by: bool,
    /// It has a deadline or a `Cancel`, and so can end by itself.
    is_bounded: bool,
    /// What its thread cannot release until the wait ends.
    holds: Vec<Arc<View>>,
    /// The claim with which it last asked the store.
    asking: Mutex<ClaimId>,
    has_ended: AtomicBool,
    /// Cancelled to break a deadlock, once `broken_by` describes that.
    pub(crate) breaker: Cancel,
    pub(crate) broken_by: OnceLock<String>,
}

/// See [`LongWait`] for the fields.
pub(crate) struct WaitTraits {
    pub(crate) started: Instant,
    pub(crate) is_bounded: bool,
    pub(crate) stands_by: bool,
}

/// Counts as a long wait until it is dropped.
pub(crate) struct Enrolled {
    all: Arc<LongWaits>,
    pub(crate) wait: Arc<LongWait>,
}

impl LongWaits {
    pub(crate) fn new(core: &Arc<Core>, settings: Settings) -> Arc<Self> {
        Arc::new(Self {
            core: Arc::clone(core),
            settings,
            state: Mutex::default(),
        })
    }

    pub(crate) fn enrol(
        self: &Arc<Self>,
        claim: &Claim,
        WaitTraits {
            started,
            is_bounded,
            stands_by,
        }: WaitTraits,
        holds: Vec<Arc<View>>,
    ) -> Result<Enrolled> {
        let wait = Arc::new(LongWait {
            claim: Claim {
                id: ClaimId::random()?,
                ..claim.clone()
            },
            started,
            stands_by,
            is_bounded,
            holds,
            asking: Mutex::new(claim.id),
            has_ended: AtomicBool::new(false),
            breaker: Cancel::new(),
            broken_by: OnceLock::new(),
        });
        let mut state = self.state.lock();
        state.waits.insert(wait.claim.id, Arc::clone(&wait));
        let had_job = std::mem::replace(&mut state.has_job, true);
        drop(state);
        if !had_job {
            let all = Arc::clone(self);
            (self.core.runtime.executor).spawn(Lane::LongWaits, move || all.run());
        }
        Ok(Enrolled {
            all: Arc::clone(self),
            wait,
        })
    }

    fn run(&self) {
        let (mut listing, mut detector) = (Listing::default(), Detector::default());
        let mut round = Round {
            core: &self.core,
            settings: self.settings,
            resting: HashMap::new(),
        };
        loop {
            let mut state = self.state.lock();
            if state.waits.is_empty() && listing.is_empty() {
                state.has_job = false;
                return;
            }
            let waits = Vec::from_iter(state.waits.values().cloned());
            drop(state);
            round.resting.retain(|_, until| *until > Instant::now());
            detector.examine(&mut round, &waits);
            listing.update(&mut round, &waits, &detector);
            drop(waits);
            thread::sleep(TICK);
        }
    }
}

impl LongWait {
    fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }
}

impl Enrolled {
    pub(crate) fn asks_with(&self, id: ClaimId) {
        *self.wait.asking.lock() = id;
    }
}

impl Drop for Enrolled {
    fn drop(&mut self) {
        self.wait.has_ended.store(true, SeqCst);
        self.all.state.lock().waits.remove(&self.wait.claim.id);
    }
}

/// What each round of the thread's work needs.
struct Round<'a> {
    core: &'a Core,
    settings: Settings,
    /// The lanes that have failed, and until when they are left alone.
    resting: HashMap<u64, Instant>,
}

impl Round<'_> {
    /// Makes a request, unless its lane is resting. A failure rests it for the rest of the round, and for
    /// three times as long as it took, so a server that hangs takes little of the thread's time.
    fn request<T>(&mut self, lane: u64, request: impl FnOnce(Instant) -> Result<T>) -> Option<T> {
        if self.resting.contains_key(&lane) {
            return None;
        }
        let (began, outcome) = (Instant::now(), request(self.core.request_deadline()));
        if outcome.as_ref().is_err_and(|error| error.is_unavailable()) {
            self.resting.insert(lane, began + began.elapsed() * 4);
        }
        outcome.ok()
    }
}
