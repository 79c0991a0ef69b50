//! One acquisition, from the call to its hold or its error. `docs/architecture.md` has the diagram.
//!
//! It alone knows the caller's deadline, cancellation and the outage policy. A step sends bounded
//! requests, and stops where the caller would have to sleep.

mod confirming;
#[cfg(feature = "async")]
mod for_tasks;

use std::mem;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use log::Level;

use super::line::{Arrival, Call, Newcomer, Place, Queued};
use super::outage::{Outage, Unconfirmed};
use super::target::Target;
use super::wait::{Interrupts, Wait};
use crate::backend::asker::Asker;
use crate::backend::waiter::{Answer, Listener, Waiter};
use crate::backend::{Acquire, Caller, Grant, Parking};
use crate::base::event::EventKind;
use crate::insight::{LONG, Nature};
use crate::lease::{Active, Earlier, Ending, Hold, Parting, Tenure, View};
use crate::rt::backoff::Backoff;
use crate::rt::clock::Moment;
use crate::rt::report::Waiting;
use crate::rt::times::CHECK_INTERVAL;
use crate::store::unsupported;
use crate::wire::Claim;
use crate::wire::stamp::{ClaimId, Owner};
use crate::{Error, ErrorKind, Mode, Result};

pub(super) struct Acquisition {
    target: Target,
    /// Each attempt gives this a new id, and takes a copy.
    claim: Claim,
    wait: Wait,
    waker: Waker,
    /// Its driver sets this.
    pub(super) parking: Parking,
    state: State,
    /// Its place in the local line, once it has one.
    place: Option<Place>,
    outage: Option<Outage>,
    unconfirmed: Unconfirmed,
    backoff: Backoff,
    /// Set by its first sleep.
    waiting: Option<Waiting>,
    _following: Option<Arc<Waker>>,
    _active: Active,
}

const _: fn(Acquisition) -> Box<dyn Send> = |it| Box::new(it);

enum State {
    /// It has no claim at the store: it is new, or its last attempt has ended.
    Starting,
    /// Other threads of this client are ahead. The outage is theirs, as it last heard of it.
    InLine(
        Queued,
        #[cfg_attr(not(feature = "async"), expect(dead_code))] Option<Outage>,
    ),
    /// It has a place, or may make a single try without one.
    Cleared,
    /// It is about to send an attempt's first request.
    Asking(Attempt),
    /// The store has said busy, and will be asked again.
    Waiting(Attempt),
    /// The store has granted the lock, and the grant may need a renewal before it is used.
    Confirming(Attempt, Grant),
    /// It is giving up its claim.
    Leaving(Attempt),
    /// An attempt has failed, and the next comes after a pause.
    Pausing,
}

/// One claim at the store. Whatever fails, it ends up held or released (invariant 6).
struct Attempt {
    claim: Claim,
    waiter: Box<dyn Waiter>,
    /// False for a single try, which takes no place in the store's line.
    waits: bool,
    /// This client's releases of the name that it may overtake. It is then a single try.
    behind: Option<Earlier>,
    /// When its latest request began.
    asked: Instant,
    /// The same, on the clock that a lease is counted on.
    sent: Moment,
}

/// What a state leads to.
enum Next {
    Go(State),
    /// Enter this state when woken, or at this time.
    Sleep(State, Option<Instant>),
    Held(Arc<Tenure>, u64),
}

pub(super) enum Step {
    /// Step again when the waker is woken, at this time, or on an interrupt. Sooner does no harm.
    Sleep(Option<Instant>),
    Done(Result<Hold>),
}

impl Acquisition {
    pub(super) fn new(
        target: &Target,
        (mode, request_id): (Mode, Option<&str>),
        owner: Arc<Owner>,
        wait: Wait,
        waker: Waker,
    ) -> Result<Self> {
        let core = target.engine.usable()?;
        if !core.store.supports(mode) {
            return Err(unsupported(&mode.primitive()));
        }
        Ok(Self {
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
            state: State::Starting,
            place: None,
            outage: None,
            unconfirmed: Unconfirmed::default(),
            backoff: Backoff::BRIEF,
            waiting: None,
        })
    }

    pub(super) fn step(&mut self) -> Step {
        loop {
            let next = match mem::replace(&mut self.state, State::Starting) {
                State::Starting => self.start(),
                State::InLine(queued, _) => self.stand_in_line(queued),
                State::Cleared => self.begin_attempt(),
                State::Asking(attempt) => self.ask(attempt, false),
                State::Waiting(attempt) if self.wait.interrupts.have_come() => self.leave(attempt),
                State::Waiting(attempt) => self.ask(attempt, true),
                State::Confirming(attempt, grant) => self.confirm(attempt, grant),
                State::Leaving(attempt) => self.leave(attempt),
                State::Pausing if self.wait.is_over() => Err(self.refusal(self.outage.clone())),
                State::Pausing => Ok(Next::Go(State::Starting)),
            };
            match next {
                Ok(Next::Go(state)) => self.state = state,
                Ok(Next::Sleep(state, until)) => {
                    self.state = state;
                    if self.waiting.is_none() {
                        self.waiting = Some(self.target.engine.core.reporter.begin_wait());
                        self.log("waiting");
                    }
                    return Step::Sleep(until);
                }
                Ok(Next::Held(tenure, token)) => {
                    return Step::Done(self.finish(Ok((tenure, token))));
                }
                Err(error) => return Step::Done(self.finish(Err(error))),
            }
        }
    }

    /// When to sleep until at most, so that the wait can be shown once it is long. `holds` gives what
    /// the caller cannot release while it waits.
    pub(super) fn enrol_if_long(
        &mut self,
        holds: impl FnOnce() -> Vec<Arc<View>>,
    ) -> Option<Instant> {
        let (started, is_bounded) = (self.wait.started, self.wait.is_bounded());
        if started.elapsed() < LONG {
            return Some(started + LONG);
        }
        let (enrolled, stands_by) = (&mut self.wait.interrupts.long_wait, self.target.stands_by);
        if enrolled.is_none() {
            let nature = Nature {
                started,
                is_bounded,
                stands_by,
            };
            *enrolled = self
                .target
                .long_waits
                .enrol(&self.claim, nature, holds())
                .ok();
        }
        None
    }

    /// What else ends a sleep: the interrupts, and the connection that carries the store's signal if
    /// that does not come through the waker.
    pub(super) fn sleep_on(&mut self) -> (&Interrupts, Option<&mut dyn Listener>) {
        let listener = match &mut self.state {
            State::Waiting(attempt) => attempt.waiter.listener(),
            _ => None,
        };
        (&self.wait.interrupts, listener)
    }

    fn start(&mut self) -> Result<Next> {
        self.wait.interrupts.ensure_none()?;
        if self.place.is_some() {
            return Ok(Next::Go(State::Cleared));
        }
        let Target { name, terms, .. } = &self.target;
        let newcomer = Newcomer {
            claim: &self.claim,
            waker: (!self.wait.is_over()).then_some(&self.waker),
            accepts: (self.holder_keeps_place() && terms.is_open_ended())
                .then_some((terms.lease, self.claim.interop)),
            has_tried: self.claim.id != ClaimId::NONE,
        };
        match (self.target.lines).enter(&newcomer, || self.target.engine.reschedule(name)) {
            Arrival::Placed(place) => self.take_place(place),
            Arrival::Queued(queued) => {
                // From here it hears of outages from those ahead, and its own would go stale.
                self.outage = None;
                Ok(Next::Go(State::InLine(queued, None)))
            }
            Arrival::Aside => Ok(Next::Go(State::Cleared)),
            Arrival::Refused(outage) => Err(self.refusal(outage)),
        }
    }

    fn stand_in_line(&mut self, queued: Queued) -> Result<Next> {
        if let Some(call) = queued.call() {
            return self.answer(call);
        }
        let outage = queued.outage();
        let since = outage.as_ref().map(|outage| outage.since);
        if self.wait.is_over() || since.is_some_and(|since| self.wait.has_outlasted(since)) {
            let call = queued.withdraw().ok_or_else(|| self.refusal(outage))?;
            return self.answer(call);
        }
        let limit = since.and_then(|since| self.wait.patience_in_outage(since).deadline());
        Ok(Next::Sleep(
            State::InLine(queued, outage),
            self.wait.wake_by(limit),
        ))
    }

    fn answer(&mut self, call: Call) -> Result<Next> {
        let engine = &self.target.engine;
        match call {
            Call::Place(place) => self.take_place(place),
            Call::Turn(tenure, token) if tenure.is_live() => {
                engine.take_turn(&tenure, Arc::clone(&self.claim.owner));
                Ok(Next::Held(tenure, token))
            }
            Call::Turn(lost, _) => {
                let _ = engine.retire(
                    &lost,
                    Ending::Unused,
                    Parting::By(self.wait.parting_deadline()),
                );
                Ok(Next::Go(State::Starting))
            }
        }
    }

    fn take_place(&mut self, place: Place) -> Result<Next> {
        self.outage = place.outage().or(self.outage.take());
        self.place = Some(place);
        match self.outage.take_if(|outage| outage.is_final(&self.wait)) {
            Some(outage) => Err(outage.error),
            None => Ok(Next::Go(State::Starting)),
        }
    }

    fn begin_attempt(&mut self) -> Result<Next> {
        let unanswered = &self.target.engine.core.releaser.unanswered;
        self.begin_attempt_behind(unanswered.of(&self.claim.name))
    }

    fn begin_attempt_behind(&mut self, behind: Option<Earlier>) -> Result<Next> {
        let core = &self.target.engine.core;
        self.claim.id = ClaimId::random()?;
        (self.wait.interrupts.long_wait.as_ref()).inspect(|it| it.asks_with(self.claim.id));
        self.claim.lane = core.store.fixed_lane(self.claim.key());
        self.wait
            .outage_since
            .set(self.outage.as_ref().map(|outage| outage.since));
        // A single try shows whether an outage is over. A long wait would hide that.
        let is_single_try = self.outage.is_some() || behind.is_some() || self.wait.is_over();
        let waits = self.place.is_some() && !is_single_try;
        let own = waits.then(|| Arc::clone(&core.store).waiter()).flatten();
        Ok(Next::Go(State::Asking(Attempt {
            claim: self.claim.clone(),
            waiter: own.unwrap_or_else(|| Box::new(Asker::new(core.store.clone()))),
            waits,
            behind,
            asked: Instant::now(),
            sent: Moment::now(),
        })))
    }

    /// `has_waited` says that an earlier request has put the claim in the store's line.
    fn ask(&mut self, mut attempt: Attempt, has_waited: bool) -> Result<Next> {
        (attempt.asked, attempt.sent) = (Instant::now(), Moment::now());
        let (ttl, deadline) = (self.target.terms.first_ttl(), self.wait.request_deadline());
        let answer = attempt.waiter.ask(&Acquire {
            waker: (attempt.waits && !self.wait.is_over()).then_some(&self.waker),
            caller: Some(&self.wait),
            since: self.wait.started,
            joins: self.place.as_ref().is_some_and(|place| place.joins),
            yields: !self.wait.is_over(),
            parking: self.parking,
            ..Acquire::new(&attempt.claim, ttl, deadline)
        });
        let is_taken = match &answer {
            Ok(answer) => !matches!(answer, Answer::Granted(_)),
            // The name may be in use as another primitive.
            Err(error) => error.kind() == ErrorKind::Invalid,
        };
        if let Some(earlier) = attempt.behind.filter(|_| is_taken) {
            if answer.is_err_and(|error| error.is_in_doubt()) {
                self.release_later(attempt.claim);
            }
            return self.outwait(earlier, attempt.asked, deadline);
        }
        match answer {
            Ok(Answer::Granted(grant)) => Ok(Next::Go(State::Confirming(attempt, grant))),
            Ok(Answer::Busy(pause)) if attempt.waits && !self.wait.is_over() => {
                if let Some(place) = self.place.as_ref().filter(|_| !has_waited) {
                    place.begin_waiting();
                }
                let until = self.wait.wake_by(Some(Instant::now() + pause));
                Ok(Next::Sleep(State::Waiting(attempt), until))
            }
            Ok(Answer::Again) if !self.wait.is_over() => Ok(Next::Go(State::Starting)),
            Ok(Answer::Busy(_) | Answer::Gone | Answer::Again) => {
                Ok(Next::Go(State::Leaving(attempt)))
            }
            Err(error) => self.abandon(attempt, error, has_waited),
        }
    }

    /// A single try has found the name taken, perhaps by a hold that this client has dropped. So it is
    /// made again once the release of that hold is answered.
    fn outwait(&mut self, earlier: Earlier, asked: Instant, deadline: Instant) -> Result<Next> {
        let unanswered = &self.target.engine.core.releaser.unanswered;
        if let Err(error) = self.wait.outwait(unanswered, earlier, deadline) {
            return self.recover(error, asked);
        }
        self.wait.interrupts.ensure_none()?;
        self.begin_attempt_behind(None)
    }

    fn leave(&mut self, mut attempt: Attempt) -> Result<Next> {
        attempt.asked = Instant::now();
        if let Err(error) = (attempt.waiter).leave(&attempt.claim, self.wait.parting_deadline()) {
            return self.abandon(attempt, error, true);
        }
        self.set_outage(None);
        match (self.wait.is_over(), attempt.waits) {
            (true, _) => Err(self.refusal(None)),
            (false, true) => Ok(self.pause()),
            // A single try has found the lock busy, so now the wait begins.
            (false, false) => Ok(Next::Go(State::Starting)),
        }
    }

    /// Ends an attempt whose request has failed. `was_busy` says that an earlier one was answered.
    fn abandon(&mut self, attempt: Attempt, error: Error, was_busy: bool) -> Result<Next> {
        drop(attempt.waiter);
        if was_busy || error.is_in_doubt() {
            self.release_later(attempt.claim);
        }
        // A request that had only the grace shows no outage, so the store's last answer stands.
        if was_busy && error.is_unavailable() && self.wait.ended_soon_after(attempt.asked) {
            return Err(self.refusal(None));
        }
        self.recover(error, attempt.asked)
    }

    fn release_later(&self, claim: Claim) {
        let releaser = &self.target.engine.core.releaser;
        releaser.release_later(releaser.abandoning(claim, self.target.terms.first_ttl()));
    }

    /// The outage policy: an *unavailable* store is tried again until the `outage_timeout`.
    fn recover(&mut self, error: Error, failing_since: Instant) -> Result<Next> {
        // An interruption cuts requests short, which says nothing about the store.
        self.wait.interrupts.ensure_none()?;
        if !error.is_unavailable() {
            self.set_outage(None);
            return Err(error);
        }
        if let Some(end) = error.held_back() {
            return self.hold_back(error, end);
        }
        let since = (self.outage.as_ref()).map_or(failing_since, |it| it.since.min(failing_since));
        self.set_outage(Some(Outage {
            since,
            last: Instant::now(),
            error: error.clone(),
        }));
        if self.wait.is_over() || self.wait.has_outlasted(since) {
            return Err(error);
        }
        Ok(self.pause())
    }

    /// Waits while new grants are held back. That counts as an outage which begins only at its `end`,
    /// so a call that gives up is *unavailable*, and none runs out of its `outage_timeout`.
    fn hold_back(&mut self, error: Error, end: Instant) -> Result<Next> {
        let now = Instant::now();
        if self
            .outage
            .as_ref()
            .is_none_or(|it| it.error.held_back().is_none())
        {
            (self.target.engine.core.reporter).event(
                EventKind::HeldBack,
                &self.target.name,
                end - now,
            );
        }
        self.set_outage(None);
        self.set_outage(Some(Outage {
            since: end,
            last: now,
            error: error.clone(),
        }));
        if self.wait.is_over() {
            return Err(error);
        }
        Ok(Next::Sleep(
            State::Pausing,
            self.wait.wake_by(Some(end.min(now + CHECK_INTERVAL))),
        ))
    }

    fn pause(&mut self) -> Next {
        let until = Instant::now() + self.backoff.pause();
        Next::Sleep(State::Pausing, self.wait.wake_by(Some(until)))
    }

    fn set_outage(&mut self, outage: Option<Outage>) {
        if let Some(place) =
            (self.place.as_ref()).filter(|_| outage.is_some() || self.outage.is_some())
        {
            place.set_outage(outage.clone());
        }
        self.outage = outage;
    }

    /// Whether the other local threads go on waiting behind the holder. A hold by request id can be
    /// released from another process, so they must ask the store themselves.
    fn holder_keeps_place(&self) -> bool {
        self.claim.mode == Mode::Mutex && self.claim.request_id.is_none()
    }

    /// The error of a call that ends with no grant.
    fn refusal(&self, outage: Option<Outage>) -> Error {
        let busy = self.target.busy_message.as_deref();
        let busy = || {
            Error::new(
                ErrorKind::Busy,
                busy.unwrap_or("busy: another owner holds it"),
            )
        };
        outage.map_or_else(busy, |outage| outage.error)
    }

    fn finish(&mut self, outcome: Result<(Arc<Tenure>, u64)>) -> Result<Hold> {
        self.place = None;
        let (engine, waited) = (&self.target.engine, self.wait.started.elapsed());
        if self.waiting.take().is_some() {
            (engine.core.reporter).event(EventKind::Waited, &self.target.name, waited);
        }
        let interrupts = &mut self.wait.interrupts;
        let outcome = outcome.or_else(|error| interrupts.ensure_none().and(Err(error)));
        interrupts.long_wait = None;
        let (tenure, token) = outcome?;
        let hold = Hold::new(engine, tenure, token, waited);
        // The tenure is tracked by now. So either a shutdown sees it, or this sees the shutdown.
        if engine.shutdown.is_cancelled() {
            let _ = hold.end_by(Ending::Unused, Parting::By(self.wait.parting_deadline()));
            self.wait.interrupts.ensure_none()?;
        }
        Ok(hold)
    }

    fn log(&self, news: &str) {
        let message = format_args!("lock {:?}: {news}", self.target.name.as_str());
        self.target.engine.core.reporter.log(Level::Debug, message);
    }
}
