//! One loop for many schedules.

use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::running::LONGEST_SLEEP;
use super::{Period, Schedule};
use crate::acquire::Patience;
use crate::backend::Caller;
use crate::rt::promise::Subscription;
use crate::rt::wakers;
use crate::{Guard, Result};

/// Runs many schedules on a few of your threads. An idle schedule costs one request a minute.
///
/// ```
/// use std::time::Duration;
///
/// let (client, stop) = (leasehold::Client::in_memory(), leasehold::Cancel::new());
/// let mut scheduler = leasehold::Scheduler::new();
/// for shop in 0..1000 {
///     let hourly = client.schedule(format!("restock:{shop}")).every(Duration::from_secs(3600));
///     scheduler.add(hourly.cancel_on(&stop), |_period, _guard| {
///         stop.cancel();
///         Ok::<_, std::io::Error>(())
///     });
/// }
/// // Up to four jobs run at once.
/// std::thread::scope(|scope| {
///     let threads = [(); 4].map(|()| scope.spawn(|| scheduler.run()));
///     threads.into_iter().try_for_each(|thread| thread.join().unwrap())
/// })?;
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Default)]
#[must_use = "nothing runs until `run` is called"]
pub struct Scheduler<'a> {
    jobs: Vec<(Schedule, Mutex<Job<'a>>)>,
    agenda: Arc<Agenda>,
}

type Work<'a> = Box<dyn FnMut(&Period, &Guard) -> Result<(), String> + Send + 'a>;

struct Job<'a> {
    work: Work<'a>,
    was_down: bool,
    /// What makes the job look again before its time.
    alarms: Vec<Option<Subscription>>,
}

#[derive(Default)]
struct Agenda {
    /// One for each job.
    states: Mutex<Vec<JobStatus>>,
    changed: Condvar,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum JobStatus {
    Until(Instant),
    Taken,
    /// An alarm came while a thread had the job.
    TakenAndWoken,
    Ended,
}

impl<'a> Scheduler<'a> {
    /// Makes one that has no jobs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a job, which runs as it would under [`Schedule::run`].
    pub fn add<E: Display>(
        &mut self,
        schedule: Schedule,
        mut job: impl FnMut(&Period, &Guard) -> Result<(), E> + Send + 'a,
    ) {
        let job = Job {
            work: Box::new(move |period, guard| job(period, guard).map_err(|it| it.to_string())),
            was_down: false,
            alarms: Vec::new(),
        };
        self.jobs.push((schedule, Mutex::new(job)));
        self.agenda
            .states
            .lock()
            .push(JobStatus::Until(Instant::now()));
    }

    /// Runs jobs on this thread, one at a time, until each schedule is cancelled or its client is shut
    /// down. Call it on as many threads as jobs should run at once: a due job waits for a free thread.
    ///
    /// # Errors
    /// A bad setting of any schedule, before any job runs. Later errors are logged and stop no schedule.
    pub fn run(&self) -> Result<()> {
        for (schedule, _) in &self.jobs {
            schedule.rules(false).and(schedule.ledger())?;
        }
        while let Some(index) = self.agenda.take() {
            let next = self.round(index);
            self.agenda.update(index, |state| match (state, next) {
                (_, None) => JobStatus::Ended,
                (JobStatus::Taken, Some(next)) => JobStatus::Until(next),
                _ => JobStatus::Until(Instant::now()),
            });
        }
        Ok(())
    }

    /// Says when the job should next look, unless it has ended.
    fn round(&self, index: usize) -> Option<Instant> {
        let ((schedule, job), agenda) = (&self.jobs[index], Arc::clone(&self.agenda));
        let (job, wait) = (&mut *job.lock(), schedule.target.wait(Patience::Forever));
        let wake = wakers::calling(move || {
            agenda.update(index, |state| match state {
                JobStatus::Until(_) => JobStatus::Until(Instant::now()),
                JobStatus::Taken | JobStatus::TakenAndWoken => JobStatus::TakenAndWoken,
                JobStatus::Ended => JobStatus::Ended,
            });
        });
        let jump = schedule.ledger().ok().and_then(|it| it.next_jump());
        job.alarms = wait.interrupts.subscribe(&wake).into();
        job.alarms.push(jump.as_ref().map(|it| it.subscribe(&wake)));
        if wait.is_over() {
            return None;
        }
        let pause = schedule.round(&mut job.was_down, &mut job.work);
        let pause = pause.unwrap_or_else(|error| {
            let why = error.message();
            schedule.warn(format_args!("its schedule will keep trying: {why}"));
            LONGEST_SLEEP
        });
        // A jump that came just before the subscription has woken nobody.
        let has_jumped = jump.is_some_and(|it| it.is_cancelled());
        Some(Instant::now() + pause * u32::from(!has_jumped))
    }
}

impl Agenda {
    fn update(&self, index: usize, change: impl FnOnce(JobStatus) -> JobStatus) {
        let mut states = self.states.lock();
        states[index] = change(states[index]);
        self.changed.notify_all();
    }

    /// Waits until a job's time has come. `None` once all have ended.
    fn take(&self) -> Option<usize> {
        let mut states = self.states.lock();
        loop {
            match states.iter().copied().zip(0..).min()? {
                (JobStatus::Until(time), index) if time <= Instant::now() => {
                    states[index] = JobStatus::Taken;
                    return Some(index);
                }
                (JobStatus::Until(time), _) => drop(self.changed.wait_until(&mut states, time)),
                (JobStatus::Taken | JobStatus::TakenAndWoken, _) => self.changed.wait(&mut states),
                (JobStatus::Ended, _) => return None,
            }
        }
    }
}

impl fmt::Debug for Scheduler<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_list().entries(self.jobs.iter().map(|it| &it.0))).finish()
    }
}
