//! One call's wait: the deadlines of its requests, and what can end it early.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::machine::RELEASE_UNANSWERED;
use super::machine::limits::{Limits, Now, Patience};
use crate::backend::Caller;
use crate::base::Name;
use crate::insight::Enrolled;
use crate::lease::Unanswered;
use crate::rt::backoff::Backoff;
use crate::rt::promise::Subscription;
use crate::rt::simulated::Stopwatch;
use crate::rt::times::GRACE;
use crate::rt::wakers::Bell;
use crate::{Cancel, Error, ErrorKind, Result};

/// The forms that read the clock, which the state machine never does.
impl Patience {
    pub(crate) fn lasting(wait: Duration) -> Self {
        Self::before(Instant::now().checked_add(wait))
    }

    /// A deadline that has passed still gets one try, and so the grace.
    pub(crate) fn until(deadline: Instant) -> Self {
        Self::before(Some(deadline.max(Instant::now())))
    }

    /// The same patience, for a wait that begins only now.
    #[cfg(feature = "async")]
    pub(crate) fn afresh(self) -> Self {
        self.deadline().map_or(self, Self::until)
    }
}

/// What can end a wait early: the caller's own `Cancel`, the drop of its future, the client's shutdown,
/// and a deadlock.
pub(crate) struct Interrupts {
    cancel: Option<Cancel>,
    /// `None` for a call that has no future.
    pub(super) dropped: Option<Cancel>,
    shutdown: Cancel,
    /// Only a long wait can be found in a deadlock.
    pub(super) long_wait: Option<Enrolled>,
}

pub(crate) type Subscriptions = [Option<Subscription>; 4];

impl Interrupts {
    fn causes(&self) -> [Option<&Cancel>; 4] {
        let breaker = self.long_wait.as_ref().map(|it| &it.wait.breaker);
        [
            self.cancel.as_ref(),
            self.dropped.as_ref(),
            Some(&self.shutdown),
            breaker,
        ]
    }

    pub(super) fn have_come(&self) -> bool {
        self.causes()
            .into_iter()
            .flatten()
            .any(Cancel::is_cancelled)
    }

    pub(crate) fn ensure_none(&self) -> Result<()> {
        let cancelled = |cause| Err(Error::new(ErrorKind::Cancelled, cause));
        if self.shutdown.is_cancelled() {
            cancelled("the client is shut down")
        } else if self
            .cancel
            .iter()
            .chain(&self.dropped)
            .any(Cancel::is_cancelled)
        {
            cancelled("the wait was cancelled")
        } else if let Some(cycle) = (self.long_wait.as_ref()).and_then(|it| it.wait.broken_by.get())
        {
            Err(Error::new(
                ErrorKind::Deadlock,
                format!("deadlock: {cycle}"),
            ))
        } else {
            Ok(())
        }
    }

    /// Wakes `waker` if an interrupt comes before the result is dropped. Subscribe first, and then ask
    /// whether one has come.
    pub(crate) fn subscribe(&self, waker: &Waker) -> Subscriptions {
        self.causes().map(|cause| Some(cause?.subscribe(waker)))
    }

    /// Calls `sleep` unless an interrupt has come. One that comes meanwhile wakes `waker`.
    pub(super) fn sleep<T>(&self, waker: &Waker, sleep: impl FnOnce() -> T) {
        let _subscriptions = self.subscribe(waker);
        if !self.have_come() {
            sleep();
        }
    }
}

/// Returns once this client's posted releases of the name have been answered.
pub(crate) fn await_releases(all: &Unanswered, name: &Name, deadline: Instant) -> Result<()> {
    let Some(posted) = all.of(name) else {
        return Ok(());
    };
    let (bell, waker) = Bell::new();
    while all.subscribe(posted, &waker) {
        if !bell.sleep(Some(deadline)) {
            return Err(Error::unavailable(RELEASE_UNANSWERED).in_doubt(false));
        }
    }
    Ok(())
}

/// The time limits of one call.
pub(crate) struct Wait {
    limits: Limits,
    /// Set if a simulator can bring the deadline nearer.
    pub(super) stopwatch: Option<Stopwatch>,
    pub(crate) interrupts: Interrupts,
    /// When the outage began, if the call is in one. No request then outlasts the `outage_timeout`
    /// and its grace.
    pub(super) outage_since: Cell<Option<Instant>>,
    /// The failure of the try before, in [`through_outage`](Self::through_outage).
    last_failure: Cell<Option<Error>>,
    /// Set by the first request after an interruption.
    grace_ends: OnceCell<Instant>,
}

impl Wait {
    pub(crate) fn new(
        patience: Patience,
        timeouts: (Duration, Duration),
        cancel: Option<Cancel>,
        shutdown: Cancel,
    ) -> Self {
        Self {
            limits: Limits::new(Instant::now(), patience, timeouts),
            stopwatch: None,
            interrupts: Interrupts {
                cancel,
                dropped: None,
                shutdown,
                long_wait: None,
            },
            outage_since: Cell::new(None),
            last_failure: Cell::new(None),
            grace_ends: OnceCell::new(),
        }
    }

    /// What is left of the call's patience, for a wait that is part of it.
    pub(crate) fn patience(&self) -> Patience {
        match (self.limits.patience, &self.stopwatch) {
            (Patience::Until(deadline), Some(watch)) => Patience::Until(watch.shift(deadline)),
            (patience, _) => patience,
        }
    }

    /// Read these before the time, as a simulator can move the deadline to the present.
    pub(super) fn limits(&self) -> Limits {
        let patience = self.patience();
        Limits {
            patience,
            ..self.limits
        }
    }

    /// Wakes `waker` whenever a simulator moves the deadline, until the result is dropped.
    pub(super) fn follow_deadline(&self, waker: &Waker) -> Option<Arc<Waker>> {
        Some(self.stopwatch.as_ref()?.subscribe(waker))
    }

    /// Whether the caller has given it a way to end: a deadline, a `Cancel`, or a future to drop.
    pub(super) fn is_bounded(&self) -> bool {
        let Interrupts {
            cancel, dropped, ..
        } = &self.interrupts;
        self.limits.patience != Patience::Forever || cancel.is_some() || dropped.is_some()
    }

    pub(super) fn now(&self) -> Now {
        Now {
            time: Instant::now(),
            is_interrupted: self.interrupts.have_come(),
        }
    }

    /// When a request that is sent now must have been answered.
    pub(crate) fn request_deadline(&self) -> Instant {
        self.deadline_after(self.limits.request_timeout)
    }

    /// The same, for a request that needs `timeout`.
    pub(crate) fn deadline_after(&self, timeout: Duration) -> Instant {
        let now = Instant::now();
        let in_outage =
            (self.outage_since.get()).map(|since| self.limits.patience_in_outage(since));
        let bounds = in_outage.into_iter().chain([self.patience()]);
        self.unless_interrupted(bounds.fold(now + timeout, |usual, it| it.bound(usual, now)))
    }

    pub(crate) fn parting_deadline(&self) -> Instant {
        self.unless_interrupted(self.patience().parting_deadline(Instant::now()))
    }

    /// All requests after an interruption share one grace, however many they are (invariant 5).
    /// The request that was in flight takes none of it.
    fn unless_interrupted(&self, usual: Instant) -> Instant {
        if !self.interrupts.have_come() {
            return usual;
        }
        usual.min(*self.grace_ends.get_or_init(|| Instant::now() + GRACE))
    }

    /// Sleeps for `time`, or until an interrupt comes or `alarm` is cancelled.
    pub(crate) fn pause(&self, time: Duration, alarm: Option<&Cancel>) {
        let (bell, waker) = Bell::new();
        let _following = self.follow_deadline(&waker);
        let _subscription = alarm.map(|alarm| alarm.subscribe(&waker));
        if !alarm.is_some_and(Cancel::is_cancelled) {
            let until = self.limits().wake_by(Some(Instant::now() + time));
            self.interrupts.sleep(&waker, || bell.sleep(until));
        }
    }

    /// Repeats a request that is *unavailable*, until the call is over, the `outage_timeout` has
    /// passed, or it is no longer `worthwhile`.
    pub(crate) fn through_outage<T>(
        &self,
        worthwhile: impl Fn() -> bool,
        request: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let mut backoff = Backoff::BRIEF;
        loop {
            match self.try_once(&worthwhile, &request) {
                Some(outcome) => return outcome,
                None => self.pause(backoff.pause(), None),
            }
        }
    }

    /// One try of [`through_outage`](Self::through_outage). `None` calls for a pause and another.
    pub(super) fn try_once<T>(
        &self,
        worthwhile: impl FnOnce() -> bool,
        request: impl FnOnce() -> Result<T>,
    ) -> Option<Result<T>> {
        let since = self.outage_since.get().unwrap_or_else(Instant::now);
        let (outcome, earlier) = (request(), self.last_failure.take());
        self.outage_since.set(None);
        match outcome {
            Err(error) if error.is_unavailable() => {
                // The last try has only the time that is left, so an earlier failure says more about the cause.
                if self.is_over() || self.limits.has_outlasted(since, Instant::now()) {
                    return Some(Err(earlier.unwrap_or(error)));
                } else if !worthwhile() {
                    return Some(Err(error));
                }
                self.outage_since.set(Some(since));
                self.last_failure.set(Some(error));
                None
            }
            outcome => Some(outcome),
        }
    }
}

impl fmt::Debug for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.patience().fmt(f)
    }
}

impl Caller for Wait {
    fn is_over(&self) -> bool {
        self.limits().is_over(self.now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn a_moment_later() -> Instant {
        let before = Instant::now();
        while Instant::now() <= before {}
        Instant::now()
    }

    #[test]
    fn no_request_outlasts_the_outage_timeout() {
        let (shutdown, hour) = (Cancel::new(), Duration::from_secs(3600));
        let wait = Wait::new(Patience::Forever, (hour * 2, hour), None, shutdown);
        wait.outage_since.set(Some(wait.limits.started));
        assert_eq!(wait.request_deadline(), wait.limits.started + hour);
    }

    #[test]
    fn all_that_follows_the_request_in_flight_shares_one_whole_grace() {
        for interrupted in 0..2 {
            let causes = [Cancel::new(), Cancel::new()];
            let wait = Wait::new(
                Patience::Forever,
                (GRACE * 8, GRACE),
                Some(causes[0].clone()),
                causes[1].clone(),
            );
            causes[interrupted].cancel();
            let answered = a_moment_later();
            let limit = wait.request_deadline();
            assert!((answered + GRACE..a_moment_later() + GRACE).contains(&limit));
            assert_eq!(
                [wait.parting_deadline(), wait.request_deadline()],
                [limit; 2]
            );
        }
    }
}
