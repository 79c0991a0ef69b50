//! Gathering the items that arrive while a lane is busy, so that one job handles them all.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Executor, Lane};

pub(crate) struct Batches<T>(Arc<Mutex<HashMap<Lane, Vec<T>>>>);

impl<T: Send + 'static> Batches<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::default())
    }

    /// Adds to the lane's batch. If there is none yet, a new job will call `work` with it.
    pub(crate) fn add(
        &self,
        executor: &Executor,
        lane: Lane,
        items: impl IntoIterator<Item = T>,
        work: impl FnOnce(Vec<T>) + Send + 'static,
    ) {
        let mut batches = self.0.lock();
        let has_job = batches.contains_key(&lane);
        batches.entry(lane).or_default().extend(items);
        drop(batches);
        if !has_job {
            let batches = Arc::clone(&self.0);
            executor.spawn(lane, move || {
                let batch = batches.lock().remove(&lane);
                work(batch.unwrap_or_default());
            });
        }
    }

    /// Lets a job that runs for long take what has arrived since it began.
    pub(crate) fn take(&self, lane: Lane) -> Vec<T> {
        (self.0.lock().get_mut(&lane)).map_or_else(Vec::new, std::mem::take)
    }
}
