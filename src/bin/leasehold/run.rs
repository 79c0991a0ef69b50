//! `run`: the command lives only as long as the lock does.

use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, select};
use leasehold::{ClientBuilder, Guard, Mutex};
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, raise};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use crate::args::Job;
use crate::exit::{self, Failure, say};
use crate::inspect::who;
use crate::watchdog::Watchdog;

const FORWARDED: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// The longest time between SIGTERM and SIGKILL.
const LONGEST_GRACE: Duration = Duration::from_secs(10);

pub fn run(builder: ClientBuilder, job: &Job) -> Result<u8, Failure> {
    // Threads inherit this, so it comes before the client starts any.
    let forwarded = SigSet::from_iter(FORWARDED);
    forwarded.thread_block().map_err(io::Error::from)?;
    let (forward, signals) = crossbeam_channel::unbounded();
    let (start, started) = crossbeam_channel::bounded::<()>(1);
    thread::spawn(move || {
        while let Ok(signal) = forwarded.wait() {
            if started.is_empty() {
                act_as_usual(signal);
            } else if forward.send(signal).is_err() {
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

/// With no command to forward it to, a signal ends this process, unless `nohup` has it ignored.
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

fn supervise(guard: &Guard, job: &Job, signals: &Receiver<Signal>) -> Result<u8, Failure> {
    // A waiter's first grant is short, and would look like a lease that is running out.
    if guard.remaining() < job.lease / 2 {
        guard.extend_to(job.lease.mul_f64(0.9))?;
    }
    // Neither the watchdog nor this process may be stopped by the terminal.
    (SigSet::from_iter([SIGTSTP, SIGTTIN, SIGTTOU]).thread_block()).map_err(io::Error::from)?;
    let mut watchdog = Watchdog::start()?;
    let terminal = Terminal::lend(watchdog.group());
    let exited = spawn(job, guard, watchdog.group(), terminal.is_some())?;

    // Renewal keeps two thirds of the lease ahead. SIGKILL comes just before none is left.
    let grace = (job.lease / 4).min(LONGEST_GRACE);
    let (margin, ended) = (grace + grace / 8, guard.watch().ended());
    while let Some(safe) = guard.remaining().checked_sub(margin) {
        watchdog.allow(guard.remaining());
        select! {
            recv(signals) -> signal => signal.into_iter().for_each(|it| watchdog.signal_group(it)),
            recv(ended) -> _ => {}
            recv(exited) -> code => {
                watchdog.dismiss();
                return Ok(code.unwrap_or(exit::SYSTEM));
            }
            default(safe) => {}
        }
    }
    let why = guard.ensure_held().map_or_else(
        |error| error.to_string(),
        |()| format!("lock {:?}: its lease is running out unrenewed", job.name),
    );
    watchdog.signal_group(SIGTERM);
    let _ = exited.recv_timeout(grace);
    watchdog.signal_group(SIGKILL);
    let _ = exited.recv();
    let message = format!("{why}, so the command was stopped");
    Err(Failure::new(exit::LOST, message))
}

/// Starts the command in the group, and gives a channel for its exit code.
fn spawn(job: &Job, guard: &Guard, group: Pid, on_terminal: bool) -> Result<Receiver<u8>, Failure> {
    let mut command = Command::new(&job.command[0]);
    (command.args(&job.command[1..]))
        .env("LEASEHOLD_TOKEN", guard.fencing_token().to_string())
        .process_group(group.as_raw());
    let prepare = || {
        // This covers a kill that takes the watchdog too, such as `pkill -9 leasehold`.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(SIGKILL)?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` makes two system calls, and neither allocates nor takes a lock.
    let child = unsafe { command.pre_exec(prepare) }
        .spawn()
        .map_err(|cause| {
            let missing = cause.kind() == io::ErrorKind::NotFound;
            let message = format!("cannot run {:?}: {cause}", job.command[0]);
            Failure::new(if missing { 127 } else { 126 }, message)
        })?;

    let (pid, (send, exited)) = (child.id() as i32, crossbeam_channel::bounded(1));
    thread::spawn(move || {
        send.send(loop {
            match waitpid(Pid::from_raw(pid), Some(WaitPidFlag::WUNTRACED)) {
                Ok(WaitStatus::Exited(_, code)) => break code as u8,
                Ok(WaitStatus::Signaled(_, signal, _)) => break 128 + signal as u8,
                // The shell would never get its terminal back from a command stopped by Ctrl-Z.
                Ok(WaitStatus::Stopped(_, SIGTSTP)) if on_terminal => {
                    let _ = nix::sys::signal::killpg(group, SIGCONT);
                }
                Ok(_) | Err(nix::Error::EINTR) => {}
                Err(_) => break exit::SYSTEM,
            }
        })
    });
    Ok(exited)
}

/// Only the terminal's foreground group can read from it. The terminal is taken back on drop.
struct Terminal(std::fs::File);

impl Terminal {
    fn lend(group: Pid) -> Option<Self> {
        let terminal = std::fs::File::open("/dev/tty").ok()?;
        (io::stdin().is_terminal() && tcgetpgrp(&terminal) == Ok(getpgrp())).then_some(())?;
        tcsetpgrp(&terminal, group).ok().map(|()| Self(terminal))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = tcsetpgrp(&self.0, getpgrp());
    }
}
