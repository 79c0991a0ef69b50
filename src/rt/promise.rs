//! A value that comes later, which a thread can block on and a task can await.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;
use std::thread::Thread;
use std::time::Instant;
use std::{mem, thread};

use parking_lot::Mutex;

use super::{threads, wakers};

/// It is settled once, with a value or by being closed. Clones share one state.
///
/// Nothing is woken or dropped under its mutex. Either could run any code, and a crowd that woke one
/// after another would miss its deadlines on a busy machine (invariant 5).
pub(crate) struct Promise<T>(Arc<Shared<T>>);

struct Shared<T> {
    /// It changes only under the mutex.
    is_settled: AtomicBool,
    state: Mutex<Contents<T>>,
}

struct Contents<T> {
    value: Option<T>,
    waiting: Woken,
    last_id: u64,
}

/// Those who waited for a promise, and must now be woken.
#[must_use]
#[derive(Default)]
pub(crate) struct Woken {
    /// Most promises are waited for by one thread, which then allocates nothing.
    thread: Option<Thread>,
    wakers: BTreeMap<u64, Waker>,
}

/// Dropping it withdraws the waker. One that is being woken just then can still run afterwards.
pub(crate) struct Subscription(Arc<dyn Subscribed>, u64);

trait Subscribed: Send + Sync {
    fn withdraw(&self, id: u64) -> Option<Waker>;
}

impl<T: Send + 'static> Promise<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Shared {
            is_settled: AtomicBool::new(false),
            state: Mutex::new(Contents {
                value: None,
                waiting: Woken::default(),
                last_id: 0,
            }),
        }))
    }

    /// Stores the value and wakes those who wait. If it is already settled, this drops the value.
    pub(crate) fn settle(&self, value: T) {
        self.fill(value).wake();
    }

    /// Like [`settle`](Self::settle), for a caller that holds a mutex or must not run the wakers itself.
    pub(crate) fn fill(&self, value: T) -> Woken {
        let mut state = self.0.state.lock();
        if self.0.is_settled.swap(true, SeqCst) {
            return Woken::default();
        }
        state.value = Some(value);
        mem::take(&mut state.waiting)
    }

    /// Settles it with no value, and drops any value that it has or is given later.
    pub(crate) fn close(&self) -> Woken {
        let mut state = self.0.state.lock();
        self.0.is_settled.store(true, SeqCst);
        let (_value, waiting) = (state.value.take(), mem::take(&mut state.waiting));
        drop(state);
        waiting
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.0.is_settled.load(SeqCst)
    }

    pub(crate) fn take(&self) -> Option<T> {
        self.0.state.lock().value.take()
    }

    pub(crate) fn get(&self) -> Option<T>
    where
        T: Clone,
    {
        self.0.state.lock().value.clone()
    }

    /// Wakes `waker` when the promise is settled. Subscribe first, and then ask whether it already is.
    pub(crate) fn subscribe(&self, waker: &Waker) -> Subscription {
        let (waker, mut state) = (waker.clone(), self.0.state.lock());
        state.last_id += 1;
        let id = state.last_id;
        state.waiting.wakers.insert(id, waker);
        Subscription(self.0.clone(), id)
    }

    /// Blocks until the promise is settled or `until` comes. It never yields the processor.
    pub(crate) fn wait(&self, until: impl Into<Option<Instant>>) -> &Self {
        let (until, thread) = (until.into(), thread::current());
        let mut state = self.0.state.lock();
        let is_first = state
            .waiting
            .thread
            .get_or_insert_with(|| thread.clone())
            .id()
            == thread.id();
        drop(state);
        let _subscription =
            (!is_first).then(|| self.subscribe(&wakers::calling(move || thread.unpark())));
        while !self.is_settled() {
            match until.map(|until| until - Instant::now()) {
                Some(left) if left.is_zero() => break,
                Some(left) => thread::park_timeout(left),
                None => thread::park(),
            }
        }
        self
    }

    /// Resolves once the promise is settled.
    #[cfg(feature = "async")]
    pub(crate) async fn settled(&self) -> &Self {
        let mut subscription = None;
        let poll = |context: &mut std::task::Context<'_>| {
            subscription = Some(self.subscribe(context.waker()));
            match self.is_settled() {
                true => std::task::Poll::Ready(self),
                false => std::task::Poll::Pending,
            }
        };
        std::future::poll_fn(poll).await
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Clone for Promise<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Send + 'static> Default for Promise<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl Woken {
    #[cfg(feature = "async")]
    pub(super) fn is_empty(&self) -> bool {
        self.thread.is_none() && self.wakers.is_empty()
    }

    pub(crate) fn wake(self) {
        self.thread.inspect(Thread::unpark);
        for waker in self.wakers.into_values() {
            threads::shield(|| waker.wake());
        }
    }
}

impl<T: Send> Subscribed for Shared<T> {
    fn withdraw(&self, id: u64) -> Option<Waker> {
        self.state.lock().waiting.wakers.remove(&id)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.0.withdraw(self.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_value_is_kept_and_only_present_subscribers_are_woken_outside_the_mutex() {
        let (promise, (tell, was_locked)) = (Promise::new(), crossbeam_channel::unbounded());
        let seen = promise.clone();
        let waker = wakers::calling(move || tell.send(seen.0.state.is_locked()).unwrap());
        let [_kept, withdrawn] = [(); 2].map(|()| promise.subscribe(&waker));
        drop(withdrawn);
        assert_eq!(promise.wait(Instant::now()).get(), None);
        (1..=2).for_each(|value| promise.settle(value));
        assert_eq!(Vec::from_iter(was_locked.try_iter()), [false]);
        assert_eq!(promise.wait(None).take(), Some(1));
    }
}
