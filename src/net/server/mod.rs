//! One server. Every request to it is submitted here, and gets a result of its own.

#[cfg(test)]
mod tests;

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
            watcher: Watcher::new(id, &connections),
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

    /// Finds out now whether the server can track keys. Its abilities then have the answer.
    #[cfg(feature = "cli")]
    pub(crate) fn try_tracking(&self) {
        self.watcher.try_tracking();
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
