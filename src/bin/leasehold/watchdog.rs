//! A second process that kills the command's group if `leasehold` dies or freezes. Neither could be
//! handled from inside.
//!
//! Its input is 64-bit numbers: minus the id of the group, or else the microsecond of the monotonic
//! clock until which the group may live.

use std::io::{self, PipeWriter, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::{Signal, killpg};
use nix::time::ClockId;
use nix::unistd::Pid;

const ARGUMENT: &str = "--internal-watchdog";

pub struct Watchdog {
    process: Child,
    input: PipeWriter,
}

fn now() -> Duration {
    ClockId::CLOCK_MONOTONIC
        .now()
        .expect("every Unix has this clock")
        .into()
}

impl Watchdog {
    /// It has a group of its own, so that what stops or kills this one passes it by.
    pub fn start() -> io::Result<Self> {
        let (orders, input) = io::pipe()?;
        let mut command = Command::new(env::current_exe()?);
        command.arg(ARGUMENT).process_group(0).stdin(orders);
        let process = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { process, input })
    }

    /// What the group's leader calls before it runs the command, so that it never runs unwatched.
    pub fn enlistment(&self) -> io::Result<impl Fn() -> io::Result<()> + use<>> {
        let input = self.input.try_clone()?;
        Ok(move || (&input).write_all(&(-i64::from(process::id())).to_ne_bytes()))
    }

    /// The clock is read before `time` is, so that a pause cannot make the deadline later.
    pub fn allow(&mut self, time: impl FnOnce() -> Duration) {
        let until = (now() + time()).as_micros() as i64;
        // A failure means that it has killed the group, which the command's exit reports.
        let _ = self.input.write_all(&until.to_ne_bytes());
    }

    /// What the command left in the background runs on, without the lock.
    pub fn dismiss(mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub fn is_called() -> bool {
    env::args_os().nth(1).is_some_and(|first| first == ARGUMENT)
}

pub fn serve() -> ExitCode {
    let (send, orders) = crossbeam_channel::unbounded();
    thread::spawn(move || {
        let mut bytes = [0; 8];
        while io::stdin().read_exact(&mut bytes).is_ok()
            && send.send(i64::from_ne_bytes(bytes)).is_ok()
        {}
    });
    let (mut group, mut until) = (None, Duration::ZERO);
    while let Ok(order) =
        orders.recv_timeout(group.map_or(Duration::MAX, |_| until.saturating_sub(now())))
    {
        match u64::try_from(order) {
            Ok(micros) => until = Duration::from_micros(micros),
            // Group 1 would mean every process.
            Err(_) => {
                group = i32::try_from(order.unsigned_abs())
                    .ok()
                    .filter(|id| *id > 1)
            }
        }
    }
    if let Some(group) = group {
        let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
    }
    ExitCode::FAILURE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_after_the_time_left_is_read_makes_the_deadline_no_later() -> io::Result<()> {
        let (mut orders, input) = io::pipe()?;
        let process = Command::new("true").spawn()?;
        let (mut watchdog, mut read_at) = (Watchdog { process, input }, Duration::ZERO);
        watchdog.allow(|| {
            read_at = now();
            while now().as_micros() == read_at.as_micros() {}
            Duration::ZERO
        });
        watchdog.dismiss();
        let mut order = [0; 8];
        orders.read_exact(&mut order)?;
        assert!(i64::from_ne_bytes(order) <= read_at.as_micros() as i64);
        Ok(())
    }
}
