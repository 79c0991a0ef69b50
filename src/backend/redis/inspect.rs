//! Reading who holds a key.

use std::time::{Duration, Instant};

use redis::{Value, from_redis_value_ref};

use super::calls;
use super::store::RedisStore;
use crate::base::Name;
use crate::net::unexpected;
use crate::wire::Claim;
use crate::{Error, Format, Holder, Mode, Result};

/// What `lua/inspect.lua` found at a key.
pub(super) struct Contents {
    /// The server's clock, as time since 1970.
    pub(super) now: Duration,
    /// As TYPE names it.
    redis_type: String,
    pub(super) holders: Vec<Holder>,
    /// For a value that may be a legacy expiry: how far ahead it is, if at all.
    pub(super) timestamp: Option<Option<Duration>>,
}

impl Contents {
    pub(super) fn parse(key: &str, reply: &Value) -> Result<Self> {
        type Raw = (String, u64, i64, String, Vec<(Vec<u8>, i64, i64)>);
        let (redis_type, now, ttl, kind, rows): Raw =
            from_redis_value_ref(reply).map_err(|_| unexpected(reply))?;
        let between = |from: u64, to: u64| Duration::from_millis(to.saturating_sub(from));
        let mut timestamp = None;
        let holders = rows.iter().filter_map(|(value, expiry, since)| {
            let value = String::from_utf8_lossy(value);
            let mut holder = Holder::new(key, parse_mode(&kind, &value)?, &value);
            if holder.mode == Mode::Mutex {
                holder.time_left = ttl.try_into().ok().map(Duration::from_millis);
                let since = holder.stamp.as_ref().and_then(|stamp| stamp.since_micros);
                holder.age = since.map(|since| between(since / 1000, now));
                let expiry = value.parse::<u64>().ok().filter(|_| value.len() == 13);
                timestamp = expiry.map(|expiry| (expiry >= now).then(|| between(now, expiry)));
            } else {
                holder.time_left = Some(between(now, (*expiry).try_into().ok()?));
                holder.age = Some(between((*since).try_into().ok()?, now));
            }
            Some(holder)
        });
        let holders = holders.collect();
        Ok(Self {
            // A shared lock's key can outlast its holders.
            redis_type: if !kind.is_empty() && rows.is_empty() {
                "none".into()
            } else {
                redis_type
            },
            now: Duration::from_millis(now),
            holders,
            timestamp,
        })
    }

    /// Why the claim cannot use this key, if it cannot.
    fn clash(&self, claim: &Claim) -> Option<Error> {
        let wants_hash = claim.interop.format == Format::Redisson;
        let found = self.holders.first();
        let message = match (self.redis_type.as_str(), found) {
            ("none", _) => return None,
            (_, Some(holder)) if holder.mode.primitive() != claim.mode.primitive() => {
                return Some(claim.mode.clash_with(holder.mode));
            }
            ("hash", _) if !wants_hash => {
                "the key has the wrong type: it is a hash; if it is Redisson's lock, use Format::Redisson"
                    .into()
            }
            ("string", _) if wants_hash => {
                "the key has the wrong type: it is a string; if it is a SET NX lock, use Format::Plain"
                    .into()
            }
            (_, Some(_)) => return None,
            (other, None) => format!("the key has the wrong type: it is a {other:?}, not a lock"),
        };
        Some(Error::invalid(message).in_doubt(false))
    }
}

fn parse_mode(kind: &str, member: &str) -> Option<Mode> {
    Some(match kind {
        "" => Mode::Mutex,
        "read" => Mode::Read,
        "write" => Mode::Write,
        _ => Mode::Permits {
            count: member.split(' ').next()?.parse().ok()?,
            total: kind.strip_prefix("permits:")?.parse().ok()?,
        },
    })
}

impl RedisStore {
    /// Reads `key`, which lives on the server of the lock `name`.
    pub(super) fn contents(&self, name: &Name, key: &str, deadline: Instant) -> Result<Contents> {
        let mut keys = vec![name.key(), key];
        keys.dedup();
        let one_key = || Some(calls::inspect(&[key]));
        let reply = self.call_or_else(name, &calls::inspect(&keys), one_key, deadline)?;
        Contents::parse(name.key(), &reply.value)
    }

    /// What is at a name's key, whatever kind of lock it is.
    pub(super) fn lock_contents(&self, name: &Name, deadline: Instant) -> Result<Contents> {
        let mut contents = self.contents(name, name.key(), deadline)?;
        if contents.timestamp.is_some()
            && let Some(ours) = self.timestamp_holder(name, deadline)?
        {
            contents.holders = vec![ours];
        }
        Ok(contents)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn holders_of_any_kind(
        &self,
        name: &Name,
        deadline: Instant,
    ) -> Result<Vec<Holder>> {
        Ok(self.lock_contents(name, deadline)?.holders)
    }

    /// How much longer the run-once record of the lock `name` is kept, if there is one.
    #[cfg(feature = "cli")]
    pub(crate) fn record_time_left(
        &self,
        name: &Name,
        deadline: Instant,
    ) -> Result<Option<Duration>> {
        let mut keys = crate::wire::keys::HelperKeys::of(name);
        let found = self.contents(name, keys.named("record"), deadline)?.holders;
        Ok(found.first().and_then(Holder::time_left))
    }

    /// Explains a script's `clash`. It costs a request, but only on the way to an error.
    pub(super) fn clash(&self, claim: &Claim, deadline: Instant) -> Error {
        let contents = self.contents(&claim.name, claim.key(), deadline).ok();
        contents
            .and_then(|contents| contents.clash(claim))
            .unwrap_or_else(|| {
                let message =
                    "the key has the wrong type: it is in use as another kind or format of lock";
                Error::invalid(message).in_doubt(false)
            })
    }

    pub(super) fn read_holders(&self, claim: &Claim, deadline: Instant) -> Result<Vec<Holder>> {
        let mut contents = self.contents(&claim.name, claim.key(), deadline)?;
        if let Some(error) = contents.clash(claim) {
            return Err(error);
        }
        if let Some(time_left) = contents.timestamp {
            if let Some(ours) = self.timestamp_holder(&claim.name, deadline)? {
                return Ok(vec![ours]);
            }
            if claim.interop.format == Format::Timestamp {
                contents.holders.retain_mut(|holder| {
                    holder.time_left = holder.time_left.or(time_left);
                    holder.time_left.is_some()
                });
            }
        }
        Ok(contents.holders)
    }

    /// Our holder of a lock in the timestamp format, whose stamp is in a key beside it.
    pub(super) fn timestamp_holder(
        &self,
        name: &Name,
        deadline: Instant,
    ) -> Result<Option<Holder>> {
        let side = self.contents(name, &calls::side_key(name), deadline)?;
        Ok(side.holders.into_iter().next())
    }
}
