//! Who the calling thread is: host + pid + thread.

use std::cell::RefCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::{process, thread};

use crate::wire::stamp::Owner;

static HOST: LazyLock<String> =
    LazyLock::new(|| gethostname::gethostname().to_string_lossy().into());

thread_local! {
    /// Asking for the pid is a system call, which would be most of the cost of re-entry.
    static PID: RefCell<(forkguard::Guard, u32)> = RefCell::new((forkguard::new(), process::id()));
    static OWNER: RefCell<Option<Arc<Owner>>> = const { RefCell::new(None) };
}

/// The process id, which changes in a forked child.
pub(crate) fn pid() -> u32 {
    let cached = PID.try_with(|cached| {
        let (forks, pid) = &mut *cached.borrow_mut();
        if forks.detected_fork() {
            *pid = process::id();
        }
        *pid
    });
    cached.unwrap_or_else(|_| process::id())
}

pub(crate) fn current() -> Arc<Owner> {
    let cached = OWNER.try_with(|cached| {
        let mut cached = cached.borrow_mut();
        cached.take_if(|owner| owner.pid != pid());
        Arc::clone(cached.get_or_insert_with(of_this_thread))
    });
    cached.unwrap_or_else(|_| of_this_thread())
}

/// Tasks share threads, so each future is an owner with a number of its own.
#[cfg(feature = "async")]
pub(crate) fn of_new_task() -> Arc<Owner> {
    numbered(Some("async"))
}

fn of_this_thread() -> Arc<Owner> {
    numbered(thread::current().name())
}

fn numbered(name: Option<&str>) -> Arc<Owner> {
    static THREADS: AtomicU64 = AtomicU64::new(1);
    let number = THREADS.fetch_add(1, Relaxed);
    Arc::new(Owner::new(&HOST, pid(), number, name))
}
