//! Making and calling a [`Waker`].

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use crossbeam_channel::Receiver;

use super::channels;
#[cfg(feature = "async")]
use super::{promise::Woken, threads};

/// What a thread sleeps on. A ring that comes before the sleep is kept, so none is lost.
pub(crate) struct Bell(Receiver<()>);

impl Bell {
    /// The bell and the waker that rings it. A sleep ends at once if no such waker is left.
    pub(crate) fn new() -> (Self, Waker) {
        let (ring, rings) = crossbeam_channel::bounded(1);
        (
            Self(rings),
            calling(move || ring.try_send(()).unwrap_or(())),
        )
    }

    /// Sleeps until the bell rings or `until` comes, and says whether it rang.
    pub(crate) fn sleep(&self, until: Option<Instant>) -> bool {
        channels::receive(&self.0, until).is_ok()
    }
}

/// A waker that calls `action`, which must not block.
pub(crate) fn calling(action: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Calling<F>(F);

    impl<F: Fn()> Wake for Calling<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    Arc::new(Calling(action)).into()
}

/// A task's waker is the user's code, which most of our threads must not run (invariant 7). This thread
/// calls it for them. It stands by, so that a future can learn that threads have run out.
#[cfg(feature = "async")]
#[derive(Default)]
pub(crate) struct WakerThread(std::sync::OnceLock<crossbeam_channel::Sender<Woken>>);

#[cfg(feature = "async")]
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
