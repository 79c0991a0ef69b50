//! Running an acquisition for a task. The executor's threads step it, and a poll only collects the outcome.

use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::acquisition::{Acquisition, Step};
use super::driver::advance;
use super::machine::limits::Patience;
use super::target::Target;
use super::wait::Subscriptions;
use crate::backend::Parking;
use crate::lease::{Active, Ending, Engine, Hold, Parting, UnderWay, owner};
use crate::rt::promise::{Promise, Woken};
use crate::rt::task::{self, Progress, Work};
use crate::rt::timer::Alarm;
use crate::rt::times::COLLECT_WITHIN;
use crate::{Cancel, Error, ErrorKind, Mode, Result};

/// A hold comes with the alarm that gives it back.
type Outcome = Result<(Hold, Alarm)>;

pub(crate) async fn acquire(target: &Target, mode: Mode, patience: Patience) -> Result<Hold> {
    let core = target.engine.usable()?;
    let lane = core.store.lane(target.name.key());
    core.runtime.task_wakers.start()?;
    let mut is_last_try = false;
    loop {
        let interest = Interest {
            engine: &target.engine,
            outcome: Promise::new(),
            dropped: Cancel::new(),
            leaving: Arc::default(),
        };
        task::spawn(&core.runtime, lane, |waker| {
            let mut wait = target.wait(patience.afresh());
            wait.interrupts.dropped = Some(interest.dropped.clone());
            let owner = owner::of_new_task();
            let mut acquisition =
                Acquisition::new(target, (mode, None), owner, wait, waker.clone())?;
            // Tasks so line up in the order of their first polls.
            acquisition.join_line()?;
            Ok(Errand {
                target: target.clone(),
                acquisition,
                waker,
                subscriptions: None,
                outcome: interest.outcome.clone(),
                _leaving: Arc::clone(&interest.leaving),
            })
        })?;
        // A poll can come after the grant has been given back or lost. The wait then begins again.
        if let Some((mut hold, _alarm)) = interest.outcome.settled().await.take().transpose()?
            && hold.view.is_held()
        {
            // The errand is over, and needs no telling.
            interest.dropped.cancel();
            hold.ending = Ending::Released;
            return Ok(hold);
        }
        if is_last_try {
            let message = "lost: it was granted twice, and its future was not polled in time";
            return Err(Error::new(ErrorKind::Lost, message));
        }
        is_last_try = patience.is_spent(Instant::now());
    }
}

/// Ends the wait when it is dropped.
struct Interest<'a> {
    engine: &'a Engine,
    outcome: Promise<Outcome>,
    dropped: Cancel,
    /// Once the future is dropped, the process must not exit before its errand has given the claim up.
    leaving: Arc<OnceLock<Active>>,
}

impl Drop for Interest<'_> {
    fn drop(&mut self) {
        if !self.dropped.is_cancelled() {
            let _ = self.leaving.set(self.engine.core.releaser.delay_exit());
            // Interrupting a parked wait closes its socket, which the task's thread must not touch.
            let dropped = self.dropped.clone();
            (self.engine.core.runtime.timer).after(Duration::ZERO, move || dropped.cancel());
        }
        drop(self.outcome.close());
    }
}

struct Errand {
    target: Target,
    acquisition: Acquisition,
    waker: Waker,
    /// While it sleeps, these let an interrupt wake it.
    subscriptions: Option<Subscriptions>,
    outcome: Promise<Outcome>,
    _leaving: Arc<OnceLock<Active>>,
}

impl Errand {
    fn deliver(&self, outcome: Result<Hold>) {
        let outcome = outcome.map(|mut hold| {
            (hold.ending, hold.parting) = (Ending::Unused, Parting::PostedForTask(None));
            let runtime = &self.target.engine.core.runtime;
            let (outcome, its_own) = (self.outcome.clone(), Arc::clone(runtime));
            let give_back = move || its_own.task_wakers.wake(outcome.close());
            (
                hold,
                runtime.timer.at(Instant::now() + COLLECT_WITHIN, give_back),
            )
        });
        self.outcome.settle(outcome);
    }
}

impl Work for Errand {
    fn run(&mut self, may_wait: bool) -> Progress {
        self.subscriptions = None;
        self.acquisition.parking = match may_wait {
            true => Parking::IfFree,
            false => Parking::Never,
        };
        loop {
            let under_way = UnderWay::begin(&self.target.name);
            let step = advance(&mut self.acquisition, Vec::new);
            drop(under_way);
            let until = match step {
                Step::Sleep(until) => until,
                Step::Done(outcome) => {
                    self.deliver(outcome);
                    return Progress::Done;
                }
            };
            let (interrupts, _) = self.acquisition.sleep_on();
            let subscriptions = interrupts.subscribe(&self.waker);
            if !interrupts.have_come() {
                self.subscriptions = Some(subscriptions);
                return Progress::Sleep(until);
            }
        }
    }

    fn fail_if_late(&mut self, waited: Duration) -> Option<Woken> {
        let error = (!self.outcome.is_settled()).then(|| self.acquisition.lateness(waited))??;
        Some(self.outcome.fill(Err(error)))
    }
}
