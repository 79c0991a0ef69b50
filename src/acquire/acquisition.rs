//! One call's acquisition: its state machine, and the carrying out of what that asks for.
//!
//! Each request to the store is bounded, and nothing here sleeps. `driver` and `future` do that.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use log::Level;

use super::line::{Arrival, Call, Newcomer, Outage, Place, Queued};
use super::machine::Machine;
use super::machine::messages::{Cause, Failure, Notice, Offer, Reply, Request};
use super::target::Target;
use super::wait::{Interrupts, Wait};
use crate::backend::asker::Asker;
use crate::backend::waiter::{Answer, Listener, Waiter};
use crate::backend::{Acquire, Grant, Parking, Renew};
use crate::base::event::EventKind;
use crate::insight::{LONG, WaitTraits};
use crate::lease::{Active, Ending, Hold, LocalPlace, Parting, PostedReleases, Tenure, View};
use crate::rt::backoff::Backoff;
use crate::rt::clock::{Moment, trusted};
use crate::rt::report::Waiting;
use crate::store::unsupported;
use crate::wire::Claim;
use crate::wire::stamp::{ClaimId, Owner};
use crate::{Error, ErrorKind, Mode, Result};

pub(super) struct Acquisition {
    machine: Machine<Error>,
    /// What the machine has asked for, unless it is new or asleep.
    request: Option<Request<Error>>,
    target: Target,
    /// Each attempt gives this a new id.
    claim: Claim,
    wait: Wait,
    waker: Waker,
    /// Its driver sets this.
    pub(super) parking: Parking,
    /// Its position in the local line, before and after it is called.
    queued: Option<Queued>,
    place: Option<Place>,
    /// The releases that the claim may overtake, and the deadline of the request that may have.
    behind: Option<(PostedReleases, Instant)>,
    /// What the store remembers of the claim.
    waiter: Option<Box<dyn Waiter>>,
    won: Option<Won>,
    backoff: Backoff,
    /// Set by its first sleep.
    waiting: Option<Waiting>,
    _following: Option<Arc<Waker>>,
    _active: Active,
}

enum Won {
    /// Its lease counts from this moment (invariant 2).
    Grant(Grant, Moment),
    /// A tenure and a token from the thread before.
    Turn(Arc<Tenure>, u64),
}

pub(super) enum Step {
    /// Step again when the waker is woken, at this time, or on an interrupt. Sooner does no harm.
    Sleep(Option<Instant>),
    Done(Result<Hold>),
}

impl Failure for Error {
    fn cause(&self) -> Cause {
        match self.kind() {
            ErrorKind::Unavailable => self.held_back().map_or(Cause::Unavailable, Cause::HeldBack),
            ErrorKind::Invalid => Cause::Invalid,
            _ => Cause::Other,
        }
    }

    fn is_in_doubt(&self) -> bool {
        Self::is_in_doubt(self)
    }

    fn unavailable(message: &'static str) -> Self {
        Self::unavailable(message)
    }
}

impl Acquisition {
    pub(super) fn new(
        target: &Target,
        (mode, request_id): (Mode, Option<&str>),
        owner: Arc<Owner>,
        wait: Wait,
        waker: Waker,
    ) -> Result<Self> {
        if !target.engine.usable()?.store.supports(mode) {
            return Err(unsupported(&mode.primitive()));
        }
        Ok(Self {
            machine: Machine::new(wait.limits()),
            request: None,
            claim: Claim {
                request_id: request_id.map(Arc::from),
                ..target.claim_by(owner, mode, ClaimId::NONE)
            },
            _following: wait.follow_deadline(&waker),
            _active: target.engine.begin_activity(),
            target: target.resolved(),
            wait,
            waker,
            parking: Parking::Always,
            queued: None,
            place: None,
            behind: None,
            waiter: None,
            won: None,
            backoff: Backoff::BRIEF,
            waiting: None,
        })
    }

    /// Carries out the machine's requests until it sleeps or ends.
    pub(super) fn step(&mut self) -> Step {
        self.pass_on_notices();
        loop {
            match (self.request.take()).map_or(Continue(Reply::Done), |it| self.carry_out(it)) {
                Continue(reply) => self.tell_machine(reply),
                Break(step) => return step,
            }
        }
    }

    /// Takes a new acquisition into the local line, with no I/O. Whether it may step aside from the line
    /// is left to its first step, by when those ahead may have found the lock busy.
    #[cfg(feature = "async")]
    pub(super) fn join_line(&mut self) -> Result<()> {
        self.tell_machine(Reply::Done);
        if let Some(Request::Enter { waits, has_tried }) = self.request {
            match self.enter(waits, has_tried) {
                Reply::Aside => {}
                reply => self.tell_machine(reply),
            }
        }
        match &mut self.request {
            Some(Request::Fail(error)) => Err(refusal(error.take(), &self.wait, &self.target)),
            _ => Ok(()),
        }
    }

    /// See [`Machine::lateness`]. Its notice could wake this acquisition, and so waits for the next step.
    #[cfg(feature = "async")]
    pub(super) fn lateness(&mut self, waited: Duration) -> Option<Error> {
        self.machine.limits = self.wait.limits();
        match self.machine.lateness(self.wait.now(), waited)? {
            Request::Fail(error) => Some(refusal(error, &self.wait, &self.target)),
            _ => None,
        }
    }

    /// When to sleep until at most, so that the wait can be shown once it is long. `holds` gives what
    /// the caller cannot release while it waits.
    pub(super) fn enrol_if_long(&mut self, holds: fn() -> Vec<Arc<View>>) -> Option<Instant> {
        let started = self.waiting.as_ref().map(|_| self.machine.limits.started)?;
        if started.elapsed() < LONG {
            return Some(started + LONG);
        }
        if self.wait.interrupts.long_wait.is_none() {
            let traits = WaitTraits {
                started,
                is_bounded: self.wait.is_bounded(),
                stands_by: self.target.stands_by,
            };
            let enrolled = self.target.long_waits.enrol(&self.claim, traits, holds());
            self.wait.interrupts.long_wait = enrolled.ok();
        }
        None
    }

    /// What else ends a sleep: the interrupts, and the connection that carries the store's signal if
    /// that does not come through the waker.
    pub(super) fn sleep_on(&mut self) -> (&Interrupts, Option<&mut dyn Listener>) {
        let listener = self.waiter.as_mut().and_then(|waiter| waiter.listener());
        (&self.wait.interrupts, listener)
    }

    fn tell_machine(&mut self, reply: Reply<Error>) {
        self.machine.limits = self.wait.limits();
        self.request = Some(self.machine.step(self.wait.now(), reply));
        self.pass_on_notices();
    }

    fn pass_on_notices(&mut self) {
        let (core, name) = (&self.target.engine.core, &self.target.name);
        for notice in self.machine.notices.drain(..) {
            match (notice, &self.place) {
                (Notice::Outage(outage), Some(place)) => place.set_outage(outage),
                (Notice::FoundBusy, Some(place)) => place.begin_waiting(),
                (Notice::Outage(_) | Notice::FoundBusy, None) => {}
                (Notice::Abandon, _) => {
                    let ttl = self.target.terms.first_ttl();
                    (core.releaser)
                        .release_later(core.releaser.abandoning(self.claim.clone(), ttl));
                }
                (Notice::HeldBack(time), _) => core.reporter.event(EventKind::HeldBack, name, time),
                (Notice::Waiting, _) => {
                    self.waiting = Some(core.reporter.begin_wait());
                    let message = format_args!("lock {:?}: waiting", name.as_str());
                    core.reporter.log(Level::Debug, message);
                }
            }
        }
    }

    fn carry_out(&mut self, request: Request<Error>) -> ControlFlow<Step, Reply<Error>> {
        let outcome = match request {
            Request::Enter { waits, has_tried } => Ok(self.enter(waits, has_tried)),
            Request::CheckLine => Ok(self.check_line(Queued::call, Reply::Queued)),
            Request::Withdraw => Ok(self.check_line(Queued::withdraw, Reply::Refused)),
            Request::NewClaim => self.new_claim(),
            Request::Ask { waits, yields } => self.ask(waits, yields),
            Request::CheckReleases => Ok(self.check_releases()),
            Request::Confirm => self.confirm(),
            Request::GiveBack => Ok(self.give_back()),
            Request::Leave => self.leave(),
            Request::Sleep(until) => return Break(Step::Sleep(until)),
            Request::Pause => {
                let until = Instant::now() + self.backoff.pause();
                return Break(Step::Sleep(self.machine.limits.wake_by(Some(until))));
            }
            Request::Hold => return Break(Step::Done(self.hold())),
            Request::Fail(error) => {
                let error = refusal(error, &self.wait, &self.target);
                self.end_wait();
                return Break(Step::Done(Err(error)));
            }
        };
        Continue(outcome.unwrap_or_else(Reply::Failed))
    }

    // The local line.

    fn enter(&mut self, waits: bool, has_tried: bool) -> Reply<Error> {
        let Target { name, terms, .. } = &self.target;
        let newcomer = Newcomer {
            claim: &self.claim,
            waker: waits.then_some(&self.waker),
            accepts: (self.holder_keeps_place() && terms.is_open_ended())
                .then_some((terms.lease, self.claim.interop)),
            has_tried,
        };
        match (self.target.lines).enter(&newcomer, || self.target.engine.reschedule(name)) {
            Arrival::Placed(place) => Reply::Placed(self.place.insert(place).outage()),
            Arrival::Queued(queued) => {
                self.queued = Some(queued);
                Reply::Queued(None)
            }
            Arrival::Aside => Reply::Aside,
            Arrival::Refused(outage) => Reply::Refused(outage),
        }
    }

    fn check_line(
        &mut self,
        check: fn(&Queued) -> Option<Call>,
        uncalled: fn(Option<Outage>) -> Reply<Error>,
    ) -> Reply<Error> {
        let engine = &self.target.engine;
        match self.queued.as_ref().and_then(check) {
            None => uncalled(self.queued.as_ref().and_then(Queued::outage)),
            Some(Call::Place(place)) => Reply::Placed(self.place.insert(place).outage()),
            Some(Call::Turn(tenure, token)) if tenure.is_live() => {
                engine.take_turn(&tenure, Arc::clone(&self.claim.owner));
                self.won = Some(Won::Turn(tenure, token));
                Reply::Turn
            }
            Some(Call::Turn(lost, _)) => {
                let parting = Parting::By(self.wait.parting_deadline());
                let _ = engine.retire(&lost, Ending::Unused, parting);
                Reply::TurnLost
            }
        }
    }

    /// Whether the other local threads go on waiting behind the holder. A hold by request id can be
    /// released from another process, so they must ask the store themselves.
    fn holder_keeps_place(&self) -> bool {
        self.claim.mode == Mode::Mutex && self.claim.request_id.is_none()
    }

    // The store.

    fn new_claim(&mut self) -> Result<Reply<Error>> {
        let core = &self.target.engine.core;
        let posted = core.releaser.unanswered.of(&self.claim.name);
        self.behind = posted.map(|it| (it, self.machine.limits.started));
        (self.waiter, self.claim.id) = (None, ClaimId::random()?);
        (self.wait.interrupts.long_wait.as_ref()).inspect(|it| it.asks_with(self.claim.id));
        self.claim.lane = core.store.fixed_lane(self.claim.key());
        self.wait.outage_since.set(self.machine.outage_since());
        let is_behind_release = posted.is_some();
        Ok(Reply::Claimed { is_behind_release })
    }

    fn ask(&mut self, waits: bool, yields: bool) -> Result<Reply<Error>> {
        let (store, terms) = (&self.target.engine.core.store, self.target.terms);
        let mut waiter = (self.waiter.take())
            .or_else(|| waits.then(|| Arc::clone(store).waiter())?)
            .unwrap_or_else(|| Box::new(Asker::new(Arc::clone(store))));
        let (asked, deadline) = (Moment::now(), self.wait.request_deadline());
        self.behind = self.behind.map(|(posted, _)| (posted, deadline));
        let reply = match waiter.ask(&Acquire {
            waker: waits.then_some(&self.waker),
            caller: Some(&self.wait),
            since: self.machine.limits.started,
            joins: self.place.as_ref().is_some_and(|place| place.joins),
            yields,
            parking: self.parking,
            ..Acquire::new(&self.claim, terms.first_ttl(), deadline)
        })? {
            Answer::Busy(pause) => Reply::Busy(pause),
            Answer::Gone => Reply::Gone,
            Answer::Again => Reply::Again,
            Answer::Granted(grant) => {
                let (sent, is_provisional) =
                    (grant.sent.unwrap_or(asked), grant.provisional.is_some());
                let offer = Offer {
                    lease: terms.lease_after(Duration::ZERO),
                    left: (sent + trusted(terms.lease_of(&grant))).left(),
                    needs_renewal: grant.unreplicated || (is_provisional && !terms.is_open_ended()),
                    could_come_back: grant.in_doubt || is_provisional,
                };
                self.won = Some(Won::Grant(grant, sent));
                return Ok(Reply::Granted(offer));
            }
        };
        self.waiter = Some(waiter);
        Ok(reply)
    }

    fn check_releases(&self) -> Reply<Error> {
        let unanswered = &self.target.engine.core.releaser.unanswered;
        let behind = (self.behind).filter(|(posted, _)| unanswered.subscribe(*posted, &self.waker));
        behind.map_or(Reply::Done, |(_, deadline)| Reply::Unanswered(deadline))
    }

    fn confirm(&mut self) -> Result<Reply<Error>> {
        let (Some(Won::Grant(grant, sent)), terms) = (&mut self.won, self.target.terms) else {
            unreachable!("only a grant is confirmed");
        };
        let lapses = *sent + trusted(terms.lease_of(grant));
        (*sent, grant.provisional) = (Moment::now(), None);
        let renew = Renew::new(&self.claim, terms.first_ttl(), self.wait.request_deadline());
        Ok(Reply::Renewed {
            is_held: self.target.engine.core.store.renew(&renew)?.is_held(),
            of_grant: lapses.left(),
            of_renewal: (*sent + trusted(terms.lease_of(grant))).left(),
        })
    }

    fn give_back(&self) -> Reply<Error> {
        let core = &self.target.engine.core;
        let message = format_args!(
            "lock {:?}: a grant could not be confirmed",
            self.target.name.as_str()
        );
        core.reporter.log(Level::Debug, message);
        let release = (core.releaser).abandoning(self.claim.clone(), self.target.terms.first_ttl());
        let _ = core.releaser.release(release, self.wait.parting_deadline());
        Reply::Done
    }

    fn leave(&mut self) -> Result<Reply<Error>> {
        if let Some(mut waiter) = self.waiter.take() {
            waiter.leave(&self.claim, self.wait.parting_deadline())?;
        }
        Ok(Reply::Done)
    }

    // The end.

    fn hold(&mut self) -> Result<Hold> {
        let (tenure, token) = match self.won.take().expect("only what was won is held") {
            Won::Turn(tenure, token) => (tenure, token),
            Won::Grant(grant, sent) => {
                let place = self.place.take().inspect(Place::granted);
                let place = (place.filter(|_| self.holder_keeps_place()))
                    .map(|place| Box::new(place) as Box<dyn LocalPlace>);
                let asked = (self.claim.clone(), self.target.terms);
                (
                    self.target
                        .engine
                        .begin_tenure(asked, (&grant, sent), place),
                    grant.token,
                )
            }
        };
        let (waited, engine) = (self.end_wait(), &self.target.engine);
        let hold = Hold::new(engine, tenure, token, waited);
        // The tenure is tracked by now. So either a shutdown sees it, or this sees the shutdown.
        if engine.shutdown.is_cancelled() {
            let _ = hold.end_by(Ending::Unused, Parting::By(self.wait.parting_deadline()));
            self.wait.interrupts.ensure_none()?;
        }
        Ok(hold)
    }

    /// Says how long the call has taken.
    fn end_wait(&mut self) -> Duration {
        (self.place, self.wait.interrupts.long_wait) = (None, None);
        let waited = self.machine.limits.started.elapsed();
        if self.waiting.take().is_some() {
            (self.target.engine.core.reporter).event(EventKind::Waited, &self.target.name, waited);
        }
        waited
    }
}

/// The error of a call that ends with [`Request::Fail`].
fn refusal(error: Option<Error>, wait: &Wait, target: &Target) -> Error {
    let busy = target.busy_message.as_deref();
    let busy = || {
        Error::new(
            ErrorKind::Busy,
            busy.unwrap_or("busy: another owner holds it"),
        )
    };
    (wait.interrupts.ensure_none().err().or(error)).unwrap_or_else(busy)
}
