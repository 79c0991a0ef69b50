//! The threads, sockets and memory that this process is using.

use std::alloc::System;
use std::fs;

use serde::{Deserialize, Serialize};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub threads: usize,
    /// Open files, of which all but the standard streams are sockets.
    pub files: usize,
    pub bytes: usize,
}

impl Usage {
    pub fn now() -> Self {
        let count = |path| {
            fs::read_dir(path)
                .expect("this needs Linux's /proc")
                .count()
        };
        let heap = HEAP.stats();
        Self {
            threads: count("/proc/self/task"),
            files: count("/proc/self/fd"),
            bytes: heap.bytes_allocated.saturating_sub(heap.bytes_deallocated),
        }
    }

    /// The scripts and the table of slot tags are built once, and stay.
    pub fn is_back_to(self, base: Self) -> bool {
        self.threads <= base.threads
            && self.files <= base.files
            && self.bytes <= base.bytes + (384 << 10)
    }
}
