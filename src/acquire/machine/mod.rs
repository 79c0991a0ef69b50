//! The decisions of one acquisition, from the call to its hold or its error. `docs/architecture.md` has
//! the diagram.
//!
//! The machine does no I/O and reads no clock. Each step takes the time and the reply to its last
//! [`Request`], and gives the next. `tests/model` runs this folder as it is, so it uses nothing else of the
//! crate but `rt::times`.

pub(crate) mod limits;
pub(crate) mod messages;
pub(crate) mod outage;
#[cfg(test)]
mod tests;

use std::mem;
use std::time::{Duration, Instant};

use self::limits::{Limits, Now};
use self::messages::{Cause, Failure, Notice, Offer, Reply, Request};
use self::outage::{Outage, Unconfirmed};
use crate::rt::times::{CHECK_INTERVAL, GRACE};

/// A grant with less than this left, or less than half of its lease, is confirmed before it is used.
const COMFORTABLE: Duration = Duration::from_secs(1);

pub(crate) const RELEASE_UNANSWERED: &str =
    "this client's last release of it has not been answered";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Machine<E> {
    /// The driver may bring the deadline nearer between steps.
    pub(crate) limits: Limits,
    state: State<E>,
    has_place: bool,
    has_tried: bool,
    has_slept: bool,
    outage: Option<Outage<E>>,
    unconfirmed: Unconfirmed,
    /// The driver takes these after each step.
    pub(crate) notices: Vec<Notice<E>>,
}

/// What the machine is waiting to hear.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum State<E> {
    /// It is new, or it has ended.
    Idle,
    Entering,
    /// Other threads of this client are ahead. The outage is theirs, as it last heard of it.
    InLine(Option<Outage<E>>),
    Claiming {
        has_awaited_releases: bool,
    },
    Asking(Attempt),
    /// The store has said busy, and will be asked again.
    Waiting(Attempt),
    /// A single try has found the name taken, perhaps by a hold that this client has dropped. So it is
    /// made again once the release of that hold is answered.
    CheckingReleases(Attempt),
    AwaitingReleases(Attempt),
    Confirming(Attempt, Offer),
    GivingBack(Attempt, E),
    Leaving(Attempt),
    /// An attempt has failed, and the next comes after a pause.
    Pausing,
}

/// One claim at the store. Whatever fails, it ends up held or released (invariant 6).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Attempt {
    kind: Kind,
    /// When its latest request began.
    asked: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Kind {
    /// It takes no place in the store's line.
    SingleTry,
    /// The same, and it may overtake a release that this client has posted.
    BehindRelease,
    WillWait,
    /// An earlier request has put it in the store's line.
    HasWaited,
}

impl Kind {
    fn waits(self) -> bool {
        matches!(self, Self::WillWait | Self::HasWaited)
    }
}

impl<E: Failure> Machine<E> {
    /// Its first step takes [`Reply::Done`].
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            state: State::Idle,
            has_place: false,
            has_tried: false,
            has_slept: false,
            outage: None,
            unconfirmed: Unconfirmed::default(),
            notices: Vec::new(),
        }
    }

    /// When the outage began, if the call is in one.
    pub(crate) fn outage_since(&self) -> Option<Instant> {
        self.outage.as_ref().map(|outage| outage.since)
    }

    pub(crate) fn step(&mut self, now: Now, reply: Reply<E>) -> Request<E> {
        use {Reply as R, State as S};

        match (mem::replace(&mut self.state, S::Idle), reply) {
            (S::Pausing, R::Done) if self.limits.is_over(now) => refuse(self.outage.clone()),
            (S::Idle | S::Pausing, R::Done) | (S::InLine(_), R::TurnLost) => self.start(now),

            (S::Entering | S::InLine(_), R::Placed(outage)) => self.take_place(now, outage),
            (S::Entering, R::Refused(outage)) | (S::InLine(outage), R::Refused(_)) => {
                refuse(outage)
            }
            (S::Entering, R::Aside) => self.claim(false),
            (S::Entering, R::Queued(_)) => {
                // From here it hears of outages from those ahead, and its own would go stale.
                self.outage = None;
                self.go(S::InLine(None), Request::CheckLine)
            }
            (S::InLine(outage), R::Done) => self.go(S::InLine(outage), Request::CheckLine),
            (S::InLine(_), R::Queued(outage)) => self.stand_in_line(now, outage),
            (S::InLine(_), R::Turn) => Request::Hold,

            (S::Claiming { .. }, R::Failed(error)) => Request::Fail(Some(error)),
            (S::Claiming { .. }, _) if now.is_interrupted => Request::Fail(None),
            (
                S::Claiming {
                    has_awaited_releases,
                },
                R::Claimed { is_behind_release },
            ) => self.begin_attempt(now, is_behind_release && !has_awaited_releases),
            (S::Asking(attempt), reply) => self.hear_store(now, attempt, reply),
            (S::Waiting(attempt), R::Done) if now.is_interrupted => self.leave(now, attempt.kind),
            (S::Waiting(_), R::Done) => self.ask(now, Kind::HasWaited),

            (S::CheckingReleases(_), R::Done) => self.claim(true),
            (S::CheckingReleases(attempt), R::Unanswered(until)) => {
                if now.time < until && !now.is_interrupted {
                    return self.go(S::AwaitingReleases(attempt), Request::Sleep(Some(until)));
                }
                let error = E::unavailable(RELEASE_UNANSWERED);
                self.recover(now, error, attempt.asked)
            }
            (S::AwaitingReleases(attempt), R::Done) => {
                self.go(S::CheckingReleases(attempt), Request::CheckReleases)
            }

            (S::Confirming(attempt, offer), reply) => self.hear_renewal(attempt, offer, reply),
            (S::GivingBack(attempt, error), R::Done) => {
                let since = self.unconfirmed.add(now.time).unwrap_or(attempt.asked);
                self.recover(now, error, since)
            }

            (S::Leaving(attempt), R::Failed(error)) => {
                self.abandon(now, attempt.asked, error, true)
            }
            (S::Leaving(attempt), R::Done) => {
                self.set_outage(None);
                match (self.limits.is_over(now), attempt.kind.waits()) {
                    (true, _) => Request::Fail(None),
                    (false, true) => self.sleep(S::Pausing, Request::Pause),
                    // A single try has found the lock busy, so now the wait begins.
                    (false, false) => self.start(now),
                }
            }
            _ => unreachable!("the driver gave a reply that the request cannot have"),
        }
    }

    fn go(&mut self, state: State<E>, request: Request<E>) -> Request<E> {
        self.state = state;
        request
    }

    fn sleep(&mut self, state: State<E>, request: Request<E>) -> Request<E> {
        if !mem::replace(&mut self.has_slept, true) {
            self.notices.push(Notice::Waiting);
        }
        self.go(state, request)
    }

    fn sleep_until(&mut self, state: State<E>, until: Option<Instant>) -> Request<E> {
        self.sleep(state, Request::Sleep(self.limits.wake_by(until)))
    }

    // The local line.

    fn start(&mut self, now: Now) -> Request<E> {
        if now.is_interrupted {
            return Request::Fail(None);
        }
        if self.has_place {
            return self.claim(false);
        }
        let (waits, has_tried) = (!self.limits.is_over(now), self.has_tried);
        self.go(State::Entering, Request::Enter { waits, has_tried })
    }

    fn stand_in_line(&mut self, now: Now, outage: Option<Outage<E>>) -> Request<E> {
        let patience = (outage.as_ref()).map(|it| self.limits.patience_in_outage(it.since));
        if self.limits.is_over(now) || patience.is_some_and(|it| it.is_spent(now.time)) {
            return self.go(State::InLine(outage), Request::Withdraw);
        }
        self.sleep_until(State::InLine(outage), patience.and_then(|it| it.deadline()))
    }

    fn take_place(&mut self, now: Now, outage: Option<Outage<E>>) -> Request<E> {
        (self.has_place, self.outage) = (true, outage.or(self.outage.take()));
        match (self.outage).take_if(|it| it.is_final(&self.limits, now.time)) {
            Some(outage) => Request::Fail(Some(outage.error)),
            None => self.start(now),
        }
    }

    // The store.

    fn claim(&mut self, has_awaited_releases: bool) -> Request<E> {
        self.has_tried = true;
        self.go(
            State::Claiming {
                has_awaited_releases,
            },
            Request::NewClaim,
        )
    }

    fn begin_attempt(&mut self, now: Now, is_behind_release: bool) -> Request<E> {
        // A single try shows whether an outage is over. A long wait would hide that.
        let waits = self.has_place && self.outage.is_none() && !self.limits.is_over(now);
        let kind = match (is_behind_release, waits) {
            (true, _) => Kind::BehindRelease,
            (false, true) => Kind::WillWait,
            (false, false) => Kind::SingleTry,
        };
        self.ask(now, kind)
    }

    fn ask(&mut self, now: Now, kind: Kind) -> Request<E> {
        let (asked, yields) = (now.time, !self.limits.is_over(now));
        let waits = kind.waits() && yields;
        self.go(
            State::Asking(Attempt { kind, asked }),
            Request::Ask { waits, yields },
        )
    }

    fn hear_store(&mut self, now: Now, attempt: Attempt, reply: Reply<E>) -> Request<E> {
        let is_behind_release = attempt.kind == Kind::BehindRelease;
        match reply {
            Reply::Granted(offer) => {
                if offer.needs_renewal || offer.left < COMFORTABLE.min(offer.lease / 2) {
                    return self.go(State::Confirming(attempt, offer), Request::Confirm);
                }
                self.hold()
            }
            Reply::Failed(error) if is_behind_release && error.cause() == Cause::Invalid => {
                (self.notices).extend(error.is_in_doubt().then_some(Notice::Abandon));
                self.go(State::CheckingReleases(attempt), Request::CheckReleases)
            }
            Reply::Failed(error) => {
                self.abandon(now, attempt.asked, error, attempt.kind == Kind::HasWaited)
            }
            _ if is_behind_release => {
                self.go(State::CheckingReleases(attempt), Request::CheckReleases)
            }
            Reply::Busy(pause) if attempt.kind.waits() && !self.limits.is_over(now) => {
                (self.notices)
                    .extend((attempt.kind == Kind::WillWait).then_some(Notice::FoundBusy));
                self.sleep_until(State::Waiting(attempt), Some(now.time + pause))
            }
            Reply::Again if !self.limits.is_over(now) => self.start(now),
            _ => self.leave(now, attempt.kind),
        }
    }

    fn hear_renewal(&mut self, attempt: Attempt, offer: Offer, reply: Reply<E>) -> Request<E> {
        let error = match reply {
            // If the key has lapsed and come back, another holder may have come between, and the token
            // would be stale.
            Reply::Renewed {
                is_held: true,
                of_grant,
                of_renewal,
            } if !(of_renewal.is_zero() || offer.could_come_back && of_grant.is_zero()) => {
                return self.hold();
            }
            Reply::Failed(error) => error,
            _ => E::unavailable("the lease ran out before the grant could be confirmed"),
        };
        self.go(State::GivingBack(attempt, error), Request::GiveBack)
    }

    fn hold(&mut self) -> Request<E> {
        self.set_outage(None);
        Request::Hold
    }

    fn leave(&mut self, now: Now, kind: Kind) -> Request<E> {
        let asked = now.time;
        self.go(State::Leaving(Attempt { kind, asked }), Request::Leave)
    }

    // Failures.

    /// Ends an attempt whose request has failed. `was_busy` says that an earlier one was answered.
    fn abandon(&mut self, now: Now, asked: Instant, error: E, was_busy: bool) -> Request<E> {
        if was_busy || error.is_in_doubt() {
            self.notices.push(Notice::Abandon);
        }
        // A request that had only the grace shows no outage, so the store's last answer stands.
        let had_only_grace =
            (self.limits.patience.deadline()).is_some_and(|end| end <= now.time.min(asked + GRACE));
        if was_busy
            && had_only_grace
            && matches!(error.cause(), Cause::Unavailable | Cause::HeldBack(_))
        {
            return Request::Fail(None);
        }
        self.recover(now, error, asked)
    }

    /// The outage policy: an *unavailable* store is tried again until the `outage_timeout`.
    fn recover(&mut self, now: Now, error: E, failing_since: Instant) -> Request<E> {
        let since = match error.cause() {
            // An interrupt cuts requests short, which says nothing about the store.
            _ if now.is_interrupted => return Request::Fail(None),
            Cause::Invalid | Cause::Other => {
                self.set_outage(None);
                return Request::Fail(Some(error));
            }
            Cause::HeldBack(end) => return self.hold_back(now, error, end),
            Cause::Unavailable => {
                (self.outage_since()).map_or(failing_since, |it| it.min(failing_since))
            }
        };
        let is_last = self.limits.is_over(now) || self.limits.has_outlasted(since, now.time);
        // The last try has only the time that is left, so an earlier failure says more about the cause.
        let earlier = (self.outage.clone()).filter(|it| is_last && it.is_current(&self.limits));
        let mut outage = earlier.unwrap_or_else(|| Outage::new(since, now.time, &error));
        outage.since = since;
        self.set_outage(Some(outage));
        if is_last {
            return refuse(self.outage.clone());
        }
        self.sleep(State::Pausing, Request::Pause)
    }

    /// Waits while new grants are held back. That counts as an outage which begins only at its `end`,
    /// so a call that gives up is *unavailable*, and none runs out of its `outage_timeout`.
    fn hold_back(&mut self, now: Now, error: E, end: Instant) -> Request<E> {
        let last_cause = self.outage.as_ref().map(|it| it.error.cause());
        if !matches!(last_cause, Some(Cause::HeldBack(_))) {
            self.notices.push(Notice::HeldBack(end - now.time));
        }
        self.set_outage(None);
        self.set_outage(Some(Outage::new(end, now.time, &error)));
        if self.limits.is_over(now) {
            return Request::Fail(Some(error));
        }
        self.sleep_until(State::Pausing, Some(end.min(now.time + CHECK_INTERVAL)))
    }

    fn set_outage(&mut self, outage: Option<Outage<E>>) {
        if self.has_place && (outage.is_some() || self.outage.is_some()) {
            self.notices.push(Notice::Outage(outage.clone()));
        }
        self.outage = outage;
    }

    /// How the call ends, if it can no longer end in time after having `waited` for a thread to step it.
    /// An outage that this begins comes as a notice, so that those in line behind it need not wait as long.
    #[allow(dead_code, reason = "only a future waits for a thread")]
    pub(crate) fn lateness(&mut self, now: Now, waited: Duration) -> Option<Request<E>> {
        let (outage, has_found_busy) = match &self.state {
            State::InLine(outage) => (outage, true),
            _ => (&self.outage, self.has_slept),
        };
        let is_final = (outage.as_ref()).is_some_and(|it| it.is_final(&self.limits, now.time));
        if !is_final && !self.limits.is_late(now, waited) {
            return None;
        }
        // After a longer wait for a thread, what it last heard may be out of date.
        let is_busy = has_found_busy && self.limits.is_over(now) && waited <= GRACE;
        if outage.is_some() || is_busy || now.is_interrupted {
            return Some(refuse(outage.clone()));
        }
        let error = E::unavailable(
            "no thread was free for it in time: the server is slow, or none can be started",
        );
        if waited >= self.limits.longest_outage() {
            self.set_outage(Some(Outage::new(now.time - waited, now.time, &error)));
        }
        Some(Request::Fail(Some(error)))
    }
}

fn refuse<E>(outage: Option<Outage<E>>) -> Request<E> {
    Request::Fail(outage.map(|outage| outage.error))
}
