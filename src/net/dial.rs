//! Connecting on another thread, because neither a name look-up nor the user's credentials
//! callback can be given a deadline (invariant 5).

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::connection::Connection;
use super::handshake::Peer;
use crate::rt::executor::Lane;
use crate::rt::promise::Promise;
use crate::rt::threads;
use crate::{Error, Result};

/// The lane in which one set of links connects. A caller that runs out of time leaves its job behind,
/// so without a limit a callback that hangs would collect threads for ever.
#[derive(Clone, Copy)]
pub(super) struct Dials(Lane);

impl Dials {
    /// A few more than there are links, so that one call that hangs does not end a small pool.
    pub(super) fn for_links(links: u32) -> Self {
        static SETS: AtomicU64 = AtomicU64::new(0);
        Self(Lane::Dial {
            set: SETS.fetch_add(1, Relaxed),
            width: links as usize + 4,
        })
    }
}

/// A connection that is being opened.
pub(super) struct Dial {
    outcome: Promise<Result<Connection>>,
    deadline: Instant,
}

impl Dial {
    pub(super) fn start(peer: &Arc<Peer>, &Dials(lane): &Dials, deadline: Instant) -> Result<Self> {
        let executor = &peer.dialer.runtime.executor;
        if executor.is_full(lane) {
            return Err(Error::unavailable(format!(
                "{} attempts to connect to {} are stuck, as in a credentials callback or a name look-up",
                lane.width(),
                peer.address
            )));
        }
        let outcome = Promise::new();
        let (peer, its_own) = (Arc::clone(peer), outcome.clone());
        let open = move || {
            threads::shield(|| its_own.settle(peer.open(deadline)));
            its_own.settle(Err(Error::unavailable("the credentials callback panicked")));
        };
        executor.try_spawn([(lane, open)])?;
        Ok(Self { outcome, deadline })
    }

    pub(super) fn is_stuck(&self) -> bool {
        !self.outcome.is_settled() && Instant::now() >= self.deadline
    }

    /// `None` if it is still under way at `deadline`.
    pub(super) fn wait(&self, deadline: Instant) -> Option<Result<Connection>> {
        self.outcome.wait(deadline).take()
    }
}
