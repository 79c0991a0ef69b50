//! The store's side of a wait. Each call on it is one bounded attempt, and the caller does the
//! sleeping in between.

use std::cell::Cell;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::board::Board;
use super::ledger::Ledger;
use crate::Result;
use crate::rt::backoff::Backoff;
use crate::store::{Acquire, Grant, Release, Store, unsupported};
use crate::wire::Claim;

/// How often a waiter makes sure that the holder has not vanished without a signal.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(750);

/// Takes what [`Store::release`] would return. It never blocks.
pub(crate) type OnAnswer = Box<dyn FnOnce(Result<bool>) + Send>;

/// A [`Store`], and what only a built-in one adds to that.
pub(crate) trait Backend: Store {
    /// A waiter of the store's own kind, or `None` if an [`Asker`] will do.
    fn waiter(self: Arc<Self>) -> Option<Box<dyn Waiter>> {
        None
    }

    fn board(&self) -> Option<&dyn Board> {
        None
    }

    fn ledger(&self) -> Option<&dyn Ledger> {
        None
    }

    /// Sends a release and does not wait. `on_answer` runs once, on any thread. If its error is not
    /// in doubt, nothing was done, and the release can be made in the usual way.
    fn post_release(self: Arc<Self>, _release: &Release<'_>, on_answer: OnAnswer) {
        on_answer(Err(unsupported("posted releases").in_doubt(false)));
    }

    /// Until the result is dropped, wakes `waker` when the claim may have lost its key. This never
    /// blocks, as the renewal thread calls it.
    fn watch(&self, _claim: &Claim, _waker: Waker) -> Option<Box<dyn Send>> {
        None
    }
}

/// What a store remembers of one claim, from its first request until it is granted or leaves.
pub(crate) trait Waiter: Send {
    fn ask(&mut self, request: &Acquire<'_>) -> Result<Answer>;

    /// Gives up the claim's place in the store's line, and the key if it has just been granted.
    fn leave(&mut self, claim: &Claim, deadline: Instant) -> Result<()>;

    /// The connection on which the store's signal will come, if it does not use the request's waker.
    fn listener(&mut self) -> Option<&mut dyn Listener> {
        None
    }
}

/// A connection that the waiting thread reads for itself, which saves waking a second thread.
pub(crate) trait Listener {
    /// Blocks until the signal comes, or at most `until`. The next `ask` acts on what was read.
    fn listen(&mut self, until: Instant);

    /// A waker that ends `listen` by closing the connection.
    fn interrupter(&self) -> Waker;
}

pub(crate) enum Answer {
    Granted(Grant),
    /// Ask again when woken, or else after this long.
    Busy(Duration),
    /// The store will never grant this claim, so a caller that still waits needs a new one.
    Gone,
}

/// Waits by calling [`Store::acquire`] again and again.
pub(crate) struct Asker {
    store: Arc<dyn Store>,
    backoff: Backoff,
    /// The store has taken a waker, so it must be told when the claim leaves.
    is_in_line: bool,
}

impl Asker {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            backoff: Backoff::new(),
            is_in_line: false,
        }
    }
}

impl Waiter for Asker {
    fn ask(&mut self, request: &Acquire<'_>) -> Result<Answer> {
        let free_in = Cell::new(None);
        let grant = self.store.acquire(&Acquire {
            free_in: Some(&free_in),
            ..*request
        })?;
        self.is_in_line |= free_in.get().is_some();
        Ok(match (grant, free_in.get()) {
            (Some(grant), _) => Answer::Granted(grant),
            (None, Some(free_in)) => {
                Answer::Busy(free_in.clamp(Duration::from_millis(1), CHECK_INTERVAL))
            }
            (None, None) => Answer::Busy(self.backoff.next()),
        })
    }

    fn leave(&mut self, claim: &Claim, deadline: Instant) -> Result<()> {
        if self.is_in_line {
            self.store.release(&Release::abandoning(claim, deadline))?;
        }
        Ok(())
    }
}
