//! The thread that wakes tasks.

use std::sync::OnceLock;

use crossbeam_channel::Sender;

use super::promise::Woken;
use super::threads;

/// A task's waker is the user's code, which most of our threads must not run (invariant 7). This thread
/// calls it for them. It stands by, so that a future can learn that threads have run out.
#[derive(Default)]
pub(crate) struct WakerThread(OnceLock<Sender<Woken>>);

impl WakerThread {
    /// A future must call this before it waits.
    pub(crate) fn start(&self) -> crate::Result<()> {
        if self.0.get().is_none() {
            let (queue, woken) = crossbeam_channel::unbounded();
            threads::spawn("leasehold-wake", move || woken.iter().for_each(Woken::wake))?;
            // If another thread has got here first, this one ends at once.
            let _ = self.0.set(queue);
        }
        Ok(())
    }

    pub(crate) fn wake(&self, woken: Woken) {
        if let Some(queue) = self.0.get().filter(|_| !woken.is_empty()) {
            let _ = queue.send(woken);
        }
    }
}
