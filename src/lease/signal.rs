//! Telling other threads that a hold has ended.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use crate::rt::promise::Promise;

/// A channel that disconnects when told to.
pub(crate) struct Signal {
    sender: Mutex<Option<Sender<()>>>,
    pub(crate) receiver: Receiver<()>,
    /// The same news, for wakers.
    pub(super) fired: Promise<()>,
}

impl Signal {
    pub(crate) fn new() -> Arc<Self> {
        let (sender, receiver) = crossbeam_channel::bounded(0);
        Arc::new(Self {
            sender: Mutex::new(Some(sender)),
            receiver,
            fired: Promise::new(),
        })
    }

    pub(crate) fn fire(&self) {
        self.fired.settle(());
        self.sender.lock().take();
    }

    pub(crate) fn has_fired(&self) -> bool {
        self.fired.is_settled()
    }
}
