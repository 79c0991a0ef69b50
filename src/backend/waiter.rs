//! The store's side of a wait. Each call on it is one bounded attempt, and the caller does the
//! sleeping in between.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::request::{Acquire, Grant};
use crate::Result;
use crate::wire::Claim;

/// What a store remembers of one claim, from its first request until it is granted or leaves.
pub(crate) trait Waiter: Send {
    fn ask(&mut self, request: &Acquire<'_>) -> Result<Answer>;

    /// Gives up the claim's place in the store's line, and the key if it has just been granted.
    fn leave(&mut self, claim: &Claim, deadline: Instant) -> Result<()>;

    /// The connection on which the store's signal will come, if it does not use the request's waker.
    fn listener(&mut self) -> Option<&mut dyn Listener> {
        None
    }
}

/// A connection that the waiting thread reads for itself, which saves waking a second thread.
pub(crate) trait Listener {
    /// Blocks until the signal comes, or at most `until`. The next `ask` acts on what was read.
    fn listen(&mut self, until: Instant);

    /// A waker that ends `listen` by closing the connection.
    fn interrupter(&self) -> Waker;
}

pub(crate) enum Answer {
    Granted(Grant),
    /// Ask again when woken, or else after this long.
    Busy(Duration),
    /// The store will never grant this claim, so a caller that still waits needs a new one.
    Gone,
    /// The same, but the back end has learnt where to wait, so the new claim need not pause first.
    Again,
}
