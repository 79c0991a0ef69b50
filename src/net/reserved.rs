//! The connection that only renewals use, so that nothing can starve them (invariant 7).

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use redis::Value;

use super::dial::{Dial, Dials};
use super::failure::is_error;
use super::pool::{Link, PooledLink};
use super::request::Replies;
use super::server::Server;
use crate::Result;

/// A full server or a stuck credentials callback allows no new connection, and seldom recovers sooner.
const BORROW_FOR: Duration = Duration::from_secs(5);

pub(super) struct Reserved {
    link: Link,
    /// It outlives the renewal that began it, which may have had too little time.
    dial: Option<Dial>,
    /// When it last failed. For a while after that, renewals use a free pooled connection instead.
    failed: Option<Instant>,
}

impl Reserved {
    pub(super) fn new() -> Self {
        Self {
            link: Link::new(&Dials::for_links(1)),
            dial: None,
            failed: None,
        }
    }
}

impl Server {
    /// Calls `send` with the reserved link, or with a pooled one while that cannot be used.
    pub(super) fn with_reserved(
        &self,
        deadline: Instant,
        send: impl Fn(&mut Link) -> Result<Replies>,
    ) -> Result<Replies> {
        let mut reserved =
            (self.reserved.try_lock_until(deadline)).ok_or_else(|| self.crowded())?;
        if self.is_demoted.swap(false, Relaxed) {
            (reserved.link.connection, reserved.dial) = (None, None);
        }
        // Other connections' failures do not count against it, since a new one may be hard to get.
        reserved.link.epoch = self.epoch.load(Relaxed);
        // Connecting takes several round trips, which a short lease may not have time for.
        let has_failed = (reserved.failed).is_some_and(|failed| failed.elapsed() < BORROW_FOR);
        let is_ready =
            !has_failed && (self.connect_reserved(&mut reserved, Instant::now())).unwrap_or(false);
        let Some(mut borrowed) = (!is_ready).then(|| self.borrow_open(deadline)).flatten() else {
            if !self.connect_reserved(&mut reserved, deadline)? {
                return Err(self.unanswered().in_doubt(false));
            }
            let reply = send(&mut reserved.link);
            let refused = |reply: &Result<Value>| {
                (reply.as_ref()).is_ok_and(|it| is_error(it, "ERR") || is_error(it, "NOAUTH"))
            };
            let worked = reply
                .as_ref()
                .is_ok_and(|reply| !reply.value.iter().all(refused));
            reserved.failed = (!worked).then(Instant::now);
            return reply;
        };
        send(&mut borrowed).inspect_err(|_| reserved.failed = None)
    }

    /// Whether the reserved link has a connection by `deadline`. If not, connecting goes on.
    pub(super) fn connect_reserved(
        &self,
        reserved: &mut Reserved,
        deadline: Instant,
    ) -> Result<bool> {
        if reserved.link.connection.is_some() {
            return Ok(true);
        }
        let dial = match reserved.dial.take().filter(|dial| !dial.is_stuck()) {
            Some(dial) => dial,
            None => Dial::start(
                &self.peer,
                &reserved.link.dials,
                Instant::now() + self.pooling.timeout,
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
        let link = self.check_out(Instant::now() + (deadline - Instant::now()) / 4);
        link.ok().filter(|link| self.is_open(link))
    }
}
