//! The releases that a drop has sent and the store has yet to answer. An acquire that finds its name
//! taken looks here, as it may have overtaken one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;

use crate::base::Name;

/// A name's digest, and a number that rises.
type Id = (u64, u64);

#[derive(Default)]
pub(crate) struct Unanswered(Mutex<Releases>);

#[derive(Default)]
struct Releases {
    numbers: u64,
    /// Each release, and who waits for its answer.
    releases: BTreeMap<Id, Vec<Waker>>,
}

/// Counts as an unanswered release until it is dropped.
pub(super) struct Entry(Arc<Unanswered>, Id);

/// The releases of one name that were unanswered at some moment.
#[derive(Clone, Copy)]
pub(crate) struct PostedReleases(Id);

impl Unanswered {
    pub(super) fn add(self: &Arc<Self>, name: &Name) -> Entry {
        let mut state = self.0.lock();
        state.numbers += 1;
        let id = (name.digest(), state.numbers);
        state.releases.insert(id, Vec::new());
        Entry(Arc::clone(self), id)
    }

    pub(crate) fn of(&self, name: &Name) -> Option<PostedReleases> {
        let all = (name.digest(), 0)..=(name.digest(), u64::MAX);
        let releases = &self.0.lock().releases;
        releases
            .range(all)
            .next_back()
            .map(|(id, _)| PostedReleases(*id))
    }

    /// Whether any of those releases is still unanswered. If so, `waker` is woken when one is answered
    /// or given up.
    pub(crate) fn subscribe(&self, PostedReleases(last): PostedReleases, waker: &Waker) -> bool {
        let releases = &mut self.0.lock().releases;
        let first = releases.range_mut((last.0, 0)..=last).next();
        first
            .map(|(_, wakers)| wakers.push(waker.clone()))
            .is_some()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let wakers = self.0.0.lock().releases.remove(&self.1);
        wakers.into_iter().flatten().for_each(Waker::wake);
    }
}
