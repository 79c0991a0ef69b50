//! One process's call, decided by the real state machine. It has a place in its local line at once, and
//! its pauses take no time, so only what it asks of the server is left to the model.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use crate::machine::Machine;
use crate::machine::limits::{Limits, Now, Patience};
use crate::machine::messages::{Cause, Notice, Reply, Request};
use crate::server::{Answer, Claim, Mode};

/// The lease, and how long the call waits.
pub const LEASE: Duration = Duration::from_secs(30);

/// Every call begins at this time, and the clock then stands still until the call times out.
static START: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Client {
    pub phase: Phase,
    pub claim: Claim,
    pub pipeline: Pipeline,
    /// The claim has joined the server's line, and must be buried if it leaves.
    pub has_waited: bool,
    /// It was granted before it had read its pipeline, and must be buried at its release.
    pub is_in_doubt: bool,
    pub has_timed_out: bool,
    machine: Option<Arc<Machine<Cause>>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    Acquiring(Request<Cause>),
    Holding,
    /// Its lease has run out, which it knows before the server does. Or its release has failed.
    Lost,
    Done,
    Crashed,
}

/// A BLPOP with an acquire behind it. It outlives its client's interest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pipeline {
    None,
    Sent,
    Blocked,
    Popped,
    Answered(Answer),
}

impl Client {
    pub fn new(process: usize, mode: Mode) -> Self {
        // One client that tries again after a failure is enough to meet every other step.
        let outage_timeout = if process == 1 {
            LEASE * 2
        } else {
            Duration::ZERO
        };
        let limits = Limits::new(
            *START,
            Patience::Until(*START + LEASE),
            (LEASE, outage_timeout),
        );
        let mut client = Self {
            phase: Phase::Done,
            claim: Claim {
                process,
                attempt: 0,
                mode,
            },
            pipeline: Pipeline::None,
            has_waited: false,
            is_in_doubt: false,
            has_timed_out: false,
            machine: Some(Arc::new(Machine::new(limits))),
        };
        client.hear(Reply::Done);
        client
    }

    pub fn is_asleep(&self) -> bool {
        matches!(self.phase, Phase::Acquiring(Request::Sleep(_)))
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Done | Phase::Crashed)
    }

    pub fn has_unread_pipeline(&self) -> bool {
        matches!(
            self.pipeline,
            Pipeline::Sent | Pipeline::Blocked | Pipeline::Popped
        )
    }

    /// Steps the machine until it needs the server or sleeps. Gives any claim that it has abandoned.
    pub fn hear(&mut self, mut reply: Reply<Cause>) -> Option<Claim> {
        let now = Now {
            time: *START + LEASE * u32::from(self.has_timed_out),
            is_interrupted: false,
        };
        let (machine, mut abandoned) = (Arc::make_mut(self.machine.as_mut()?), None);
        let phase = loop {
            let request = machine.step(now, reply);
            if machine.notices.drain(..).any(|it| it == Notice::Abandon) {
                abandoned = Some(self.claim);
            }
            reply = match request {
                Request::Enter { .. } => Reply::Placed(None),
                Request::Pause => Reply::Done,
                Request::NewClaim => {
                    self.claim.attempt += 1;
                    self.has_waited = false;
                    Reply::Claimed {
                        is_behind_release: false,
                    }
                }
                Request::Hold => break Phase::Holding,
                Request::Fail(_) => break Phase::Done,
                request => break Phase::Acquiring(request),
            };
        };
        self.enter(phase);
        abandoned
    }

    /// What no longer matters is forgotten, so that the checker sees fewer states.
    pub fn enter(&mut self, phase: Phase) {
        if !matches!(phase, Phase::Acquiring(_)) {
            (self.machine, self.has_waited, self.has_timed_out) = (None, false, false);
        }
        self.is_in_doubt = match phase {
            Phase::Holding => self.has_unread_pipeline(),
            Phase::Lost => self.is_in_doubt,
            _ => false,
        };
        self.phase = phase;
    }
}
