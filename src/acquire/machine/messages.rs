//! What the state machine asks of its driver, and what it is told.

use std::time::{Duration, Instant};

use super::outage::Outage;

/// What the machine needs to know of an error.
pub(crate) trait Failure: Clone {
    fn cause(&self) -> Cause;

    /// Whether the request may have run, or may yet run.
    fn is_in_doubt(&self) -> bool;

    fn unavailable(message: &'static str) -> Self;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cause {
    Unavailable,
    /// The store may have lost data, and makes no new grants until then.
    HeldBack(Instant),
    /// The name may be in use as another primitive.
    Invalid,
    Other,
}

/// The one thing that the driver must do next. Each says which replies it can have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Request<E> {
    /// Come to the local line: `Placed`, `Queued`, `Aside` or `Refused`.
    Enter { waits: bool, has_tried: bool },
    /// See whether the local line has called: `Placed`, `Turn`, `TurnLost` or `Queued`.
    CheckLine,
    /// The same, but leave the line if it has not, which is `Refused`.
    Withdraw,
    /// Give the claim a new id: `Claimed` or `Failed`.
    NewClaim,
    /// Ask the store: `Granted`, `Busy`, `Gone`, `Again` or `Failed`. If it `waits`, the claim joins the
    /// store's line. If it `yields`, the caller has time left, and so lets other libraries' clients go first.
    Ask { waits: bool, yields: bool },
    /// See whether the releases that the claim was behind are answered: `Done` or `Unanswered`.
    CheckReleases,
    /// Renew the grant for its full lease: `Renewed` or `Failed`.
    Confirm,
    /// Release the grant, in the background if that takes long: `Done`.
    GiveBack,
    /// Take the claim out of the store's line: `Done` or `Failed`.
    Leave,
    /// Sleep until a signal, an interrupt or this time: `Done`. Waking sooner does no harm.
    Sleep(Option<Instant>),
    /// The same, for the next pause of a back-off.
    Pause,
    /// End with the grant or the turn.
    Hold,
    /// End with this error, or else as busy. An interrupt takes the place of either.
    Fail(Option<E>),
}

#[derive(Clone, Debug)]
pub(crate) enum Reply<E> {
    Done,
    Failed(E),
    /// It has a place in the local line. Here and below, the outage is the one that the line knows of.
    Placed(Option<Outage<E>>),
    Queued(Option<Outage<E>>),
    Refused(Option<Outage<E>>),
    /// It has no place, but may make a single try.
    Aside,
    /// The thread before it has passed its tenure on.
    Turn,
    TurnLost,
    /// The claim may overtake a release of the same name that this client has posted.
    Claimed {
        is_behind_release: bool,
    },
    /// The releases have until then to be answered.
    Unanswered(Instant),
    Granted(Offer),
    /// Ask again when woken, or else after this long.
    Busy(Duration),
    /// The store will never grant this claim.
    Gone,
    /// The same, but nothing is left to give up, and a new claim need not pause first.
    Again,
    /// Each time is what is left of that request's lease, counted from when it was sent (invariant 2).
    Renewed {
        is_held: bool,
        of_grant: Duration,
        of_renewal: Duration,
    },
}

/// A grant, as far as it decides whether the grant can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Offer {
    /// The lease that the caller wants.
    pub(crate) lease: Duration,
    /// What is left of the lease that was given.
    pub(crate) left: Duration,
    /// The replicas lack it, or it is provisional and the caller's terms count from the start.
    pub(crate) needs_renewal: bool,
    /// If the key lapsed, a stray copy of the acquire or a waiter's ticket could take it again.
    pub(crate) could_come_back: bool,
}

/// Something for the driver to do before the next request. It has no reply, and never blocks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Notice<E> {
    /// Tell the local line of an outage, or of its end.
    Outage(Option<Outage<E>>),
    /// Release the claim in the background, as it may have the key or be in the store's line.
    Abandon,
    /// The store has first said busy to a claim that waits.
    FoundBusy,
    /// The call is about to sleep for the first time.
    Waiting,
    /// New grants are held back for this long.
    HeldBack(Duration),
}
