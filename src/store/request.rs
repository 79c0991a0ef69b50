//! What a store is asked, and what it answers.

use std::cell::Cell;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::wire::Claim;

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
    /// `None` if the caller will not wait for a busy key.
    waker: Option<&'a Waker>,
    /// Gets what the store says when it takes the waker.
    free_in: Option<&'a Cell<Option<Duration>>>,
}

impl<'a> Acquire<'a> {
    /// A single try, for testing a store.
    pub fn new(claim: &'a Claim, ttl: Duration, deadline: Instant) -> Self {
        Self {
            claim,
            ttl,
            deadline,
            waker: None,
            free_in: None,
        }
    }

    /// Makes it the request of a caller that waits.
    #[must_use]
    pub fn with_waker(mut self, waker: &'a Waker) -> Self {
        self.waker = Some(waker);
        self
    }

    #[cfg(test)]
    pub(crate) fn waker(&self) -> Option<&Waker> {
        self.waker
    }

    /// If the store takes the waker, `free_in` gets how soon the key could expire.
    pub(crate) fn noting(mut self, free_in: &'a Cell<Option<Duration>>) -> Self {
        self.free_in = Some(free_in);
        self
    }

    /// For a store that finds the key busy: takes the waker that ends the caller's pause. `None`
    /// means that the caller will not wait. `free_in` is how soon the key could expire, or
    /// `Duration::MAX` if that is not known.
    ///
    /// Wake it, from any thread, when the key may be free. Waking too often is harmless. The client
    /// also asks again after `free_in`, and at least every 750 ms. If its caller gives up, it
    /// [releases](super::Store::release) the claim, so that the store can forget the waker.
    pub fn take_waker(&self, free_in: Duration) -> Option<Waker> {
        let waker = self.waker?.clone();
        self.free_in.inspect(|cell| cell.set(Some(free_in)));
        Some(waker)
    }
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
}

impl<'a> Renew<'a> {
    /// Makes a request, for testing a store.
    pub fn new(claim: &'a Claim, ttl: Duration, deadline: Instant) -> Self {
        Self {
            claim,
            ttl,
            deadline,
        }
    }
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
}

impl<'a> Release<'a> {
    /// Makes a request, for testing a store.
    pub fn new(claim: &'a Claim, keep: Duration, deadline: Instant) -> Self {
        Self {
            claim,
            keep,
            deadline,
        }
    }
}

/// A store's yes to an [`Acquire`].
#[derive(Debug)]
pub struct Grant {
    token: u64,
}

impl Grant {
    /// A grant whose fencing token is `token`. It must be greater than that of every earlier grant
    /// of the key, and below 2<sup>53</sup>.
    pub fn new(token: u64) -> Self {
        Self { token }
    }

    /// The fencing token.
    pub fn token(&self) -> u64 {
        self.token
    }
}
