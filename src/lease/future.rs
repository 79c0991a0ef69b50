//! What a task can await of a hold: its release, and its end.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use super::ending::{Ending, Parting};
use super::hold::{Hold, View};
use super::signal::Signal;
use crate::rt::tasks::{Crew, Slot};
use crate::rt::{threads, wakers};
use crate::{Error, Result};

/// Tells a task how its release went. Only the first word counts.
struct Teller(Arc<Crew>, Slot<Result<()>>);

impl Teller {
    fn tell(&self, outcome: Result<()>) {
        self.0.wake_aside(self.1.fill(outcome));
    }
}

impl Drop for Teller {
    /// Nothing was sent, as the hold has passed to the next in line.
    fn drop(&mut self) {
        self.tell(Ok(()));
    }
}

impl Hold {
    /// Ends the hold now, and gives a future of the store's answer.
    pub(crate) fn release_for_task(self) -> impl Future<Output = Result<()>> + Send {
        let (crew, (slot, collector)) = (&self.engine.crew, Slot::new());
        let started = self.engine.usable().and_then(|_| crew.start());
        // A release that fails is retried for as long as its key could last.
        let late = Teller(Arc::clone(crew), slot.clone());
        let give_up = move || late.tell(Err(Error::unavailable(UNANSWERED)));
        let due = Instant::now() + self.engine.core.settings.request_timeout;
        let alarm = started.is_ok().then(|| crew.at(due, give_up));
        let teller = Teller(Arc::clone(crew), slot);
        let parting = Parting::Relayed(Some(Arc::new(move |outcome| teller.tell(outcome))));
        let ended = threads::as_ours(|| self.end_by(Ending::Released, parting)).and(started);
        let name = Arc::clone(&self.view.claim().name);
        async move {
            let _alarm = alarm;
            let outcome = match ended {
                Ok(()) => collector.collect().await.unwrap_or(Ok(())),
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
        // A hold keeps its crew.
        let Some(crew) = self.crew.upgrade() else {
            return;
        };
        // With no thread to wake it, the task must keep looking for itself.
        poll_fn(|context| {
            if signal.has_fired() || crew.start().is_ok() {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        let (slot, collector) = Slot::new();
        let waker = wakers::calling(move || crew.wake_aside(slot.fill(())));
        let _subscription = signal.fired.subscribe(&waker);
        if !signal.has_fired() {
            collector.collect().await;
        }
    }
}
