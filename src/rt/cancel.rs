//! Ending a wait from another thread.

use std::fmt;
use std::task::Waker;

use super::promise::{Promise, Subscription};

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
pub struct Cancel(Promise<()>);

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
        self.0.settle(());
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_settled()
    }

    /// See [`Promise::subscribe`].
    pub(crate) fn subscribe(&self, waker: &Waker) -> Subscription {
        self.0.subscribe(waker)
    }
}

impl fmt::Debug for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancel")
            .field("cancelled", &self.is_cancelled())
            .finish()
    }
}
