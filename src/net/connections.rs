//! One server's pooled connections: taking one, opening one and giving it back.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use redis::{Cmd, Value};

use super::abilities::Ability;
use super::address::Address;
use super::connection::Connection;
use super::dial::Dial;
use super::failure;
use super::handshake::Peer;
use super::pool::{Link, Pool, PooledLink, new_pool};
use super::request::{Request, Script};
use crate::rt::Runtime;
use crate::{Error, ErrorKind, Result};

/// A connection that has rested for less than this is used without a look at it.
const IDLE: Duration = Duration::from_micros(500);

/// How often a call that cannot open a connection looks for one that has come free.
const TURN_POLL: Duration = Duration::from_millis(2);

/// A call that had less time than this can time out on a healthy connection.
pub(super) const FAIR_TIME: Duration = Duration::from_millis(100);

/// The script that reads and writes a marker, and the marker's key in a given slot.
#[derive(Clone)]
pub(crate) struct Marker {
    pub(crate) script: &'static Script,
    pub(crate) key: Arc<dyn Fn(usize) -> String + Send + Sync>,
}

/// What all of a client's servers have in common.
pub(super) struct Pooling {
    pub(super) runtime: Arc<Runtime>,
    pub(super) pool_size: u32,
    pub(super) max_parked: u32,
    /// The client's `request_timeout`.
    pub(super) timeout: Duration,
    /// [`FAIR_TIME`], or less if no request gets that long.
    pub(super) fair_time: Duration,
    /// The client's `replica_acks`.
    pub(super) replica_acks: Option<u32>,
    pub(super) accepts_eviction: bool,
    pub(super) marker: Option<Marker>,
}

/// A connection's past, which decides what its failure says about the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Age {
    /// It was opened for this request.
    New,
    /// It was opened ahead of need, and the server may have closed it since.
    Unused,
    Used,
}

pub(super) struct Connections {
    pub(super) address: Address,
    pub(super) peer: Arc<Peer>,
    pub(super) pooling: Arc<Pooling>,
    commands: OnceLock<Pool>,
    /// Each open connection of that pool has a clone.
    open: Arc<()>,
    parked: OnceLock<Pool>,
}

impl Connections {
    pub(super) fn new(peer: Arc<Peer>, pooling: &Arc<Pooling>) -> Arc<Self> {
        Arc::new(Self {
            address: peer.address.clone(),
            peer,
            pooling: Arc::clone(pooling),
            commands: OnceLock::new(),
            open: Arc::default(),
            parked: OnceLock::new(),
        })
    }

    /// Makes sure that a pooled connection is open, and so that the server has been looked at.
    pub(super) fn greet(&self, deadline: Instant) -> Result<()> {
        let mut link = self.check_out(deadline)?;
        let (connection, _) = self.take_pooled(&mut link, deadline)?;
        self.put_back(&mut link, connection);
        Ok(())
    }

    /// Sends an optional command. See [`Abilities::attempt`](super::abilities::Abilities::attempt) for the two errors.
    pub(super) fn attempt(
        &self,
        ability: Ability,
        command: &Cmd,
        deadline: Instant,
    ) -> Result<Result<Value>> {
        let mut link = self.check_out(deadline)?;
        let (mut connection, _) = self.take_pooled(&mut link, deadline)?;
        let reconnect = || self.dial(&link, deadline);
        let outcome = self.peer.abilities.attempt(
            ability,
            &[command],
            &mut connection,
            &reconnect,
            deadline,
        )?;
        self.put_back(&mut link, connection);
        Ok(outcome)
    }

    /// Turns an error reply into an error.
    pub(super) fn accept(&self, reply: Value) -> Result<Value> {
        match reply {
            Value::ServerError(error) => Err(failure::refused(&self.address, error)),
            value => Ok(value),
        }
    }

    /// A pooled link, and one that is open if any such is idle.
    pub(super) fn check_out(&self, deadline: Instant) -> Result<PooledLink> {
        let Pooling {
            runtime, pool_size, ..
        } = &*self.pooling;
        let pool = self
            .commands
            .get_or_init(|| new_pool(*pool_size, &runtime.timer));
        let mut link = (pool.get_timeout(deadline - Instant::now())).map_err(|_| self.crowded())?;
        // The pool hands out the link that was given back last, so those passed over are kept.
        let mut passed = Vec::new();
        while !self.is_open(&link)
            && let Some(next) = pool.try_get()
        {
            passed.push(std::mem::replace(&mut link, next));
        }
        Ok(link)
    }

    /// Whether some pooled connection is open, as far as can be seen without sending anything.
    pub(super) fn is_connected(&self) -> bool {
        let mut passed = Vec::new();
        while let Some(mut link) = self.commands.get().and_then(Pool::try_get) {
            link.connection = self.take_open(&mut link).map(|(connection, _)| connection);
            if link.connection.is_some() {
                return true;
            }
            passed.push(link);
        }
        Arc::strong_count(&self.open) > 1
    }

    /// False for an acquire that must be held back.
    pub(super) fn admits(&self, request: &Request) -> bool {
        (request.lease).is_none_or(|lease| self.peer.admits(lease, self.pooling.accepts_eviction))
    }

    pub(super) fn is_open(&self, link: &Link) -> bool {
        link.connection.is_some() && self.trusts(link)
    }

    /// A link to block on, unless they are all taken or the server refuses to block.
    pub(super) fn check_out_for_parking(&self, patience: Duration) -> Option<PooledLink> {
        let Pooling {
            runtime,
            max_parked,
            ..
        } = &*self.pooling;
        if *max_parked == 0 || self.peer.abilities.permit(Ability::Blocking).is_err() {
            return None;
        }
        let pool = self
            .parked
            .get_or_init(|| new_pool(*max_parked, &runtime.timer));
        // A new pool is filled in the background, usually in microseconds.
        let until = Instant::now() + patience;
        while pool.state().connections < *max_parked && Instant::now() < until {
            if let Ok(link) = pool.get_timeout(TURN_POLL) {
                return Some(link);
            }
        }
        pool.get_timeout(Duration::ZERO).ok()
    }

    pub(super) fn crowded(&self) -> Error {
        let message = format!("every pooled connection to {} stayed in use", self.address);
        Error::unavailable(message).in_doubt(false)
    }

    /// The link's connection or else a new one.
    pub(super) fn take(&self, link: &mut Link, deadline: Instant) -> Result<(Connection, Age)> {
        (self.take_open(link)).map_or_else(|| Ok((self.dial(link, deadline)?, Age::New)), Ok)
    }

    /// Like [`take`](Self::take). If no connection can be opened, as when the process is out of sockets or
    /// the server is full, it waits for one that another thread is using.
    pub(super) fn take_pooled(
        &self,
        link: &mut Link,
        deadline: Instant,
    ) -> Result<(Connection, Age)> {
        let (mut connection, age) = self.take(link, deadline).or_else(|error| {
            while Arc::strong_count(&self.open) > 1 && Instant::now() + TURN_POLL < deadline {
                let idle = || self.commands.get()?.try_get();
                let mut idle = Vec::from_iter(iter::from_fn(idle));
                if let Some(open) = idle.iter_mut().find_map(|it| self.take_open(it)) {
                    return Ok(open);
                }
                drop(idle);
                thread::sleep(TURN_POLL);
            }
            Err(error)
        })?;
        (connection.counted).get_or_insert_with(|| Arc::clone(&self.open));
        Ok((connection, age))
    }

    /// The link's connection, unless there is reason to think that it is dead.
    pub(super) fn take_open(&self, link: &mut Link) -> Option<(Connection, Age)> {
        let (connection, is_trusted) = (link.connection.take()?, self.trusts(link));
        // A connection that was never used is not looked at, as TLS sends it session tickets unasked.
        let Some(last_used) = link.last_used else {
            return is_trusted.then_some((connection, Age::Unused));
        };
        // Finding it closed only after sending would leave it open whether the request ran.
        let is_closed = || last_used.elapsed() >= IDLE && connection.socket().is_closed();
        // Closing one that owes replies would put their requests in doubt.
        (connection.owed() > 0 || (is_trusted && !is_closed())).then_some((connection, Age::Used))
    }

    pub(super) fn dial(&self, link: &Link, deadline: Instant) -> Result<Connection> {
        self.peer.health.pace.await_turn(deadline)?;
        let had_time = deadline - Instant::now() >= self.pooling.fair_time;
        let outcome = Dial::start(&self.peer, &link.dials, deadline)?.wait(deadline);
        (outcome.unwrap_or_else(|| Err(self.unanswered()))).inspect_err(|error| {
            if had_time && Instant::now() >= deadline {
                self.peer.health.pace.timed_out(error);
            }
        })
    }

    pub(super) fn unanswered(&self) -> Error {
        let context = format!("no reply from {} while connecting", self.address);
        Error::caused(
            ErrorKind::Unavailable,
            context,
            io::Error::from(io::ErrorKind::TimedOut),
        )
    }

    pub(super) fn put_back(&self, link: &mut Link, connection: Connection) {
        link.connection = Some(connection);
        link.epoch = self.peer.health.epoch();
        link.last_used = Some(Instant::now());
    }

    /// Whether no connection has failed since this link's last worked.
    pub(super) fn trusts(&self, link: &Link) -> bool {
        link.epoch == self.peer.health.epoch()
    }
}
