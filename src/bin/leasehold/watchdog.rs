//! A second process that leads the command's process group, and kills the group if `leasehold`
//! dies or freezes. Neither could be handled from inside.
//!
//! Each line of its input is how many milliseconds the group may live from now.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{env, thread};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, getpid};

const ARGUMENT: &str = "--internal-watchdog";

pub struct Watchdog(Child);

impl Watchdog {
    /// It inherits the caller's blocked signals, so those sent to the group pass it by.
    pub fn start() -> io::Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(ARGUMENT).process_group(0);
        (command.stdin(Stdio::piped()).stdout(Stdio::null()))
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
    }

    pub fn group(&self) -> Pid {
        Pid::from_raw(self.0.id() as i32)
    }

    pub fn allow(&mut self, time: Duration) {
        // A failure means that the group has been killed, which its command's exit reports.
        let line = format!("{}\n", time.as_millis());
        let _ = (self.0.stdin.as_mut()).map(|input| input.write_all(line.as_bytes()));
    }

    pub fn signal_group(&self, signal: Signal) {
        let _ = killpg(self.group(), signal);
    }

    /// Ends the watchdog alone. What the command left in the background runs on, as under flock.
    pub fn dismiss(mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn is_called() -> bool {
    env::args_os().nth(1).is_some_and(|first| first == ARGUMENT)
}

pub fn serve() -> ExitCode {
    let (send, allowances) = crossbeam_channel::unbounded();
    thread::spawn(move || {
        let mut lines = io::stdin()
            .lines()
            .map_while(|line| line.ok()?.parse().ok());
        lines.try_for_each(|millis| send.send(Duration::from_millis(millis)))
    });
    let mut allowed = Duration::MAX;
    while let Ok(next) = allowances.recv_timeout(allowed) {
        allowed = next;
    }
    // This names a group only if the watchdog leads one, so calling it by hand harms nothing.
    let _ = killpg(getpid(), Signal::SIGKILL);
    ExitCode::FAILURE
}
