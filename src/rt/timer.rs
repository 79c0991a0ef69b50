//! Running short actions at set times. None may block, so a silent server never makes the timer late.

use std::collections::BTreeMap;
use std::mem;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use scheduled_thread_pool::{OnPoolDropBehavior, ScheduledThreadPool};

use super::threads;
use crate::{Error, Result};

/// The thread cannot forget a wake-up that it has been given, so it gets none further ahead than this.
const HORIZON: Duration = Duration::from_secs(1);

/// Its thread ends when the last clone and the last r2d2 pool are dropped.
#[derive(Clone)]
pub(crate) struct Timer(Arc<Shared>);

struct Shared {
    thread: Arc<ScheduledThreadPool>,
    alarms: Mutex<Alarms>,
}

#[derive(Default)]
struct Alarms {
    actions: BTreeMap<(Instant, u64), Box<dyn FnOnce() + Send>>,
    last_id: u64,
    /// Most alarms are called off. Keeping the wake-up of one spares a signal for each of the next.
    wakes_at: Option<Instant>,
}

/// Dropping it calls the action off.
#[must_use]
pub(crate) struct Alarm(Weak<Shared>, (Instant, u64));

impl Timer {
    pub(super) fn start() -> Result<Self> {
        threads::ensure_room()?;
        let build = || {
            ScheduledThreadPool::builder()
                .num_threads(1)
                .thread_name_pattern("leasehold-time")
                .on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled)
                .build()
        };
        // It panics if the room has been taken meanwhile.
        let thread = std::panic::catch_unwind(build)
            .map_err(|_| Error::unavailable("cannot start a thread for the timer"))?;
        thread.execute(threads::adopt);
        Ok(Self(Arc::new(Shared {
            thread: Arc::new(thread),
            alarms: Mutex::default(),
        })))
    }

    /// r2d2 needs a thread for its housekeeping, and shares this one.
    pub(crate) fn thread(&self) -> Arc<ScheduledThreadPool> {
        Arc::clone(&self.0.thread)
    }

    pub(crate) fn at(&self, time: Instant, action: impl FnOnce() + Send + 'static) -> Alarm {
        let mut alarms = self.0.alarms.lock();
        alarms.last_id += 1;
        let key = (time, alarms.last_id);
        alarms.actions.insert(key, Box::new(action));
        self.0.plan(&mut alarms);
        Alarm(Arc::downgrade(&self.0), key)
    }

    /// Runs an action that cannot be called off, after a short `delay`.
    pub(crate) fn after(&self, delay: Duration, action: impl FnOnce() + Send + 'static) {
        self.0.thread.execute_after(delay, action);
    }

    /// Repeats an action for as long as the timer lasts. It should hold its owner weakly.
    pub(crate) fn every(&self, interval: Duration, action: impl FnMut() + Send + 'static) {
        (self.0.thread).execute_with_fixed_delay(interval, interval, action);
    }
}

impl Shared {
    /// Makes sure that the thread wakes by the first alarm.
    fn plan(self: &Arc<Self>, alarms: &mut Alarms) {
        let (Some(&(first, _)), now) = (alarms.actions.keys().next(), Instant::now()) else {
            return;
        };
        let time = first.min(now + HORIZON);
        if alarms.wakes_at.is_none_or(|planned| time < planned) {
            alarms.wakes_at = Some(time);
            let shared = Arc::downgrade(self);
            let ring = move || drop(shared.upgrade().inspect(Self::ring));
            self.thread.execute_after(time - now, ring);
        }
    }

    fn ring(self: &Arc<Self>) {
        let (mut alarms, now) = (self.alarms.lock(), Instant::now());
        let later = alarms.actions.split_off(&(now, u64::MAX));
        let due = mem::replace(&mut alarms.actions, later);
        alarms.wakes_at.take_if(|planned| *planned <= now);
        self.plan(&mut alarms);
        drop(alarms);
        due.into_values().for_each(threads::shield);
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some(shared) = self.0.upgrade() {
            let _dropped_outside_the_mutex = shared.alarms.lock().actions.remove(&self.1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn alarms_ring_in_order_even_past_the_horizon_unless_they_are_dropped() -> Result<()> {
        let (timer, (tell, rung)) = (Timer::start()?, crossbeam_channel::unbounded());
        let start = Instant::now();
        let [_last, dropped, _first] = [6, 5, 1].map(|fifths| {
            let (tell, time) = (tell.clone(), start + HORIZON * fifths / 5);
            timer.at(time, move || {
                tell.send((fifths, Instant::now() >= time)).unwrap()
            })
        });
        drop((dropped, tell));
        assert_eq!(Vec::from_iter(rung), [(1, true), (6, true)]);
        Ok(())
    }
}
