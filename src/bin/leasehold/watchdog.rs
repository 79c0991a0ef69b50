//! A second process that kills the command's group if `leasehold` dies or freezes. Neither could be
//! handled from inside.
//!
//! It is a fork with no exec, so it needs no file that an upgrade could replace. Its parent has
//! threads, so it must neither allocate nor take a lock. It keeps its parent's signals blocked.
//!
//! Its input is 64-bit numbers: minus the id of the group, or else the microsecond until which the
//! group may live, on the clock that leases are counted on.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use leasehold::diagnostics::{LONGEST_SLEEP, now};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{ForkResult, Pid, fork, setpgid};

/// No command leads group 1, and a kill of it would reach every process.
const NO_GROUP: Pid = Pid::from_raw(1);

pub struct Watchdog {
    pub pid: Pid,
    input: Arc<PipeWriter>,
}

fn name_group(mut input: &PipeWriter, group: Pid) -> io::Result<()> {
    input.write_all(&(-i64::from(group.as_raw())).to_ne_bytes())
}

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        Self::fork().map_err(|cause| io::Error::other(format!("cannot start a watchdog: {cause}")))
    }

    fn fork() -> io::Result<Self> {
        let (orders, input) = io::pipe()?;
        // SAFETY: the child only makes system calls, and exits without running any destructor.
        let ForkResult::Parent { child: pid } = unsafe { fork() }? else {
            // It must not keep its own input open, nor the connections and streams from before it.
            let (kept, other) = (orders.as_raw_fd(), input.as_raw_fd());
            for descriptor in (0..=kept.max(other)).filter(|it| *it != kept) {
                // SAFETY: nothing in this process uses the descriptor again.
                unsafe { libc::close(descriptor) };
            }
            // Under this name, `pkill -9 leasehold` leaves it to do its work.
            #[cfg(target_os = "linux")]
            let _ = nix::sys::prctl::set_name(c"lock-watchdog");
            serve(&orders);
            // SAFETY: this ends the process at once.
            unsafe { libc::_exit(0) }
        };
        // It has a group of its own, so that what stops or kills this one passes it by.
        setpgid(pid, pid)?;
        let input = Arc::new(input);
        Ok(Self { pid, input })
    }

    /// What the group's leader calls before it runs the command, so that it never runs unwatched.
    pub fn enlistment(&self) -> impl Fn() -> io::Result<()> + use<> {
        let input = Arc::clone(&self.input);
        move || name_group(&input, Pid::this())
    }

    /// Continues it if `status` says that it has stopped, and replaces it if it has ended.
    pub fn revive(
        &mut self,
        status: ExitStatus,
        group: Pid,
        allowed: impl FnOnce() -> Duration,
    ) -> io::Result<()> {
        if status.stopped_signal().is_some() {
            let _ = killpg(self.pid, Signal::SIGCONT);
        } else {
            *self = Self::start()?;
            self.allow(allowed);
            self.adopt(group);
        }
        Ok(())
    }

    fn adopt(&self, group: Pid) {
        // A failure means that it has ended, which SIGCHLD reports.
        let _ = name_group(&self.input, group);
    }

    /// The clock is read before `time` is, so that a pause cannot make the deadline later.
    pub fn allow(&self, time: impl FnOnce() -> Duration) {
        let until = (now() + time()).as_micros() as i64;
        let _ = (&*self.input).write_all(&until.to_ne_bytes());
    }

    /// What the command left in the background runs on, without the lock.
    pub fn dismiss(self) {
        self.adopt(NO_GROUP);
        drop(self.input);
        let _ = waitpid(self.pid, Some(WaitPidFlag::WUNTRACED));
    }
}

/// Takes orders until they end or the time is up, and then kills the group.
fn serve(mut orders: &PipeReader) {
    let (mut group, mut until, mut bytes) = (NO_GROUP, Duration::ZERO, [0; 8]);
    loop {
        let timeout = match group {
            NO_GROUP => PollTimeout::NONE,
            _ => (until.saturating_sub(now()).min(LONGEST_SLEEP).try_into())
                .unwrap_or(PollTimeout::MAX),
        };
        match poll(
            &mut [PollFd::new(orders.as_fd(), PollFlags::POLLIN)],
            timeout,
        ) {
            Ok(0) if timeout == PollTimeout::ZERO => break,
            Ok(0) | Err(nix::Error::EINTR) => {}
            Ok(_) if orders.read_exact(&mut bytes).is_ok() => match i64::from_ne_bytes(bytes) {
                micros @ 0.. => until = Duration::from_micros(micros as u64),
                id => group = Pid::from_raw(-id as i32),
            },
            _ => break,
        }
    }
    if group != NO_GROUP {
        let _ = killpg(group, Signal::SIGKILL);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_after_the_time_left_is_read_makes_the_deadline_no_later() -> io::Result<()> {
        let (mut orders, input) = io::pipe()?;
        let (pid, input) = (Pid::this(), Arc::new(input));
        let (watchdog, mut read_at) = (Watchdog { pid, input }, Duration::ZERO);
        watchdog.allow(|| {
            read_at = now();
            while now().as_micros() == read_at.as_micros() {}
            Duration::ZERO
        });
        let mut order = [0; 8];
        orders.read_exact(&mut order)?;
        assert!(i64::from_ne_bytes(order) <= read_at.as_micros() as i64);
        Ok(())
    }
}
