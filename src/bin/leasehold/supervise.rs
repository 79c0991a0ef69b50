//! The command's process group, from its start until it is gone.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};
use leasehold::Guard;
use nix::sys::signal::Signal::{self, *};
use nix::sys::signal::{SigSet, killpg};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

use crate::args::Job;
use crate::exit::{self, Failure};
use crate::watchdog::Watchdog;

/// The longest time between SIGTERM and SIGKILL.
const LONGEST_GRACE: Duration = Duration::from_secs(10);

/// How often to look at what sends no event: the rest of the group, and who has the terminal.
const POLL: Duration = Duration::from_millis(20);

enum News {
    Exited(u8),
    Stopped(Signal),
}

pub fn supervise(guard: &Guard, job: &Job, signals: &Receiver<Signal>) -> Result<u8, Failure> {
    // A waiter's first grant is short, and would look like a lease that is running out.
    if guard.remaining() < job.lease / 2 {
        guard.extend_to(job.lease.mul_f64(0.9))?;
    }
    // Renewal keeps two thirds of the lease ahead. SIGKILL comes just before none is left.
    let grace = (job.lease / 4).min(LONGEST_GRACE);
    let (margin, ended) = (grace + grace / 8, guard.watch().ended());
    let mut watchdog = Watchdog::start()?;
    let allowance = || guard.remaining().saturating_sub(grace / 16);
    watchdog.allow(allowance);
    guard.ensure_held()?;
    let (group, news) = spawn(job, guard, &watchdog)?;

    let mut wants_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let (terminal, mut told_to_end) = (Terminal::open(group), false);
    while let Some(safe) = guard.remaining().checked_sub(margin) {
        watchdog.allow(allowance);
        if wants_terminal && terminal.as_ref().is_some_and(Terminal::lend) {
            wants_terminal = false;
            let _ = killpg(group, SIGCONT);
        }
        select! {
            recv(signals) -> signal => if let Ok(signal) = signal {
                told_to_end |= !matches!(signal, SIGUSR1 | SIGUSR2);
                send(group, signal);
            },
            recv(ended) -> _ => {}
            recv(news) -> news => match news.unwrap_or(News::Exited(exit::SYSTEM)) {
                News::Exited(code) => {
                    // A wrapper shell dies at once, while its children may still be finishing.
                    if told_to_end || code > 128 {
                        finish(group, grace);
                    }
                    watchdog.dismiss();
                    return Ok(code);
                }
                // The shell would never get its terminal back from a command stopped by Ctrl-Z.
                News::Stopped(SIGTSTP) => send(group, SIGCONT),
                News::Stopped(signal) => wants_terminal |= matches!(signal, SIGTTIN | SIGTTOU),
            },
            default(if wants_terminal { safe.min(POLL) } else { safe }) => {}
        }
    }
    let why = guard.ensure_held().map_or_else(
        |error| error.to_string(),
        |()| format!("lock {:?}: its lease is running out unrenewed", job.name),
    );
    send(group, SIGTERM);
    finish(group, grace);
    news.iter().for_each(drop);
    watchdog.dismiss();
    let message = format!("{why}, so the command was stopped");
    Err(Failure::new(exit::LOST, message))
}

/// A stopped process acts on a signal only once it is continued.
fn send(group: Pid, signal: Signal) {
    let _ = killpg(group, signal).and_then(|()| killpg(group, SIGCONT));
}

/// Waits for the group to end, and kills what is left of it after `grace`.
fn finish(group: Pid, grace: Duration) {
    let deadline = Instant::now() + grace;
    while killpg(group, None).is_ok() {
        if Instant::now() >= deadline {
            let _ = killpg(group, SIGKILL);
            return;
        }
        thread::sleep(POLL.min(deadline - Instant::now()));
    }
}

/// Starts the command as the leader of a group, so that making a group of its own, as timeout(1)
/// does, takes it nowhere.
fn spawn(job: &Job, guard: &Guard, watchdog: &Watchdog) -> Result<(Pid, Receiver<News>), Failure> {
    let mut command = Command::new(&job.command[0]);
    (command.args(&job.command[1..]))
        .env("LEASEHOLD_TOKEN", guard.fencing_token().to_string())
        .process_group(0);
    let enlist = watchdog.enlistment()?;
    let prepare = move || {
        // This covers a kill that takes the watchdog too, such as `pkill -9 leasehold`.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(SIGKILL)?;
        enlist()?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` only makes system calls, and neither allocates nor takes a lock.
    let child = unsafe { command.pre_exec(prepare) }
        .spawn()
        .map_err(|cause| {
            let missing = cause.kind() == io::ErrorKind::NotFound;
            let message = format!("cannot run {:?}: {cause}", job.command[0]);
            Failure::new(if missing { 127 } else { 126 }, message)
        })?;

    let (pid, (tell, news)) = (
        Pid::from_raw(child.id() as i32),
        crossbeam_channel::unbounded(),
    );
    thread::spawn(move || {
        tell.send(News::Exited(loop {
            match waitpid(pid, Some(WaitPidFlag::WUNTRACED)) {
                Ok(WaitStatus::Exited(_, code)) => break code as u8,
                Ok(WaitStatus::Signaled(_, signal, _)) => break 128 + signal as u8,
                Ok(WaitStatus::Stopped(_, signal)) => drop(tell.send(News::Stopped(signal))),
                Ok(_) | Err(nix::Error::EINTR) => {}
                Err(_) => break exit::SYSTEM,
            }
        }))
    });
    Ok((pid, news))
}

/// Only the terminal's foreground group can read from it. The terminal is taken back on drop.
struct Terminal {
    file: File,
    borrower: Pid,
}

impl Terminal {
    fn open(borrower: Pid) -> Option<Self> {
        let file = File::open("/dev/tty").ok()?;
        Some(Self { file, borrower })
    }

    /// False while it is not this process's to lend.
    fn lend(&self) -> bool {
        self.pass(getpgrp(), self.borrower)
    }

    fn pass(&self, from: Pid, to: Pid) -> bool {
        tcgetpgrp(&self.file)
            .is_ok_and(|owner| owner == to || (owner == from && tcsetpgrp(&self.file, to).is_ok()))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.pass(self.borrower, getpgrp());
    }
}
