//! The core of every guard, lease and permit.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use log::Level;

use super::callback::UnderWay;
use super::deadline::ttl_for;
use super::ending::{Ending, Parting};
use super::engine::Engine;
use super::owner;
use super::signal::Signal;
use super::tenure::Tenure;
use super::terms::{LONGEST, check_duration};
use crate::backend::Renew;
use crate::base::event::EventKind;
use crate::rt::clock::Moment;
use crate::rt::threads;
use crate::wire::Claim;
use crate::{Error, ErrorKind, Result};

/// What can be asked of a hold with no I/O, from any thread. It does not keep the client alive.
pub(crate) struct View {
    tenure: Arc<Tenure>,
    serial: u64,
    pub(crate) token: u64,
    began: Instant,
    ended: AtomicBool,
    signal: OnceLock<Arc<Signal>>,
    #[cfg(feature = "async")]
    pub(super) runtime: std::sync::Weak<crate::rt::Runtime>,
}

impl View {
    pub(crate) fn claim(&self) -> &Claim {
        &self.tenure.claim
    }

    fn deadline(&self) -> Option<Moment> {
        // `ended` is read last: once the grant has passed on, its deadline is another thread's.
        let ours = self.claim().owner.pid == owner::pid();
        self.tenure
            .deadline()
            .filter(|_| ours && !self.ended.load(SeqCst))
    }

    pub(crate) fn is_held(&self) -> bool {
        self.deadline().is_some()
    }

    /// Whether the hold ends by itself, however long its thread keeps it.
    pub(crate) fn has_limit(&self) -> bool {
        let terms = &self.tenure.terms;
        !terms.renewed || terms.max_hold.is_some()
    }

    pub(crate) fn remaining(&self) -> Duration {
        self.deadline().map_or(Duration::ZERO, Moment::left)
    }

    pub(crate) fn ensure_held(&self) -> Result<()> {
        if self.is_held() {
            Ok(())
        } else {
            Err(self.why_not_held())
        }
    }

    fn why_not_held(&self) -> Error {
        let lost = |why| Error::new(ErrorKind::Lost, why).about(self.claim().name.as_str());
        if self.claim().owner.pid != owner::pid() {
            return lost("it belongs to the process that this one was forked from");
        }
        match self.tenure.ending().filter(|ending| ending.is_loss()) {
            None if self.ended.load(SeqCst) => lost("it has been released"),
            loss => self.tenure.loss_error(loss),
        }
    }

    /// Keeps the grant from passing to another thread. A late copy of a request that this hold has sent
    /// would count as that thread's, as they would share a claim (invariant 4).
    pub(crate) fn stop_turns(&self) {
        self.tenure.stop_turns();
    }

    /// The signal that fires when this hold ends.
    pub(crate) fn signal(&self) -> &Arc<Signal> {
        self.signal.get_or_init(|| {
            let signal = Signal::new();
            self.notify(&signal);
            signal
        })
    }

    /// Fires `signal` when the hold ends, for any reason.
    pub(crate) fn notify(&self, signal: &Arc<Signal>) {
        // If the hold ends between these two steps, one of them sees it.
        if self.is_held() {
            self.tenure.notify(self.serial, signal);
        }
        if !self.is_held() {
            signal.fire();
        }
    }
}

/// Releases when dropped, unless it has been ended.
pub(crate) struct Hold {
    pub(super) engine: Arc<Engine>,
    pub(crate) view: Arc<View>,
    /// How a drop ends it.
    pub(crate) ending: Ending,
    /// How long a drop waits for its release.
    pub(crate) parting: Parting,
}

impl Hold {
    pub(crate) fn new(
        engine: &Arc<Engine>,
        tenure: Arc<Tenure>,
        token: u64,
        waited: Duration,
    ) -> Self {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        if let Ok(core) = engine.usable() {
            let name = &tenure.claim.name;
            core.reporter.event(EventKind::Acquired, name, waited);
            let message = format_args!("lock {:?}: acquired with token {token}", name.as_str());
            core.reporter.log(Level::Debug, message);
        }
        let view = View {
            tenure,
            serial: SERIAL.fetch_add(1, Relaxed),
            token,
            began: Instant::now(),
            ended: AtomicBool::new(false),
            signal: OnceLock::new(),
            #[cfg(feature = "async")]
            runtime: Arc::downgrade(&engine.core.runtime),
        };
        Self {
            engine: engine.clone(),
            view: Arc::new(view),
            ending: Ending::Released,
            parting: engine.core.settings.on_drop.clone(),
        }
    }

    /// A second hold on the same grant, for a writer that also reads.
    pub(super) fn sibling(&self) -> Self {
        Self::new(
            &self.engine,
            Arc::clone(&self.view.tenure),
            self.view.token,
            Duration::ZERO,
        )
    }

    pub(crate) fn extend_to(&self, wanted: Duration) -> Result<()> {
        let tenure = &self.view.tenure;
        let about = |error: Error| error.about(tenure.claim.name.as_str());
        check_duration("the extension", wanted, Duration::ZERO..=LONGEST).map_err(about)?;
        self.view.ensure_held()?;
        if let Some(max_hold) = tenure.terms.max_hold {
            let left = max_hold.saturating_sub(tenure.granted.elapsed());
            if wanted > left {
                let message = format!("an extension to {wanted:?} goes past max_hold, in {left:?}");
                return Err(about(Error::invalid(message)));
            }
        }
        // The next thread in line did not ask for a longer lease.
        tenure.stop_turns();
        self.renew_now(ttl_for(wanted))
    }

    fn renew_now(&self, ttl: Duration) -> Result<()> {
        let (core, tenure) = (self.engine.usable()?, &self.view.tenure);
        let sent = Moment::now();
        let renew = Renew {
            title: tenure.title(),
            ..Renew::new(&tenure.claim, ttl, core.request_deadline())
        };
        tenure.expect(&renew);
        let about = |error: Error| error.about(tenure.claim.name.as_str());
        tenure.apply_renewal(core, sent, ttl, core.store.renew(&renew).map_err(about)?);
        self.view.ensure_held()
    }

    /// Makes sure that the store has the full lease, and not a waiter's provisional one.
    pub(crate) fn confirm(&self) -> Result<()> {
        let tenure = &self.view.tenure;
        self.view.ensure_held()?;
        if tenure.is_confirmed_for(self.view.token) {
            return Ok(());
        }
        self.renew_now(tenure.terms.lease)
    }

    /// Ends the hold, once. The error is a loss, or a release that will be retried.
    pub(crate) fn end(&self, ending: Ending) -> Result<()> {
        self.end_by(ending, Parting::Awaited)
    }

    /// Ends one of several holds that end together. When a release takes over half of the
    /// `request_timeout`, it sets `stalled` and the rest are released in the background (invariant 5).
    pub(super) fn end_among(
        &self,
        ending: Ending,
        parting: Parting,
        stalled: &mut bool,
    ) -> Result<()> {
        let started = Instant::now();
        let parting = match parting {
            Parting::Awaited if *stalled => Parting::By(started),
            other => other,
        };
        let ended = self.end_by(ending, parting);
        *stalled |= started.elapsed() >= self.engine.core.settings.request_timeout / 2;
        ended
    }

    pub(crate) fn end_by(&self, ending: Ending, parting: Parting) -> Result<()> {
        let View {
            tenure,
            token,
            began,
            ..
        } = &*self.view;
        let Ok(core) = self.engine.usable() else {
            return self.view.ensure_held();
        };
        let _under_way = UnderWay::begin(&tenure.claim.name);
        if !tenure.is_live() && !self.view.ended.load(SeqCst) {
            tenure.lose(core, Ending::Expired);
        }
        let was_held = self.view.ensure_held();
        // Invariant 1: this hold says "not held" before any other can begin.
        if self.view.ended.swap(true, SeqCst) {
            return was_held;
        }
        tenure.fire(self.view.serial);
        let name = &tenure.claim.name;
        core.reporter
            .event(EventKind::Released, name, began.elapsed());

        let may_pass = was_held.is_ok() && !self.engine.shutdown.is_cancelled();
        let done = match ending {
            Ending::Outlived => Ok(()),
            Ending::Downgraded => self.downgrade(),
            Ending::Released | Ending::Unused
                if may_pass && tenure.offer_turn(*token, core.settings.turn) =>
            {
                Ok(())
            }
            _ => self.engine.retire(tenure, ending, parting),
        };
        core.reporter.log(
            Level::Debug,
            format_args!("lock {:?}: released", name.as_str()),
        );
        was_held.and(done.map_err(|error| error.about(name.as_str())))
    }

    fn downgrade(&self) -> Result<()> {
        let (core, tenure) = (&self.engine.core, &self.view.tenure);
        // Staying a writer for longer than asked is safe, so neither `min_hold` nor a failure is a
        // reason to try again later.
        if tenure.granted.elapsed() < tenure.terms.min_hold || !tenure.is_live() {
            return Ok(());
        }
        // It may run with no reply. If it does not run, the next renewal or reclaim stores the mode.
        tenure.note_downgrade();
        (core.store.downgrade(&tenure.claim, core.request_deadline())).inspect_err(|error| {
            let name = tenure.claim.name.as_str();
            core.reporter.warn(format_args!(
                "lock {name:?}: other readers must wait for this one: {error}"
            ));
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.view.ended.load(SeqCst) {
            return;
        }
        // A loss or a failure has been logged, and a failed release is retried.
        let end = || drop(self.end_by(self.ending, self.parting.clone()));
        // A task's thread must not wait for the logger either.
        if self.parting.is_for_task() {
            threads::as_ours(end)
        } else {
            end()
        }
    }
}

impl std::fmt::Debug for View {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let state = if self.is_held() { "held" } else { "not held" };
        write!(
            f,
            "{:?}, token {}, {state}",
            self.claim().name.as_str(),
            self.token
        )
    }
}
