//! Waits that have lasted a second: showing them, warning of them, and finding deadlocks among them.
//!
//! A shorter wait never comes here, and so costs nothing. While a client has long waits, one job
//! works on them all, within a budget of commands a second. No lock depends on that job.

mod detector;
mod graph;
mod listing;
mod long_wait;
mod note;
mod round;
mod waiter;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::detector::Detector;
use self::listing::Listing;
use self::long_wait::LongWait;
use self::round::{Round, TICK};
use crate::Result;
use crate::lease::{Core, View};
use crate::rt::executor::Lane;
use crate::wire::Claim;
use crate::wire::stamp::ClaimId;

pub(crate) use long_wait::WaitTraits;
pub use round::BreakDeadlocks;
pub(crate) use round::Settings;
pub use waiter::Waiter;

/// How long a wait must last to count as long.
pub(crate) const LONG: Duration = Duration::from_secs(1);

/// The most of a thread's holds that can be seen as part of a deadlock.
pub(crate) const MOST_HOLDS: usize = 20_000;

/// All of a client's long waits.
pub(crate) struct LongWaits {
    core: Arc<Core>,
    settings: Settings,
    state: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    waits: BTreeMap<ClaimId, Arc<LongWait>>,
    has_job: bool,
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
        traits: WaitTraits,
        holds: Vec<Arc<View>>,
    ) -> Result<Enrolled> {
        let wait = Arc::new(LongWait::new(claim, traits, holds)?);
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
