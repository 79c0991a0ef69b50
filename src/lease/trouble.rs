//! Logging a run of failures as two lines: one when it begins, and one when it ends.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::Error;
use crate::base::Name;
use crate::rt::report::Reporter;

/// The runs of failures of one kind of request, by lane.
pub(super) struct Troubles {
    /// The kind of request, such as "renewal".
    what: &'static str,
    reporter: Arc<Reporter>,
    by_lane: Mutex<HashMap<u64, Weak<Run>>>,
}

/// A run lasts for as long as any request that failed in it is being retried.
struct Run;

/// A failed request's part in a run. Drop it if the request is given up, which has its own line.
pub(super) struct Trouble(Arc<Run>);

impl Troubles {
    pub(super) fn new(what: &'static str, reporter: &Arc<Reporter>) -> Self {
        Self {
            what,
            reporter: Arc::clone(reporter),
            by_lane: Mutex::default(),
        }
    }

    /// Notes a request's first failure, and warns if it begins a run.
    pub(super) fn begin(&self, lane: u64, name: &Name, error: &Error) -> Trouble {
        let mut by_lane = self.by_lane.lock();
        if let Some(run) = by_lane.get(&lane).and_then(Weak::upgrade) {
            return Trouble(run);
        }
        let run = Arc::new(Run);
        by_lane.retain(|_, run| run.strong_count() > 0);
        by_lane.insert(lane, Arc::downgrade(&run));
        drop(by_lane);
        let (name, what) = (name.as_str(), self.what);
        self.reporter.warn(format_args!(
            "lock {name:?}: a {what} failed and will be retried: {error}"
        ));
        Trouble(run)
    }

    /// Notes that the request has been answered, and says so if that ends its run.
    pub(super) fn end(&self, trouble: Trouble, name: &Name) {
        if Arc::into_inner(trouble.0).is_some() {
            let (name, what) = (name.as_str(), self.what);
            self.reporter
                .warn(format_args!("lock {name:?}: {what}s work again"));
        }
    }
}
