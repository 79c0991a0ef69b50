//! What the Redis back end keeps, and how it runs a script.

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use redis::Value;

use super::remembered::Remembered;
use super::shard_list::ShardList;
use super::{calls, copies, refusal};
use crate::Result;
use crate::base::Name;
use crate::net::{Reply, Request, Servers};
use crate::rt::clock::Moment;
use crate::rt::times::GRACE;
use crate::wire::{Claim, keys};

pub(crate) struct RedisStore {
    pub(super) servers: Arc<Servers>,
    pub(super) prefix: Arc<str>,
    pub(super) shard_list: Arc<ShardList>,
    pub(super) remembered: Remembered,
    /// Poll at this interval instead of blocking.
    pub(super) poll_every: Option<Duration>,
    /// Once a script has run, a server that refuses every script is in trouble that may pass.
    has_run_scripts: Once,
}

impl RedisStore {
    pub(super) fn new(
        servers: Servers,
        prefix: Arc<str>,
        poll_every: Option<Duration>,
    ) -> Result<Self> {
        keys::prepare(&prefix)?;
        let servers = Arc::new(servers);
        Ok(Self {
            shard_list: ShardList::new(&servers, &prefix),
            servers,
            prefix,
            remembered: Remembered::default(),
            poll_every,
            has_run_scripts: Once::new(),
        })
    }

    /// Connects now, so that a wrong address, password or list of shards shows at once.
    pub(crate) fn connect(&self) -> Result<()> {
        let deadline = || Instant::now() + self.servers.timeout;
        self.servers.connect(deadline())?;
        self.shard_list.compare(deadline())
    }

    pub(crate) fn servers(&self) -> &Servers {
        &self.servers
    }

    /// Runs a request on the server of the lock `name`.
    pub(super) fn call(&self, name: &Name, request: &Request, deadline: Instant) -> Result<Reply> {
        self.call_or_else(name, request, || None, deadline)
    }

    /// The same, with a one-key request to use while the lock's slot is migrating.
    pub(super) fn call_or_else(
        &self,
        name: &Name,
        request: &Request,
        one_key: impl Fn() -> Option<Request<'static>>,
        deadline: Instant,
    ) -> Result<Reply> {
        self.send(name, request, one_key, deadline)?.counted()
    }

    /// The same, but the reply may be one that the replicas have not vouched for.
    pub(super) fn send(
        &self,
        name: &Name,
        request: &Request,
        one_key: impl Fn() -> Option<Request<'static>>,
        deadline: Instant,
    ) -> Result<Reply> {
        (self.servers.get_to_know(name.key(), deadline)).map_err(|error| error.in_doubt(false))?;
        let protected = copies::protect(&self.servers, name, request);
        let unprotected =
            || (protected.is_some() && request.keys().len() == 1).then(|| request.to_owned());
        let request = protected.as_ref().unwrap_or(request);
        let explain = |error| {
            refusal::misused_key(&self.servers, name, request, &error, deadline)
                .unwrap_or_else(|| self.explain(name, error, deadline))
        };
        let reply = (self.servers).call(
            name.key(),
            request,
            || one_key().or_else(unprotected),
            deadline,
        );
        let mut reply = reply.map_err(explain)?;
        self.has_run_scripts.call_once(|| ());
        self.wake_unwoken(name, &mut reply.value, deadline);
        Ok(reply)
    }

    fn explain(&self, name: &Name, error: crate::Error, deadline: Instant) -> crate::Error {
        refusal::explain(
            &self.servers,
            name,
            error,
            self.has_run_scripts.is_completed(),
            deadline,
        )
    }

    /// Makes sure that no client with another list of shards can take the claim's name before `end`.
    pub(super) fn cover(&self, claim: &Claim, end: Moment, deadline: Instant) -> Result<()> {
        (self.shard_list.record_until(end, deadline))
            .map_err(|error| self.explain(&claim.name, error, deadline))
    }

    /// Some servers keep a script from keys that it was not given, and so from waking the waiters
    /// that it admits. If this fails too, each finds its place at its next check.
    pub(super) fn wake_unwoken(&self, name: &Name, reply: &mut Value, deadline: Instant) {
        let ids = calls::take_unwoken(reply);
        if !ids.is_empty() {
            let deadline = deadline.min(Instant::now() + GRACE);
            let _ = (self.servers).call(name.key(), &calls::wake(name, &ids), || None, deadline);
        }
    }
}
