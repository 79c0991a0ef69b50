//! Two ways to be woken through a [`Waker`].

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

use crossbeam_channel::Receiver;

use super::channels;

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
