//! Making a blocking request for a task, on one of the threads that step its acquisitions.

use std::time::{Duration, Instant};

use super::target::Target;
use super::wait::Wait;
use crate::lease::Active;
use crate::rt::backoff::Backoff;
use crate::rt::promise::{Promise, Woken};
use crate::rt::task::{self, Progress, Work};
use crate::{Error, Result};

/// Who a request is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sender {
    /// It is not sent once its future is dropped.
    Caller,
    /// The same, but it asks every server, and so must not use the threads of any one.
    Probe,
    /// Others wait for the lock meanwhile, so it is urgent. It is sent even if its future is dropped, and
    /// the process does not exit before that.
    Holder,
}

/// [`Wait::through_outage`] for a task. The request is queued by this call, and not by the first poll.
pub(crate) fn for_task<T, W, R>(
    target: &Target,
    (sender, wait): (Sender, Wait),
    worthwhile: W,
    request: R,
) -> impl Future<Output = Result<T>> + Send + use<T, W, R>
where
    T: Send + 'static,
    W: Fn() -> bool + Send + 'static,
    R: FnMut(&Wait) -> Result<T> + Send + 'static,
{
    let interest = Interest(Promise::new());
    let queued = target.engine.usable().and_then(|core| {
        core.runtime.task_wakers.start()?;
        let lane = match sender {
            Sender::Probe => u64::MAX,
            Sender::Caller | Sender::Holder => core.store.lane(target.name.key()),
        };
        task::spawn(&core.runtime, lane, |waker| {
            let is_holder = sender == Sender::Holder;
            is_holder.then(|| waker.wake());
            Ok(Request {
                wait,
                worthwhile,
                request,
                backoff: Backoff::BRIEF,
                outcome: interest.0.clone(),
                owed: is_holder.then(|| core.releaser.delay_exit()),
            })
        })
    });
    async move {
        queued?;
        let outcome = interest.outcome().await;
        outcome.expect("only dropping the future closes its promise")
    }
}

/// Closes the promise when it is dropped, which tells the request that nobody waits for it.
struct Interest<T: Send + 'static>(Promise<T>);

impl<T: Send> Interest<T> {
    async fn outcome(self) -> Option<T> {
        self.0.settled().await.take()
    }
}

impl<T: Send> Drop for Interest<T> {
    fn drop(&mut self) {
        drop(self.0.close());
    }
}

struct Request<T, W, R> {
    wait: Wait,
    worthwhile: W,
    request: R,
    backoff: Backoff,
    outcome: Promise<Result<T>>,
    owed: Option<Active>,
}

impl<T, W, R> Work for Request<T, W, R>
where
    T: Send + 'static,
    W: Fn() -> bool + Send,
    R: FnMut(&Wait) -> Result<T> + Send,
{
    fn run(&mut self, _: bool) -> Progress {
        if self.owed.is_none() && self.outcome.is_settled() {
            return Progress::Done;
        }
        match (self.wait).try_once(&self.worthwhile, || (self.request)(&self.wait)) {
            Some(outcome) => {
                self.outcome.settle(outcome);
                Progress::Done
            }
            // A pause is so short that an interrupt need not end it.
            None => Progress::Sleep(
                self.wait
                    .limits()
                    .wake_by(Some(Instant::now() + self.backoff.pause())),
            ),
        }
    }

    fn fail_if_late(&mut self, waited: Duration) -> Option<Woken> {
        let message = "its request has queued for too long behind those of other futures";
        let error = || {
            self.wait
                .interrupts
                .ensure_none()
                .and(Err(Error::unavailable(message)))
        };
        (!self.outcome.is_settled() && self.wait.limits().is_late(self.wait.now(), waited))
            .then(|| self.outcome.fill(error()))
    }
}
