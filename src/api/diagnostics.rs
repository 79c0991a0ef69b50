//! What the `leasehold` command needs to know of a client. This is no part of the API.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{InfoDict, cmd, from_redis_value_ref};

use super::client::BuiltIn;
use crate::backend::quorum::Quorum;
use crate::backend::redis::RedisStore;
use crate::net::{Ability, Server, unexpected};
use crate::rt::clock::Moment;
use crate::store::unsupported;
use crate::{Client, Holder, Result, Waiter};

pub use crate::rt::clock::LONGEST_SLEEP;

/// The clock that leases are counted on. Reading it neither allocates nor takes a lock.
pub fn now() -> Duration {
    Moment::now().0
}

/// An optional command that the client has tried on a server.
pub struct Tried {
    /// The server's address.
    pub server: String,
    /// The command's name.
    pub command: &'static str,
    /// The ACL rules that allow it.
    pub rights: String,
    /// What doing without it costs.
    pub cost: &'static str,
    /// The refusal, if the client is doing without it.
    pub outcome: Result<()>,
}

/// The client's store, or the member of its quorum that has the lists of waiters.
fn redis(client: &Client) -> Result<(&RedisStore, Instant)> {
    let deadline = client.0.engine.usable()?.request_deadline();
    match &client.0.built_in {
        Some(BuiltIn::Redis(store)) => Ok((store, deadline)),
        Some(BuiltIn::Quorum(quorum)) => Ok((quorum.first(), deadline)),
        _ => Err(unsupported("diagnostics")),
    }
}

fn quorum(client: &Client) -> Option<&Quorum> {
    match &client.0.built_in {
        Some(BuiltIn::Quorum(quorum)) => Some(quorum),
        _ => None,
    }
}

/// The client's store, or each member of its quorum.
fn stores(client: &Client) -> Result<Vec<&RedisStore>> {
    quorum(client).map_or_else(|| Ok(vec![redis(client)?.0]), |it| Ok(it.stores()))
}

/// For each of a quorum's [`primaries`]: why it has no vote, if it has none.
pub fn votes(client: &Client) -> Option<Vec<Result<()>>> {
    Some(quorum(client)?.votes(redis(client).ok()?.1))
}

/// The warning, if the client does not verify certificates.
pub fn unverified(client: &Client) -> Option<&'static str> {
    redis(client).ok()?.0.servers().unverified
}

/// The lease of a lock that sets none, as far as is known now.
pub fn usual_lease(client: &Client) -> Duration {
    client.0.engine.core.store.usual_time()
}

/// Fails if the server of this name holds new locks back, or is unfit to take them.
pub fn admission(client: &Client, name: &str) -> Result<()> {
    let (store, deadline) = redis(client)?;
    if let Some(quorum) = quorum(client) {
        return quorum.ensure_votes(deadline);
    }
    (store.servers()).ensure_admitted(client.name(name).key(), usual_lease(client), deadline)
}

/// A server that holds locks.
pub struct Primary {
    /// Its address.
    pub address: String,
    /// Its reply to INFO. The inner error is a refusal of that command, and the outer one of any.
    pub info: Result<Result<InfoDict>>,
    /// `None` for a member of a quorum, which has every name.
    id: Option<u64>,
}

impl Primary {
    /// Whether the lock of this name lives here, for the client that found this primary.
    pub fn has(&self, client: &Client, name: &str) -> bool {
        let id = |store: &RedisStore| store.servers().server_id(client.name(name).key());
        (self.id).is_none_or(|own| redis(client).is_ok_and(|(store, _)| id(store) == own))
    }
}

/// Asks each primary about itself.
pub fn primaries(client: &Client) -> Result<Vec<Primary>> {
    let (store, deadline) = redis(client)?;
    let ask = |server: &Server| {
        let reply = server.attempt(Ability::Info, &cmd("INFO"), redis(client)?.1)?;
        server.try_tracking();
        Ok(reply.and_then(|reply| from_redis_value_ref(&reply).map_err(|_| unexpected(&reply))))
    };
    let members = quorum(client).map(|it| it.stores().into_iter());
    let members = members.map(|all| all.map(|it| Arc::clone(it.servers().member())).collect());
    let primaries = match members.map_or_else(|| store.primaries(deadline), Ok) {
        // A cluster may refuse to tell its slots. `tried` reports that.
        Err(error) if !error.is_unavailable() => {
            let known = store.servers().known_primaries();
            (!known.is_empty()).then_some(known).ok_or(error)?
        }
        primaries => primaries?,
    };
    let primaries = primaries.into_iter().map(|server| Primary {
        address: server.address.to_string(),
        info: ask(&server),
        id: quorum(client).is_none().then_some(server.id),
    });
    Ok(primaries.collect())
}

/// What the client has learnt so far of its primaries and sentinels.
pub fn tried(client: &Client) -> Result<Vec<Tried>> {
    let stores = stores(client)?;
    let primaries = Vec::from_iter(stores.iter().flat_map(|it| it.servers().known_primaries()));
    let servers = primaries.iter().chain(stores[0].servers().sentinels());
    let tried = servers.flat_map(|server| {
        server.abilities().tried().map(|(ability, outcome)| Tried {
            server: server.address.to_string(),
            command: ability.command(),
            rights: ability.rights(),
            cost: ability.cost(),
            outcome,
        })
    });
    Ok(tried.collect())
}

/// The holders of a name, whatever kind of lock it is, with no scan.
pub fn holders(client: &Client, name: &str) -> Result<Vec<Holder>> {
    let ((store, deadline), name) = (redis(client)?, client.name(name));
    name.validate()?;
    let its_own = Arc::clone(&name);
    let read = move |store: &RedisStore| store.holders_of_any_kind(&its_own, deadline);
    let mut holders = match quorum(client) {
        Some(quorum) => quorum.holders_by(deadline, read)?,
        None => read(store)?,
    };
    Holder::strip_prefix(&mut holders, name.prefix());
    holders.sort_by_key(|holder| std::cmp::Reverse(holder.age));
    Ok(holders)
}

/// [`Client::list`], which tells `progress` how many keys each of its steps has come across.
pub fn list(client: &Client, prefix: &str, mut progress: impl FnMut(usize)) -> Result<Vec<Holder>> {
    let (store, _) = redis(client)?;
    if quorum(client).is_some() {
        return client.list(prefix);
    }
    client.list_by(prefix, |keys, timeout| {
        store.scan(keys, timeout, &mut progress)
    })
}

/// The waiters for each of these names, whatever kinds of lock they are.
pub fn waiters(client: &Client, names: &[&str]) -> Result<Vec<Waiter>> {
    let names = Vec::from_iter(names.iter().map(|name| client.name(name)));
    let lists = redis(client)?.0.entries_of_each(&names)?;
    let waiters = (names.iter().zip(lists)).flat_map(|(name, list)| Waiter::read(name, list));
    Ok(waiters.collect())
}

/// What the name of a run-once job's lock starts with.
pub const ONCE: &str = crate::base::Name::ONCE;

/// How much longer the run-once record with this key is kept, if there is one.
pub fn record_time_left(client: &Client, key: &str) -> Result<Option<Duration>> {
    let (store, deadline) = redis(client)?;
    match quorum(client) {
        Some(quorum) => quorum.record_time_left(&client.once_name(key), deadline),
        None => store.record_time_left(&client.once_name(key), deadline),
    }
}
