//! The command's process group, from its start until it is gone.

use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, select};
use leasehold::Held;
use nix::libc::{self, c_int};
use nix::sys::signal::Signal::{SIGCONT, SIGKILL};
use nix::sys::signal::{SigSet, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::args::Job;
use crate::children;
use crate::exit::{self, Failure};
use crate::limits::Limits;
use crate::signals::{Signals, is_request_to_end};
use crate::terminal::Terminal;
use crate::watchdog::Watchdog;

/// How often to look at what sends no event: the rest of the group, and who has the terminal.
const POLL: Duration = Duration::from_millis(20);

/// `period` is the second at which a scheduled command's period began.
pub fn supervise(
    guard: &dyn Held,
    (job, period): (&Job, Option<u64>),
    limits: &Limits,
    signals: &Signals,
) -> Result<u8, Failure> {
    let (signals, began) = (signals.take_over(), Instant::now());
    // A waiter's first grant is short, and would look like a lease that is running out.
    if job.max_hold.is_none() && guard.remaining() < limits.lease / 2 {
        guard.extend_to(limits.lease.mul_f64(0.9))?;
    }
    let ended = guard.watch().ended();
    let mut watchdog = Watchdog::start()?;
    let allowance = || allowance(guard, limits);
    watchdog.allow(allowance);
    let group = match spawn((job, period), guard, &watchdog) {
        Ok(group) => group,
        Err(failure) => {
            watchdog.dismiss();
            return Err(failure);
        }
    };

    let mut wants_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let (terminal, mut told_to_end) = (Terminal::open(group), None::<Instant>);
    let finish = |watchdog: &mut Watchdog, told_to_end: Option<Instant>| {
        // With --kill-after, the grace began at the first request to end.
        let since = job.kill_after.and(told_to_end).unwrap_or_else(Instant::now);
        finish((group, watchdog), since, limits, guard, &signals)
    };
    let (code, why) = 'running: loop {
        let Some(may_run) =
            (limits.run_for).map_or(Some(Duration::MAX), |it| it.checked_sub(began.elapsed()))
        else {
            break (
                exit::LOST,
                format!("lock {:?}: its --max-hold is nearly up", job.name),
            );
        };
        let Some(mut safe) = guard.remaining().checked_sub(limits.margin()) else {
            break (exit::LOST, why_lost(guard, job));
        };
        match (told_to_end.zip(job.kill_after))
            .map(|(since, grace)| grace.checked_sub(since.elapsed()))
        {
            Some(None) => drop(killpg(group, SIGKILL)),
            left => {
                safe = safe
                    .min(may_run)
                    .min(left.flatten().unwrap_or(Duration::MAX))
            }
        }
        // The watchdog's allowance must be renewed well before it runs out.
        safe = safe.min(limits.lease / 4);
        watchdog.allow(allowance);
        if wants_terminal && terminal.as_ref().is_some_and(Terminal::lend) {
            wants_terminal = false;
            let _ = killpg(group, SIGCONT);
        }
        select! {
            recv(signals) -> signal => if let Ok(signal) = signal && signal != libc::SIGCHLD {
                told_to_end = told_to_end.or(is_request_to_end(signal).then(Instant::now));
                send(group, signal);
            },
            recv(ended) -> _ => {}
            default(if wants_terminal { safe.min(POLL) } else { safe }) => {}
        }
        for (pid, status) in children::reap() {
            match status.stopped_signal() {
                _ if pid != group && pid != watchdog.pid => {}
                _ if pid == watchdog.pid => {
                    if let Err(cause) = watchdog.revive(status, group, allowance) {
                        break 'running (exit::SYSTEM, cause.to_string());
                    }
                }
                // The shell would never get its terminal back from a command stopped by Ctrl-Z.
                Some(libc::SIGTSTP) => drop(killpg(group, SIGCONT)),
                Some(signal) => wants_terminal |= matches!(signal, libc::SIGTTIN | libc::SIGTTOU),
                None => {
                    let code = exit_code(status);
                    // A wrapper shell dies at once, while its children may still be finishing.
                    if told_to_end.is_some() || code > 128 {
                        finish(&mut watchdog, told_to_end);
                    }
                    watchdog.dismiss();
                    return Ok(code);
                }
            }
        }
    };
    send(group, libc::SIGTERM);
    finish(&mut watchdog, told_to_end);
    let _ = waitpid(group, None);
    watchdog.dismiss();
    let message = format!("{why}, so the command was stopped");
    Err(Failure::new(code, message))
}

/// How long the watchdog lets the group live if it hears nothing more.
fn allowance(guard: &dyn Held, limits: &Limits) -> Duration {
    guard.remaining().saturating_sub(limits.spare / 2)
}

fn why_lost(guard: &dyn Held, job: &Job) -> String {
    guard.ensure_held().map_or_else(
        |error| error.to_string(),
        |()| format!("lock {:?}: its lease is running out unrenewed", job.name),
    )
}

fn exit_code(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(exit::SYSTEM, |code| code as u8)
}

/// A stopped process acts on a signal only once it is continued.
fn send(group: Pid, signal: c_int) {
    // SAFETY: this takes no pointer. The `killpg` of nix cannot send a real-time signal.
    unsafe { libc::killpg(group.as_raw(), signal) };
    let _ = killpg(group, SIGCONT);
}

/// Waits for the group to end, and kills what is left of it when the grace that began at `since` is over.
/// Signals are still forwarded meanwhile.
fn finish(
    (group, watchdog): (Pid, &mut Watchdog),
    since: Instant,
    limits: &Limits,
    guard: &dyn Held,
    signals: &Receiver<c_int>,
) {
    let mut grace = limits.grace;
    while killpg(group, None).is_ok() {
        if guard.remaining() < limits.margin() {
            grace = grace.min(since.elapsed() + limits.last_grace);
        } else {
            watchdog.allow(|| allowance(guard, limits));
        }
        let left = grace.saturating_sub(since.elapsed());
        if left.is_zero() {
            let _ = killpg(group, SIGKILL);
            return;
        }
        if let Ok(signal) = signals.recv_timeout(POLL.min(left))
            && signal != libc::SIGCHLD
        {
            send(group, signal);
        }
        // A zombie still counts as a member, so every child is reaped.
        for (pid, status) in children::reap() {
            let allowed = || allowance(guard, limits).max(left.min(limits.last_grace));
            if pid == watchdog.pid && watchdog.revive(status, group, allowed).is_err() {
                grace = Duration::ZERO;
            }
        }
    }
}

/// Starts the command as the leader of a group, so that making a group of its own, as timeout(1)
/// does, takes it nowhere.
fn spawn(
    (job, period): (&Job, Option<u64>),
    guard: &dyn Held,
    watchdog: &Watchdog,
) -> Result<Pid, Failure> {
    guard.ensure_held()?;
    let mut command = Command::new(&job.command[0]);
    (command.args(&job.command[1..]))
        .env("LEASEHOLD_TOKEN", guard.fencing_token().to_string())
        .envs(period.map(|start| ("LEASEHOLD_PERIOD", start.to_string())))
        .process_group(0);
    let enlist = watchdog.enlistment();
    let prepare = move || {
        // This covers a kill that takes the watchdog too, such as `pkill -9 -f leasehold`.
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_pdeathsig(SIGKILL)?;
        enlist()?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` only makes system calls, and neither allocates nor takes a lock.
    let child = unsafe { command.pre_exec(prepare) }
        .spawn()
        .map_err(|cause| {
            let code = match cause.raw_os_error() {
                Some(libc::ENOENT) => 127,
                // The command is not at fault. A broken pipe means that the watchdog has gone.
                Some(libc::EAGAIN | libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EPIPE) => {
                    exit::SYSTEM
                }
                _ => 126,
            };
            Failure::new(code, format!("cannot run {:?}: {cause}", job.command[0]))
        })?;
    Ok(Pid::from_raw(child.id() as i32))
}
