//! A run-once job's record and mark in Redis.

use std::cell::Cell;
use std::time::{Duration, Instant};

use redis::Value;

use super::calls::{self, had_key};
use super::remembered::{Memory, Topic};
use super::store::RedisStore;
use crate::Result;
use crate::base::Name;
use crate::net::{Request, unexpected};
use crate::rt::clock::Moment;
use crate::wire::keys::HelperKeys;
use crate::wire::{Claim, scripts};

/// A server is five times as slow to pass a record through a script, so a longer one is read by GET.
const LONGEST_SCRIPTED: i64 = 1 << 20;

/// The helper keys of a job: its result, and the mark that its work has begun.
const PARTS: [&str; 2] = ["record", "begun"];

fn call(script: &'static crate::net::Script, name: &Name) -> Request<'static> {
    let (mut request, mut helpers) = (Request::script(script, 3), HelperKeys::of(name));
    request.command.arg(name.key());
    for part in PARTS {
        request.command.arg(helpers.named(part));
    }
    request
}

fn memory(record: &[u8], left: Duration, sent: Moment) -> Option<Memory> {
    let part = PARTS[usize::from(record.first() == Some(&0))];
    Some(Memory::text(part, record, Some(left), sent))
}

impl RedisStore {
    pub(super) fn read_job(&self, claim: &Claim, deadline: Instant) -> Result<Option<Vec<u8>>> {
        let name = &claim.name;
        // The deadline allows for a large record. Until the server says that it has one, its silence
        // gets only the usual time. After that it is silent while it copies the record.
        let prompt = deadline.min(Instant::now() + self.servers.timeout);
        let read = || self.read_once(name, LONGEST_SCRIPTED, prompt, deadline);
        let (mut found, sent) = self.with_memories(name, &[Topic::Job], prompt, read)?;
        if let Some((record, left)) = found.as_mut().filter(|(record, _)| record.is_empty()) {
            match self
                .call(name, &calls::get(name, PARTS[0], deadline), deadline)?
                .value
            {
                Value::BulkString(whole) => *record = whole,
                // A sharding proxy sends GET to the wrong server.
                _ => {
                    (*record, *left) = match self.read_once(name, -1, deadline, deadline)? {
                        Some(whole) => whole,
                        None => return Ok(None),
                    }
                }
            }
        }
        match &found {
            Some((record, Some(left))) => {
                self.remember(name, Topic::Job, sent, memory(record, *left, sent))
            }
            Some((_, None)) => {}
            None => self.remembered.note(name, Topic::Job, sent, None),
        }
        Ok(found.map(|(record, _)| record))
    }

    /// The record or else the mark, and its time left if that is known. One that is too long is empty.
    fn read_once(
        &self,
        name: &Name,
        longest: i64,
        by: Instant,
        until: Instant,
    ) -> Result<Option<(Vec<u8>, Option<Duration>)>> {
        // A result that is replayed must not be lost afterwards.
        let is_replicated = self.servers.awaits_replicas(name.key());
        let mut request =
            call(&scripts::READ_RECORD, name).expecting(crate::net::ReplySize::Record { until });
        request.command.arg(longest).arg(u8::from(is_replicated));
        let (request, is_split) = (
            if is_replicated {
                request.replicated()
            } else {
                request
            },
            Cell::new(false),
        );
        // While a slot migrates, its keys can only be read one at a time.
        let one_key = || {
            is_split.set(true);
            Some(calls::get(name, PARTS[0], until))
        };
        let mut reply = self.call_or_else(name, &request, one_key, by)?.value;
        if reply == Value::Nil && is_split.get() {
            reply = self
                .call(name, &calls::get(name, PARTS[1], until), by)?
                .value;
        }
        match &mut reply {
            Value::Nil => Ok(None),
            Value::BulkString(record) => Ok(Some((std::mem::take(record), None))),
            Value::Array(items) => match &mut items[..] {
                [Value::BulkString(record), Value::Int(left)] => {
                    Ok(Some((std::mem::take(record), calls::time_left(*left))))
                }
                _ => Err(unexpected(&reply)),
            },
            _ => Err(unexpected(&reply)),
        }
    }

    pub(super) fn write_job(
        &self,
        claim: &Claim,
        record: &[u8],
        window: Duration,
        deadline: Instant,
    ) -> Result<bool> {
        let (mut request, sent) = (call(&scripts::RECORD, &claim.name), Moment::now());
        request.command.arg(claim.id()).arg(calls::millis(window));
        let is_stored =
            self.write_as_holder(claim, &request.replicated().ending_with(record), deadline)?;
        if is_stored {
            self.remember(
                &claim.name,
                Topic::Job,
                Moment::now(),
                memory(record, window, sent),
            );
        }
        Ok(is_stored)
    }

    pub(super) fn forget_job(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        let (name, mut request) = (
            &claim.name,
            call(&scripts::FORGET, &claim.name).replicated(),
        );
        request.command.arg(claim.id());
        self.put_back_if_lost(name, Topic::Job, deadline)?;
        self.remembered.note(name, Topic::Job, Moment::now(), None);
        had_key(self.call(name, &request, deadline)?)
    }
}
