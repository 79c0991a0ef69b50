//! The threads that do futures' I/O. A job has a thread only while it runs, and none while it sleeps.
//!
//! Each lane has threads of its own, so a server that hangs holds up no other server's jobs.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::slot::Woken;
use super::timer::{Alarm, Timer};
use crate::Result;
use crate::rt::{threads, wakers};

/// The most threads that a lane has.
const THREADS: usize = 12;

/// How many of them may be kept by their jobs for long. The rest are always soon free.
const KEPT: usize = 8;

/// An idle thread ends after this long.
const LINGER: Duration = Duration::from_secs(2);

/// How often the jobs that are waiting for a thread are asked whether they are late.
const SWEEP: Duration = Duration::from_millis(50);

pub(crate) trait Job: Send {
    /// Makes bounded requests. With `may_keep`, it may also use the thread to wait.
    fn run(&mut self, may_keep: bool) -> Progress;

    /// Gives its task an error, if having `waited` for a thread makes it late. It is run all the same.
    /// This is called under the crew's mutex, so it must not block or wake a job.
    fn fail_if_late(&mut self, waited: Duration) -> Option<Woken>;
}

pub(crate) enum Progress {
    /// Run it again when its waker is woken, or at this time.
    Sleep(Option<Instant>),
    Done,
}

#[derive(Default)]
pub(crate) struct Crew {
    state: Mutex<State>,
    timer: Timer,
    /// To the thread that calls tasks' wakers for threads that must not.
    ring: OnceLock<Sender<Woken>>,
}

#[derive(Default)]
struct State {
    numbers: u64,
    jobs: HashMap<u64, Stage>,
    lanes: HashMap<u64, Lane>,
    is_sweep_due: bool,
}

enum Stage {
    Ready(Box<dyn Job>, Instant),
    Running {
        was_woken: bool,
    },
    Asleep {
        job: Box<dyn Job>,
        _alarm: Option<Alarm>,
    },
}

/// The numbers of the jobs that wait for a thread, and since when.
///
/// A job that has been woken may have a lock in its hands, so it must not wait behind a burst of new
/// jobs. Nor may new jobs starve, so the two kinds take turns.
#[derive(Default)]
struct Ready {
    woken: BTreeSet<(Instant, u64)>,
    new: BTreeSet<(Instant, u64)>,
    is_turn_of_new: bool,
}

impl Ready {
    fn len(&self) -> usize {
        self.woken.len() + self.new.len()
    }

    fn pop(&mut self) -> Option<u64> {
        self.is_turn_of_new ^= true;
        let (first, second) = match self.is_turn_of_new {
            true => (&mut self.new, &mut self.woken),
            false => (&mut self.woken, &mut self.new),
        };
        Some(first.pop_first().or_else(|| second.pop_first())?.1)
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Woken,
    New,
}

#[derive(Default)]
struct Lane {
    ready: Ready,
    has_work: Arc<Condvar>,
    threads: usize,
    running: usize,
    /// How many of the running jobs may keep their threads.
    kept: usize,
}

impl Crew {
    /// Starts the two threads that last as long as the crew. Every other call needs them.
    pub(crate) fn start(&self) -> Result<()> {
        if self.ring.get().is_none() {
            self.timer.start()?;
            let (ring, woken) = crossbeam_channel::unbounded();
            threads::spawn("leasehold-ring", move || woken.iter().for_each(Woken::wake))?;
            // If another thread has got here first, this one ends at once.
            let _ = self.ring.set(ring);
        }
        Ok(())
    }

    /// Wakes a task from another thread, for a caller that must not run the user's code (invariant 7).
    pub(crate) fn wake_aside(&self, woken: Woken) {
        if let Some(ring) = self.ring.get().filter(|_| woken.0.is_some()) {
            let _ = ring.send(woken);
        }
    }

    /// Queues the job that `make` makes from its waker. That waker never blocks.
    pub(crate) fn add<J: Job + 'static>(
        self: &Arc<Self>,
        lane: u64,
        make: impl FnOnce(Waker) -> Result<J>,
    ) -> Result<()> {
        // The job can be woken while it is being made.
        let number = {
            let mut state = self.state.lock();
            state.numbers += 1;
            let number = state.numbers;
            state
                .jobs
                .insert(number, Stage::Running { was_woken: false });
            number
        };
        let made = make(self.waker(lane, number));
        let mut state = self.state.lock();
        let kind = match state.jobs.remove(&number) {
            Some(Stage::Running { was_woken: true }) => Kind::Woken,
            _ => Kind::New,
        };
        self.enqueue(&mut state, (lane, number), kind, Box::new(made?));
        Ok(())
    }

    /// Has the timer's thread call `action`, which must not block.
    pub(crate) fn at(&self, time: Instant, action: impl Fn() + Send + Sync + 'static) -> Alarm {
        self.timer.set(time, wakers::calling(action))
    }

    /// The same, at once.
    pub(crate) fn soon(&self, action: impl Fn() + Send + Sync + 'static) {
        (self.timer).set_for_good(Instant::now(), wakers::calling(action));
    }

    fn waker(self: &Arc<Self>, lane: u64, number: u64) -> Waker {
        let crew = Arc::downgrade(self);
        wakers::calling(move || drop(crew.upgrade().inspect(|crew| crew.wake(lane, number))))
    }

    fn wake(self: &Arc<Self>, lane: u64, number: u64) {
        let mut state = self.state.lock();
        let stage = match state.jobs.remove(&number) {
            Some(Stage::Asleep { job, .. }) => {
                return self.enqueue(&mut state, (lane, number), Kind::Woken, job);
            }
            Some(Stage::Running { .. }) => Stage::Running { was_woken: true },
            Some(ready @ Stage::Ready(_, since)) => {
                let Ready { woken, new, .. } = &mut state.lanes.entry(lane).or_default().ready;
                woken.extend(new.take(&(since, number)));
                ready
            }
            None => return,
        };
        state.jobs.insert(number, stage);
    }

    fn enqueue(
        self: &Arc<Self>,
        state: &mut State,
        (id, number): (u64, u64),
        kind: Kind,
        job: Box<dyn Job>,
    ) {
        let now = Instant::now();
        state.jobs.insert(number, Stage::Ready(job, now));
        let lane = state.lanes.entry(id).or_default();
        match kind {
            Kind::Woken => lane.ready.woken.insert((now, number)),
            Kind::New => lane.ready.new.insert((now, number)),
        };
        lane.has_work.notify_one();
        self.staff(id, lane);
        self.plan_sweep(state);
    }

    /// Starts a thread if the lane needs one. If that fails, each sweep tries again.
    fn staff(self: &Arc<Self>, id: u64, lane: &mut Lane) {
        if lane.threads < THREADS.min(lane.running + lane.ready.len()) {
            let crew = Arc::clone(self);
            let started = threads::spawn("leasehold-task", move || crew.work(id));
            lane.threads += usize::from(started.is_ok());
        }
    }

    fn plan_sweep(self: &Arc<Self>, state: &mut State) {
        if !std::mem::replace(&mut state.is_sweep_due, true) {
            let crew = Arc::downgrade(self);
            let sweep = move || drop(Weak::upgrade(&crew).inspect(Self::sweep));
            (self.timer).set_for_good(Instant::now() + SWEEP, wakers::calling(sweep));
        }
    }

    fn sweep(self: &Arc<Self>) {
        let (mut state, mut late) = (self.state.lock(), Vec::new());
        let (State { jobs, lanes, .. }, now) = (&mut *state, Instant::now());
        for (id, lane) in lanes {
            self.staff(*id, lane);
            for (since, number) in lane.ready.woken.iter().chain(&lane.ready.new) {
                if let Some(Stage::Ready(job, _)) = jobs.get_mut(number) {
                    late.extend(job.fail_if_late(now - *since));
                }
            }
        }
        state.is_sweep_due = false;
        if state.lanes.values().any(|lane| lane.ready.len() > 0) {
            self.plan_sweep(&mut state);
        }
        drop(state);
        late.into_iter().for_each(|woken| self.wake_aside(woken));
    }

    fn work(self: Arc<Self>, id: u64) {
        let (mut state, mut idle_since) = (self.state.lock(), Instant::now());
        loop {
            let lane = state.lanes.entry(id).or_default();
            if let Some(number) = lane.ready.pop() {
                self.run(&mut state, id, number);
                idle_since = Instant::now();
            } else if idle_since.elapsed() < LINGER {
                Arc::clone(&lane.has_work).wait_until(&mut state, idle_since + LINGER);
            } else {
                lane.threads -= 1;
                if lane.threads == 0 {
                    state.lanes.remove(&id);
                }
                return;
            }
        }
    }

    fn run(self: &Arc<Self>, state: &mut MutexGuard<'_, State>, id: u64, number: u64) {
        let running = Stage::Running { was_woken: false };
        let Some(Stage::Ready(mut job, _)) = state.jobs.insert(number, running) else {
            unreachable!("only a job that is ready is in its lane's queue");
        };
        let lane = state.lanes.entry(id).or_default();
        let keeps = usize::from(lane.kept < KEPT);
        (lane.running, lane.kept) = (lane.running + 1, lane.kept + keeps);
        // A job that is done is dropped outside the mutex, as that can wake others.
        let asleep = MutexGuard::unlocked(state, || match job.run(keeps == 1) {
            Progress::Sleep(until) => Some((job, until)),
            Progress::Done => {
                drop(job);
                None
            }
        });
        let lane = state.lanes.entry(id).or_default();
        (lane.running, lane.kept) = (lane.running - 1, lane.kept - keeps);
        match (state.jobs.remove(&number), asleep) {
            (_, None) => {}
            (Some(Stage::Running { was_woken: true }), Some((job, _))) => {
                self.enqueue(state, (id, number), Kind::Woken, job);
            }
            (_, Some((job, until))) => {
                let _alarm = until.map(|at| self.timer.set(at, self.waker(id, number)));
                state.jobs.insert(number, Stage::Asleep { job, _alarm });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Unrun;

    impl Job for Unrun {
        fn run(&mut self, _: bool) -> Progress {
            Progress::Done
        }

        fn fail_if_late(&mut self, _: Duration) -> Option<Woken> {
            None
        }
    }

    #[test]
    fn a_job_that_is_woken_while_it_is_made_counts_as_woken() -> Result<()> {
        let crew = Arc::new(Crew::default());
        // A lane that counts as full starts no thread.
        crew.state.lock().lanes.entry(0).or_default().threads = THREADS;
        crew.add(0, |_| Ok(Unrun))?;
        crew.add(0, |waker| {
            waker.wake();
            Ok(Unrun)
        })?;
        let ready = &crew.state.lock().lanes[&0].ready;
        assert_eq!((ready.new.len(), ready.woken.len()), (1, 1));
        Ok(())
    }

    #[test]
    fn new_jobs_and_woken_ones_take_turns() {
        let (mut ready, now) = (Ready::default(), Instant::now());
        ready.new.extend([1, 2].map(|number| (now, number)));
        ready.woken.extend([3, 4, 5, 6].map(|number| (now, number)));
        assert!(std::iter::from_fn(|| ready.pop()).eq([1, 3, 2, 4, 5, 6]));
    }
}
