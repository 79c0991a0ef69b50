//! Running jobs that may block, on threads that start when they are needed and end when they are idle.
//!
//! Each job belongs to a [`Lane`], which limits how many like it run at once. Lanes share the threads.

mod batches;
mod lane;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::promise::{Promise, Woken};
use super::threads;
use super::timer::Timer;
use crate::Result;

pub(crate) use batches::Batches;
pub(crate) use lane::Lane;

/// How often a job that waits is reminded of it, and a thread that could not start is tried again.
const SWEEP: Duration = Duration::from_millis(50);

/// The threads that went idle last take turns, up to this many, and any others are left to end. So jobs
/// that repeat, and only now and then overlap, start no threads.
const IN_ROTATION: usize = 8;

/// Its threads end when it is dropped, once the jobs that it has been given are done.
pub(crate) struct Executor(Arc<Shared>);

struct Shared {
    thread_name: &'static str,
    linger: Duration,
    timer: Timer,
    state: Mutex<Workload>,
}

#[derive(Default)]
struct Workload {
    lanes: HashMap<Lane, Queue>,
    /// The jobs that their lanes have let in, and that have no thread yet.
    admitted: VecDeque<Job>,
    /// Where each idle thread waits for a job. The last has been idle for the least time.
    idle: Vec<Promise<Job>>,
    is_sweep_due: bool,
    is_closed: bool,
}

pub(super) struct Job {
    pub(super) lane: Lane,
    pub(super) run: Box<dyn FnOnce() + Send>,
    /// It must not wait behind a burst of other jobs. Nor may those starve, so the two kinds take turns.
    pub(super) is_urgent: bool,
    /// The timer wakes this now and then, for as long as the job waits for a thread.
    pub(super) reminder: Option<Waker>,
}

/// One lane's jobs. Some wait only while the lane is full.
#[derive(Default)]
struct Queue {
    running: usize,
    urgent: VecDeque<Job>,
    ordinary: VecDeque<Job>,
    is_urgent_next: bool,
}

impl Job {
    pub(super) fn new(lane: Lane, run: impl FnOnce() + Send + 'static) -> Self {
        Self {
            lane,
            run: Box::new(run),
            is_urgent: false,
            reminder: None,
        }
    }
}

impl Executor {
    pub(crate) fn new(thread_name: &'static str, linger: Duration, timer: &Timer) -> Self {
        Self(Arc::new(Shared {
            thread_name,
            linger,
            timer: timer.clone(),
            state: Mutex::default(),
        }))
    }

    /// Starts a thread that never idles out, so that jobs run even if no other can be started.
    pub(crate) fn with_standing_thread(self) -> Result<Self> {
        let thread = self.0.start_thread(None)?;
        self.0.state.lock().idle.push(thread);
        Ok(self)
    }

    /// Runs the job once its lane has room and a thread can be had. This never blocks.
    pub(crate) fn spawn(&self, lane: Lane, job: impl FnOnce() + Send + 'static) {
        self.submit(Job::new(lane, job));
    }

    pub(super) fn submit(&self, job: Job) {
        let mut state = self.0.state.lock();
        let wants_reminders = job.reminder.is_some();
        if !state.enqueue(job) && wants_reminders {
            self.0.plan_sweep(&mut state);
        }
        self.0.dispatch(state);
    }

    /// Like [`spawn`](Self::spawn), but runs none of the jobs unless each can have a thread of its own.
    pub(crate) fn try_spawn<F: FnOnce() + Send + 'static>(
        &self,
        jobs: impl IntoIterator<Item = (Lane, F)>,
    ) -> Result<()> {
        let jobs = Vec::from_iter(jobs);
        let mut state = self.0.state.lock();
        self.0.staff(&mut state, jobs.len())?;
        for (lane, job) in jobs {
            state.enqueue(Job::new(lane, job));
        }
        self.0.dispatch(state);
        Ok(())
    }

    pub(crate) fn is_full(&self, lane: Lane) -> bool {
        let lanes = &self.0.state.lock().lanes;
        lanes
            .get(&lane)
            .is_some_and(|it| it.running >= lane.width())
    }

    /// Runs `work` on this thread, and tells it whether `lane` had room. If so, it counts as a job there.
    #[cfg(feature = "async")]
    pub(super) fn run_in<T>(&self, lane: Lane, work: impl FnOnce(bool) -> T) -> T {
        let has_room = self.0.state.lock().enter(lane);
        let result = work(has_room);
        if has_room {
            self.0.state.lock().leave(lane);
        }
        result
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.is_closed = true;
        state.idle.drain(..).for_each(|it| it.close().wake());
    }
}

impl Workload {
    /// Counts one more job as running, if its lane has room.
    fn enter(&mut self, lane: Lane) -> bool {
        let queue = self.lanes.entry(lane).or_default();
        let has_room = queue.running < lane.width();
        queue.running += usize::from(has_room);
        has_room
    }

    /// Says whether the job's lane has let it in at once.
    fn enqueue(&mut self, job: Job) -> bool {
        let has_room = self.enter(job.lane);
        match self.lanes.get_mut(&job.lane).filter(|_| !has_room) {
            Some(queue) if job.is_urgent => queue.urgent.push_back(job),
            Some(queue) => queue.ordinary.push_back(job),
            None => self.admitted.push_back(job),
        }
        has_room
    }

    /// Notes that a job has ended, and lets the lane's next one in.
    fn leave(&mut self, lane: Lane) {
        let queue = self.lanes.entry(lane).or_default();
        let (first, second) = match queue.is_urgent_next {
            true => (&mut queue.urgent, &mut queue.ordinary),
            false => (&mut queue.ordinary, &mut queue.urgent),
        };
        queue.is_urgent_next ^= true;
        match first.pop_front().or_else(|| second.pop_front()) {
            Some(next) => self.admitted.push_back(next),
            None if queue.running > 1 => queue.running -= 1,
            None => drop(self.lanes.remove(&lane)),
        }
    }
}

impl Shared {
    /// Starts threads until there is one for each admitted job, and for `more`.
    fn staff(self: &Arc<Self>, state: &mut Workload, more: usize) -> Result<()> {
        while state.idle.len() < state.admitted.len() + more {
            state.idle.push(self.start_thread(Some(self.linger))?);
        }
        Ok(())
    }

    /// Gives the admitted jobs to threads, and wakes those once the mutex is free.
    fn dispatch(self: &Arc<Self>, mut state: MutexGuard<'_, Workload>) {
        if self.staff(&mut state, 0).is_err() {
            self.plan_sweep(&mut state);
        }
        let mut woken = Vec::new();
        while !state.idle.is_empty()
            && let Some(job) = state.admitted.pop_front()
        {
            let index = state.idle.len().saturating_sub(IN_ROTATION);
            woken.push(state.idle.remove(index).fill(job));
        }
        drop(state);
        woken.into_iter().for_each(Woken::wake);
    }

    fn plan_sweep(self: &Arc<Self>, state: &mut Workload) {
        if !std::mem::replace(&mut state.is_sweep_due, true) {
            let shared = Arc::downgrade(self);
            (self.timer).after(SWEEP, move || drop(shared.upgrade().inspect(Self::sweep)));
        }
    }

    fn sweep(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let queued = (state.lanes.values()).flat_map(|it| it.urgent.iter().chain(&it.ordinary));
        let waiting = queued.chain(&state.admitted);
        let reminders = Vec::from_iter(waiting.filter_map(|job| job.reminder.clone()));
        state.is_sweep_due = false;
        if !reminders.is_empty() {
            self.plan_sweep(&mut state);
        }
        self.dispatch(state);
        reminders.into_iter().for_each(Waker::wake);
    }

    /// Gives the promise on which the new thread waits for its first job.
    fn start_thread(self: &Arc<Self>, linger: Option<Duration>) -> Result<Promise<Job>> {
        let (shared, first) = (Arc::clone(self), Promise::new());
        let its_own = first.clone();
        threads::spawn(self.thread_name, move || shared.work(its_own, linger))?;
        Ok(first)
    }

    fn work(self: &Arc<Self>, mut next: Promise<Job>, linger: Option<Duration>) {
        loop {
            let job = next.wait(linger.map(|it| Instant::now() + it)).take();
            // A job can come until the thread has left the list.
            let Some(Job { lane, run, .. }) = job.or_else(|| {
                self.state.lock().idle.retain(|it| !it.is(&next));
                next.take()
            }) else {
                return;
            };
            threads::shield(run);
            next = Promise::new();
            let mut state = self.state.lock();
            state.leave(lane);
            if state.is_closed && state.admitted.is_empty() {
                return;
            }
            state.idle.push(next.clone());
            self.dispatch(state);
        }
    }
}
