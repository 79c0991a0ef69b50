//! Counting what a shutdown has to wait for: acquires, grants and unfinished releases.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct Activity {
    count: Mutex<usize>,
    idle: Condvar,
}

/// Counts as activity until dropped.
pub(crate) struct Active(Arc<Activity>);

impl Activity {
    pub(super) fn begin(self: &Arc<Self>) -> Active {
        *self.count.lock() += 1;
        Active(Arc::clone(self))
    }

    pub(super) fn wait_until_idle(&self, deadline: Option<Instant>) {
        let mut count = self.count.lock();
        match deadline {
            Some(deadline) => drop(self.idle.wait_while_until(
                &mut count,
                |count| *count > 0,
                deadline,
            )),
            None => self.idle.wait_while(&mut count, |count| *count > 0),
        }
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        let mut count = self.0.count.lock();
        *count -= 1;
        if *count == 0 {
            self.0.idle.notify_all();
        }
    }
}
