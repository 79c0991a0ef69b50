//! A thread that wakes wakers at set times. It does no I/O, so a silent server never makes it late.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::Result;
use crate::rt::threads;

/// Its thread ends when it is dropped.
#[derive(Default)]
pub(super) struct Timer(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    alarms: BTreeMap<(Instant, u64), Waker>,
    numbers: u64,
    has_thread: bool,
    /// When the thread will next look of its own accord.
    wakes_at: Option<Instant>,
}

/// Called off when it is dropped.
pub(crate) struct Alarm(Arc<Shared>, (Instant, u64));

impl Timer {
    /// No alarm rings until this has succeeded.
    pub(super) fn start(&self) -> Result<()> {
        let mut state = self.0.state.lock();
        if !state.has_thread {
            let shared = Arc::clone(&self.0);
            threads::spawn("leasehold-time", move || shared.run())?;
            state.has_thread = true;
        }
        Ok(())
    }

    /// `waker` must not block.
    pub(super) fn set(&self, at: Instant, waker: Waker) -> Alarm {
        Alarm(Arc::clone(&self.0), self.set_for_good(at, waker))
    }

    /// Sets an alarm that cannot be called off.
    pub(super) fn set_for_good(&self, at: Instant, waker: Waker) -> (Instant, u64) {
        let mut state = self.0.state.lock();
        state.numbers += 1;
        let key = (at, state.numbers);
        state.alarms.insert(key, waker);
        if state.wakes_at.is_none_or(|planned| at < planned) {
            state.wakes_at = Some(at);
            self.0.changed.notify_one();
        }
        key
    }
}

impl Shared {
    fn run(&self) {
        let mut state = self.state.lock();
        while state.has_thread {
            let now = Instant::now();
            if let Some(due) = state.alarms.first_entry().filter(|it| it.key().0 <= now) {
                let waker = due.remove();
                MutexGuard::unlocked(&mut state, || waker.wake());
                continue;
            }
            // Most alarms are called off. Keeping the plan of one spares a signal for each of the next.
            let planned = state.wakes_at.filter(|at| *at > now);
            let first = state.alarms.first_key_value().map(|((at, _), _)| *at);
            state.wakes_at = planned.into_iter().chain(first).min();
            match state.wakes_at {
                Some(at) => drop(self.changed.wait_until(&mut state, at)),
                None => self.changed.wait(&mut state),
            }
        }
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.0.state.lock().has_thread = false;
        self.0.changed.notify_one();
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        let _dropped_outside_the_mutex = self.0.state.lock().alarms.remove(&self.1);
    }
}
