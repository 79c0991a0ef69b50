//! The methods of the feature `async`.

use std::time::{Duration, Instant};

use crate::acquire::{Patience, Target, future};
use crate::{Lease, Mode, Mutex, Result, RwLock, Semaphore, Watch};

/// Defines the four forms of one acquire. Each name comes with that of its blocking twin.
macro_rules! forms {
    (
        $mode:expr,
        $(#[$doc:meta])* $wait:ident,
        $once:ident = $once_twin:ident,
        $lasting:ident = $lasting_twin:ident,
        $until:ident = $until_twin:ident
    ) => {
        $(#[$doc])*
        pub fn $wait(&self) -> impl Future<Output = Result<Lease>> + Send + use<> {
            lease(self.target.clone(), $mode(self), Patience::Forever)
        }

        #[doc = forms!(doc $wait $once_twin)]
        pub fn $once(&self) -> impl Future<Output = Result<Lease>> + Send + use<> {
            lease(self.target.clone(), $mode(self), Patience::None)
        }

        #[doc = forms!(doc $wait $lasting_twin)]
        pub fn $lasting(&self, wait: Duration) -> impl Future<Output = Result<Lease>> + Send + use<> {
            lease(self.target.clone(), $mode(self), Patience::lasting(wait))
        }

        #[doc = forms!(doc $wait $until_twin)]
        pub fn $until(&self, deadline: Instant) -> impl Future<Output = Result<Lease>> + Send + use<> {
            lease(self.target.clone(), $mode(self), Patience::until(deadline))
        }
    };
    (doc $wait:ident $twin:ident) => {
        concat!(
            "Like [`", stringify!($wait), "`](Self::", stringify!($wait), "), but gives up when [`",
            stringify!($twin), "`](Self::", stringify!($twin), ") would."
        )
    };
}

async fn lease(target: Target, mode: Result<Mode>, patience: Patience) -> Result<Lease> {
    target.named(|| target.validate())?;
    let hold = future::acquire(&target, mode?, patience).await;
    target.named(|| hold.map(Lease::new))
}

/// These need the feature `async`.
impl Mutex {
    forms!(
        |_| Ok(Mode::Mutex),
        /// Waits for the lock in async code, on any runtime.
        ///
        /// ```
        /// # #[tokio::main]
        /// # async fn main() -> leasehold::Result<()> {
        /// let client = leasehold::Client::in_memory();
        /// let lease = client.mutex("orders:42").lock_async().await?;
        /// // One task or thread, on one machine, is here at a time.
        /// lease.release_async().await?; // Or drop it, which does not report a loss.
        /// # Ok(()) }
        /// ```
        ///
        /// The [`Lease`] is not reentrant. A task that asks again while it has the lock, or while its
        /// thread has a [`Guard`](crate::Guard) of it, waits for itself.
        ///
        /// Polling the future never blocks, and nor does dropping it or its lease. Dropping the
        /// future leaves the line. If the lock is granted and the future is not polled, the lock is
        /// given back within 2 s, and the next poll begins to wait again.
        lock_async,
        try_lock_async = try_lock,
        try_lock_for_async = try_lock_for,
        try_lock_until_async = try_lock_until
    );
}

/// These need the feature `async`.
impl Semaphore {
    forms!(
        Self::mode,
        /// Waits for a permit in async code. See [`Mutex::lock_async`].
        acquire_async,
        try_acquire_async = try_acquire,
        try_acquire_for_async = try_acquire_for,
        try_acquire_until_async = try_acquire_until
    );
}

/// These need the feature `async`.
impl RwLock {
    forms!(
        |_| Ok(Mode::Read),
        /// Waits to read in async code. See [`Mutex::lock_async`].
        read_async,
        try_read_async = try_read,
        try_read_for_async = try_read_for,
        try_read_until_async = try_read_until
    );

    forms!(
        |_| Ok(Mode::Write),
        /// Waits to write in async code. See [`Mutex::lock_async`]. A task that has this lease cannot
        /// also read, or downgrade.
        write_async,
        try_write_async = try_write,
        try_write_for_async = try_write_for,
        try_write_until_async = try_write_until
    );
}

impl Watch {
    /// Resolves when the hold ends, for any reason. Needs the feature `async`.
    ///
    /// Race it against the work, as `examples/async_handler.rs` does, to stop when the lock is lost.
    pub fn ended_async(&self) -> impl Future<Output = ()> + Send + use<> {
        let watch = self.clone();
        async move { watch.views[0].await_end(&watch.signal).await }
    }
}

impl Lease {
    /// [`release`](Self::release) for async code. Needs the feature `async`.
    ///
    /// The release begins at this call, and goes on if the future is dropped. Of the lease's other
    /// methods, `extend_to`, `release`, `run` and `leave_to_expire` block.
    pub fn release_async(self) -> impl Future<Output = Result<()>> + Send + use<> {
        self.hold.release_for_task()
    }
}
