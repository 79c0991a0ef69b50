//! One grant from the store, from its reply until it is released or lost.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use log::Level;
use parking_lot::Mutex;

use super::activity::Active;
use super::core::Core;
use super::deadline::{Deadline, ttl_for};
use super::ending::{Ending, Parting};
use super::release::Pending;
use super::signal::Signal;
use super::terms::Terms;
use crate::backend::{Grant, Renew, Renewal, Title};
use crate::base::event::EventKind;
use crate::rt::clock::{Moment, trusted};
use crate::wire::Claim;
use crate::wire::stamp::Owner;
use crate::{Error, ErrorKind, Mode, Result};

/// A provisional grant or a stale stamp is renewed after this long, so a short hold costs no request.
const CONFIRM_AFTER: Duration = Duration::from_millis(100);

/// A mutex's place at the head of its local line. Other threads of the client wait behind it.
pub(crate) trait LocalPlace: Send + Sync {
    /// Hands the tenure to the next thread if that thread's settings allow, and says whether it did.
    fn pass(&self, tenure: &Arc<Tenure>, token: u64) -> bool;

    /// Whether a thread waits behind this place, or has tried for it since the last call.
    fn is_wanted_locally(&self) -> bool;

    /// Lets the next thread go to the store. A second call does nothing.
    fn vacate(&self);
}

/// Orders tenures so that those of one name are neighbours.
pub(super) type TenureId = (u64, u64);

pub(crate) struct Tenure {
    pub(super) id: TenureId,
    pub(crate) claim: Claim,
    pub(crate) terms: Terms,
    /// When the reply arrived. The store granted the lock before this.
    pub(super) granted: Moment,
    first_token: u64,
    /// The greatest token that a turn may use.
    token_limit: u64,
    deadline: Deadline,
    place: Option<Box<dyn LocalPlace>>,
    /// A copy of its acquire may still land.
    in_doubt: bool,
    state: Mutex<Progress>,
}

struct Progress {
    /// When the last successful request for the full lease was sent. `None` while provisional.
    confirmed: Option<Moment>,
    /// When the last request that found the key was sent.
    found: Moment,
    /// The claim's mode, until a writer becomes a reader.
    mode: Mode,
    /// The latest end that any renewal has asked for, whether or not it has been answered.
    asked_until: Moment,
    /// The latest that the store could expire the key, whatever became of any request.
    latest_expiry: Moment,
    /// Whether the tenure may pass to another thread.
    takes_turns: bool,
    last_token: u64,
    /// The thread that has it now, if the store still shows another.
    unstamped: Option<Arc<Owner>>,
    ending: Option<Ending>,
    /// By the number of the hold that they watch.
    signals: Vec<(u64, Arc<Signal>)>,
    /// The store's watch on the key. It ends before the release, which it would take for a removal.
    watch: Option<Box<dyn Send>>,
    active: Option<Active>,
}

impl Tenure {
    /// `sent` is when the grant was asked for. The lease counts from then (invariant 2).
    pub(super) fn new(
        core: &Core,
        (claim, terms): (Claim, Terms),
        (grant, sent): (&Grant, Moment),
        place: Option<Box<dyn LocalPlace>>,
    ) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let (granted, mode) = (Moment::now(), claim.mode);
        let token_limit = match grant.token_is_clock {
            true => u64::MAX,
            false => grant.token.saturating_add(grant.reserved),
        };
        Self {
            id: (claim.name.digest(), SERIAL.fetch_add(1, Relaxed)),
            claim,
            terms,
            granted,
            first_token: grant.token,
            token_limit,
            deadline: Deadline::new(sent, trusted(terms.lease_of(grant))),
            in_doubt: grant.in_doubt,
            state: Mutex::new(Progress {
                confirmed: grant.provisional.is_none().then_some(sent),
                found: sent,
                mode,
                asked_until: sent,
                latest_expiry: granted + terms.first_ttl(),
                takes_turns: place.is_some() && terms.is_open_ended(),
                last_token: grant.token,
                unstamped: None,
                ending: None,
                signals: Vec::new(),
                watch: None,
                active: Some(core.activity.begin()),
            }),
            place,
        }
    }

    /// When the holder stops trusting its lease. `None` once the tenure has ended.
    pub(super) fn deadline(&self) -> Option<Moment> {
        self.deadline.get()
    }

    pub(crate) fn is_live(&self) -> bool {
        self.deadline().is_some()
    }

    pub(super) fn is_wanted_locally(&self) -> bool {
        self.place
            .as_ref()
            .is_some_and(|place| place.is_wanted_locally())
    }

    /// Whether the store has given the full lease to the hold that has this token.
    pub(super) fn is_confirmed_for(&self, token: u64) -> bool {
        token == self.first_token && self.state.lock().confirmed.is_some()
    }

    /// Fires `signal` when the tenure is lost, or when [`fire`](Self::fire) is called for `hold`.
    pub(super) fn notify(&self, hold: u64, signal: &Arc<Signal>) {
        let signals = &mut self.state.lock().signals;
        // A long hold may be part of many multi-locks in turn.
        signals.retain(|(_, signal)| !signal.has_fired());
        signals.push((hold, Arc::clone(signal)));
    }

    pub(super) fn fire(&self, hold: u64) {
        let signals = &mut self.state.lock().signals;
        (signals.extract_if(.., |(it, _)| *it == hold)).for_each(|(_, signal)| signal.fire());
    }

    pub(super) fn keep_watch(&self, watch: Box<dyn Send>) {
        let mut state = self.state.lock();
        if state.ending.is_none() {
            state.watch = Some(watch);
        }
    }

    // Turns.

    /// Passes the tenure to the next local thread, if the turn and the tokens allow.
    pub(super) fn offer_turn(self: &Arc<Self>, token: u64, turn: Duration) -> bool {
        let (age, mut state) = (self.granted.elapsed(), self.state.lock());
        // Invariant 3: the token stays behind the server's clock, so that the next grant's is greater
        // even if this process dies before its release records the last one.
        let is_behind = u128::from(token + 1 - self.first_token) < (age - age / 100).as_micros();
        if !(state.takes_turns && is_behind && token < self.token_limit && age < turn) {
            return false;
        }
        state.last_token = token + 1;
        drop(state);
        let passed = (self.place.as_ref()).is_some_and(|place| place.pass(self, token + 1));
        if !passed {
            self.state.lock().last_token = token;
        }
        passed
    }

    /// Notes that `owner` has taken a turn, so that the next renewal stores its name. True if the
    /// stored name was right until now.
    pub(super) fn change_owner(&self, owner: Arc<Owner>) -> bool {
        self.state.lock().unstamped.replace(owner).is_none()
    }

    pub(super) fn stop_turns(&self) {
        self.state.lock().takes_turns = false;
    }

    // Renewal.

    /// When the next renewal is due. `None` once the lease already reaches its end. With
    /// `check_every`, renewals go on at least that often, to see whether the key is still there.
    pub(super) fn renewal_due(&self, check_every: Option<Duration>) -> Option<Moment> {
        let state = self.state.lock();
        let since = state.confirmed.unwrap_or(self.granted);
        if state.confirmed.is_none() || state.unstamped.is_some() {
            return Some(since + CONFIRM_AFTER.min((self.deadline()? - since) / 3));
        }
        let usual = (self.renewal_ttl(since) == self.terms.lease).then_some(self.terms.lease / 3);
        Some(since + usual.into_iter().chain(check_every).min()?)
    }

    /// The lease that a renewal sent now should ask for. Zero if it is not to be renewed.
    pub(super) fn renewal_ttl(&self, now: Moment) -> Duration {
        if self.terms.renewed {
            self.terms.lease_after(now - self.granted)
        } else {
            Duration::ZERO
        }
    }

    /// The claim as the store should show it. It is a copy if the tenure has changed threads.
    pub(super) fn present_claim(&self) -> Cow<'_, Claim> {
        match self.state.lock().unstamped.clone() {
            Some(owner) => Cow::Owned(Claim {
                owner,
                ..self.claim.clone()
            }),
            None => Cow::Borrowed(&self.claim),
        }
    }

    /// What it takes to reclaim the key. `None` once the deadline has passed, as the lock may then be
    /// someone else's (invariant 1).
    pub(super) fn title(&self) -> Option<Title> {
        let (left, state) = (self.deadline()?.left(), self.state.lock());
        Some(Title {
            token: self.first_token,
            last_token: state.last_token,
            mode: state.mode,
            confirmed: state.found,
            until: (Moment::now() + ttl_for(left))
                .max(self.granted + self.terms.min_hold)
                .max(state.asked_until),
        })
    }

    pub(super) fn was_found_since(&self, moment: Moment) -> bool {
        self.state.lock().found >= moment
    }

    pub(super) fn note_downgrade(&self) {
        self.state.lock().mode = Mode::Read;
    }

    /// Notes a renewal before it is sent, as it may lengthen the key's life even if it fails.
    pub(super) fn expect(&self, renew: &Renew<'_>) {
        let mut state = self.state.lock();
        let lands_by = Moment::now() + (renew.deadline - Instant::now());
        state.latest_expiry = state.latest_expiry.max(lands_by + renew.promised());
        state.asked_until = state.asked_until.max(Moment::now() + renew.ttl);
    }

    /// Acts on the store's answer to a renewal for `ttl`, and says whether the tenure goes on.
    pub(super) fn apply_renewal(
        &self,
        core: &Core,
        sent: Moment,
        ttl: Duration,
        answer: Renewal,
    ) -> bool {
        match answer {
            Renewal::Held => {}
            Renewal::Reclaimed => core.reporter.event(
                EventKind::Reclaimed,
                &self.claim.name,
                self.granted.elapsed(),
            ),
            Renewal::Lost => {
                self.lose(core, Ending::Removed);
                core.store.clear_lost(&self.claim);
                return false;
            }
        }
        let mut state = self.state.lock();
        state.found = state.found.max(sent);
        drop(state);
        let until = sent + trusted(ttl);
        let limit = self.terms.max_hold.map_or(until, |max| self.granted + max);
        let in_time = self.deadline.extend_to(until.min(limit)).is_some();
        if !in_time {
            self.undo_late_renewal(core, answer);
        }
        in_time
    }

    /// Records a routine renewal that was answered in time.
    pub(super) fn confirm(&self, sent: Moment, renew: &Renew<'_>) {
        let mut state = self.state.lock();
        state.confirmed = Some(sent);
        (state.unstamped).take_if(|owner| renew.restamp && Arc::ptr_eq(owner, &renew.claim.owner));
    }

    /// The store renewed a key that its holder has given up on, and nobody would free it otherwise.
    fn undo_late_renewal(&self, core: &Core, answer: Renewal) {
        self.lose(core, Ending::Expired);
        // After any other ending the key is meant to stay, or has been deleted. Only a reclaim can
        // revive it, and a second release could overtake the first, which would look like a loss.
        let needs_release = |ending: &Ending| match ending {
            Ending::Expired | Ending::Removed | Ending::Kept => true,
            Ending::Released | Ending::Unused => answer == Renewal::Reclaimed,
            _ => false,
        };
        if let Some(ending) = self.ending().filter(needs_release) {
            core.releaser.release_later(self.release_for(ending));
        }
    }

    // Endings.

    pub(super) fn ending(&self) -> Option<Ending> {
        self.state.lock().ending
    }

    /// Ends the tenure as lost and tells everyone, unless it has already ended.
    pub(super) fn lose(&self, core: &Core, loss: Ending) {
        let mut state = self.state.lock();
        if state.ending.is_some() {
            return;
        }
        (state.ending, state.watch) = (Some(loss), None);
        self.deadline.end();
        state.signals.drain(..).for_each(|(_, it)| it.fire());
        drop(state);
        self.vacate();
        self.report_loss(core, loss);
    }

    /// Ends the tenure with its last hold, and then lets the next local thread go to the store.
    pub(super) fn retire(
        self: &Arc<Self>,
        core: &Arc<Core>,
        ending: Ending,
        parting: Parting,
    ) -> Result<()> {
        let release = self.release_for(ending);
        let (ending_so_far, _active) = {
            let mut state = self.state.lock();
            state.watch = None;
            let recorded = match (ending, release.keep_until) {
                (Ending::Released, Some(_)) => Ending::Kept,
                _ => ending,
            };
            (*state.ending.get_or_insert(recorded), state.active.take())
        };
        self.deadline.end();
        let is_news = !ending_so_far.is_loss() && ending != Ending::Unused;
        let had_key = match (ending, &parting) {
            (Ending::LeftToExpire, _) => Ok(true),
            (_, Parting::Awaited) => core.releaser.release(release, core.request_deadline()),
            (_, Parting::By(deadline)) => core.releaser.release(release, *deadline),
            (_, Parting::Posted | Parting::PostedForTask(_)) => {
                let owners = is_news.then(|| (Arc::clone(self), Arc::clone(core)));
                core.releaser
                    .post(release, parting.is_for_task(), move |had_key| {
                        let outcome =
                            owners.map_or(Ok(()), |(it, core)| it.conclude(&core, had_key?));
                        if let Parting::PostedForTask(Some(receipt)) = parting {
                            receipt(outcome);
                        }
                    });
                Ok(true)
            }
        };
        self.vacate();
        self.conclude(core, had_key? || !is_news)
    }

    /// Acts on the answer to the release.
    fn conclude(&self, core: &Core, had_key: bool) -> Result<()> {
        if had_key {
            return Ok(());
        }
        self.report_loss(core, Ending::Removed);
        Err(self.loss_error(Some(Ending::Removed)))
    }

    fn release_for(&self, ending: Ending) -> Pending {
        let (title, state) = (self.title(), self.state.lock());
        Pending {
            title,
            claim: self.claim.clone(),
            keep_until: Some(self.granted + self.terms.min_hold)
                .filter(|until| ending != Ending::Unused && *until > Moment::now()),
            last_token: Some(state.last_token).filter(|last| *last != self.first_token),
            in_doubt: self.in_doubt,
            expected_until: self.deadline(),
            pointless_after: state.latest_expiry,
        }
    }

    fn vacate(&self) {
        self.place.as_ref().inspect(|place| place.vacate());
    }

    fn report_loss(&self, core: &Core, loss: Ending) {
        let (reporter, error) = (&core.reporter, self.loss_error(Some(loss)));
        reporter.event(EventKind::Lost, &self.claim.name, self.granted.elapsed());
        reporter.log(Level::Error, format_args!("{error}"));
    }

    /// Says why the tenure was lost. With no `loss` recorded yet, its deadline has passed.
    pub(super) fn loss_error(&self, loss: Option<Ending>) -> Error {
        let cause = match loss {
            Some(Ending::Removed) => "lost: its key is gone, or has another owner",
            Some(Ending::ShutDown) => "lost: it outlasted the grace of the client's shutdown",
            _ if !self.terms.renewed => "lost: its fixed lease ran out",
            _ if self.renewal_ttl(Moment::now()) < self.terms.lease / 50 => {
                "lost: it was held for its max_hold"
            }
            _ => "lost: its lease ran out before a renewal was answered",
        };
        Error::new(ErrorKind::Lost, cause).about(self.claim.name.as_str())
    }
}
