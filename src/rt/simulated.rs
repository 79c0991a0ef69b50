//! The time that a simulator has skipped, for the waits that must notice it.

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

#[derive(Default)]
pub(crate) struct SimulatedTime(Mutex<Skips>);

#[derive(Default)]
struct Skips {
    skipped: Duration,
    sleepers: Vec<Weak<Waker>>,
}

impl SimulatedTime {
    pub(crate) fn skip(&self, time: Duration) {
        let mut state = self.0.lock();
        state.skipped = state.skipped.saturating_add(time);
        let wakers = Vec::from_iter(state.sleepers.iter().filter_map(Weak::upgrade));
        drop(state);
        wakers.iter().for_each(|waker| waker.wake_by_ref());
    }

    /// Begins to count the time that is skipped from now on.
    pub(crate) fn stopwatch(self: &Arc<Self>) -> Stopwatch {
        Stopwatch(Arc::clone(self), self.0.lock().skipped)
    }
}

pub(crate) struct Stopwatch(Arc<SimulatedTime>, Duration);

impl Stopwatch {
    /// Brings a deadline nearer by the time that has been skipped, but not into the past.
    pub(crate) fn shift(&self, deadline: Instant) -> Instant {
        let (skipped, now) = (self.0.0.lock().skipped - self.1, Instant::now());
        deadline.min(now + (deadline - now).saturating_sub(skipped))
    }

    /// Wakes `waker` at every skip, until the result is dropped.
    pub(crate) fn subscribe(&self, waker: &Waker) -> Arc<Waker> {
        let (waker, sleepers) = (Arc::new(waker.clone()), &mut self.0.0.lock().sleepers);
        // Sweeping only a full list keeps the cost constant.
        if sleepers.len() == sleepers.capacity() {
            sleepers.retain(|sleeper| sleeper.strong_count() > 0);
        }
        sleepers.push(Arc::downgrade(&waker));
        waker
    }
}
