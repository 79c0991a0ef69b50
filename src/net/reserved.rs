//! The connection that only renewals use, so that nothing can starve them (invariant 7).

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connections::Connections;
use super::dial::{Dial, Dials};
use super::exchange::exchange;
use super::failure::is_error;
use super::pipeline::Pipeline;
use super::pool::{Link, PooledLink};
use super::reply::{Replies, Reply};
use crate::Result;

/// A full server or a stuck credentials callback allows no new connection, and seldom recovers sooner.
const BORROW_FOR: Duration = Duration::from_secs(5);

pub(super) struct Reserved {
    server: Arc<Connections>,
    state: Mutex<ReservedLink>,
}

struct ReservedLink {
    link: Link,
    /// It outlives the renewal that began it, which may have had too little time.
    dial: Option<Dial>,
    /// When it last failed. For a while after that, renewals use a free pooled connection instead.
    failed: Option<Instant>,
}

impl Reserved {
    pub(super) fn new(server: &Arc<Connections>) -> Self {
        let state = ReservedLink {
            link: Link::new(&Dials::for_links(1)),
            dial: None,
            failed: None,
        };
        Self {
            server: Arc::clone(server),
            state: Mutex::new(state),
        }
    }

    #[cfg(test)]
    pub(super) fn open(&self, deadline: Instant) -> Result<bool> {
        self.connect(&mut self.state.lock(), deadline)
    }

    /// Sends on the reserved link, or on a pooled one while that cannot be used.
    pub(super) fn send(&self, pipeline: &Pipeline<'_>) -> Result<Replies> {
        let (server, deadline) = (&*self.server, pipeline.deadline);
        let send = |link: &mut Link| exchange(server, link, pipeline);
        let mut reserved = (self.state.try_lock_until(deadline)).ok_or_else(|| server.crowded())?;
        if server.peer.health.take_replaced() {
            (reserved.link.connection, reserved.dial) = (None, None);
        }
        // Other connections' failures do not count against it, since a new one may be hard to get.
        reserved.link.epoch = server.peer.health.epoch();
        // Connecting takes several round trips, which a short lease may not have time for.
        let has_failed = (reserved.failed).is_some_and(|failed| failed.elapsed() < BORROW_FOR);
        let is_ready =
            !has_failed && (self.connect(&mut reserved, Instant::now())).unwrap_or(false);
        let Some(mut borrowed) = (!is_ready).then(|| self.borrow_open(deadline)).flatten() else {
            if !self.connect(&mut reserved, deadline)? {
                return Err(server.unanswered().in_doubt(false));
            }
            let reply = send(&mut reserved.link);
            let refused = |it: &Reply| is_error(&it.value, "ERR") || is_error(&it.value, "NOAUTH");
            let worked = reply.as_ref().is_ok_and(|reply| !reply.iter().all(refused));
            reserved.failed = (!worked).then(Instant::now);
            return reply;
        };
        send(&mut borrowed).inspect_err(|_| reserved.failed = None)
    }

    /// Whether the reserved link has a connection by `deadline`. If not, connecting goes on.
    fn connect(&self, reserved: &mut ReservedLink, deadline: Instant) -> Result<bool> {
        if reserved.link.connection.is_some() {
            return Ok(true);
        }
        let dial = match reserved.dial.take().filter(|dial| !dial.is_stuck()) {
            Some(dial) => dial,
            None => Dial::start(
                &self.server.peer,
                &reserved.link.dials,
                Instant::now() + self.server.pooling.timeout,
            )?,
        };
        let Some(outcome) = dial.wait(deadline) else {
            reserved.dial = Some(dial);
            return Ok(false);
        };
        reserved.failed = outcome.is_err().then(Instant::now);
        (reserved.link.connection, reserved.link.last_used) = (Some(outcome?), None);
        Ok(true)
    }

    /// A pooled link that has a connection. A busy pool gets only a part of the time.
    fn borrow_open(&self, deadline: Instant) -> Option<PooledLink> {
        let link = self
            .server
            .check_out(Instant::now() + (deadline - Instant::now()) / 4);
        link.ok().filter(|link| self.server.is_open(link))
    }
}
