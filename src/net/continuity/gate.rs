//! When a new grant may be asked of a server. This is only bookkeeping, and is told the time.

use std::time::Duration;

use crate::rt::clock::Moment;
use crate::rt::times::{LONGEST_WAIT, SETTLE};

/// A past event, as how long before `noted` it was. A `Moment` cannot be earlier than the machine's start.
#[derive(Clone, Copy)]
pub(in crate::net) struct Past {
    pub(in crate::net) noted: Moment,
    pub(in crate::net) ago: Duration,
}

impl Past {
    pub(super) fn now() -> Self {
        Self {
            noted: Moment::now(),
            ago: Duration::ZERO,
        }
    }

    /// When `time` will have passed since the event.
    pub(in crate::net) fn plus(self, time: Duration) -> Moment {
        self.noted + time.saturating_sub(self.ago)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Settle {
    /// The marker must be read at this moment. Until then another client may still write a loss in it.
    Until(Moment),
    /// The marker has not been read, and this client may have something to write in it.
    Unasked,
    Over,
}

#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub(super) settle: Settle,
    /// Grants from before this event may be missing.
    pub(super) loss: Option<Past>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net) enum Admission {
    Open,
    AskMarker,
    Settling(Moment),
    /// A holder whose lock is missing may work until then.
    HeldBack(Moment),
}

impl Gate {
    pub(super) fn admission(&self, lease: Duration, now: Moment) -> Admission {
        let wait_ends = (self.loss).map(|loss| loss.plus(lease.clamp(SETTLE, LONGEST_WAIT)));
        match (self.settle, wait_ends.filter(|end| *end > now)) {
            (Settle::Unasked, _) => Admission::AskMarker,
            (Settle::Until(end), _) if end <= now => Admission::AskMarker,
            (_, Some(end)) => Admission::HeldBack(end),
            (Settle::Until(end), None) => Admission::Settling(end),
            (Settle::Over, None) => Admission::Open,
        }
    }

    /// Keeps the later of two losses.
    pub(super) fn add_loss(&mut self, loss: Option<Past>) {
        let both = self.loss.into_iter().chain(loss);
        self.loss = both.max_by_key(|it| it.plus(LONGEST_WAIT));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_waits_for_its_own_lease_from_the_loss_within_limits() {
        let (secs, noted) = (Duration::from_secs, Moment(Duration::ZERO));
        let gate = Gate {
            settle: Settle::Over,
            loss: Some(Past {
                noted,
                ago: secs(1),
            }),
        };
        for (lease, left) in [(0, SETTLE - secs(1)), (30, secs(29)), (3600, secs(119))] {
            let end = noted + left;
            assert_eq!(gate.admission(secs(lease), noted), Admission::HeldBack(end));
            assert_eq!(gate.admission(secs(lease), end), Admission::Open);
        }
    }

    #[test]
    fn the_marker_is_read_again_when_the_settle_ends() {
        let (start, end) = (Moment(Duration::ZERO), Moment(SETTLE));
        let gate = Gate {
            settle: Settle::Until(end),
            loss: None,
        };
        assert_eq!(gate.admission(SETTLE, start), Admission::Settling(end));
        assert_eq!(gate.admission(SETTLE, end), Admission::AskMarker);
    }
}
