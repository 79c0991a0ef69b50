//! Pauses between tries.

use std::time::{Duration, Instant};

/// Pauses that double up to a limit.
///
/// One caller's loop sleeps for each [`pause`](Self::pause). Callers that share one back-off ask it to
/// [`admit`](Self::admit) them instead.
#[derive(Clone, Debug)]
pub(crate) struct Backoff {
    next_pause: Duration,
    longest: Duration,
    next_try: Option<Instant>,
}

impl Backoff {
    /// For a request that is sent again.
    pub(crate) const BRIEF: Self = Self::new(Duration::from_millis(4), Duration::from_millis(100));

    pub(crate) const fn new(first: Duration, longest: Duration) -> Self {
        Self {
            next_pause: first,
            longest,
            next_try: None,
        }
    }

    /// The next pause, jittered so that callers who failed together retry apart.
    pub(crate) fn pause(&mut self) -> Duration {
        jitter(self.double())
    }

    /// Admits nobody until the whole of the next pause has passed.
    pub(crate) fn failed_at(mut self, now: Instant) -> Self {
        self.next_try = Some(now + self.double());
        self
    }

    /// Lets one caller try if the pause is over, and begins the next pause. The error is when it ends.
    pub(crate) fn admit(&mut self, now: Instant) -> Result<(), Instant> {
        if let Some(later) = self.next_try.filter(|at| *at > now) {
            return Err(later);
        }
        self.next_try = Some(now + self.double());
        Ok(())
    }

    pub(crate) fn next_try(&self) -> Option<Instant> {
        self.next_try
    }

    fn double(&mut self) -> Duration {
        let doubled = (self.next_pause * 2).min(self.longest);
        std::mem::replace(&mut self.next_pause, doubled)
    }
}

/// Between half of `pause` and all of it.
pub(crate) fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64() / 2.0)
}
