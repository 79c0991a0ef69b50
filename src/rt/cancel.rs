//! Ending a wait from another thread.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Waker;

use parking_lot::Mutex;

/// Lets one thread end other threads' waits. Clones share one state.
///
/// It is one-shot: once cancelled, every later acquire that uses it fails at once. Locks that are
/// already held, and re-entry into them, are not affected.
///
/// ```
/// use leasehold::{Cancel, Client, ErrorKind};
///
/// let client = Client::in_memory();
/// let _rival = client.simulator()?.rival("report")?;
///
/// let cancel = Cancel::new();
/// let lock = client.mutex("report").cancel_on(&cancel);
/// let waiter = std::thread::spawn(move || lock.lock().map(drop));
/// cancel.cancel();
/// assert_eq!(waiter.join().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Cancel(Arc<Shared>);

#[derive(Default)]
struct Shared {
    cancelled: AtomicBool,
    wakers: Mutex<Wakers>,
}

#[derive(Default)]
struct Wakers {
    next_id: u64,
    by_id: HashMap<u64, Waker>,
}

impl Cancel {
    /// Makes one that is not yet cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Ends every wait that uses this, with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// A sleeping waiter returns at once. One with a request in flight returns when that is answered
    /// or reaches its timeout, within which a cluster's redirects and retries also fall.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, SeqCst);
        // Waking under the mutex means that no waker runs once its subscription is dropped.
        for (_, waker) in self.0.wakers.lock().by_id.drain() {
            waker.wake();
        }
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(SeqCst)
    }

    /// Wakes `waker` upon cancellation. Subscribe first and test `is_cancelled` second.
    pub(crate) fn subscribe(&self, waker: &Waker) -> Subscription {
        let mut wakers = self.0.wakers.lock();
        wakers.next_id += 1;
        let id = wakers.next_id;
        wakers.by_id.insert(id, waker.clone());
        let cancel = self.clone();
        Subscription { cancel, id }
    }
}

impl fmt::Debug for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancel")
            .field("cancelled", &self.is_cancelled())
            .finish()
    }
}

pub(crate) struct Subscription {
    cancel: Cancel,
    id: u64,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.cancel.0.wakers.lock().by_id.remove(&self.id);
    }
}
