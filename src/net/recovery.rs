//! What the back end needs to know of a loss of data. `continuity` keeps the record.

use std::task::Waker;
use std::time::{Duration, Instant};

use redis::cmd;

use super::admission::{admit, check_in, examine};
use super::continuity::history::Known;
use super::monitor::{CONFIRMED_FOR, confirm};
use super::{Reply, Request, Server, Servers, Via};
use crate::rt::clock::Moment;
use crate::rt::times::LONGEST_WAIT;
use crate::{Error, ErrorKind, Result};

/// The beginning of a server's present life.
#[derive(Clone, Copy)]
pub(crate) struct Change {
    /// When this client noticed. What the server had confirmed before then may be gone.
    pub(crate) noticed: Moment,
    /// The server's own time, in microseconds.
    pub(crate) began: u64,
}

impl Servers {
    /// Wakes `waker` whenever a server may have lost data. It must not block.
    pub(crate) fn on_change(&self, waker: Waker) {
        self.router.history.subscribe(waker);
    }

    /// Whether the key's server is known to have begun a new life after `moment`. This never blocks.
    pub(crate) fn has_changed_since(&self, key: &str, moment: Moment) -> bool {
        let life = self
            .router
            .cached(key)
            .and_then(|it| it.connections.peer.life());
        life.is_some_and(|life| life.changed_at > Some(moment))
    }

    /// Whether the key's server has followed an earlier life within this time. This never blocks.
    pub(crate) fn has_replaced_within(&self, key: &str, time: Duration) -> bool {
        let life = self
            .router
            .cached(key)
            .and_then(|it| it.connections.peer.life());
        life.is_some_and(|life| {
            life.is_successor() && life.changed_at.is_some_and(|at| at.elapsed() < time)
        })
    }

    /// Whether the key's server has followed the life that granted this token. This never blocks.
    pub(crate) fn has_outlived(&self, key: &str, token: u64) -> bool {
        let life = (self.router.cached(key)).and_then(|it| it.connections.peer.life());
        life.is_some_and(|life| {
            life.changed_at.is_some() && life.began().is_none_or(|began| token < began)
        })
    }

    /// Like [`has_changed_since`](Self::has_changed_since), but it asks the server if no change is known, and gives the change.
    pub(crate) fn change_since(
        &self,
        key: &str,
        moment: Moment,
        via: Via,
        deadline: Instant,
    ) -> Result<Option<Change>> {
        let server = self.router.route(key, deadline)?;
        if !self.has_changed_since(key, moment) {
            examine(&server, via, Moment::now(), deadline)?;
        }
        let life = server.connections.peer.life();
        let Some((noticed, life)) =
            life.and_then(|it| Some((it.changed_at.filter(|at| *at > moment)?, it)))
        else {
            return Ok(None);
        };
        if life.began().is_none() {
            check_in(&self.router, &server, &life, via, deadline)?;
        }
        Ok(life.began().map(|began| Change { noticed, began }))
    }

    /// Whether any server has been seen to evict keys that expire. This never blocks.
    pub(crate) fn evicts(&self) -> bool {
        self.router.history.has_evicting()
    }

    /// Connects to the key's server if no server is known yet, so that [`evicts`](Self::evicts) is right.
    pub(crate) fn get_to_know(&self, key: &str, deadline: Instant) -> Result<()> {
        if self.router.history.is_empty() {
            let server = self.router.route(key, deadline)?;
            if let Known::Nothing = server.connections.peer.known() {
                (server.connections.greet(deadline))
                    .inspect_err(|_| self.router.failed(&server))?;
            }
        }
        Ok(())
    }

    /// Whether a write to the key would wait for a replica. This never blocks.
    pub(crate) fn awaits_replicas(&self, key: &str) -> bool {
        let life = self
            .router
            .cached(key)
            .and_then(|it| it.connections.peer.life());
        let keeping_up = life.map_or(0, |life| life.replicas(|it| it.keeping_up));
        self.router.pooling.replica_acks.unwrap_or(keeping_up) > 0
    }

    /// A lease, or a time to wait in an outage, that outlasts a failover. A renewal comes at a third of
    /// the lease, and an election takes some seconds after the primary has been found down.
    pub(crate) fn outlasting_failover(&self) -> Duration {
        match self.router.failover_after() {
            Duration::ZERO => Duration::ZERO,
            after => (after.min(LONGEST_WAIT) * 2 + Duration::from_secs(24)).min(LONGEST_WAIT),
        }
    }

    /// Fails as an acquire of this lease would, if it is refused or held back.
    pub(crate) fn ensure_admitted(
        &self,
        key: &str,
        lease: Duration,
        deadline: Instant,
    ) -> Result<()> {
        let server = self.router.route(key, deadline)?;
        server.connections.greet(deadline)?;
        self.await_admission(key, &server, lease, deadline)
    }

    /// Returns once the earlier clients of each shard have had time to find it again, if it is new.
    pub(crate) fn await_settles(&self, deadline: Instant) -> Result<()> {
        let admit = |shard: &Server| match admit(&self.router, shard, Duration::ZERO, deadline) {
            // A shard that may evict any key fails only its own names.
            Err(error) if error.kind() == ErrorKind::Unsupported => Ok(()),
            outcome => outcome,
        };
        self.shards().iter().try_for_each(|shard| admit(shard))
    }

    /// Returns once an acquire that was withheld is worth sending again.
    pub(super) fn await_admission(
        &self,
        key: &str,
        server: &Server,
        lease: Duration,
        deadline: Instant,
    ) -> Result<()> {
        admit(&self.router, server, lease, deadline)?;
        let Known::Replica = server.connections.peer.known() else {
            return Ok(());
        };
        // A cluster's replica redirects any command to the primary.
        self.call(
            key,
            &Request::plain(cmd("EXISTS").arg(key).take()),
            || None,
            deadline,
        )?;
        match self.server_id(key) == server.id {
            true => Err(Error::unavailable(format!(
                "{} has become a replica",
                server.address
            ))),
            false => Ok(()),
        }
    }

    /// If a replica is missing, a write counts only once the server is confirmed as the primary.
    pub(crate) fn vouch(&self, server: &Server, mut reply: Reply, deadline: Instant) -> Reply {
        if let Some(witness) = reply.witness.as_ref().filter(|_| reply.shortfall.is_none())
            && let Some(life) = &witness.life
        {
            reply.shortfall = confirm(&self.router, server, life, CONFIRMED_FOR, deadline).err();
            if reply.shortfall.is_none() && !witness.is_vouched_for {
                life.replicas(|it| it.note_gone_on(Moment::now()));
            }
        }
        reply
    }
}
