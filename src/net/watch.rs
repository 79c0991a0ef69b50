//! One look that a server's watcher repeats, as its owner holds it.

use std::sync::Arc;
use std::time::Duration;

use super::parked::Seat;
use super::server::Server;
use super::watcher::look::Look;

/// A look that is repeated until this is dropped.
pub(crate) struct Watch {
    server: Arc<Server>,
    id: u64,
}

impl Watch {
    pub(super) fn begin(server: Arc<Server>, look: Look) -> Option<Self> {
        let id = server.watcher.add(look)?;
        Some(Self { server, id })
    }

    pub(crate) fn server_id(&self) -> u64 {
        self.server.id
    }

    /// Whether the server is sending notices.
    pub(crate) fn has_notices(&self) -> bool {
        self.server.watcher.agenda(|agenda| agenda.has_notices())
    }

    /// How many of the server's waiters have no connection.
    pub(crate) fn seatless(&self) -> usize {
        self.server.watcher.agenda(|agenda| agenda.seatless())
    }

    /// How long a change of a waiter's key can now go unseen.
    pub(crate) fn latency(&self) -> Duration {
        self.server.watcher.agenda(|agenda| agenda.latency())
    }

    /// The connection that has come free for this waiter, if one has.
    pub(crate) fn take_seat(&self) -> Option<Seat> {
        let link = self
            .server
            .watcher
            .agenda(|agenda| agenda.take_link(self.id))?;
        Some(Seat::new(Arc::clone(&self.server), link))
    }

    /// Stops looking, and says whether a look has acted on the server or may yet do so.
    pub(crate) fn end(self) -> bool {
        self.server.watcher.agenda(|agenda| agenda.stop(self.id))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(link) = self.server.watcher.agenda(|agenda| agenda.remove(self.id)) {
            self.server.watcher.offer(link);
        }
    }
}
