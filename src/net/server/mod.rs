//! One server. Every request to it is submitted here, and gets a result of its own.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use redis::{Cmd, Value};

use super::abilities::{Abilities, Ability};
use super::address::Address;
use super::combiner::Combiner;
use super::connections::{Connections, Pooling};
use super::exchange::exchange;
use super::handshake::{Dialer, Peer};
use super::pipeline::Pipeline;
use super::receipt::Receipt;
use super::reply::{Replies, Reply};
use super::request::{Request, Via};
use super::reserved::Reserved;
use super::watcher::Watcher;
use crate::Result;
use crate::rt::channels;

pub(crate) struct Server {
    pub(crate) id: u64,
    pub(crate) address: Address,
    pub(super) connections: Arc<Connections>,
    pub(super) combiner: Arc<Combiner>,
    /// It has an item for each request that is too large to share a pipeline. Such requests can be slow,
    /// so its capacity leaves one connection for the others.
    large: (Sender<()>, Receiver<()>),
    reserved: Reserved,
    pub(super) watcher: Arc<Watcher>,
    /// Since when the monitor has been reading it, if it is.
    pub(super) visited_since: Mutex<Option<Instant>>,
}

impl Server {
    pub(super) fn new(address: Address, dialer: &Arc<Dialer>, pooling: &Arc<Pooling>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let connections = Connections::new(Peer::new(&address, dialer), pooling);
        let id = NEXT_ID.fetch_add(1, Relaxed);
        Arc::new(Self {
            id,
            address,
            combiner: Combiner::new(id, &connections),
            large: crossbeam_channel::bounded(pooling.pool_size.max(2) as usize - 1),
            reserved: Reserved::new(&connections),
            watcher: Watcher::new(id, &pooling.runtime),
            visited_since: Mutex::default(),
            connections,
        })
    }

    pub(crate) fn abilities(&self) -> &Abilities {
        &self.connections.peer.abilities
    }

    pub(crate) fn says_it_is_a_cluster(&self) -> Option<bool> {
        self.connections.peer.says_it_is_a_cluster.get().copied()
    }

    /// False for a node of a cluster, and for a proxy that has no INFO and may stand for several servers.
    pub(super) fn is_one_process(&self) -> bool {
        let is_denied = || self.abilities().is_denied(Ability::Info);
        self.says_it_is_a_cluster().map_or_else(is_denied, |is| !is)
    }

    /// Sends an optional command. See [`Abilities::attempt`] for the two errors.
    pub(crate) fn attempt(
        &self,
        ability: Ability,
        command: &Cmd,
        deadline: Instant,
    ) -> Result<Result<Value>> {
        self.connections.attempt(ability, command, deadline)
    }

    /// Sends one command and follows no redirect.
    pub(super) fn ask(&self, command: Cmd, deadline: Instant) -> Result<Value> {
        let reply = self.submit_one(&Request::plain(command), deadline)?;
        self.accept(reply.value)
    }

    /// Turns an error reply into an error.
    pub(super) fn accept(&self, reply: Value) -> Result<Value> {
        self.connections.accept(reply)
    }

    /// Sends the requests, and gives a reply for each. A lone small one shares a pipeline with other
    /// threads' if it has to queue. Otherwise the calling thread does the I/O.
    pub(super) fn submit(&self, pipeline: &Pipeline<'_>) -> Result<Replies> {
        let (connections, deadline) = (&*self.connections, pipeline.deadline);
        let pooled = || {
            exchange(
                connections,
                &mut *connections.check_out(deadline)?,
                pipeline,
            )
        };
        match (pipeline.via, pipeline.requests) {
            (Via::Reserved, _) => self.reserved.send(pipeline),
            (Via::Pool, [only]) if only.can_share() && !pipeline.is_asking => {
                Ok(vec![self.combiner.send(only, deadline)?])
            }
            (Via::Pool, [_]) => {
                if !channels::send(&self.large.0, (), deadline) {
                    return Err(connections.crowded());
                }
                let replies = pooled();
                let _ = self.large.1.try_recv();
                replies
            }
            (Via::Pool, _) => pooled(),
        }
    }

    pub(super) fn submit_one(&self, request: &Request, deadline: Instant) -> Result<Reply> {
        Ok(self
            .submit(&Pipeline::new(Via::Pool, &[request], deadline))?
            .remove(0))
    }

    /// Submits a small request, and leaves its reply to `receipt`.
    pub(super) fn post(&self, request: Request<'static>, receipt: Receipt) {
        self.combiner.post(request, receipt);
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
    use crate::net::connections::FAIR_TIME;
    use crate::rt::Runtime;

    #[test]
    fn a_timeout_counts_against_other_connections_unless_a_call_had_no_time() -> Result<()> {
        let (process, patience) = (fixture::Server::start(), fixture::PATIENCE);
        let endpoint = Endpoint::parse(&process.url())?;
        let servers = Servers::new(
            endpoint,
            Settings::default(),
            patience,
            &Runtime::start(None)?,
        )?;
        let server = servers.primaries(Instant::now() + patience)?.remove(0);
        for (via, time, is_trusted) in [
            (Via::Pool, FAIR_TIME / 2, true),
            (Via::Pool, FAIR_TIME * 10, false),
            (Via::Reserved, FAIR_TIME / 2, false),
        ] {
            let connections = &server.connections;
            let mut other = connections.check_out(Instant::now() + patience)?;
            let (connection, _) = connections.take(&mut other, Instant::now() + patience)?;
            connections.put_back(&mut other, connection);
            let send = |command, time| {
                server.submit(&Pipeline::new(
                    via,
                    &[&Request::plain(command)],
                    Instant::now() + time,
                ))
            };
            server.reserved.open(Instant::now() + patience)?;
            send(redis::cmd("PING"), patience)?;
            let mut unanswered = redis::cmd("BLPOP");
            unanswered.arg(("nothing", 0));
            assert!(send(unanswered, time).is_err());
            assert_eq!(connections.trusts(&other), is_trusted);
        }
        Ok(())
    }
}
