//! Processor time.

use std::time::Duration;

use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// How much these processes have used so far.
pub fn used_by(processes: &[u32]) -> Duration {
    let used = |id: &u32| {
        let clock = clock_getcpuclockid(Pid::from_raw(id.cast_signed())).unwrap();
        Duration::from(clock.now().unwrap())
    };
    processes.iter().map(used).sum()
}

/// How much this process has used so far.
pub fn cpu() -> Duration {
    used_by(&[std::process::id()])
}
