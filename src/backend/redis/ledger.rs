//! A schedule's run record, plan and pause in Redis.

use std::time::{Duration, Instant};

use redis::from_redis_value_ref;

use super::RedisStore;
use super::calls::{millis, parse_flag};
use crate::Result;
use crate::backend::ledger::{Ledger, Part};
use crate::base::Name;
use crate::net::{Request, unexpected};
use crate::wire::keys::HelperKeys;
use crate::wire::{Claim, scripts};

/// The helper key of each [`Part`].
const KEYS: [&str; 3] = ["run", "plan", "pause"];

impl Ledger for RedisStore {
    fn read(&self, lock: &Name, parts: &[Part], by: Instant) -> Result<(Duration, Vec<String>)> {
        let call = |before: &[&str]| {
            let mut request = Request::script(&scripts::READ_RUN, before.len() + parts.len());
            let (mut helpers, command) = (HelperKeys::of(lock), request.command.arg(before));
            for part in parts {
                command.arg(helpers.named(KEYS[*part as usize]));
            }
            request
        };
        let alone = || (parts.len() == 1).then(|| call(&[]));
        let reply = self
            .call_or_else(lock, &call(&[lock.key()]), alone, by)?
            .value;
        let (now, texts) = from_redis_value_ref(&reply).map_err(|_| unexpected(&reply))?;
        Ok((Duration::from_millis(now), texts))
    }

    fn write_run(
        &self,
        claim: &Claim,
        [old, new]: [&str; 2],
        ttl: Duration,
        by: Instant,
    ) -> Result<bool> {
        let mut request = Request::script(&scripts::WRITE_RUN, 2);
        let command = (request.command.arg(claim.key()))
            .arg(HelperKeys::of(&claim.name).named(KEYS[Part::Run as usize]));
        command.arg(claim.id()).arg(millis(ttl)).arg(new).arg(old);
        parse_flag(self.call(&claim.name, &request.replicated(), by)?.value)
    }

    fn swap(
        &self,
        lock: &Name,
        part: Part,
        change: [&str; 2],
        ttl: Option<Duration>,
        by: Instant,
    ) -> Result<bool> {
        let mut request = Request::script(&scripts::SWAP, 2);
        let command = request
            .command
            .arg(lock.key())
            .arg(HelperKeys::of(lock).named(KEYS[part as usize]));
        command.arg(&change).arg(ttl.map_or(0, millis));
        if part == Part::Pause {
            request = request.replicated();
        }
        parse_flag(self.call(lock, &request, by)?.value)
    }
}
