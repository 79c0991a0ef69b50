//! Where a thread leaves one value for a task.

use std::future::poll_fn;
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;

/// The task's end of a slot. Dropping it closes the slot.
pub(crate) struct Collector<T>(Slot<T>);

/// A value or a task's waker can run any code when it is dropped, so neither is dropped under the mutex.
pub(crate) struct Slot<T>(Arc<Mutex<State<T>>>);

enum State<T> {
    Empty(Option<Waker>),
    Full(T),
    Closed,
}

/// A task that must now be woken. Its waker is the user's code.
#[must_use]
pub(crate) struct Woken(pub(super) Option<Waker>);

impl<T> Slot<T> {
    pub(crate) fn new() -> (Self, Collector<T>) {
        let slot = Self(Arc::new(Mutex::new(State::Empty(None))));
        (slot.clone(), Collector(slot))
    }

    /// Leaves the value, or drops it if the slot is full or closed.
    pub(crate) fn fill(&self, value: T) -> Woken {
        let mut state = self.0.lock();
        let State::Empty(waker) = &mut *state else {
            drop(state);
            return Woken(None);
        };
        let woken = Woken(waker.take());
        *state = State::Full(value);
        woken
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(*self.0.lock(), State::Empty(_))
    }

    /// Drops the value, now or when it comes.
    pub(crate) fn close(&self) -> Woken {
        let state = mem::replace(&mut *self.0.lock(), State::Closed);
        match state {
            State::Empty(waker) => Woken(waker),
            State::Full(_) | State::Closed => Woken(None),
        }
    }
}

impl<T> Clone for Slot<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> Collector<T> {
    /// The value, or `None` if the slot was closed first.
    pub(crate) async fn collect(self) -> Option<T> {
        poll_fn(|context| {
            let (waker, mut state) = (context.waker().clone(), self.0.0.lock());
            let next = match *state {
                State::Empty(_) => State::Empty(Some(waker)),
                _ => State::Closed,
            };
            let last = mem::replace(&mut *state, next);
            drop(state);
            match last {
                State::Empty(_) => Poll::Pending,
                State::Full(value) => Poll::Ready(Some(value)),
                State::Closed => Poll::Ready(None),
            }
        })
        .await
    }
}

impl<T> Drop for Collector<T> {
    fn drop(&mut self) {
        drop(self.0.close());
    }
}

impl Woken {
    pub(crate) fn wake(self) {
        if let Some(waker) = self.0 {
            // The panic hook has already shown it.
            let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
        }
    }
}
