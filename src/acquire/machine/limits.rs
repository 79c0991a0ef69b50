//! How long one call may take (invariant 5).

use std::time::{Duration, Instant};

use crate::rt::times::GRACE;

/// The time, and whether anything has ended the wait early.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Now {
    pub(crate) time: Instant,
    pub(crate) is_interrupted: bool,
}

/// How long a caller waits for a busy lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Patience {
    None,
    Until(Instant),
    Forever,
}

impl Patience {
    pub(crate) fn before(deadline: Option<Instant>) -> Self {
        deadline
            .filter(|deadline| deadline.checked_add(GRACE).is_some())
            .map_or(Self::Forever, Self::Until)
    }

    /// Brings a request's usual deadline within the caller's own, and its grace.
    pub(crate) fn bound(self, usual: Instant, now: Instant) -> Instant {
        match self {
            Self::Until(deadline) => usual.min((now + GRACE).clamp(deadline, deadline + GRACE)),
            Self::None | Self::Forever => usual,
        }
    }

    /// The deadline of a request that only tidies up, which is not worth a long wait.
    pub(crate) fn parting_deadline(self, now: Instant) -> Instant {
        match self {
            Self::Until(deadline) => deadline.min(now) + GRACE,
            Self::None | Self::Forever => now + GRACE,
        }
    }

    /// Whether so little of the grace is left that only tidying up should be begun.
    pub(crate) fn is_overrun(self, now: Instant) -> bool {
        matches!(self, Self::Until(deadline) if now >= deadline + GRACE / 2)
    }

    pub(crate) fn deadline(self) -> Option<Instant> {
        match self {
            Self::Until(deadline) => Some(deadline),
            Self::None | Self::Forever => None,
        }
    }

    pub(crate) fn is_spent(self, now: Instant) -> bool {
        match self {
            Self::None => true,
            Self::Until(deadline) => now >= deadline,
            Self::Forever => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Limits {
    pub(crate) started: Instant,
    pub(crate) patience: Patience,
    pub(crate) request_timeout: Duration,
    pub(crate) outage_timeout: Duration,
}

impl Limits {
    pub(crate) fn new(
        started: Instant,
        patience: Patience,
        (request_timeout, outage_timeout): (Duration, Duration),
    ) -> Self {
        Self {
            started,
            patience,
            request_timeout,
            outage_timeout,
        }
    }

    pub(crate) fn is_over(&self, now: Now) -> bool {
        now.is_interrupted || self.patience.is_spent(now.time)
    }

    /// When to wake from a sleep until `wake`, given that the wait may end first. `None` is never.
    pub(crate) fn wake_by(&self, wake: Option<Instant>) -> Option<Instant> {
        wake.into_iter().chain(self.patience.deadline()).min()
    }

    /// How long the call goes on in an outage that began at `since`.
    pub(crate) fn patience_in_outage(&self, since: Instant) -> Patience {
        Patience::before(since.max(self.started).checked_add(self.outage_timeout))
    }

    /// Whether the call has spent its `outage_timeout` in an outage that began at `since`.
    pub(crate) fn has_outlasted(&self, since: Instant, now: Instant) -> bool {
        self.patience_in_outage(since).is_spent(now)
    }

    pub(super) fn longest_outage(&self) -> Duration {
        self.request_timeout.max(self.outage_timeout)
    }

    /// Whether the call would break its bounds, having `waited` to send its next request.
    pub(crate) fn is_late(&self, now: Now, waited: Duration) -> bool {
        let limit = match self.patience {
            Patience::None => self.request_timeout,
            _ => self.longest_outage(),
        };
        waited >= limit || self.patience.is_overrun(now.time) || now.is_interrupted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timed_calls_requests_end_within_250_ms_of_its_deadline() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let timed = Patience::Until(at(1000));
        // When a request is sent, when it must be answered, and when if it only tidies up.
        for (now, request, parting) in [
            (0, 1000, 250),
            (900, 1150, 1150),
            (1000, 1250, 1250),
            (1200, 1250, 1250),
            (9000, 1250, 1250),
        ] {
            assert_eq!(timed.bound(at(now + 2000), at(now)), at(request));
            assert_eq!(timed.parting_deadline(at(now)), at(parting));
        }
        assert_eq!(timed.bound(at(40), start), at(40));
        assert_eq!(Patience::Forever.bound(at(2000), start), at(2000));
        assert_eq!(Patience::None.parting_deadline(start), at(250));
    }
}
