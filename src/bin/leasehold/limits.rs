//! When a command is told to end, and when it is killed.

use std::time::Duration;

use crate::args::Job;
use crate::exit::{self, Failure};

/// The usual time between SIGTERM and SIGKILL, unless a quarter of the lease is less.
const USUAL_GRACE: Duration = Duration::from_secs(10);

pub struct Limits {
    pub lease: Duration,
    /// The time between SIGTERM and SIGKILL while the lock is held.
    pub grace: Duration,
    /// The same when the lease is lost or running out. Renewal keeps two thirds of the lease ahead, so
    /// there is always this much left.
    pub last_grace: Duration,
    /// What is left of the lease when SIGKILL is sent.
    pub spare: Duration,
    /// How long the command may run before it gets SIGTERM, so that it is gone by `--max-hold`.
    pub run_for: Option<Duration>,
}

impl Limits {
    /// `usual` is the lease of a job that sets none.
    pub fn of(job: &Job, usual: Duration) -> Result<Self, Failure> {
        let lease = job.lease.unwrap_or(usual);
        let most = lease.min(job.max_hold.unwrap_or(Duration::MAX)) / 4;
        let grace = job.kill_after.unwrap_or(USUAL_GRACE.min(most));
        if job.max_hold.is_some_and(|limit| grace > limit / 2) {
            return Err(Failure::new(
                exit::USAGE,
                "--kill-after must be at most half of --max-hold",
            ));
        }
        if job.max_hold.is_some_and(|limit| job.min_hold > limit) {
            return Err(Failure::new(
                exit::USAGE,
                "--min-hold must be at most --max-hold",
            ));
        }
        let (last_grace, spare) = (grace.min(most), USUAL_GRACE.min(most) / 8);
        // The lease is trusted for 1% less than its length.
        let drift = lease.min(job.max_hold.unwrap_or_default()) / 50;
        Ok(Self {
            lease,
            grace,
            last_grace,
            spare,
            run_for: (job.max_hold).map(|limit| limit.saturating_sub(grace + spare + drift)),
        })
    }

    /// With this little of the lease left, the command gets SIGTERM.
    pub fn margin(&self) -> Duration {
        self.last_grace + self.spare
    }
}
