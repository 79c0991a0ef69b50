//! Telling when a server's clock has stepped forward, which ends leases early.

use std::time::Duration;

use crate::rt::clock::Moment;

/// A smaller step cannot be told from a coarse clock.
const SMALLEST_STEP: Duration = Duration::from_millis(50);

/// The server's time, which it read between `sent` and `read`.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) micros: u64,
    pub(super) sent: Moment,
    pub(super) read: Moment,
}

/// A forward step.
#[derive(Clone, Copy)]
pub(in crate::net) struct Step {
    pub(super) length: Duration,
    /// About what the clock would show without it, in microseconds.
    pub(super) expected: u64,
}

/// What is known of a server's clock.
#[derive(Clone, Copy)]
pub(super) enum Clock {
    /// The answers may come from several machines.
    Unknowable,
    Unread,
    Read(Reading),
    /// Whoever asks is told of the step, as the thread that found it may not have ended the life yet.
    Stepped(Reading, Step),
}

impl Clock {
    pub(super) fn new(is_one_process: bool, reading: Option<Reading>) -> Self {
        match is_one_process {
            true => reading.map_or(Self::Unread, Self::Read),
            false => Self::Unknowable,
        }
    }

    pub(super) fn begin_with(&mut self, reading: Option<Reading>) {
        if let (Self::Unread, Some(reading)) = (&self, reading) {
            *self = Self::Read(reading);
        }
    }

    /// Takes in a reading, and gives the step if there has been one.
    pub(super) fn note(&mut self, reading: Option<Reading>) -> Option<Step> {
        self.begin_with(reading);
        match self {
            Self::Read(last) => {
                let step = last.advance(reading?)?;
                *self = Self::Stepped(*last, step);
                Some(step)
            }
            Self::Stepped(_, step) => Some(*step),
            Self::Unknowable | Self::Unread => None,
        }
    }

    /// The clock of the life that the step begins.
    pub(super) fn after_step(self) -> Self {
        match self {
            Self::Stepped(reading, _) => Self::Read(reading),
            other => other,
        }
    }
}

impl Reading {
    /// Compares a later reading with this one, and keeps whichever will show the next step better.
    fn advance(&mut self, later: Self) -> Option<Step> {
        let counted = Duration::from_micros(later.micros.saturating_sub(self.micros));
        let longest = later.read - self.sent;
        // Clocks may drift apart by 1%.
        let length = counted.saturating_sub(longest + longest / 100);
        let expected = self.micros + (later.sent - self.read).as_micros() as u64;
        let blur = |it: &Self| it.read - it.sent + (later.read - it.read) / 100;
        let has_gone_back = later.sent > self.read && later.micros + 50_000 < expected;
        if length > SMALLEST_STEP || has_gone_back || blur(&later) < blur(self) {
            *self = later;
        }
        (length > SMALLEST_STEP).then_some(Step { length, expected })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(server: u64, sent: u64, read: u64) -> Reading {
        let at = |millis| Moment(Duration::from_millis(millis));
        Reading {
            micros: server * 1000,
            sent: at(sent),
            read: at(read),
        }
    }

    #[test]
    fn drift_and_slow_replies_are_no_step_but_a_jump_is() {
        let mut last = reading(500_000, 0, 1);
        assert!(last.advance(reading(601_000, 100_000, 100_001)).is_none());
        assert!(last.advance(reading(605_000, 100_002, 104_001)).is_none());
        let step = last.advance(reading(606_200, 105_000, 105_001)).unwrap();
        assert_eq!(step.length.as_millis(), 148);
    }

    #[test]
    fn a_step_forward_shows_after_one_back() {
        let mut last = reading(500_000, 0, 1);
        assert!(last.advance(reading(400_000, 10, 20)).is_none());
        assert!(last.advance(reading(500_030, 30, 31)).is_some());
    }
}
