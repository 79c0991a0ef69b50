//! Connecting on a thread of its own, because neither a name look-up nor the user's credentials
//! callback can be given a deadline (invariant 5).

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::address::Address;
use super::connection::Connection;
use super::handshake::Peer;
use crate::rt::{channels, threads};
use crate::{Error, Result};

/// Counts the threads that are connecting for one set of links. A caller that runs out of time
/// leaves its thread behind, so without a cap a callback that hangs would collect them for ever.
#[derive(Clone)]
pub(super) struct Dials {
    running: Arc<AtomicU32>,
    cap: u32,
}

struct Counted(Arc<AtomicU32>);

impl Dials {
    /// A few more than there are links, so that one call that hangs does not end a small pool.
    pub(super) fn for_links(links: u32) -> Self {
        Self {
            running: Arc::default(),
            cap: links + 4,
        }
    }

    fn add(&self, address: &Address) -> Result<Counted> {
        let counted = Counted(Arc::clone(&self.running));
        if self.running.fetch_add(1, Relaxed) < self.cap {
            return Ok(counted);
        }
        Err(Error::unavailable(format!(
            "{} attempts to connect to {address} are stuck, as in a credentials callback or a name look-up",
            self.cap
        )))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// A connection that is being opened.
pub(super) struct Dial {
    outcome: Receiver<Result<Connection>>,
    deadline: Instant,
}

impl Dial {
    pub(super) fn start(peer: &Arc<Peer>, dials: &Dials, deadline: Instant) -> Result<Self> {
        let (counted, peer) = (dials.add(&peer.address)?, Arc::clone(peer));
        let (send, outcome) = crossbeam_channel::bounded(1);
        threads::spawn("leasehold-dial", move || {
            let connection = peer.open(deadline);
            drop(counted);
            let _ = send.send(connection);
        })?;
        Ok(Self { outcome, deadline })
    }

    pub(super) fn is_stuck(&self) -> bool {
        self.outcome.is_empty() && Instant::now() >= self.deadline
    }

    /// `None` if it is still under way at `deadline`.
    pub(super) fn wait(&self, deadline: Instant) -> Option<Result<Connection>> {
        match channels::receive(&self.outcome, deadline) {
            Ok(outcome) => Some(outcome),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                Some(Err(Error::unavailable("the credentials callback panicked")))
            }
        }
    }
}
