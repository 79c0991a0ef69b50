//! Finding the held locks among all of a database's keys.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Cmd, Value, cmd, from_redis_value_ref};

use super::calls;
use super::inspect::Contents;
use super::store::RedisStore;
use crate::base::Name;
use crate::net::{Ability, Request, Server, Via, unexpected};
use crate::wire::values;
use crate::{ErrorKind, Holder, Result};

/// How many keys one SCAN step looks at.
const SCAN_STEP: u32 = 500;

/// So many keys do not all fall to one node of a cluster.
const SAMPLE_KEYS: u32 = 64;

/// A plain read for each type that a lock can have, and whether its reply could be a lock's.
type Sieve = (fn(&str) -> Cmd, fn(&Value) -> bool);
const SIEVES: [Sieve; 3] = [
    (values::read_start, |start| {
        let is_lock = |text: &[u8]| {
            values::may_be_timestamp(text) || String::from_utf8_lossy(text).contains("leasehold/")
        };
        matches!(start, Value::BulkString(text) if is_lock(text))
    }),
    (values::read_field, |stamp| *stamp != Value::Nil),
    (values::read_kind, |kind| {
        kind.as_sequence().is_some_and(|it| !it.is_empty())
    }),
];

/// The pattern that matches only this text.
pub(super) fn escape(text: &str) -> String {
    let mut pattern = String::new();
    for character in text.chars() {
        pattern.extend(r"\*?[]".contains(character).then_some('\\'));
        pattern.push(character);
    }
    pattern
}

impl RedisStore {
    /// Every server that holds locks. A lone one that may be a cluster's node is asked about some
    /// keys, since only its redirects tell it from a proxy.
    pub(crate) fn primaries(&self, deadline: Instant) -> Result<Vec<Arc<Server>>> {
        let primaries = self.servers.primaries(deadline)?;
        if !matches!(&primaries[..], [only] if only.says_it_is_a_cluster() != Some(false)) {
            return Ok(primaries);
        }
        let name = |number: u32| Name::new(&"".into(), &self.prefix, &number.to_string());
        let names: Vec<_> = (0..SAMPLE_KEYS).map(name).collect();
        let batch: Vec<_> = names
            .iter()
            .map(|it| (it.key(), calls::exists(it)))
            .collect();
        self.servers.call_batch(Via::Pool, &batch, deadline)?;
        self.servers.primaries(deadline)
    }

    /// The holders of every key that starts with `prefix`. `progress` gets the size of each step.
    pub(crate) fn scan(
        &self,
        prefix: &str,
        timeout: Duration,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Vec<Holder>> {
        let deadline = || Instant::now() + timeout;
        self.shard_list.compare(deadline())?;
        let pattern = escape(prefix) + "*";

        // SCAN may return a key twice.
        let mut found = BTreeMap::new();
        for server in self.primaries(deadline())? {
            let mut cursor = 0;
            loop {
                let scan = cmd("SCAN")
                    .arg((cursor, "MATCH", &pattern, "COUNT", SCAN_STEP))
                    .take();
                let reply = server.attempt(Ability::Listing, &scan, deadline())??;
                let (next, keys): (u64, Vec<Vec<u8>>) =
                    from_redis_value_ref(&reply).map_err(|_| unexpected(&reply))?;
                progress(keys.len());
                let keys = keys.iter().filter_map(|key| str::from_utf8(key).ok());
                let keys = keys.filter(|key| {
                    let name = key.strip_prefix(&*self.prefix);
                    name.is_some_and(|name| !name.starts_with(Name::RESERVED))
                        && self.servers.server_id(key) == server.id
                });
                let keys = self.sift(keys.collect(), deadline())?;
                let batch = Vec::from_iter(keys.iter().map(|key| (*key, calls::inspect(&[key]))));
                let replies = self.servers.call_batch(Via::Pool, &batch, deadline())?;
                for (key, reply) in keys.into_iter().zip(replies) {
                    let holders = self.own_holders(key, reply, deadline())?;
                    found.extend((!holders.is_empty()).then(|| (key.to_owned(), holders)));
                }
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(found.into_values().flatten().collect())
    }

    /// The keys that may be locks. A string costs one read, which is far less than a script.
    fn sift<'a>(&self, mut keys: Vec<&'a str>, deadline: Instant) -> Result<Vec<&'a str>> {
        let mut kept = Vec::new();
        for (read, may_be_lock) in SIEVES {
            let batch = Vec::from_iter(keys.drain(..).map(|key| (key, Request::plain(read(key)))));
            let replies = self.servers.call_batch(Via::Pool, &batch, deadline)?;
            for ((key, _), reply) in batch.into_iter().zip(replies) {
                match reply {
                    Ok(reply) if !may_be_lock(&reply) => {}
                    // It is of another type.
                    Err(error) if error.kind() == ErrorKind::Invalid => keys.push(key),
                    _ => kept.push(key),
                }
            }
        }
        Ok(kept)
    }

    /// A key's holders, apart from other libraries'. `reply` is that of a first try to inspect it.
    fn own_holders(
        &self,
        key: &str,
        reply: Result<Value>,
        deadline: Instant,
    ) -> Result<Vec<Holder>> {
        let name = Name::new(&"".into(), &self.prefix, &key[self.prefix.len()..]);
        let contents = match reply {
            Ok(reply) => Contents::parse(key, &reply)?,
            Err(_) => self.contents(&name, key, deadline)?,
        };
        let mut holders = contents.holders;
        if contents.timestamp.is_some() {
            holders.extend(self.timestamp_holder(&name, deadline)?);
        }
        holders.retain(|holder| !holder.is_foreign());
        Ok(holders)
    }
}
