//! When each tenure is renewed. Only the renewal thread uses this.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use super::ending::Ending;
use super::key_watches::KeyWatches;
use super::tenure::{Tenure, TenureId};
use super::trouble::{Trouble, Troubles};
use super::worker::Outcomes;
use crate::base::Name;
use crate::base::event::EventKind;
use crate::rt::clock::Moment;
use crate::wire::stamp::ClaimId;

/// A tenure that local threads wait for is renewed this often. They do not ask the store, so
/// otherwise they would not see its key being removed.
const WANTED_CHECK: Duration = Duration::from_millis(500);

/// With many such tenures, the checks are this far apart on average.
const WANTED_SPACING: Duration = Duration::from_millis(4);

pub(super) struct Timetable {
    core: Arc<Core>,
    epoch: Moment,
    /// When a server last may have lost keys.
    changed: Option<Moment>,
    tracked: BTreeMap<TenureId, Tracked>,
    timers: BTreeSet<(Moment, TenureId)>,
    /// The tenures that a local thread has wanted since their last renewal.
    wanted: HashSet<TenureId>,
    watches: KeyWatches,
    troubles: Troubles,
    /// The tenures whose last renewal failed.
    failing: HashMap<TenureId, Trouble>,
}

struct Tracked {
    tenure: Arc<Tenure>,
    /// The earlier of the next renewal and the deadline.
    timer: Moment,
    next: Next,
}

#[derive(Clone, Copy)]
enum Next {
    RenewAt(Moment),
    AwaitWorker,
    /// The same, but the key may have been removed since that renewal ran.
    AwaitWorkerThenRenew,
    Expire,
}

impl Timetable {
    pub(super) fn new(core: Arc<Core>, watches: KeyWatches) -> Self {
        Self {
            epoch: Moment::now(),
            changed: None,
            tracked: BTreeMap::new(),
            timers: BTreeSet::new(),
            wanted: HashSet::new(),
            troubles: Troubles::new("renewal", &core.reporter),
            failing: HashMap::new(),
            watches,
            core,
        }
    }

    pub(super) fn track(&mut self, tenure: Arc<Tenure>) {
        // Most short holds have ended by the time that the thread hears of them.
        if tenure.ending().is_none() {
            self.watches.expect(&tenure);
            let next = match self.changed {
                Some(changed) if !tenure.was_found_since(changed) => Next::RenewAt(changed),
                _ => self.routine(&tenure),
            };
            self.plan(tenure, next);
        }
    }

    pub(super) fn forget(&mut self, id: TenureId) {
        if let Some(tracked) = self.tracked.remove(&id) {
            self.timers.remove(&(tracked.timer, id));
        }
        self.wanted.remove(&id);
        self.failing.remove(&id);
        self.watches.forget(id);
    }

    /// Renews a tenure now, as its key may have been removed.
    pub(super) fn verify(&mut self, id: TenureId) {
        if let Some((tenure, next)) = self.get(id) {
            let next = match next {
                Next::AwaitWorker | Next::AwaitWorkerThenRenew => Next::AwaitWorkerThenRenew,
                Next::RenewAt(_) | Next::Expire => Next::RenewAt(Moment::now()),
            };
            self.plan(tenure, next);
        }
    }

    /// Renews every tenure now, which reclaims those that a server has lost.
    pub(super) fn verify_all(&mut self) {
        self.changed = Some(Moment::now());
        Vec::from_iter(self.tracked.keys().copied())
            .into_iter()
            .for_each(|id| self.verify(id));
    }

    pub(super) fn reschedule(&mut self, name: &Name) {
        for (tenure, next) in self.tenures_of(name) {
            let next = match (next, self.routine(&tenure)) {
                (Next::RenewAt(old), Next::RenewAt(new)) => Next::RenewAt(old.min(new)),
                (Next::Expire, new) => new,
                (old, _) => old,
            };
            self.plan(tenure, next);
        }
    }

    pub(super) fn attempted(&mut self, outcomes: Outcomes) {
        for (id, outcome) in outcomes {
            let Some((tenure, awaited)) = self.get(id) else {
                continue;
            };
            // A renewal that failed may have found that the key has a new server.
            self.watches.watch(&*self.core.store, &tenure);
            let claim = &tenure.claim;
            let next = if let Err(error) = outcome {
                let left = tenure.deadline().map_or(Duration::ZERO, Moment::left);
                (self.core.reporter).event(EventKind::RenewalFailed, &claim.name, left);
                let lane = self.core.store.lane_of(claim);
                let begin = || self.troubles.begin(lane, &claim.name, &error);
                self.failing.entry(id).or_insert_with(begin);
                retry(&tenure)
            } else {
                if let Some(trouble) = self.failing.remove(&id) {
                    self.troubles.end(trouble, &claim.name);
                }
                self.wanted.remove(&id);
                match awaited {
                    Next::AwaitWorkerThenRenew => Next::RenewAt(Moment::now()),
                    _ => self.routine(&tenure),
                }
            };
            self.plan(tenure, next);
        }
    }

    /// See [`Engine::evict`](super::Engine::evict).
    pub(super) fn evict(&mut self, name: &Name, only: Option<ClaimId>, before: Moment) {
        for (tenure, _) in self.tenures_of(name) {
            if tenure.granted <= before && only.is_none_or(|only| only == tenure.claim.id) {
                self.lose(&tenure, Ending::Removed);
            }
        }
    }

    pub(super) fn abandon(&mut self) {
        while let Some((_, first)) = self.tracked.first_key_value() {
            self.lose(&Arc::clone(&first.tenure), Ending::ShutDown);
        }
    }

    pub(super) fn next_timer(&self) -> Option<Moment> {
        let renewal = self.timers.first().map(|(due, _)| *due);
        renewal.into_iter().chain(self.watches.next_timer()).min()
    }

    /// Gives the tenures that are due for renewal, by lane, and reports those that have expired.
    pub(super) fn take_due(&mut self) -> HashMap<u64, Vec<Arc<Tenure>>> {
        let (now, mut batches) = (Moment::now(), HashMap::<_, Vec<_>>::new());
        while let Some(id) = self.watches.pop_due(now) {
            if let Some(tracked) = self.tracked.get(&id) {
                self.watches.watch(&*self.core.store, &tracked.tenure);
            }
        }
        while let Some(&(timer, id)) = self.timers.first()
            && timer <= now
            && let Some((tenure, mut next)) = self.get(id)
        {
            if matches!(next, Next::RenewAt(due) if due <= now) {
                let lane = self.core.store.lane_of(&tenure.claim);
                batches.entry(lane).or_default().push(Arc::clone(&tenure));
                next = Next::AwaitWorker;
            }
            self.plan(tenure, next);
        }
        batches
    }

    fn get(&self, id: TenureId) -> Option<(Arc<Tenure>, Next)> {
        (self.tracked.get(&id)).map(|tracked| (Arc::clone(&tracked.tenure), tracked.next))
    }

    fn tenures_of(&self, name: &Name) -> Vec<(Arc<Tenure>, Next)> {
        let neighbours = (self.tracked).range((name.digest(), 0)..=(name.digest(), u64::MAX));
        neighbours
            .filter(|(_, tracked)| *tracked.tenure.claim.name == *name)
            .map(|(_, tracked)| (Arc::clone(&tracked.tenure), tracked.next))
            .collect()
    }

    /// The next ordinary renewal, moved up to a grid so that renewals come due in batches.
    fn routine(&mut self, tenure: &Tenure) -> Next {
        if tenure.is_wanted_locally() {
            self.wanted.insert(tenure.id);
        }
        let check_every = (self.wanted.contains(&tenure.id))
            .then(|| WANTED_CHECK.max(WANTED_SPACING * self.wanted.len() as u32));
        tenure.renewal_due(check_every).map_or(Next::Expire, |due| {
            let lead = (due - Moment::now()).as_micros() as u64;
            let grid = (lead / 64).next_power_of_two();
            let excess = (due - self.epoch).as_nanos() % (u128::from(grid) * 1000);
            Next::RenewAt(due - Duration::from_nanos(excess as u64))
        })
    }

    /// Sets the tenure's timer, or reports its loss if the deadline has passed.
    fn plan(&mut self, tenure: Arc<Tenure>, next: Next) {
        let Some(deadline) = tenure.deadline() else {
            return self.lose(&tenure, Ending::Expired);
        };
        let timer = match next {
            Next::RenewAt(due) => due.min(deadline),
            Next::AwaitWorker | Next::AwaitWorkerThenRenew | Next::Expire => deadline,
        };
        let id = tenure.id;
        let tracked = Tracked {
            tenure,
            timer,
            next,
        };
        if let Some(old) = self.tracked.insert(id, tracked) {
            self.timers.remove(&(old.timer, id));
        }
        self.timers.insert((timer, id));
    }

    fn lose(&mut self, tenure: &Tenure, loss: Ending) {
        self.forget(tenure.id);
        tenure.lose(&self.core, loss);
    }
}

/// An unknown outcome is retried, more and more often, until the deadline settles it.
fn retry(tenure: &Tenure) -> Next {
    let now = Moment::now();
    let left = tenure.deadline().map_or(Duration::ZERO, |end| end - now);
    Next::RenewAt(now + (left / 10).clamp(Duration::from_millis(5), Duration::from_secs(1)))
}
