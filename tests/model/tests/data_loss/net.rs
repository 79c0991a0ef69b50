//! The library's own gate, in a form that can be part of a state.

#[allow(dead_code)]
#[path = "../../../../src/net/continuity/gate.rs"]
mod gate;

use std::time::Duration;

use crate::rt::clock::Moment;

/// The model's time is counted in these.
pub const TICK: Duration = Duration::from_millis(750);

pub const SETTLE: u8 = (crate::rt::times::SETTLE.as_millis() / TICK.as_millis()) as u8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Gate {
    /// When the marker must next be read. `None` if it has not been read, and zero once the settle is over.
    pub settle: Option<u8>,
    pub loss: Option<u8>,
}

impl Gate {
    pub fn is_open(self, lease: u8, now: u8) -> bool {
        self.admission(lease, now) == gate::Admission::Open
    }

    pub fn must_ask(self, now: u8) -> bool {
        self.admission(SETTLE, now) == gate::Admission::AskMarker
    }

    fn admission(self, lease: u8, now: u8) -> gate::Admission {
        let at = |ticks: u8| Moment(TICK * ticks.into());
        let gate = gate::Gate {
            settle: match self.settle {
                None => gate::Settle::Unasked,
                Some(0) => gate::Settle::Over,
                Some(end) => gate::Settle::Until(at(end)),
            },
            loss: self.loss.map(|loss| gate::Past {
                noted: at(loss),
                ago: Duration::ZERO,
            }),
        };
        gate.admission(at(lease).0, at(now))
    }
}
