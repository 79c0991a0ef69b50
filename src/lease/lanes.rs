//! Background threads that start when there is work for them, one per lane.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::rt::{channels, threads};
use crate::{Error, Result};

/// Both ends of one thread's queue. The receiver tells one thread from another.
type Queue<T> = (Sender<T>, Receiver<T>);

pub(super) struct Lanes<T> {
    thread_name: &'static str,
    /// How long an idle thread waits for more before it gives its lane up.
    linger: Duration,
    open: Arc<Mutex<HashMap<u64, Queue<T>>>>,
    /// A thread that never ends. It serves one lane, and also any for which none can be started.
    standing: Option<Queue<T>>,
}

impl<T: Send + 'static> Lanes<T> {
    pub(super) fn new(thread_name: &'static str, linger: Duration) -> Self {
        Self {
            thread_name,
            linger,
            open: Arc::default(),
            standing: None,
        }
    }

    /// Starts a thread now, so that no later job fails for want of one.
    pub(super) fn with_standing_thread(
        mut self,
        work: impl Fn(T, &Receiver<T>) + Send + 'static,
    ) -> Result<Self> {
        self.standing = Some(self.start(work)?);
        Ok(self)
    }

    /// Queues `job`. A lane's new thread calls `work` with a job and the receiver of any more. If no
    /// thread can be started, the job comes back.
    pub(super) fn push(
        &self,
        lane: u64,
        job: T,
        work: impl Fn(T, &Receiver<T>) + Send + 'static,
    ) -> Result<(), (T, Error)> {
        let mut open = self.open.lock();
        if !open.contains_key(&lane) {
            let is_idle = |(_, jobs): &&Queue<T>| !open.values().any(|it| it.1.same_channel(jobs));
            let idle = self.standing.as_ref().filter(is_idle).cloned();
            match idle.map_or_else(|| self.start(work), Ok) {
                Ok(queue) => drop(open.insert(lane, queue)),
                Err(error) if self.standing.is_none() => return Err((job, error)),
                Err(_) => {}
            }
        }
        if let Some((sender, _)) = open.get(&lane).or(self.standing.as_ref()) {
            let _ = sender.send(job);
        }
        Ok(())
    }

    fn start(&self, work: impl Fn(T, &Receiver<T>) + Send + 'static) -> Result<Queue<T>> {
        let queue = crossbeam_channel::unbounded();
        let (jobs, lanes, linger) = (queue.1.clone(), Arc::downgrade(&self.open), self.linger);
        threads::spawn(self.thread_name, move || {
            // This ends with the last sender, which for all but the standing thread is its lane's.
            for first in &jobs {
                work(first, &jobs);
                while let Ok(job) = channels::receive(&jobs, Instant::now() + linger) {
                    work(job, &jobs);
                }
                if let Some(lanes) = lanes.upgrade() {
                    // Jobs are sent under this mutex, so a lane never has two threads at work.
                    (lanes.lock()).retain(|_, it| !(it.1.same_channel(&jobs) && jobs.is_empty()));
                }
            }
        })?;
        Ok(queue)
    }
}
