//! Blocking work on behalf of a future. It has a thread while it runs, and none while it sleeps.

use std::mem;
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::executor::{Job, Lane};
use super::promise::Woken;
use super::timer::Alarm;
use super::{Runtime, wakers};
use crate::Result;

pub(crate) trait Work: Send {
    /// Makes bounded requests. With `may_wait`, it may also use the thread to wait.
    fn run(&mut self, may_wait: bool) -> Progress;

    /// Gives its future an error, if having `waited` for a thread makes it late. It is run all the same.
    /// This must not block or wake the work.
    fn fail_if_late(&mut self, waited: Duration) -> Option<Woken>;
}

pub(crate) enum Progress {
    /// Run it again when its waker is woken, or at this time.
    Sleep(Option<Instant>),
    Done,
}

/// The work holds its own waker, which keeps the task alive until it is done.
struct Task {
    runtime: Weak<Runtime>,
    server: u64,
    stage: Mutex<Stage>,
}

enum Stage {
    Queued(Box<dyn Work>, Instant, Urgency),
    Running(Urgency),
    Asleep(Box<dyn Work>, #[expect(dead_code)] Option<Alarm>),
    Done,
}

/// Work that has been woken may have a lock in its hands, and so is urgent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Urgency {
    NotWoken,
    Woken,
}

/// Queues the work that `make` makes from its waker. That waker never blocks.
pub(crate) fn spawn<W: Work + 'static>(
    runtime: &Arc<Runtime>,
    server: u64,
    make: impl FnOnce(Waker) -> Result<W>,
) -> Result<()> {
    // The work can be woken while it is being made.
    let task = Arc::new(Task {
        runtime: Arc::downgrade(runtime),
        server,
        stage: Mutex::new(Stage::Running(Urgency::NotWoken)),
    });
    let work = Box::new(make(Arc::clone(&task).into())?);
    task.change(|stage| match stage {
        Stage::Running(urgency) => task.queue(work, Instant::now(), urgency),
        other => other,
    });
    Ok(())
}

impl Task {
    fn change(&self, change: impl FnOnce(Stage) -> Stage) {
        let mut stage = self.stage.lock();
        *stage = change(mem::replace(&mut *stage, Stage::Done));
    }

    fn queue(self: &Arc<Self>, work: Box<dyn Work>, since: Instant, urgency: Urgency) -> Stage {
        let (runner, checker) = (Arc::clone(self), Arc::clone(self));
        if let Some(runtime) = self.runtime.upgrade() {
            runtime.executor.submit(Job {
                is_urgent: urgency == Urgency::Woken,
                reminder: Some(wakers::calling(move || checker.fail_if_late())),
                ..Job::new(Lane::Steps(self.server), move || runner.run())
            });
        }
        Stage::Queued(work, since, urgency)
    }

    fn fail_if_late(&self) {
        if let Stage::Queued(work, since, _) = &mut *self.stage.lock()
            && let Some(woken) = work.fail_if_late(since.elapsed())
            && let Some(runtime) = self.runtime.upgrade()
        {
            runtime.task_wakers.wake(woken);
        }
    }

    fn run(self: Arc<Self>) {
        let mut taken = None;
        self.change(|stage| match stage {
            Stage::Queued(work, ..) => {
                taken = Some(work);
                Stage::Running(Urgency::NotWoken)
            }
            other => other,
        });
        let (Some(mut work), Some(runtime)) = (taken, self.runtime.upgrade()) else {
            return;
        };
        let lane = Lane::LongSteps(self.server);
        // Work that is done is dropped outside the mutex, as that can wake it.
        let Progress::Sleep(until) = runtime.executor.run_in(lane, |may_wait| work.run(may_wait))
        else {
            return self.change(|_| Stage::Done);
        };
        self.change(|stage| match stage {
            Stage::Running(Urgency::Woken) => self.queue(work, Instant::now(), Urgency::Woken),
            _ => {
                let task = Arc::clone(&self);
                Stage::Asleep(work, until.map(|at| runtime.timer.at(at, || task.wake())))
            }
        });
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.change(|stage| match stage {
            Stage::Asleep(work, _) => self.queue(work, Instant::now(), Urgency::Woken),
            // It is now queued twice, and the later job finds nothing to do.
            Stage::Queued(work, since, Urgency::NotWoken) => {
                self.queue(work, since, Urgency::Woken)
            }
            Stage::Running(_) => Stage::Running(Urgency::Woken),
            other => other,
        });
    }
}

#[cfg(test)]
mod tests {
    use crossbeam_channel::{Sender, unbounded};

    use super::*;

    struct Named(&'static str, Sender<&'static str>);

    impl Work for Named {
        fn run(&mut self, _: bool) -> Progress {
            self.1.send(self.0).unwrap();
            Progress::Done
        }

        fn fail_if_late(&mut self, _: Duration) -> Option<Woken> {
            None
        }
    }

    #[test]
    fn work_that_is_woken_while_it_is_made_or_queued_is_urgent() -> Result<()> {
        let (runtime, (tell, order)) = (Runtime::start(None)?, unbounded());
        let (unblock, blocked) = unbounded();
        for _ in 0..Lane::Steps(0).width() {
            let blocked = blocked.clone();
            (runtime.executor).spawn(Lane::Steps(0), move || _ = blocked.recv());
        }
        let mut last = Waker::noop().clone();
        for name in ["new", "newer", "newest", "made", "queued"] {
            spawn(&runtime, 0, |waker| {
                (name == "made").then(|| waker.wake_by_ref());
                last = waker;
                Ok(Named(name, tell.clone()))
            })?;
        }
        last.wake();
        unblock.send(()).unwrap();
        drop(tell);
        assert_eq!(
            Vec::from_iter(order),
            ["new", "made", "newer", "queued", "newest"]
        );
        Ok(())
    }
}
