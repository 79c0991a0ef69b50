//! One grant from the store, from its reply until it is released or lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::activity::Active;
use super::deadline::{Deadline, trusted};
use super::terms::Terms;
use crate::store::Claim;
use crate::store::stamp::Owner;
use crate::{Error, ErrorKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Loss {
    Expired,
    Removed,
    Shutdown,
}

/// What was to become of the key when the last hold ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Fate {
    Released { keep_until: Option<Instant> },
    LeftToExpire,
}

/// Orders tenures so that those of one name are neighbours.
pub(super) type TenureId = (u64, u64);

pub(super) struct Tenure {
    pub(super) id: TenureId,
    pub(super) claim: Claim,
    pub(super) terms: Terms,
    /// When the reply arrived. The store granted the lock before this.
    pub(super) granted: Instant,
    pub(super) first_token: u64,
    pub(super) deadline: Deadline,
    /// Its place at the head of the local queue.
    pub(super) place: Option<u64>,
    /// No copy of its acquire can still land.
    pub(super) settled: bool,
    pub(super) state: Mutex<State>,
}

pub(super) struct State {
    /// When the last successful request for the full lease was sent. `None` while provisional.
    pub(super) confirmed: Option<Instant>,
    /// The latest that the store could expire the key, whatever became of any request.
    pub(super) latest_expiry: Instant,
    /// Whether the grant may pass to another thread.
    pub(super) takes_turns: bool,
    pub(super) last_token: u64,
    /// The thread that has it now, if the store still shows another.
    pub(super) unstamped: Option<Arc<Owner>>,
    pub(super) loss: Option<Loss>,
    pub(super) fate: Option<Fate>,
    /// By the number of the hold that they watch.
    pub(super) watchers: Vec<(u64, Arc<Signal>)>,
    pub(super) active: Option<Active>,
}

impl Tenure {
    pub(super) fn next_id(claim: &Claim) -> TenureId {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        (claim.name.digest(), SERIAL.fetch_add(1, Relaxed))
    }

    pub(super) fn is_live(&self) -> bool {
        self.deadline.get().is_some()
    }

    /// The lease that a renewal sent now should ask for. Zero if it is not to be renewed.
    pub(super) fn renewal_ttl(&self, now: Instant) -> Duration {
        if self.terms.renewed {
            self.terms.lease_after(now - self.granted)
        } else {
            Duration::ZERO
        }
    }

    /// When the next renewal is due. `None` once the lease already reaches its end.
    pub(super) fn renewal_due(&self) -> Option<Instant> {
        /// Soon, but late enough that a short hold costs no request.
        const CONFIRM_AFTER: Duration = Duration::from_millis(100);

        let state = self.state.lock();
        let interval = self.terms.lease / 3;
        match state.confirmed {
            Some(sent) if state.unstamped.is_none() => {
                let more = self.renewal_ttl(sent) == self.terms.lease;
                more.then_some(sent + interval)
            }
            confirmed => {
                let since = confirmed.unwrap_or(self.granted);
                let in_time = since + (self.deadline.get()? - since) / 3;
                Some(in_time.min(since + CONFIRM_AFTER))
            }
        }
    }

    /// Notes a request that may lengthen the key's life, before it is sent.
    pub(super) fn may_last_until(&self, expiry: Instant) {
        let mut state = self.state.lock();
        state.latest_expiry = state.latest_expiry.max(expiry);
    }

    /// Records that the store renewed for `ttl`. False if that came too late to count.
    pub(super) fn renewed(&self, sent: Instant, ttl: Duration) -> bool {
        let until = sent + trusted(ttl);
        let limit = self
            .terms
            .max_hold
            .map_or(until, |max_hold| self.granted + max_hold);
        self.deadline.extend_to(until.min(limit)).is_some()
    }

    /// Ends the tenure as lost. True only for the call that did so.
    pub(super) fn mark_lost(&self, loss: Loss) -> bool {
        let mut state = self.state.lock();
        if state.loss.is_some() || state.fate.is_some() {
            return false;
        }
        state.loss = Some(loss);
        self.deadline.end();
        for (_, signal) in state.watchers.drain(..) {
            signal.fire();
        }
        true
    }

    pub(super) fn loss_error(&self, loss: Option<Loss>) -> Error {
        let cause = match loss.unwrap_or(Loss::Expired) {
            Loss::Removed => "lost: its key is gone, or has another owner",
            Loss::Shutdown => "lost: it outlasted the grace of the client's shutdown",
            Loss::Expired if !self.terms.renewed => "lost: its fixed lease ran out",
            Loss::Expired if self.renewal_ttl(Instant::now()) < self.terms.lease / 50 => {
                "lost: it was held for its max_hold"
            }
            Loss::Expired => "lost: its lease ran out before a renewal was answered",
        };
        Error::new(ErrorKind::Lost, cause).about(self.claim.name.as_str())
    }
}

/// A channel that disconnects when told to.
pub(crate) struct Signal {
    sender: Mutex<Option<Sender<()>>>,
    pub(crate) receiver: Receiver<()>,
}

impl Signal {
    pub(crate) fn new() -> Arc<Self> {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        Arc::new(Self {
            sender: Mutex::new(Some(sender)),
            receiver,
        })
    }

    pub(crate) fn fire(&self) {
        self.sender.lock().take();
    }

    pub(crate) fn has_fired(&self) -> bool {
        self.sender.lock().is_none()
    }
}
