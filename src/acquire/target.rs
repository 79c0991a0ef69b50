//! A name and its settings: what every primitive is made of, and what an acquisition asks for.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::line::Lines;
use super::machine::limits::Patience;
use super::wait::Wait;
use crate::base::Name;
use crate::insight::LongWaits;
use crate::lease::{Engine, Terms, owner};
use crate::wire::stamp::{ClaimId, Owner};
use crate::wire::{Claim, Interop};
use crate::{Cancel, Error, Mode, Result};

/// The longest label, in bytes.
const LONGEST_LABEL: usize = 256;

#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) engine: Arc<Engine>,
    pub(crate) lines: Arc<Lines>,
    pub(crate) long_waits: Arc<LongWaits>,
    pub(crate) name: Arc<Name>,
    pub(crate) terms: Terms,
    /// If not, each acquisition takes the lease that outlasts a failover, as far as is known by then.
    pub(crate) has_own_lease: bool,
    pub(crate) interop: Interop,
    pub(crate) reentrant: bool,
    pub(crate) cancel: Option<Cancel>,
    pub(crate) busy_message: Option<Arc<str>>,
    pub(crate) label: Option<Arc<str>>,
    /// A long wait is what its caller is there for, and needs no warning.
    pub(crate) stands_by: bool,
}

impl Target {
    pub(crate) fn validate(&self) -> Result<()> {
        self.name.validate()?;
        self.terms.validate()?;
        if let Some(length) = (self.label.as_deref().map(str::len)).filter(|it| *it > LONGEST_LABEL)
        {
            let message = format!("the label has {length} bytes, and the limit is {LONGEST_LABEL}");
            return Err(Error::invalid(message));
        }
        self.interop.validate()
    }

    pub(crate) fn set_lease(&mut self, lease: Duration, renewed: bool) {
        (self.terms.lease, self.terms.renewed, self.has_own_lease) = (lease, renewed, true);
    }

    /// How long a holder's write goes on in an outage: for as long as its lock can last through one.
    pub(crate) fn holders_patience(&self) -> Duration {
        self.engine
            .core
            .outage_timeout()
            .max(self.resolved().terms.lease)
    }

    /// A copy for an acquisition that begins now.
    pub(super) fn resolved(&self) -> Self {
        let mut target = self.clone();
        if !self.has_own_lease {
            target.terms.lease = self.engine.core.store.usual_time();
        }
        target
    }

    /// A claim on the name by the calling thread.
    pub(crate) fn claim(&self, mode: Mode, id: ClaimId) -> Claim {
        self.claim_by(owner::current(), mode, id)
    }

    pub(super) fn claim_by(&self, owner: Arc<Owner>, mode: Mode, id: ClaimId) -> Claim {
        Claim {
            name: Arc::clone(&self.name),
            mode,
            interop: match mode {
                Mode::Mutex => self.interop,
                _ => Interop::default(),
            },
            id,
            owner: match &self.label {
                Some(label) => Arc::new(owner.labelled(label)),
                None => owner,
            },
            request_id: None,
            lane: None,
        }
    }

    /// The limits of a call that begins now.
    pub(crate) fn wait(&self, patience: Patience) -> Wait {
        let (settings, shutdown) = (&self.engine.core.settings, self.engine.shutdown.clone());
        let timeouts = (settings.request_timeout, self.engine.core.outage_timeout());
        let mut wait = Wait::new(patience, timeouts, self.cancel.clone(), shutdown);
        let time = (patience.deadline()).and_then(|_| self.engine.core.store.simulated_time());
        wait.stopwatch = time.map(|time| time.stopwatch());
        wait
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.name.as_str())
    }
}
