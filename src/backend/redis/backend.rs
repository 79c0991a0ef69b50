//! Redis as a [`Backend`].

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use redis::Value;

use super::calls::{self, Keys, parse_flag};
use super::remembered::Topic;
use super::store::RedisStore;
use super::{looks, waiter};
use crate::backend::board::Board;
use crate::backend::ledger::Ledger;
use crate::backend::waiter::Waiter;
use crate::backend::{Acquire, Acquired, Backend, OnAnswer, Release, Renew, Renewal};
use crate::rt::clock::Moment;
use crate::wire::Claim;
use crate::{Holder, Result};

/// A request gets one more `request_timeout` for each this many bytes of result.
const BYTES_PER_TIMEOUT: usize = 8 << 20;

impl Backend for RedisStore {
    fn acquire(&self, request: &Acquire<'_>) -> Result<Acquired> {
        self.try_once(request)
    }

    fn probe(&self, claim: &Claim, deadline: Instant) -> Result<()> {
        let lease = (self as &dyn Backend).usual_time();
        self.call(&claim.name, &calls::ready(&claim.name, lease), deadline)?;
        self.shard_list.compare(deadline)
    }

    fn renew(&self, renew: &Renew<'_>) -> Result<Renewal> {
        self.renew_one(renew)
    }

    fn renew_batch(&self, renewals: &[Renew<'_>]) -> Vec<Result<Renewal>> {
        self.renew_all(renewals)
    }

    fn release(&self, release: &Release<'_>) -> Result<bool> {
        self.give_up(release)
    }

    fn post_release(self: Arc<Self>, release: &Release<'_>, on_answer: OnAnswer) {
        self.post(release, on_answer);
    }

    fn read_record(&self, claim: &Claim, deadline: Instant) -> Result<Option<Vec<u8>>> {
        self.read_job(claim, deadline)
    }

    fn write_record(
        &self,
        claim: &Claim,
        record: &[u8],
        window: Duration,
        deadline: Instant,
    ) -> Result<bool> {
        self.write_job(claim, record, window, deadline)
    }

    fn remove_record(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        self.forget_job(claim, deadline)
    }

    fn lane(&self, key: &str) -> u64 {
        self.servers.lane(key)
    }

    fn downgrade(&self, claim: &Claim, deadline: Instant) -> Result<()> {
        let one_key = || Some(calls::downgrade(claim, Keys::One));
        let request = calls::downgrade(claim, Keys::All);
        self.call_or_else(&claim.name, &request, one_key, deadline)
            .map(drop)
    }

    fn holders(&self, claim: &Claim, deadline: Instant) -> Result<Vec<Holder>> {
        self.read_holders(claim, deadline)
    }

    fn list(&self, prefix: &str, timeout: Duration) -> Result<Vec<Holder>> {
        self.scan(prefix, timeout, &mut |_| {})
    }

    fn force_unlock(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        self.remembered
            .note(&claim.name, Topic::Hold, Moment::now(), None);
        match self
            .call(&claim.name, &calls::force(claim), deadline)?
            .value
        {
            Value::Array(_) => Err(self.clash(claim, deadline)),
            reply => parse_flag(reply),
        }
    }

    fn waiter(self: Arc<Self>) -> Option<Box<dyn Waiter>> {
        Some(Box::new(waiter::Waiter::new(self)))
    }

    fn ledger(&self) -> Option<&dyn Ledger> {
        Some(self)
    }

    fn board(&self) -> Option<&dyn Board> {
        Some(self)
    }

    fn watch(&self, claim: &Claim, waker: Waker) -> Option<Box<dyn Send>> {
        Some(Box::new(
            self.servers.watch(looks::for_holder(claim, waker))?,
        ))
    }

    fn outlasting_failover(&self) -> Duration {
        self.servers.outlasting_failover()
    }

    fn on_change(&self, waker: Waker) {
        self.servers.on_change(waker);
    }

    fn timeouts_for(&self, bytes: usize) -> u32 {
        1 + (bytes / BYTES_PER_TIMEOUT) as u32
    }
}
