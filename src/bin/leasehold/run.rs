//! `run`: the command lives only as long as the lock does.

use std::io::{self, IsTerminal};
use std::time::{Duration, UNIX_EPOCH};

use leasehold::{Client, ClientBuilder, ErrorKind, Guard, Held, Holder, Lease, Period, Schedule};

use crate::args::Job;
use crate::connection::connect;
use crate::exit::{Failure, say};
use crate::limits::Limits;
use crate::schedules;
use crate::signals::Signals;
use crate::supervise::supervise;

/// A primitive with the settings that all kinds have.
macro_rules! with_settings {
    ($lock:expr, $job:expr) => {{
        let lock = $lock.label(&$job.label);
        let lock = ($job.lease.into_iter()).fold(lock, |lock, lease| lock.lease(lease));
        ($job.max_hold.into_iter()).fold(lock, |lock, limit| lock.max_hold(limit))
    }};
}

/// Why a command did not succeed.
enum Stop {
    Exited(u8),
    Failed(Failure),
    Lock(leasehold::Error),
}

impl From<leasehold::Error> for Stop {
    fn from(error: leasehold::Error) -> Self {
        Self::Lock(error)
    }
}

pub fn run(builder: ClientBuilder, job: &Job) -> Result<u8, Failure> {
    // Bad limits are reported before anything is sent.
    Limits::of(job, Duration::MAX)?;
    let signals = Signals::catch()?;
    if let (Some(cron), Some(zone)) = (&job.cron, &job.zone) {
        schedules::try_out(cron, zone, 0)?;
    }
    let client = connect(builder)?;
    let command = |hold: &dyn Held, period| match Limits::of(
        job,
        leasehold::diagnostics::usual_lease(&client),
    )
    .and_then(|limits| supervise(hold, (job, period), &limits, &signals))
    {
        Ok(0) => Ok(()),
        Ok(code) => Err(Stop::Exited(code)),
        Err(failure) => Err(Stop::Failed(failure)),
    };
    let outcome = if job.is_scheduled() {
        scheduled(&client, job, command)
    } else {
        under_lock(&client, job, |hold| command(hold, None))
    };
    client.shutdown(Duration::from_secs(1));
    match outcome {
        Ok(()) => Ok(0),
        Err(Stop::Exited(code)) => Ok(code),
        Err(Stop::Failed(failure)) => Err(failure),
        Err(Stop::Lock(error)) if !error.is_busy() => Err(error.into()),
        // Skipping is what a cron job expects, and any output would be mailed.
        Err(Stop::Lock(_)) if job.tries_once() && !io::stderr().is_terminal() => {
            Ok(job.conflict_exit_code)
        }
        Err(Stop::Lock(error)) => Err(Failure::new(job.conflict_exit_code, error.to_string())),
    }
}

/// `command` gets the second at which its period began.
fn scheduled(
    client: &Client,
    job: &Job,
    command: impl FnOnce(&dyn Held, Option<u64>) -> Result<(), Stop>,
) -> Result<(), Stop> {
    let schedule =
        with_settings!(client.schedule(&job.name), job).retries(job.retries.unwrap_or(0));
    let schedule = match (&job.cron, &job.zone) {
        (Some(cron), Some(zone)) => schedule.cron(cron, zone),
        _ => schedule.every(job.once_per.unwrap_or_default()),
    };
    let schedule = job
        .start_within
        .into_iter()
        .fold(schedule, Schedule::start_within);
    let wait = job.wait.or(job.nonblock.then_some(Duration::ZERO));
    let schedule = wait.into_iter().fold(schedule, Schedule::wait);
    let command = |period: &Period, guard: &Guard| {
        let start = period.start().duration_since(UNIX_EPOCH);
        command(guard, Some(start.unwrap_or_default().as_secs()))
    };
    if job.now {
        return schedule.run_now(command);
    } else if job.extra {
        return schedule.run_extra(command);
    }
    let message = format!("{:?} is not due, or is paused or running", job.name);
    let ran = schedule.run_if_due(command)?;
    ran.ok_or_else(|| Stop::Lock(leasehold::Error::new(ErrorKind::Busy, message)))
}

fn under_lock(
    client: &Client,
    job: &Job,
    command: impl FnOnce(&dyn Held) -> Result<(), Stop>,
) -> Result<(), Stop> {
    // `None` is a single try.
    let wait = (!job.tries_once()).then(|| job.wait.unwrap_or(Duration::MAX));
    if let Some(total) = job.permits {
        let permits =
            with_settings!(client.semaphore(&job.name, total), job).min_hold(job.min_hold);
        announce(job, || permits.holders());
        let lease = wait.map_or_else(
            || permits.try_acquire(),
            |wait| permits.try_acquire_for(wait),
        )?;
        return conclude(command(&lease), Lease::release(lease));
    }
    let guard = if job.read || job.write {
        let lock = with_settings!(client.rw_lock(&job.name), job).min_hold(job.min_hold);
        announce(job, || lock.holders());
        match (job.read, wait) {
            (true, None) => lock.try_read(),
            (true, Some(wait)) => lock.try_read_for(wait),
            (false, None) => lock.try_write(),
            (false, Some(wait)) => lock.try_write_for(wait),
        }
    } else {
        let lock = with_settings!(client.mutex(&job.name), job).min_hold(job.min_hold);
        announce(job, || lock.holder().map(Vec::from_iter));
        wait.map_or_else(|| lock.try_lock(), |wait| lock.try_lock_for(wait))
    }?;
    conclude(command(&guard), Guard::unlock(guard))
}

/// Tells a person at a terminal whom the command is about to wait for.
fn announce(job: &Job, holders: impl FnOnce() -> leasehold::Result<Vec<Holder>>) {
    if job.tries_once() || !io::stderr().is_terminal() {
        return;
    }
    let holders = holders().unwrap_or_default();
    let has_room = match job.permits {
        Some(total) => holders.len() < total as usize,
        None => job.read && holders.iter().all(|it| it.mode() == leasehold::Mode::Read),
    };
    if let Some(holder) = holders.first().filter(|_| !has_room) {
        say(&format!("waiting for {:?}, held by {holder}", job.name));
    }
}

fn conclude(ran: Result<(), Stop>, released: leasehold::Result<()>) -> Result<(), Stop> {
    match (&ran, released) {
        (Err(Stop::Failed(_)), _) | (_, Ok(())) => {}
        (_, Err(error)) if error.is_lost() => return Err(error.into()),
        (_, Err(error)) => say(&format!("the lock may stay until its lease ends: {error}")),
    }
    ran
}
