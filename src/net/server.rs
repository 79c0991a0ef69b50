//! One server, and the connections to it.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use redis::{Cmd, Value};

use super::abilities::{Abilities, Ability};
use super::address::Address;
use super::combiner::Combiner;
use super::connection::Connection;
use super::dial::Dial;
use super::failure::{self, is_error};
use super::handshake::{Dialer, Peer};
use super::pipeline::converse;
use super::pool::{Link, Pool, PooledLink, Pools};
use super::posted::Posted;
use super::request::{Replies, Reply, Request, Via};
use super::reserved::Reserved;
use super::watcher::Watcher;
use crate::rt::channels;
use crate::{Error, ErrorKind, Result};

/// A connection that has rested for less than this is used without a look at it.
const IDLE: Duration = Duration::from_micros(500);

/// How often a call that cannot open a connection looks for one that has come free.
const TURN_POLL: Duration = Duration::from_millis(2);

/// A call that had less time than this can time out on a healthy connection.
pub(super) const FAIR_TIME: Duration = Duration::from_millis(100);

/// What all of a client's servers have in common.
pub(super) struct Pooling {
    pub(super) pools: Pools,
    pub(super) pool_size: u32,
    pub(super) max_parked: u32,
    /// The client's `request_timeout`.
    pub(super) timeout: Duration,
    /// [`FAIR_TIME`], or less if no request gets that long.
    pub(super) fair_time: Duration,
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

pub(crate) struct Server {
    pub(crate) id: u64,
    pub(crate) address: Address,
    pub(super) peer: Arc<Peer>,
    pub(super) pooling: Arc<Pooling>,
    commands: OnceLock<Pool>,
    /// Each open connection of that pool has a clone.
    open: Arc<()>,
    pub(super) combiner: Combiner,
    pub(super) posted: Posted,
    /// It has an item for each request that travels alone. Such requests can be slow, so its capacity
    /// leaves one connection for the shared pipelines.
    alone: (Sender<()>, Receiver<()>),
    parked: OnceLock<Pool>,
    pub(super) reserved: Mutex<Reserved>,
    pub(super) watcher: Arc<Watcher>,
    /// Some connection has found it a replica, so the reserved one is stale too.
    pub(super) is_demoted: AtomicBool,
    /// Counts failures. One dead connection suggests that the idle ones are dead too.
    pub(super) epoch: AtomicU64,
}

impl Server {
    pub(super) fn new(address: Address, dialer: &Arc<Dialer>, pooling: &Arc<Pooling>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Arc::new(Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            peer: Peer::new(&address, dialer),
            address,
            pooling: Arc::clone(pooling),
            commands: OnceLock::new(),
            open: Arc::default(),
            combiner: Combiner::default(),
            posted: Posted::default(),
            alone: crossbeam_channel::bounded(pooling.pool_size.max(2) as usize - 1),
            parked: OnceLock::new(),
            reserved: Mutex::new(Reserved::new()),
            watcher: Watcher::new(),
            is_demoted: AtomicBool::new(false),
            epoch: AtomicU64::new(0),
        })
    }

    pub(crate) fn abilities(&self) -> &Abilities {
        &self.peer.abilities
    }

    pub(crate) fn says_it_is_a_cluster(&self) -> Option<bool> {
        self.peer.says_it_is_a_cluster.get().copied()
    }

    /// False for a node of a cluster, and for a proxy that has no INFO and may stand for several servers.
    pub(super) fn is_one_process(&self) -> bool {
        let is_denied = || self.abilities().is_denied(Ability::Info);
        self.says_it_is_a_cluster().map_or_else(is_denied, |is| !is)
    }

    /// Makes sure that a pooled connection is open, and so that the server has been looked at.
    pub(super) fn greet(&self, deadline: Instant) -> Result<()> {
        let mut link = self.check_out(deadline)?;
        let (connection, _) = self.take_pooled(&mut link, deadline)?;
        self.put_back(&mut link, connection);
        Ok(())
    }

    /// Sends an optional command. See [`Abilities::attempt`] for the two errors.
    pub(crate) fn attempt(
        &self,
        ability: Ability,
        command: &Cmd,
        deadline: Instant,
    ) -> Result<Result<Value>> {
        let mut link = self.check_out(deadline)?;
        let (mut connection, _) = self.take_pooled(&mut link, deadline)?;
        let reconnect = || self.dial(&link, deadline);
        let outcome = (self.abilities()).attempt(
            ability,
            &[command],
            &mut connection,
            &reconnect,
            deadline,
        )?;
        self.put_back(&mut link, connection);
        Ok(outcome)
    }

    /// Sends one command and follows no redirect.
    pub(super) fn ask(&self, command: Cmd, deadline: Instant) -> Result<Value> {
        let request = Request::plain(command);
        let reply = self.exchange(Via::Pool, &[&request], false, deadline)?;
        self.accept(reply.into_only()?.value)
    }

    /// Turns an error reply into an error.
    pub(super) fn accept(&self, reply: Value) -> Result<Value> {
        match reply {
            Value::ServerError(error) => Err(failure::refused(&self.address, error)),
            value => Ok(value),
        }
    }

    /// Sends the requests as one pipeline, and returns a reply for each, error replies included.
    pub(super) fn exchange(
        &self,
        via: Via,
        requests: &[&Request],
        asking: bool,
        deadline: Instant,
    ) -> Result<Replies> {
        match via {
            Via::Pool => {
                self.exchange_pooled(&mut *self.check_out(deadline)?, requests, asking, deadline)
            }
            Via::Reserved => self.with_reserved(deadline, |link| {
                self.exchange_on(via, link, requests, asking, deadline)
            }),
        }
    }

    /// Like [`exchange`](Self::exchange) for one request, which shares a pipeline if it can.
    pub(super) fn exchange_one(
        &self,
        request: &Request,
        asking: bool,
        deadline: Instant,
    ) -> Result<Reply> {
        if request.can_share() && !asking {
            return self.exchange_shared(request, deadline);
        }
        let (begin, end) = &self.alone;
        if !channels::send(begin, (), deadline) {
            return Err(self.crowded());
        }
        let reply = self.exchange(Via::Pool, &[request], asking, deadline);
        let _ = end.try_recv();
        reply?.into_only()
    }

    pub(super) fn exchange_pooled(
        &self,
        link: &mut Link,
        requests: &[&Request],
        asking: bool,
        deadline: Instant,
    ) -> Result<Replies> {
        self.exchange_on(Via::Pool, link, requests, asking, deadline)
    }

    fn exchange_on(
        &self,
        via: Via,
        link: &mut Link,
        requests: &[&Request],
        asking: bool,
        deadline: Instant,
    ) -> Result<Replies> {
        let mut in_doubt = false;
        loop {
            let taken = match via {
                Via::Pool => self.take_pooled(link, deadline),
                Via::Reserved => self.take(link, deadline),
            };
            let (mut connection, age) = taken.map_err(|error| error.in_doubt(in_doubt))?;
            // A short lease leaves no time to find a second dead connection, so any timeout counts.
            let had_time =
                via == Via::Reserved || deadline - Instant::now() >= self.pooling.fair_time;
            match converse(&mut connection, via, requests, asking, deadline) {
                Ok((replies, acknowledged)) => {
                    let is_stale =
                        self.keep_if_useful(link, connection, age == Age::Used, &replies);
                    if is_stale {
                        in_doubt |= !replies.iter().all(|it| matches!(it, Value::ServerError(_)));
                        continue;
                    }
                    let value = self.void_unreplicated(requests, replies, acknowledged);
                    return Ok(Reply { value, in_doubt });
                }
                Err(error) => {
                    // A full server closes new connections, and serves the old ones.
                    let timed_out = error.kind() == io::ErrorKind::TimedOut;
                    if (timed_out && had_time) || (!timed_out && age == Age::Used) {
                        self.distrust_idle_connections();
                    }
                    // A connection can be dead with no sign of it until it is used.
                    let error = failure::broken(&self.address, error);
                    connection.fail(&error);
                    if age == Age::New && !timed_out {
                        self.peer.pace.turned_away(&error);
                    } else if age == Age::New && had_time {
                        self.peer.pace.timed_out(&error);
                    }
                    if age == Age::New || timed_out || !error.is_unavailable() {
                        return Err(error);
                    }
                    in_doubt = true;
                }
            }
        }
    }

    /// Gives the connection back, unless its replies show that it is of no use. True if it was an old
    /// one, as a new one may then find the new primary, or log in with fresh credentials.
    fn keep_if_useful(
        &self,
        link: &mut Link,
        connection: Connection,
        is_old: bool,
        replies: &[Value],
    ) -> bool {
        let find = |code| replies.iter().find(|reply| is_error(reply, code));
        let error_of = |reply: &Value| self.accept(reply.clone()).err();
        let demoted = find("READONLY");
        // A full server answers a new connection with a plain error, and closes it.
        let rebuffed = || {
            let refused = !is_old && replies.iter().all(|it| matches!(it, Value::ServerError(_)));
            let error = replies.first().filter(|_| refused).and_then(error_of);
            error.filter(|error| failure::unexplained(error).is_some())
        };
        let Some(error) = (demoted.or(find("NOAUTH")).and_then(error_of)).or_else(rebuffed) else {
            if !is_old {
                self.peer.pace.admitted();
            }
            self.put_back(link, connection);
            return false;
        };
        self.is_demoted.fetch_or(demoted.is_some(), Relaxed);
        // That a new one is not let in says nothing against the old ones.
        if demoted.is_some() || is_old {
            self.distrust_idle_connections();
        }
        if !is_old {
            self.peer.pace.turned_away(&error);
        }
        is_old
    }

    /// Fails each request that needs more replicas than WAIT has counted.
    fn void_unreplicated(
        &self,
        requests: &[&Request],
        replies: Vec<Value>,
        acknowledged: Option<Value>,
    ) -> Vec<Result<Value>> {
        // The write just before it worked, so the server is in no trouble that would pass.
        let name_wait = |error: Error| match failure::unexplained(&error) {
            Some(_) => error.within(ErrorKind::Unsupported, "replica_acks needs WAIT"),
            None => error,
        };
        let acknowledged = acknowledged.map(|reply| self.accept(reply).map_err(name_wait));
        let judge = |(request, reply): (&&Request, Value)| match &acknowledged {
            Some(count) if request.awaits_replicas(&reply) => match count.clone()? {
                Value::Int(count) if count >= request.replicas.into() => Ok(reply),
                Value::Int(count) => Err(Error::unavailable(format!(
                    "{count} of the {} required replicas of {} acknowledged in time",
                    request.replicas, self.address
                ))),
                other => Err(failure::unexpected(&other)),
            },
            _ => Ok(reply),
        };
        requests.iter().zip(replies).map(judge).collect()
    }

    /// A pooled link, and one that is open if any such is idle.
    pub(super) fn check_out(&self, deadline: Instant) -> Result<PooledLink> {
        let Pooling {
            pools, pool_size, ..
        } = &*self.pooling;
        let pool = self.commands.get_or_init(|| pools.make(*pool_size));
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

    pub(super) fn is_open(&self, link: &Link) -> bool {
        link.connection.is_some() && self.trusts(link)
    }

    /// A link to block on, unless they are all taken or the server refuses to block.
    pub(super) fn check_out_for_parking(&self) -> Option<PooledLink> {
        let Pooling {
            pools, max_parked, ..
        } = &*self.pooling;
        if *max_parked == 0 || self.abilities().permit(Ability::Blocking).is_err() {
            return None;
        }
        let pool = self.parked.get_or_init(|| pools.make(*max_parked));
        // A new pool is filled in the background, in microseconds.
        let filling = pool.state().connections < *max_parked;
        pool.get_timeout(Duration::from_millis(if filling { 50 } else { 0 }))
            .ok()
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
    fn take_pooled(&self, link: &mut Link, deadline: Instant) -> Result<(Connection, Age)> {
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
        self.peer.pace.await_turn(deadline)?;
        let had_time = deadline - Instant::now() >= self.pooling.fair_time;
        let outcome = Dial::start(&self.peer, &link.dials, deadline)?.wait(deadline);
        (outcome.unwrap_or_else(|| Err(self.unanswered()))).inspect_err(|error| {
            if had_time && Instant::now() >= deadline {
                self.peer.pace.timed_out(error);
            }
        })
    }

    pub(super) fn unanswered(&self) -> Error {
        Error::unavailable(format!("no reply from {} while connecting", self.address))
    }

    pub(super) fn put_back(&self, link: &mut Link, connection: Connection) {
        link.connection = Some(connection);
        link.epoch = self.epoch.load(Relaxed);
        link.last_used = Some(Instant::now());
    }

    /// Whether no connection has failed since this link's last worked.
    fn trusts(&self, link: &Link) -> bool {
        link.epoch == self.epoch.load(Relaxed)
    }

    pub(super) fn distrust_idle_connections(&self) {
        self.epoch.fetch_add(1, Relaxed);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.watcher.close();
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Endpoint, Servers, Settings};
    use super::*;
    use crate::rt::report::Reporter;

    #[test]
    fn a_timeout_counts_against_other_connections_unless_a_call_had_no_time() -> Result<()> {
        let (process, patience) = (fixture::Server::start(), fixture::PATIENCE);
        let endpoint = Endpoint::parse(&process.url())?;
        let servers = Servers::new(
            endpoint,
            Settings::default(),
            patience,
            &Reporter::start(None)?,
        )?;
        let server = servers.primaries(Instant::now() + patience)?.remove(0);
        for (via, time, is_trusted) in [
            (Via::Pool, FAIR_TIME / 2, true),
            (Via::Pool, FAIR_TIME * 10, false),
            (Via::Reserved, FAIR_TIME / 2, false),
        ] {
            let mut other = server.check_out(Instant::now() + patience)?;
            let (connection, _) = server.take(&mut other, Instant::now() + patience)?;
            server.put_back(&mut other, connection);
            let send = |command, time| {
                server.exchange(
                    via,
                    &[&Request::plain(command)],
                    false,
                    Instant::now() + time,
                )
            };
            server.connect_reserved(&mut server.reserved.lock(), Instant::now() + patience)?;
            send(redis::cmd("PING"), patience)?;
            let mut unanswered = redis::cmd("BLPOP");
            unanswered.arg(("nothing", 0));
            assert!(send(unanswered, time).is_err());
            assert_eq!(server.trusts(&other), is_trusted);
        }
        Ok(())
    }
}
