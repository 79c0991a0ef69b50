//! What a quorum needs to know of one of its members, each of which has a [`Servers`] of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Server, Servers};
use crate::{Error, ErrorKind, Result};

impl Servers {
    /// The one server of a member.
    pub(crate) fn member(&self) -> &Arc<Server> {
        self.router.first_seed()
    }

    /// The id of the member's process, and the least time that this has been up. It fails if the member
    /// could lose data unnoticed.
    pub(crate) fn member_process(&self, deadline: Instant) -> Result<(String, Duration)> {
        let server = self.member();
        server.connections.greet(deadline)?;
        let unfit = |why: &str| {
            let message = format!("{} cannot be in a quorum, as {why}", server.address);
            Error::new(ErrorKind::Unsupported, message)
        };
        let life = server.connections.peer.life();
        if life.as_ref().is_some_and(|it| it.evicts()) && !self.router.pooling.accepts_eviction {
            return Err(unfit(
                "it may evict keys. Set its maxmemory-policy to noeviction, or take the risk with accept_eviction",
            ));
        }
        (life.and_then(|it| it.process()))
            .ok_or_else(|| unfit("its restarts cannot be seen: INFO must give one run_id"))
    }
}
