//! Background threads that start when there is work for them, one per lane.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

thread_local! {
    static IS_VITAL: Cell<bool> = const { Cell::new(false) };
}

/// Whether locks depend on the calling thread, which must then run no user code (invariant 7).
pub(super) fn on_vital_thread() -> bool {
    IS_VITAL.get()
}

pub(super) fn spawn_vital(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = thread::Builder::new().name(name.into()).spawn(|| {
        IS_VITAL.set(true);
        run();
    });
    thread.map(drop)
}

pub(super) struct Lanes<T> {
    thread_name: &'static str,
    /// How long an idle thread waits for more before it ends.
    linger: Duration,
    open: Arc<Mutex<HashMap<u64, Sender<T>>>>,
}

impl<T: Send + 'static> Lanes<T> {
    pub(super) fn new(thread_name: &'static str, linger: Duration) -> Self {
        Self {
            thread_name,
            linger,
            open: Arc::default(),
        }
    }

    /// Queues `job`, or gives it back if no thread can be started. A lane's new thread calls `work`
    /// with a job and the receiver of any more.
    pub(super) fn push(
        &self,
        lane: u64,
        mut job: T,
        work: impl Fn(T, &Receiver<T>) + Send + 'static,
    ) -> Result<(), T> {
        let mut open = self.open.lock();
        if let Some(sender) = open.get(&lane) {
            match sender.send(job) {
                Ok(()) => return Ok(()),
                // The thread panicked in a user's store or observer.
                Err(unsent) => job = unsent.0,
            }
        }
        let (sender, jobs) = crossbeam_channel::unbounded();
        let (lanes, linger) = (Arc::downgrade(&self.open), self.linger);
        let run = move || {
            loop {
                while let Ok(job) = jobs.recv_timeout(linger) {
                    work(job, &jobs);
                }
                // Jobs are sent under this mutex, so none can be left behind.
                let lanes = lanes.upgrade();
                let mut open = lanes.as_ref().map(|open| open.lock());
                if jobs.is_empty() {
                    open.as_mut().map(|open| open.remove(&lane));
                    return;
                }
            }
        };
        if spawn_vital(self.thread_name, run).is_err() {
            return Err(job);
        }
        let sent = sender.send(job).map_err(|unsent| unsent.0);
        open.insert(lane, sender);
        sent
    }

    pub(super) fn backlog(&self, lane: u64) -> usize {
        self.open.lock().get(&lane).map_or(0, Sender::len)
    }
}
