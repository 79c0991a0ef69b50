//! The one record of whether a server is well, which all of its connections share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::pace::Pace;

#[derive(Default)]
pub(super) struct Health {
    /// Counts failures. One dead connection suggests that the idle ones are dead too.
    epoch: AtomicU64,
    /// The address no longer leads to the same primary, so even the reserved connection is stale.
    is_replaced: AtomicBool,
    pub(super) pace: Pace,
}

impl Health {
    pub(super) fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    pub(super) fn distrust_idle_connections(&self) {
        self.epoch.fetch_add(1, Relaxed);
    }

    pub(super) fn distrust_all_connections(&self) {
        self.is_replaced.store(true, Relaxed);
        self.distrust_idle_connections();
    }

    /// Whether the reserved connection must be opened afresh. It says so only once.
    pub(super) fn take_replaced(&self) -> bool {
        self.is_replaced.swap(false, Relaxed)
    }
}
