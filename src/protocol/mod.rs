//! The `Store` that speaks Redis: key names, formats, scripts and the baton. It knows nothing of
//! topologies. `docs/wire-format.md` specifies what it stores.

mod baton;
mod calls;
mod format;
mod inspect;
mod keys;
mod scripts;

use std::sync::Arc;
use std::time::{Duration, Instant};

use calls::{Keys, parse_flag};
use redis::Value;

use crate::servers::{Servers, Via, unexpected};
use crate::store::{Acquire, Claim, Grant, Mode, Release, Renew, Store};
use crate::{Holder, Result};

pub(crate) struct RedisStore {
    servers: Servers,
    prefix: Arc<str>,
    /// How many replicas must have an acquire or renewal before it counts.
    replicas: u32,
    /// Poll at this interval instead of blocking.
    poll_every: Option<Duration>,
}

impl RedisStore {
    pub(crate) fn new(
        servers: Servers,
        prefix: Arc<str>,
        replicas: u32,
        poll_every: Option<Duration>,
    ) -> Result<Self> {
        keys::prepare(&prefix)?;
        Ok(Self {
            servers,
            prefix,
            replicas,
            poll_every,
        })
    }

    pub(crate) fn servers(&self) -> &Servers {
        &self.servers
    }
}

impl Store for RedisStore {
    fn acquire(&self, request: &Acquire<'_>) -> Result<Option<Grant>> {
        baton::Waiter::acquire(self, request)
    }

    fn renew(&self, renew: &Renew<'_>) -> Result<bool> {
        let request = calls::renew(renew, self.replicas);
        parse_flag(
            self.servers
                .call(renew.claim.key(), &request, renew.deadline)?
                .value,
        )
    }

    fn renew_batch(&self, renewals: &[Renew<'_>]) -> Vec<Result<bool>> {
        let Some(first) = renewals.first() else {
            return Vec::new();
        };
        let call = |renew| calls::renew(renew, self.replicas);
        let batch: Vec<_> = renewals
            .iter()
            .map(|renew| (renew.claim.key(), call(renew)))
            .collect();
        match self
            .servers
            .call_batch(Via::Reserved, &batch, first.deadline)
        {
            Ok(replies) => replies
                .into_iter()
                .map(|reply| parse_flag(reply?))
                .collect(),
            Err(error) => vec![Err(error); renewals.len()],
        }
    }

    fn release(&self, release: &Release<'_>) -> Result<bool> {
        let reply = self.servers.call_or_else(
            release.claim.key(),
            &calls::release(release, Keys::All),
            || Some(calls::release(release, Keys::LockOnly)),
            release.deadline,
        )?;
        // A second copy finds the key gone because the first removed it. That is no loss.
        Ok(parse_flag(reply.value)? || reply.resent)
    }

    fn lane(&self, key: &str) -> u64 {
        self.servers.lane(key)
    }

    fn supports(&self, _: Mode) -> bool {
        true
    }

    fn downgrade(&self, claim: &Claim, deadline: Instant) -> Result<()> {
        let one_key = || Some(calls::downgrade(claim, Keys::LockOnly));
        let request = calls::downgrade(claim, Keys::All);
        self.servers
            .call_or_else(claim.key(), &request, one_key, deadline)
            .map(drop)
    }

    fn holders(&self, claim: &Claim, deadline: Instant) -> Result<Vec<Holder>> {
        self.read_holders(claim, deadline)
    }

    fn list(&self, prefix: &str, timeout: Duration) -> Result<Vec<Holder>> {
        self.scan(prefix, timeout)
    }

    fn force_unlock(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        match self
            .servers
            .call(claim.key(), &calls::force(claim), deadline)?
            .value
        {
            Value::Array(_) => Err(self.clash(claim, deadline)),
            reply => parse_flag(reply),
        }
    }

    fn read_record(&self, claim: &Claim, deadline: Instant) -> Result<Option<Vec<u8>>> {
        match self
            .servers
            .call(claim.key(), &calls::read_record(claim), deadline)?
            .value
        {
            Value::Nil => Ok(None),
            Value::BulkString(record) => Ok(Some(record)),
            other => Err(unexpected(&other)),
        }
    }

    fn write_record(
        &self,
        claim: &Claim,
        record: &[u8],
        window: Duration,
        deadline: Instant,
    ) -> Result<bool> {
        let request = calls::write_record(claim, record, window, self.replicas);
        parse_flag(self.servers.call(claim.key(), &request, deadline)?.value)
    }
}
