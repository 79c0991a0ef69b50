//! What a store is asked, and what it answers.

use std::time::{Duration, Instant};

use super::Claim;
use super::wait::Wait;

/// A request to take a key.
#[derive(Debug)]
#[non_exhaustive]
pub struct Acquire<'a> {
    /// Who asks, and for what.
    pub claim: &'a Claim,
    /// The claim must last at least this long, and must expire if it is not renewed.
    pub ttl: Duration,
    /// When the call must have returned.
    pub deadline: Instant,
    /// The built-in stores do their own waiting, which can outlast `deadline`.
    pub(crate) wait: &'a Wait<'a>,
}

/// A request to make a claim last longer.
#[derive(Debug)]
#[non_exhaustive]
pub struct Renew<'a> {
    /// Whose key it must be.
    pub claim: &'a Claim,
    /// The claim must last at least this long from now. Zero only asks whether it is still there.
    pub ttl: Duration,
    /// When the call must have returned.
    pub deadline: Instant,
    /// The grant has passed to another thread, so the stored stamp is out of date.
    pub(crate) restamp: bool,
}

/// A request to give a key up.
#[derive(Debug)]
#[non_exhaustive]
pub struct Release<'a> {
    /// Whose key it must be.
    pub claim: &'a Claim,
    /// If not zero, the key must stay taken for this long and then expire.
    pub keep: Duration,
    /// When the call must have returned.
    pub deadline: Instant,
    /// The greatest token that was used, if turns took any beyond the grant's own.
    pub(crate) last_token: Option<u64>,
    /// An acquire for this claim may still be on its way, and must be refused when it lands.
    pub(crate) in_doubt: bool,
}

/// A store's yes to an [`Acquire`].
#[derive(Debug)]
pub struct Grant {
    pub(crate) token: u64,
    /// A moment no later than the one at which the store began to count `ttl`. `None` is the start
    /// of the call.
    pub(crate) sent: Option<Instant>,
    /// It lasts only this long, until a renewal shows that the waiter is awake.
    pub(crate) provisional: Option<Duration>,
    /// It does not count until a renewal has reached the replicas.
    pub(crate) unreplicated: bool,
    /// The token is the store's clock in microseconds, so turns may use the numbers after it as
    /// that clock passes them.
    pub(crate) token_is_clock: bool,
    /// No other acquire of this claim can land later.
    pub(crate) settled: bool,
}

impl Grant {
    /// A grant whose fencing token is `token`. It must be greater than that of every earlier grant
    /// of the key, and below 2<sup>53</sup>.
    pub fn new(token: u64) -> Self {
        Self {
            token,
            sent: None,
            provisional: None,
            unreplicated: false,
            token_is_clock: false,
            settled: false,
        }
    }
}
