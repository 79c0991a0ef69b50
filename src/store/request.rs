//! What a store is asked, and what it answers.

use std::cell::Cell;
use std::fmt;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::rt::clock::Moment;
use crate::wire::Claim;

/// How far past its deadline a timed call may run (invariant 5). It lets a request that was sent just
/// in time be answered, and it is all the time that a request gets if it only tidies up.
pub(crate) const GRACE: Duration = Duration::from_millis(250);

pub(crate) trait Caller: fmt::Debug {
    /// Whether it has run out of time or been interrupted.
    fn is_over(&self) -> bool;
}

/// Whether a waiter may park. A parked waiter needs a thread to read its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "async"), expect(dead_code))]
pub(crate) enum Parking {
    /// It has a thread of its own.
    Always,
    /// It has a thread for now, so it takes a free seat but does not line up for one.
    IfFree,
    Never,
}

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
    pub(crate) waker: Option<&'a Waker>,
    /// Tells whether the caller has given up since the request began.
    pub(crate) caller: Option<&'a dyn Caller>,
    /// When the caller began to wait.
    pub(crate) since: Instant,
    /// The claim is a reader's, who may enter beside present readers even if a writer is waiting.
    pub(crate) joins: bool,
    /// It is a single try, but its caller will go on to wait, and so yields to other libraries' clients.
    pub(crate) yields: bool,
    pub(crate) parking: Parking,
    /// Gets the `free_in` of a store that takes the waker.
    pub(crate) free_in: Option<&'a Cell<Option<Duration>>>,
}

impl<'a> Acquire<'a> {
    /// A single try, for testing a store.
    pub fn new(claim: &'a Claim, ttl: Duration, deadline: Instant) -> Self {
        Self {
            claim,
            ttl,
            deadline,
            waker: None,
            caller: None,
            since: Instant::now(),
            joins: false,
            yields: false,
            parking: Parking::Always,
            free_in: None,
        }
    }

    /// Makes it the request of a caller that waits.
    #[must_use]
    pub fn with_waker(mut self, waker: &'a Waker) -> Self {
        self.waker = Some(waker);
        self
    }

    /// Whether the caller would still wait now. If not, a store must begin no further request.
    pub(crate) fn will_wait(&self) -> bool {
        self.waker.is_some() && !self.caller.is_some_and(Caller::is_over)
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
    /// The grant has passed to another thread, so the stored stamp is out of date.
    pub(crate) restamp: bool,
}

impl<'a> Renew<'a> {
    /// Makes a request, for testing a store.
    pub fn new(claim: &'a Claim, ttl: Duration, deadline: Instant) -> Self {
        Self {
            claim,
            ttl,
            deadline,
            restamp: false,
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
    /// The greatest token that was used, if turns took any beyond the grant's own.
    pub(crate) last_token: Option<u64>,
    /// An acquire for this claim may still be on its way, and must be refused when it lands.
    pub(crate) in_doubt: bool,
}

impl<'a> Release<'a> {
    /// Makes a request, for testing a store.
    pub fn new(claim: &'a Claim, keep: Duration, deadline: Instant) -> Self {
        Self {
            claim,
            keep,
            deadline,
            last_token: None,
            in_doubt: false,
        }
    }

    /// Gives up a claim that may be waiting, may have the key, or may yet get it.
    pub(crate) fn abandoning(claim: &'a Claim, deadline: Instant) -> Self {
        Self {
            in_doubt: true,
            ..Self::new(claim, Duration::ZERO, deadline)
        }
    }
}

/// A store's yes to an [`Acquire`].
#[derive(Debug)]
pub struct Grant {
    pub(crate) token: u64,
    /// A moment no later than the one at which the store began to count `ttl`. `None` is the start
    /// of the call.
    pub(crate) sent: Option<Moment>,
    /// It lasts only this long, until a renewal shows that the waiter is awake.
    pub(crate) provisional: Option<Duration>,
    /// It does not count until a renewal has reached the replicas.
    pub(crate) unreplicated: bool,
    /// The token is the store's clock in microseconds, so turns may use the numbers after it as
    /// that clock passes them.
    pub(crate) token_is_clock: bool,
    /// Another acquire for this claim may still be on its way.
    pub(crate) in_doubt: bool,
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
            in_doubt: true,
        }
    }

    /// The fencing token.
    pub fn token(&self) -> u64 {
        self.token
    }
}
