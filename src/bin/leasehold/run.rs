//! `run`: the command lives only as long as the lock does.

use std::io::{self, IsTerminal};
use std::thread;
use std::time::Duration;

use leasehold::{ClientBuilder, Guard, Mutex};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};

use crate::args::Job;
use crate::exit::{Failure, say};
use crate::inspect::who;
use crate::supervise::supervise;

const FORWARDED: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// While the command runs these are ignored, as they would stop the renewal of its lock.
const STOPS: [Signal; 3] = [SIGTSTP, SIGTTIN, SIGTTOU];

pub fn run(builder: ClientBuilder, job: &Job) -> Result<u8, Failure> {
    // Threads inherit this, so it comes before the client starts any.
    let caught = SigSet::from_iter(FORWARDED.into_iter().chain(STOPS));
    caught.thread_block().map_err(io::Error::from)?;
    let (forward, signals) = crossbeam_channel::unbounded();
    let (start, started) = crossbeam_channel::bounded::<()>(1);
    thread::spawn(move || {
        while let Ok(signal) = caught.wait() {
            if started.is_empty() {
                act_as_usual(signal);
            } else if FORWARDED.contains(&signal) && forward.send(signal).is_err() {
                break;
            }
        }
    });

    let client = builder.build()?;
    let lock = (client.mutex(&job.name).lease(job.lease)).min_hold(job.min_hold);
    let guard = match acquire(&lock, job) {
        // Skipping is what a cron job expects, and any output would be mailed.
        Err(error) if error.is_busy() && !io::stderr().is_terminal() => {
            return Ok(job.conflict_exit_code);
        }
        Err(error) if error.is_busy() => {
            return Err(Failure::new(job.conflict_exit_code, error.to_string()));
        }
        other => other?,
    };
    let _ = start.send(());
    let outcome = supervise(&guard, job, &signals);
    let released = guard.unlock();
    client.shutdown(Duration::from_secs(1));
    match (outcome, released) {
        (Ok(_), Err(error)) if error.kind() == leasehold::ErrorKind::Lost => Err(error.into()),
        (Ok(code), Err(error)) => {
            say(&format!("the lock may stay until its lease ends: {error}"));
            Ok(code)
        }
        (outcome, _) => outcome,
    }
}

/// With no command to forward it to, a signal ends or stops this process, unless `nohup` has it ignored.
fn act_as_usual(signal: Signal) {
    let only = SigSet::from(signal);
    let _ = (only.thread_unblock())
        .and_then(|()| raise(signal))
        .and_then(|()| only.thread_block());
}

fn acquire(lock: &Mutex, job: &Job) -> leasehold::Result<Guard> {
    if job.nonblock || job.wait == Some(Duration::ZERO) {
        return lock.try_lock();
    }
    if io::stderr().is_terminal()
        && let Ok(Some(holder)) = lock.holder()
    {
        say(&format!(
            "waiting for {:?}, held by {}",
            job.name,
            who(&holder)
        ));
    }
    lock.try_lock_for(job.wait.unwrap_or(Duration::MAX))
}
