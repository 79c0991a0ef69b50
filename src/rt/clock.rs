//! The clock that leases are counted on.
//!
//! On most systems an [`Instant`] stands still while the machine sleeps, and the server's clock does not.
//! So a holder's deadline is a [`Moment`], which goes on (invariant 2).

use std::ops::{Add, Sub};
use std::time::{Duration, Instant};

/// The longest that a thread sleeps towards a deadline. Its timer stands still with the machine.
pub const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// A point in time, on a clock that never goes back and that counts a sleep of the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(pub(crate) Duration);

impl Moment {
    #[cfg(unix)]
    pub(crate) fn now() -> Self {
        use nix::time::ClockId;

        #[cfg(any(target_os = "linux", target_os = "android"))]
        const CLOCK: ClockId = ClockId::CLOCK_BOOTTIME;
        // On macOS this one counts sleep, and `Instant` uses another.
        #[cfg(not(any(target_os = "linux", target_os = "android")))]
        const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

        Self(CLOCK.now().expect("the system has this clock").into())
    }

    /// On Windows an `Instant` counts sleep.
    #[cfg(not(unix))]
    pub(crate) fn now() -> Self {
        static START: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
        Self(START.elapsed())
    }

    pub(crate) fn elapsed(self) -> Duration {
        Self::now() - self
    }

    /// Zero if it has passed.
    pub(crate) fn left(self) -> Duration {
        self - Self::now()
    }

    /// When a thread that waits for this moment should look at the clock again.
    pub(crate) fn next_look(self) -> Instant {
        Instant::now() + self.left().min(LONGEST_SLEEP)
    }
}

/// How long a grant of `ttl` can be trusted, counted from when it was asked for. Clocks may drift
/// apart by 1%, and the server counts in whole milliseconds.
pub(crate) fn trusted(ttl: Duration) -> Duration {
    (ttl - ttl / 100).saturating_sub(Duration::from_millis(1))
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time))
    }
}

impl Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(time))
    }
}

/// Zero if `earlier` is the later one.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
