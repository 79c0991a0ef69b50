//! What a task can await of a hold: its release, and its end.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::ending::{Ending, Parting};
use super::hold::{Hold, View};
use super::signal::Signal;
use crate::rt::promise::Promise;
use crate::rt::{Runtime, threads, wakers};
use crate::{Error, Result};

/// Sends a release's result to the waiting task. Later calls do nothing.
struct Answer(Arc<Runtime>, Promise<Result<()>>);

impl Answer {
    fn send(&self, outcome: Result<()>) {
        self.0.task_wakers.wake(self.1.fill(outcome));
    }
}

impl Drop for Answer {
    /// No release was sent, as the hold has passed to the next in line.
    fn drop(&mut self) {
        self.send(Ok(()));
    }
}

impl Hold {
    /// Ends the hold now, and gives a future of the store's answer.
    pub(crate) fn release_for_task(self) -> impl Future<Output = Result<()>> + Send {
        let (core, promise) = (&self.engine.core, Promise::new());
        let answer = || Answer(Arc::clone(&core.runtime), promise.clone());
        let started = (self.engine.usable()).and_then(|_| core.runtime.task_wakers.start());
        // A release that fails is retried for as long as its key could last.
        let (late, prompt) = (answer(), answer());
        let give_up = move || late.send(Err(Error::unavailable(UNANSWERED)));
        let alarm =
            (started.is_ok()).then(|| core.runtime.timer.at(core.request_deadline(), give_up));
        let parting = Parting::PostedForTask(Some(Arc::new(move |outcome| prompt.send(outcome))));
        let ended = threads::as_ours(|| self.end_by(Ending::Released, parting)).and(started);
        let name = Arc::clone(&self.view.claim().name);
        async move {
            let _alarm = alarm;
            let outcome = match ended {
                Ok(()) => promise.settled().await.take().unwrap_or(Ok(())),
                failed => failed,
            };
            outcome.map_err(|error| error.about(name.as_str()))
        }
    }
}

const UNANSWERED: &str = "its release has not been answered in time, and goes on in the background";

impl View {
    /// Resolves when `signal` fires, which it does no later than this hold ends.
    pub(crate) async fn await_end(&self, signal: &Signal) {
        // The runtime outlives every hold.
        let Some(runtime) = self.runtime.upgrade() else {
            return;
        };
        // With no thread to wake it, the task must keep looking for itself.
        poll_fn(|context| {
            if signal.has_fired() || runtime.task_wakers.start().is_ok() {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        let ended = Promise::new();
        let its_own = ended.clone();
        let waker = wakers::calling(move || runtime.task_wakers.wake(its_own.fill(())));
        let _subscription = signal.fired.subscribe(&waker);
        if !signal.has_fired() {
            ended.settled().await;
        }
    }
}
