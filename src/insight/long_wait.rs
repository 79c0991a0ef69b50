//! What is known of one long wait.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::Mutex;

use crate::lease::View;
use crate::wire::Claim;
use crate::wire::stamp::ClaimId;
use crate::{Cancel, Result};

pub(crate) struct LongWait {
    /// What is wanted, and by whom. Its id is the wait's own, and never has a lock.
    pub(super) claim: Claim,
    pub(super) traits: WaitTraits,
    /// The locks that the waiting thread holds.
    pub(super) holds: Vec<Arc<View>>,
    /// The claim with which it last asked the store.
    pub(super) asking: Mutex<ClaimId>,
    pub(super) has_ended: AtomicBool,
    /// Cancelled to break a deadlock, once `broken_by` describes that.
    pub(crate) breaker: Cancel,
    pub(crate) broken_by: OnceLock<String>,
}

/// What its caller has made of the wait.
pub(crate) struct WaitTraits {
    pub(crate) started: Instant,
    /// It has a deadline or a `Cancel`, and so can end by itself.
    pub(crate) is_bounded: bool,
    /// It needs no warning, however long it lasts.
    pub(crate) stands_by: bool,
}

impl LongWait {
    pub(super) fn new(claim: &Claim, traits: WaitTraits, holds: Vec<Arc<View>>) -> Result<Self> {
        Ok(Self {
            claim: Claim {
                id: ClaimId::random()?,
                ..claim.clone()
            },
            traits,
            holds,
            asking: Mutex::new(claim.id),
            has_ended: AtomicBool::new(false),
            breaker: Cancel::new(),
            broken_by: OnceLock::new(),
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }
}
