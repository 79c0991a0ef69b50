//! Having the store watch held keys, so that a holder soon learns if its key is removed.

use std::collections::{HashMap, VecDeque};
use std::task::Waker;
use std::time::Duration;

use super::tenure::{Tenure, TenureId};
use crate::backend::Backend;
use crate::rt::clock::Moment;

/// A shorter hold is not watched, and so costs no request.
const WATCH_AFTER: Duration = Duration::from_millis(300);

/// Watches that are due within this time of each other begin together.
const BATCHING: Duration = Duration::from_millis(50);

/// Each renewal of a watched key costs one more command, so only this many are watched.
const MOST_WATCHED: usize = 1000;

pub(super) struct KeyWatches {
    /// Gives the waker that has a tenure renewed at once. The renewal decides whether it is lost.
    alarm: Box<dyn Fn(TenureId) -> Waker + Send>,
    young: VecDeque<(Moment, TenureId)>,
    /// The watched tenures, and the lane that each key had when its watch began.
    lanes: HashMap<TenureId, u64>,
}

impl KeyWatches {
    pub(super) fn new(alarm: impl Fn(TenureId) -> Waker + Send + 'static) -> Self {
        Self {
            alarm: Box::new(alarm),
            young: VecDeque::new(),
            lanes: HashMap::new(),
        }
    }

    pub(super) fn expect(&mut self, tenure: &Tenure) {
        if self.lanes.len() < MOST_WATCHED {
            self.young
                .push_back((tenure.granted + WATCH_AFTER, tenure.id));
        }
    }

    pub(super) fn next_timer(&self) -> Option<Moment> {
        self.young.front().map(|(due, _)| *due + BATCHING)
    }

    /// The next tenure that has become old enough to watch. It may have ended since.
    pub(super) fn pop_due(&mut self, now: Moment) -> Option<TenureId> {
        self.young
            .pop_front_if(|(due, _)| *due <= now)
            .map(|(_, id)| id)
    }

    /// Watches a tenure if it is old enough and there is room, or moves its watch to its new server.
    pub(super) fn watch(&mut self, store: &dyn Backend, tenure: &Tenure) {
        let lane = || store.lane_of(&tenure.claim);
        let is_needed = match self.lanes.get(&tenure.id) {
            Some(watched) => *watched != lane(),
            None => self.lanes.len() < MOST_WATCHED && tenure.granted.elapsed() >= WATCH_AFTER,
        };
        if is_needed {
            let lane = lane();
            if let Some(watch) = store.watch(&tenure.claim, (self.alarm)(tenure.id)) {
                tenure.keep_watch(watch);
                self.lanes.insert(tenure.id, lane);
            }
        }
    }

    pub(super) fn forget(&mut self, id: TenureId) {
        self.lanes.remove(&id);
    }
}
