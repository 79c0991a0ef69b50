//! A quorum's records on one member. See `lua/quorum/record.lua`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Value, cmd, from_redis_value_ref};

use super::calls::{millis, parse_flag};
use super::listing::escape;
use super::store::RedisStore;
use crate::Result;
use crate::base::Name;
use crate::net::{Ability, ReplySize, Request, Via, unexpected};
use crate::wire::keys::{self, HelperKeys};
use crate::wire::scripts;

/// How many records are copied in one pipeline.
const PIPELINE: usize = 100;

/// How many `request_timeout`s the largest record gets.
const LARGEST: u32 = 33;

/// A token or a time, and a number that orders the writes which have the same.
pub(crate) type Version = (u64, u64);

#[derive(Clone, Default)]
pub(crate) struct Record {
    pub(crate) version: Version,
    /// Empty if there is none, or it has expired or been removed.
    pub(crate) value: Arc<[u8]>,
    /// `None` if it never expires.
    pub(crate) ttl: Option<Duration>,
    pub(crate) version_ttl: Option<Duration>,
}

/// `is_vote` has a member with no vote refuse it.
fn call<'a>(lock: &Name, part: &str, is_vote: bool) -> Request<'a> {
    let mut request = match is_vote {
        true => Request::script(&scripts::VERSIONED_BY_VOTER, 4),
        false => Request::script(&scripts::VERSIONED, 3),
    };
    let mut helpers = HelperKeys::of(lock);
    (request.command.arg(lock.key())).arg(helpers.named(&format!("version-{part}")));
    (request.command.arg(helpers.named(&format!("value-{part}"))))
        .arg(is_vote.then(|| keys::standing(lock.prefix())));
    request
}

fn reading(mut request: Request<'_>, token: Option<u64>, until: Instant) -> Request<'_> {
    request.command.arg(("read", token.unwrap_or(0), 0));
    request.expecting(ReplySize::Record { until })
}

fn writing<'a>(mut request: Request<'a>, action: &str, record: &'a Record) -> Request<'a> {
    let times = [record.version_ttl, record.ttl].map(|it| it.map_or(0, |it| millis(it).max(1)));
    request.command.arg((action, record.version)).arg(&times);
    request.replicated().ending_with(&record.value)
}

/// The record, and the member's clock.
fn parse(reply: &Value) -> Result<(Record, Duration)> {
    type Raw = (u64, u64, i64, Vec<u8>, i64, u64);
    let (first, second, version_ttl, value, ttl, now): Raw =
        from_redis_value_ref(reply).map_err(|_| unexpected(reply))?;
    let left = |ttl: i64| (ttl != -1).then(|| Duration::from_millis(ttl.max(0) as u64));
    let record = Record {
        version: (first, second),
        value: value.into(),
        ttl: left(ttl),
        version_ttl: left(version_ttl),
    };
    Ok((record, Duration::from_micros(now)))
}

impl RedisStore {
    /// With a `token`, the member promises to take no write from an earlier holder.
    pub(crate) fn read_versioned(
        &self,
        lock: &Name,
        part: &str,
        token: Option<u64>,
        by: Instant,
    ) -> Result<(Record, Duration)> {
        let request = reading(call(lock, part, true), token, by);
        parse(&self.servers.call(lock.key(), &request, || None, by)?.value)
    }

    /// Says whether the member now has this version, or a later one of the same holder's.
    pub(crate) fn write_versioned(
        &self,
        lock: &Name,
        part: &str,
        record: &Record,
        is_vote: bool,
        by: Instant,
    ) -> Result<bool> {
        let request = writing(call(lock, part, is_vote), "write", record);
        parse_flag(
            self.servers
                .call(lock.key(), &request, || None, by)?
                .counted()?
                .value,
        )
    }

    /// Gives another member every record that is newer than its own. Returns the greatest token counter.
    pub(crate) fn copy_to(&self, learner: &Self) -> Result<u64> {
        let (timeout, stem) = (
            self.servers.timeout,
            [&*self.prefix, Name::RESERVED].concat(),
        );
        let pattern = escape(&stem) + "*}:[tv][oe][kr]*";
        let (mut cursor, mut greatest) = (0, 0);
        loop {
            let scan = cmd("SCAN")
                .arg((cursor, "MATCH", &pattern, "COUNT", 1000))
                .take();
            let reply = (self.servers.member()).attempt(
                Ability::Listing,
                &scan,
                Instant::now() + timeout,
            )??;
            let keys: Vec<Vec<u8>>;
            (cursor, keys) = from_redis_value_ref(&reply).map_err(|_| unexpected(&reply))?;
            let (mut counters, mut records) = (Vec::new(), Vec::new());
            for key in keys.iter().filter_map(|key| str::from_utf8(key).ok()) {
                let rest = key
                    .split_at(stem.len())
                    .1
                    .split_once("}:")
                    .map_or("", |it| it.1);
                if rest == "token" {
                    counters.push((key, Request::plain(cmd("GET").arg(key).take())));
                } else if let Some((part, name)) = rest
                    .strip_prefix("version-")
                    .and_then(|it| it.split_once(':'))
                {
                    records.push((Name::new(&"".into(), &self.prefix, name), part));
                }
            }
            for counter in
                self.servers
                    .call_batch(Via::Pool, &counters, Instant::now() + timeout)?
            {
                let counter = from_redis_value_ref::<u64>(&counter?)
                    .ok()
                    .filter(|it| *it < 1 << 53);
                greatest = greatest.max(counter.unwrap_or(0));
            }
            for chunk in records.chunks(PIPELINE) {
                // Large records do not fit in one pipeline.
                self.copy_records(learner, chunk, timeout).or_else(|_| {
                    (chunk.chunks(1))
                        .try_for_each(|one| self.copy_records(learner, one, timeout * LARGEST))
                })?;
            }
            if cursor == 0 {
                return Ok(greatest);
            }
        }
    }

    fn copy_records(
        &self,
        learner: &Self,
        keys: &[(Arc<Name>, &str)],
        time: Duration,
    ) -> Result<()> {
        let by = Instant::now() + time;
        let reads = keys
            .iter()
            .map(|(lock, part)| (lock.key(), reading(call(lock, part, false), None, by)));
        let replies = self
            .servers
            .call_batch(Via::Pool, &Vec::from_iter(reads), by)?;
        let records =
            Result::<Vec<_>>::from_iter(replies.into_iter().map(|it| Ok(parse(&it?)?.0)))?;
        let writes = keys.iter().zip(&records);
        let writes = writes
            .map(|((lock, part), it)| (lock.key(), writing(call(lock, part, false), "copy", it)));
        let replies = learner.servers.call_batch(
            Via::Pool,
            &Vec::from_iter(writes),
            Instant::now() + time,
        )?;
        replies.into_iter().try_for_each(|it| it.map(drop))
    }
}
