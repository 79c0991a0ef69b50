//! Watching a hold from other threads.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;

use crate::lease::{Signal, View};
use crate::{Error, ErrorKind, Result};

/// A view of a hold that other threads can have. It keeps neither the lock nor the client alive.
///
/// ```
/// let client = leasehold::Client::in_memory();
/// let guard = client.mutex("leader").lock()?;
/// let watch = guard.watch();
/// let worker = std::thread::spawn(move || {
///     let _ = watch.ended().recv(); // Or one arm of a `select!`.
///     watch.is_held()
/// });
/// drop(guard);
/// assert!(!worker.join().unwrap());
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone)]
pub struct Watch {
    /// Never empty.
    pub(super) views: Arc<[Arc<View>]>,
    pub(super) signal: Arc<Signal>,
}

impl Watch {
    pub(super) fn of(view: &Arc<View>) -> Self {
        Self {
            views: [Arc::clone(view)].into(),
            signal: Arc::clone(view.signal()),
        }
    }

    /// A watch that ends with the first of the holds to end, or when it is told to.
    pub(super) fn of_all<'a>(views: impl Iterator<Item = &'a Arc<View>>) -> Self {
        let signal = Signal::new();
        let views = views
            .inspect(|view| view.notify(&signal))
            .cloned()
            .collect();
        Self { views, signal }
    }

    pub(super) fn end(&self) {
        self.signal.fire();
    }

    /// Whether the hold has been neither released nor lost. Once false, it stays false.
    pub fn is_held(&self) -> bool {
        self.views.iter().all(|view| view.is_held()) && !self.signal.has_fired()
    }

    /// [`is_held`](Self::is_held) as a *lost* error that says why.
    pub fn ensure_held(&self) -> Result<()> {
        self.views.iter().try_for_each(|view| view.ensure_held())?;
        if self.signal.has_fired() {
            return Err(Error::new(ErrorKind::Lost, "the hold has ended"));
        }
        Ok(())
    }

    /// How long the hold is safe if it is never renewed again. Zero once it has ended.
    pub fn remaining(&self) -> Duration {
        let least = self.views.iter().map(|view| view.remaining()).min();
        least
            .filter(|_| !self.signal.has_fired())
            .unwrap_or_default()
    }

    /// The hold's fencing token. For a multi-lock it is that of the name that sorts first.
    pub fn fencing_token(&self) -> u64 {
        self.views[0].token
    }

    /// A channel that never has a message, and disconnects when the hold ends, for any reason.
    pub fn ended(&self) -> Receiver<()> {
        self.signal.receiver.clone()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Watch").field(&self.views).finish()
    }
}
