//! Making sure that all clients of a server have the same list of shards (invariant 1).
//!
//! A name's shard depends on the list, so two lists could give one name two holders. Each server
//! therefore stores the list that is in use, and until when. A grant or renewal counts only if this
//! client's list is *recorded* for at least as long as the lease. A client of one server has the empty list.
//!
//! A client of several shards records its list on all of them every second, in the background, so that a
//! shard which has restarted soon has it again. A client of one server records it only when it must,
//! or when that server may have lost it.
//! A quorum records its own list in the same key, on behalf of its members.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::Value;

use super::calls;
use crate::base::error::{printable, shorten};
use crate::net::{Address, Request, Server, Servers, ask_each, unexpected};
use crate::rt::channels;
use crate::rt::clock::{Moment, trusted};
use crate::rt::executor::Lane;
use crate::rt::times::{MONITOR_TICK, TOPOLOGY_REFRESH};
use crate::wire::{keys, scripts};
use crate::{Error, ErrorKind, Result};

/// How much longer than a lease the list is recorded for, if it is refreshed in the background.
const MARGIN: Duration = Duration::from_secs(5);

/// A client of one server records its list for this much longer than a lease. A client of several keeps
/// leases of up to this length covered even while it is idle.
const USUAL_LEASE: Duration = Duration::from_secs(30);

/// How long shards remember a list that is no longer in use. A client that they remember can start
/// while other shards are down.
const REMEMBERED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// What the list of a quorum starts with.
pub(super) const QUORUM: &str = "quorum ";

pub(super) struct ShardList {
    servers: Arc<Servers>,
    key: String,
    /// The shards' addresses, sorted and joined by commas.
    list: String,
    state: Mutex<Recording>,
    /// Held by the one thread that is asking the servers.
    asking: Mutex<()>,
}

#[derive(Default)]
struct Recording {
    standing: Standing,
    /// When the last request that recorded it was sent.
    recorded: Option<Moment>,
    /// The longest lease that the refreshing covers.
    lease: Duration,
    /// The shards that did not answer in time when last asked. Nobody waits for them.
    silent: HashSet<u64>,
}

#[derive(Default)]
enum Standing {
    #[default]
    Unrecorded,
    RecordedUntil(Moment),
    /// A server has another list.
    Refused(Error),
}

impl ShardList {
    pub(super) fn new(servers: &Arc<Servers>, prefix: &str) -> Arc<Self> {
        let mut shards = Vec::from_iter(servers.shards().iter().map(|it| it.address.to_string()));
        shards.sort();
        let this = Arc::new(Self {
            servers: Arc::clone(servers),
            key: keys::shard_list(prefix),
            list: shards.join(","),
            state: Mutex::default(),
            asking: Mutex::default(),
        });
        let (weak, interval) = match shards.is_empty() {
            true => (Arc::downgrade(&this), MONITOR_TICK),
            false => (Arc::downgrade(&this), TOPOLOGY_REFRESH),
        };
        (servers.runtime.timer).every(interval, move || weak.upgrade().map_or((), Self::refresh));
        this
    }

    /// Fails if a server that answers is in use with another list. It writes nothing.
    pub(super) fn compare(self: &Arc<Self>, deadline: Instant) -> Result<()> {
        if self.servers.is_member {
            return Ok(());
        }
        match self.ask(Duration::ZERO, deadline) {
            Err(error) if error.kind() == ErrorKind::Invalid => Err(error),
            // Any other fault is for the request that follows to report.
            _ => Ok(()),
        }
    }

    /// Makes sure that the list is recorded until `end`.
    pub(super) fn record_until(self: &Arc<Self>, end: Moment, deadline: Instant) -> Result<()> {
        if self.is_recorded_until(end) {
            return Ok(());
        }
        let late =
            || Error::unavailable("the servers have not confirmed the list of shards in time");
        let _asking = self.asking.try_lock_until(deadline).ok_or_else(late)?;
        if self.is_recorded_until(end) {
            return Ok(());
        }
        self.record(end.left(), deadline)
    }

    /// Runs `renew`, which extends leases until `end`, unless a server has another list. A client of one
    /// server may give it a request to add to its pipeline, for which it returns the reply.
    ///
    /// No other fault here may cost a renewal (invariant 7).
    pub(super) fn around_renewal<T>(
        self: &Arc<Self>,
        end: Moment,
        deadline: Instant,
        renew: impl FnOnce(Option<(&str, Request<'static>)>) -> Result<(T, Option<Value>)>,
    ) -> Result<T> {
        if self.is_recorded_until(end) {
            return Ok(renew(None)?.0);
        }
        let (sent, time) = (Moment::now(), self.time_for(end.left()));
        let mut server = None;
        if self.list.is_empty() {
            server = self.servers.lone();
        } else {
            let _ = self.record_until(end, halfway_to(deadline));
        }
        if server.is_none() {
            self.refusal()?;
        }
        let (renewed, reply) = renew(server.as_ref().map(|_| (&*self.key, self.call(time))))?;
        if let Some((server, reply)) = server.zip(reply)
            && self.read(&server, &reply).is_ok()
        {
            let mut state = self.state.lock();
            state.standing = Standing::RecordedUntil(sent + trusted(time));
            state.recorded = Some(sent);
        }
        self.refusal().map(|()| renewed)
    }

    fn is_recorded_until(&self, end: Moment) -> bool {
        self.servers.is_member
            || matches!(self.state.lock().standing, Standing::RecordedUntil(until) if until >= end)
    }

    fn refusal(&self) -> Result<()> {
        match &self.state.lock().standing {
            Standing::Refused(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn refresh(self: Arc<Self>) {
        let state = self.state.lock();
        let (&Standing::RecordedUntil(until), Some(recorded)) = (&state.standing, state.recorded)
        else {
            return;
        };
        let lease = state.lease;
        drop(state);
        let may_be_lost =
            || until > Moment::now() && self.servers.has_changed_since(&self.key, recorded);
        if self.list.is_empty() && !may_be_lost() {
            return;
        }
        let (executor, this) = (&self.servers.runtime.executor, Arc::clone(&self));
        // A request to a lone server may wait for a survey, which needs the other lane.
        let lane = match self.list.is_empty() {
            true => Lane::Ask(self.servers.server_id(&self.key)),
            false => Lane::Topology,
        };
        if !executor.is_full(lane) {
            executor.spawn(lane, move || {
                if let Some(_asking) = this.asking.try_lock() {
                    // Acquires and renewals wait for `asking` once the margin is used up (invariant 7).
                    let patience = this.servers.timeout.min(MARGIN / 2);
                    let _ = this.record(lease, Instant::now() + patience);
                }
            });
        }
    }

    /// How long to record the list for, so that it covers a lease that begins now.
    fn time_for(&self, lease: Duration) -> Duration {
        let lease = lease + lease / 50;
        match self.list.is_empty() {
            true => lease.max(USUAL_LEASE) + USUAL_LEASE,
            false => lease + MARGIN,
        }
    }

    fn record(self: &Arc<Self>, lease: Duration, deadline: Instant) -> Result<()> {
        let mut state = self.state.lock();
        let left = match state.standing {
            Standing::RecordedUntil(until) => until.left(),
            _ => {
                state.standing = Standing::Unrecorded;
                Duration::ZERO
            }
        };
        drop(state);
        if left.is_zero() {
            self.give_way(deadline)?;
        }
        let (sent, time) = (Moment::now(), self.time_for(lease).max(left));
        self.ask(time, deadline)?;
        let mut state = self.state.lock();
        if let Standing::Refused(error) = &state.standing {
            return Err(error.clone());
        }
        state.recorded = Some(sent);
        state.lease = state.lease.max(lease.min(USUAL_LEASE));
        state.standing = Standing::RecordedUntil(sent + trusted(time).max(left));
        Ok(())
    }

    /// Comes before a client's list is first recorded. A server that has just restarted gets the list that was in
    /// use back within its settle.
    fn give_way(self: &Arc<Self>, deadline: Instant) -> Result<()> {
        if self.list.is_empty() {
            self.servers.reach(&self.key, deadline)?;
            return match self.servers.lone() {
                Some(_) => (self.servers).ensure_admitted(&self.key, Duration::ZERO, deadline),
                None => Ok(()),
            };
        }
        // A list that one shard refuses must not be written to the others, where it would refuse the right one.
        if !self.ask(Duration::ZERO, deadline)? {
            self.servers.await_settles(deadline)?;
            self.ask(Duration::ZERO, deadline)?;
        }
        Ok(())
    }

    /// Has the servers record the list for `time`, or with zero only compare it with their own. Says whether
    /// any knew it.
    fn ask(self: &Arc<Self>, time: Duration, deadline: Instant) -> Result<bool> {
        if !self.list.is_empty() {
            return self.ask_shards(time, deadline);
        }
        self.servers.reach(&self.key, deadline)?;
        let Some(server) = self.servers.lone() else {
            return Ok(false);
        };
        let reply = (self.servers).call(&self.key, &self.call(time), || None, deadline)?;
        self.read(&server, &reply.value)
    }

    /// A shard that is down may be the only one that two lists have in common. So a list that no shard
    /// knows needs all of them.
    fn ask_shards(self: &Arc<Self>, time: Duration, deadline: Instant) -> Result<bool> {
        let (shards, this) = (self.servers.shards(), Arc::clone(self));
        let mut awaited = HashSet::<_>::from_iter(shards.iter().map(|shard| shard.id));
        awaited.retain(|id| !self.state.lock().silent.contains(id));
        let answers = ask_each(shards.to_vec(), move |shard| {
            let reply = (this.servers).call_on(shard, &this.key, &this.call(time), deadline);
            if reply.is_ok() {
                this.state.lock().silent.remove(&shard.id);
            }
            Ok((shard.id, reply.and_then(|reply| this.read(shard, &reply))))
        });
        let (patience, mut missing, mut is_known) = (halfway_to(deadline), shards.len(), false);
        let mut failure = Error::unavailable("there was no reply in time");
        while missing > 0 || !awaited.is_empty() {
            let until = if missing > 0 { deadline } else { patience };
            let Ok(Ok((id, answer))) = channels::receive(&answers, until) else {
                break;
            };
            awaited.remove(&id);
            match answer {
                Ok(true) => (missing, is_known) = (0, true),
                Ok(false) => missing = missing.saturating_sub(1),
                Err(error) if error.kind() == ErrorKind::Invalid => return Err(error),
                Err(error) => {
                    self.state.lock().silent.insert(id);
                    failure = error;
                }
            }
        }
        self.state.lock().silent.extend(awaited);
        let (kind, context) = (
            failure.kind(),
            "every shard must answer when a list of shards is first used",
        );
        (missing == 0)
            .then_some(is_known)
            .ok_or_else(|| failure.within(kind, context))
    }

    fn call(&self, time: Duration) -> Request<'static> {
        let mut request = Request::script(&scripts::SHARD_LIST, 1);
        (request.command.arg(&self.key)).arg(arguments(&self.list, time));
        request.command.arg(self.servers.evicts().then_some("kept"));
        request
    }

    /// Whether the server already knew this list. If it has another, this client is refused from now on.
    fn read(&self, server: &Server, reply: &Value) -> Result<bool> {
        parse(&server.address, &self.list, reply)?.map_err(|(error, _)| {
            self.state.lock().standing = Standing::Refused(error.clone());
            error
        })
    }
}

/// The arguments of `lua/shard_list.lua`.
pub(super) fn arguments(list: &str, time: Duration) -> (&str, u64, u64) {
    let remembered = if list.is_empty() {
        Duration::ZERO
    } else {
        REMEMBERED_FOR
    };
    (list, calls::millis(time), calls::millis(remembered))
}

/// Whether a server already knew the list. If it has another: the refusal, and how long that is in use.
pub(super) type Listed = Result<bool, (Error, Duration)>;

pub(super) fn parse(address: &Address, ours: &str, reply: &Value) -> Result<Listed> {
    use Value::{BulkString, Int};

    let (theirs, left) = match (reply, reply.as_sequence()) {
        (Int(knew), _) => return Ok(Ok(*knew == 1)),
        (_, Some([_, BulkString(list), Int(left)])) => (String::from_utf8_lossy(list), left),
        (_, Some([_, BulkString(key)])) => {
            return Err(calls::damaged(
                key,
                "has a type or value that makes no sense",
            ));
        }
        _ => return Err(unexpected(reply)),
    };
    let show = |list: &str| match printable(&shorten(list, 2048)) {
        list if list.is_empty() => format!("{address} alone"),
        list if list.starts_with(QUORUM) => format!("the {list}"),
        list => format!("the shards {list}"),
    };
    let error = Error::invalid(format!(
        "this client uses {}, but {address} is in use by clients of {}, so one name could have two \
         holders. Give every client the same list, spelt alike. To change the list, stop all of those \
         clients first: it is free {} s after that",
        show(ours),
        show(&theirs),
        left / 1000 + 1
    ));
    let left = calls::time_left(*left).unwrap_or_default();
    Ok(Err((error, left)))
}

fn halfway_to(deadline: Instant) -> Instant {
    Instant::now() + (deadline - Instant::now()) / 2
}
