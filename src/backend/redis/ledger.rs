//! A schedule's run record, plan and pause in Redis.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::from_redis_value_ref;

use super::calls::{millis, parse_flag, time_left};
use super::remembered::{Memory, Topic};
use super::store::RedisStore;
use crate::Result;
use crate::backend::ledger::{Ledger, Part};
use crate::base::Name;
use crate::net::{Request, unexpected};
use crate::rt::clock::Moment;
use crate::wire::keys::HelperKeys;
use crate::wire::{Claim, scripts};

/// The helper key of each [`Part`].
const KEYS: [&str; 3] = ["run", "plan", "pause"];

/// A plan is not remembered, as its schedule soon writes it again.
fn topic(part: Part) -> Option<Topic> {
    match part {
        Part::Run => Some(Topic::Run),
        Part::Plan => None,
        Part::Pause => Some(Topic::Pause),
    }
}

impl RedisStore {
    /// Remembers what a request that was `sent` then has read or written. It is ignored if something was noted
    /// after `newer_than`.
    fn remember_part(
        &self,
        lock: &Arc<Name>,
        part: Part,
        (text, left): (&str, Option<Duration>),
        [sent, newer_than]: [Moment; 2],
    ) {
        let memory = (!text.is_empty())
            .then(|| Memory::text(KEYS[part as usize], text.as_bytes(), left, sent));
        topic(part)
            .into_iter()
            .for_each(|topic| self.remember(lock, topic, newer_than, memory.clone()));
    }
}

impl Ledger for RedisStore {
    fn read(
        &self,
        lock: &Arc<Name>,
        parts: &[Part],
        by: Instant,
    ) -> Result<(Duration, Vec<String>)> {
        let call = |before: &[&str]| {
            let mut request = Request::script(&scripts::READ_RUN, before.len() + parts.len());
            let (mut helpers, command) = (HelperKeys::of(lock), request.command.arg(before));
            for part in parts {
                command.arg(helpers.named(KEYS[*part as usize]));
            }
            request
        };
        let alone = || (parts.len() == 1).then(|| call(&[]));
        let topics = Vec::from_iter(parts.iter().copied().filter_map(topic));
        let read = || self.call_or_else(lock, &call(&[lock.key()]), alone, by);
        let (reply, sent) = self.with_memories(lock, &topics, by, read)?;
        let (now, found): (u64, Vec<(String, i64)>) =
            from_redis_value_ref(&reply.value).map_err(|_| unexpected(&reply.value))?;
        for (part, (text, left)) in parts.iter().zip(&found) {
            self.remember_part(lock, *part, (text, time_left(*left)), [sent; 2]);
        }
        Ok((
            Duration::from_millis(now),
            found.into_iter().map(|(text, _)| text).collect(),
        ))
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
        let sent = Moment::now();
        let is_made = self.write_as_holder(claim, &request.replicated(), by)?;
        if is_made {
            self.remember_part(
                &claim.name,
                Part::Run,
                (new, Some(ttl)),
                [sent, Moment::now()],
            );
        }
        Ok(is_made)
    }

    fn swap(
        &self,
        lock: &Arc<Name>,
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
        let sent = Moment::now();
        let is_made = parse_flag(self.call(lock, &request, by)?.value)?;
        if is_made {
            self.remember_part(lock, part, (change[1], ttl), [sent, Moment::now()]);
        }
        Ok(is_made)
    }
}
