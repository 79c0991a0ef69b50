//! Starting the library's own threads.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use crate::{Error, ErrorKind, Result};

thread_local! {
    static IS_OURS: Cell<bool> = const { Cell::new(false) };
}

/// Whether the library started the calling thread. Locks depend on such a thread, so it must not
/// call the user's logger (invariant 7).
pub(crate) fn is_ours() -> bool {
    IS_OURS.get()
}

/// Runs work on a caller's thread that must not wait for the logger, such as work for other threads.
pub(crate) fn as_ours<T>(work: impl FnOnce() -> T) -> T {
    let was_ours = IS_OURS.replace(true);
    let result = work();
    IS_OURS.set(was_ours);
    result
}

/// Marks the calling thread as one that the library has started.
pub(super) fn adopt() {
    IS_OURS.set(true);
}

pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> Result<()> {
    let thread = thread::Builder::new().name(name.into()).spawn(|| {
        adopt();
        run();
    });
    thread.map(drop).map_err(cannot_start)
}

/// Runs code that may panic, such as the user's. The panic hook has already shown the panic.
pub(crate) fn shield(run: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(run));
}

/// Fails if the process has no room for two more threads. This goes before a dependency that panics
/// when it cannot start one. The second makes up for a thread that has ended but is still counted.
pub(super) fn ensure_room() -> Result<()> {
    let (done, finished) = crossbeam_channel::bounded::<()>(0);
    let start = |_| {
        let finished = finished.clone();
        thread::Builder::new().spawn(move || finished.recv())
    };
    let threads = [0, 1].map(start);
    drop(done);
    let joined = threads.map(|thread| thread.map(|thread| drop(thread.join())));
    (joined.into_iter()).try_for_each(|joined| joined.map_err(cannot_start))
}

fn cannot_start(cause: std::io::Error) -> Error {
    let context = "cannot start a thread, as the process is out of threads or memory";
    Error::caused(ErrorKind::Unavailable, context, cause).in_doubt(false)
}
