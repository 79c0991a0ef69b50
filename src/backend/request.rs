//! What a [`Backend`](super::Backend) is asked, and what it answers.

use std::fmt;
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::Mode;
use crate::rt::clock::Moment;
use crate::wire::Claim;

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

/// A request to take a key for `ttl`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Acquire<'a> {
    pub(crate) claim: &'a Claim,
    pub(crate) ttl: Duration,
    pub(crate) deadline: Instant,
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
    pub(crate) bid: Option<Bid>,
}

/// What a quorum asks of a member's token.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bid {
    /// How many numbers after it are reserved for turns.
    pub(crate) spare: u64,
    pub(crate) least: Option<u64>,
}

impl<'a> Acquire<'a> {
    /// A single try.
    pub(crate) fn new(claim: &'a Claim, ttl: Duration, deadline: Instant) -> Self {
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
            bid: None,
        }
    }

    /// Whether the caller would still wait now. If not, a back end must begin no further request.
    pub(crate) fn will_wait(&self) -> bool {
        self.waker.is_some() && !self.caller.is_some_and(Caller::is_over)
    }
}

/// The answer to one [`Acquire`].
pub(crate) enum Acquired {
    Granted(Grant),
    Busy,
    /// It is busy, and the back end has kept the waker. The key could expire after this long.
    InLine(Duration),
}

#[derive(Debug)]
pub(crate) struct Grant {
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
    /// Or else, turns may use this many of the numbers after it.
    pub(crate) reserved: u64,
    /// Another acquire for this claim may still be on its way.
    pub(crate) in_doubt: bool,
}

impl Grant {
    pub(crate) fn new(token: u64) -> Self {
        Self {
            token,
            sent: None,
            provisional: None,
            unreplicated: false,
            token_is_clock: false,
            reserved: 0,
            in_doubt: true,
        }
    }
}

/// What a holder needs to reclaim its key from a server that has lost it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Title {
    /// The grant's own token, and the greatest that its turns have used.
    pub(crate) token: u64,
    pub(crate) last_token: u64,
    /// A writer may have become a reader.
    pub(crate) mode: Mode,
    /// When the last request that found the key was sent.
    pub(crate) confirmed: Moment,
    /// The key must last until then, which is after the holder's deadline.
    pub(crate) until: Moment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Renewal {
    Held,
    /// The server had lost the key, and has it again.
    Reclaimed,
    Lost,
}

impl Renewal {
    pub(crate) fn of(is_held: bool) -> Self {
        if is_held { Self::Held } else { Self::Lost }
    }

    pub(crate) fn is_held(self) -> bool {
        self != Self::Lost
    }
}

/// A request to make a claim last at least `ttl` from now. Zero only asks whether it is still there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Renew<'a> {
    pub(crate) claim: &'a Claim,
    pub(crate) ttl: Duration,
    pub(crate) deadline: Instant,
    /// The grant has passed to another thread, so the stored stamp is out of date.
    pub(crate) restamp: bool,
    /// `None` if a missing key is not to be reclaimed.
    pub(crate) title: Option<Title>,
}

impl<'a> Renew<'a> {
    pub(crate) fn new(claim: &'a Claim, ttl: Duration, deadline: Instant) -> Self {
        Self {
            claim,
            ttl,
            deadline,
            restamp: false,
            title: None,
        }
    }

    /// How long the key must last. A server that has lost writes may have it without its last
    /// extension (invariant 2).
    pub(crate) fn promised(&self) -> Duration {
        (self.title).map_or(self.ttl, |title| self.ttl.max(title.until.left()))
    }
}

/// A request to give a key up, after `keep`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Release<'a> {
    pub(crate) claim: &'a Claim,
    pub(crate) keep: Duration,
    pub(crate) deadline: Instant,
    /// The greatest token that was used, if turns took any beyond the grant's own.
    pub(crate) last_token: Option<u64>,
    /// An acquire for this claim may still be on its way, and must be refused when it lands.
    pub(crate) in_doubt: bool,
    /// Set while the holder's deadline is ahead. A key that the server has lost is then no loss.
    pub(crate) title: Option<Title>,
    /// On a quorum's member, it wakes the waiter that follows this claim.
    pub(crate) wakes_follower: bool,
}

impl<'a> Release<'a> {
    pub(crate) fn new(claim: &'a Claim, keep: Duration, deadline: Instant) -> Self {
        Self {
            claim,
            keep,
            deadline,
            last_token: None,
            in_doubt: false,
            title: None,
            wakes_follower: false,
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
