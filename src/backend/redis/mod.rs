//! The back end that speaks Redis: key names, formats, scripts and the baton. It knows nothing of
//! topologies. `docs/wire-format.md` specifies what it stores.

mod board;
mod calls;
mod inspect;
mod ledger;
mod listing;
mod looks;
mod parked;
mod pauses;
mod reclaim;
mod refusal;
mod seatless;
mod shard_list;
mod waiter;

use std::cell::Cell;
use std::sync::{Arc, Once};
use std::task::Waker;
use std::time::{Duration, Instant};

use crossbeam_channel::SendError;
use redis::Value;

use self::calls::{Keys, Role, parse_flag, parse_renewal};
use self::reclaim::reclaim_lost;
use self::shard_list::ShardList;
use super::board::Board;
use super::ledger::Ledger;
use super::waiter::Waiter;
use super::{Acquire, Acquired, Backend, GRACE, Grant, OnAnswer, Release, Renew, Renewal, Title};
use crate::base::Name;
use crate::net::{Reply, Request, Servers, Via, Witness, unexpected};
use crate::rt::clock::Moment;
use crate::rt::threads;
use crate::wire::Claim;
use crate::wire::keys;
use crate::{Error, Holder, Mode, Result};

/// A server is five times as slow to pass a record through a script, so a longer one is read by GET.
const LONGEST_SCRIPTED_RECORD: usize = 1 << 20;

/// A request gets one more `request_timeout` for each this many bytes of result.
const BYTES_PER_TIMEOUT: usize = 8 << 20;

pub(crate) struct RedisStore {
    servers: Arc<Servers>,
    prefix: Arc<str>,
    shard_list: Arc<ShardList>,
    /// Poll at this interval instead of blocking.
    poll_every: Option<Duration>,
    /// Once a script has run, a server that refuses every script is in trouble that may pass.
    has_run_scripts: Once,
}

impl RedisStore {
    pub(crate) fn new(
        servers: Servers,
        prefix: Arc<str>,
        poll_every: Option<Duration>,
    ) -> Result<Self> {
        keys::prepare(&prefix)?;
        let servers = Arc::new(servers);
        Ok(Self {
            shard_list: ShardList::new(&servers, &prefix),
            servers,
            prefix,
            poll_every,
            has_run_scripts: Once::new(),
        })
    }

    /// Connects now, so that a wrong address, password or list of shards shows at once.
    pub(crate) fn connect(&self) -> Result<()> {
        let deadline = || Instant::now() + self.servers.timeout;
        self.servers.connect(deadline())?;
        self.shard_list.compare(deadline())
    }

    #[cfg(feature = "cli")]
    pub(crate) fn servers(&self) -> &Servers {
        &self.servers
    }

    /// Runs a request on the server of the lock `name`.
    fn call(&self, name: &Name, request: &Request, deadline: Instant) -> Result<Reply> {
        self.call_or_else(name, request, || None, deadline)
    }

    /// The same, with a one-key request to use while the lock's slot is migrating.
    fn call_or_else(
        &self,
        name: &Name,
        request: &Request,
        one_key: impl Fn() -> Option<Request<'static>>,
        deadline: Instant,
    ) -> Result<Reply> {
        self.send(name, request, one_key, deadline)?.counted()
    }

    /// The same, but the reply may be one that the replicas have not vouched for.
    fn send(
        &self,
        name: &Name,
        request: &Request,
        one_key: impl Fn() -> Option<Request<'static>>,
        deadline: Instant,
    ) -> Result<Reply> {
        let explain = |error| {
            (self.misused_key(name, request, &error, deadline))
                .unwrap_or_else(|| self.explain(name, error, deadline))
        };
        let mut reply =
            (self.servers.call(name.key(), request, one_key, deadline)).map_err(explain)?;
        self.has_run_scripts.call_once(|| ());
        self.wake_unwoken(name, &mut reply.value, deadline);
        Ok(reply)
    }

    /// Makes sure that no client with another list of shards can take the claim's name before `end`.
    fn cover(&self, claim: &Claim, end: Moment, deadline: Instant) -> Result<()> {
        (self.shard_list.record_until(end, deadline))
            .map_err(|error| self.explain(&claim.name, error, deadline))
    }

    /// Sends one acquire on a pooled connection. Sets `in_doubt` if it had to be sent twice.
    fn attempt(
        &self,
        request: &Acquire<'_>,
        role: Role,
        in_doubt: &mut bool,
    ) -> Result<calls::Reply> {
        let (call, sent) = (
            calls::acquire(request.claim, request.ttl, role),
            Moment::now(),
        );
        (self.cover(request.claim, sent + request.ttl, request.deadline))
            .map_err(|error| error.in_doubt(*in_doubt))?;
        let reply = self.send(&request.claim.name, &call, || None, request.deadline)?;
        *in_doubt |= reply.in_doubt;
        self.interpret(request, role, (&reply, sent), *in_doubt)
    }

    /// Reads the reply to an acquire that was `sent` then.
    fn interpret(
        &self,
        request: &Acquire<'_>,
        role: Role,
        (reply, sent): (&Reply, Moment),
        in_doubt: bool,
    ) -> Result<calls::Reply> {
        match calls::parse_acquire(&reply.value)? {
            Some(calls::Reply::Granted(grant)) => {
                let lease = role.grants(request.ttl);
                (self.cover(request.claim, sent + lease, request.deadline))
                    .map_err(|error| error.in_doubt(true))?;
                let grant = self
                    .keep_rising(request, grant, (reply, sent))
                    .map_err(|error| error.in_doubt(true))?;
                Ok(calls::Reply::Granted(Grant {
                    sent: Some(sent),
                    provisional: role.is_provisional().then_some(lease),
                    unreplicated: reply.shortfall.is_some(),
                    in_doubt,
                    ..grant
                }))
            }
            reply => reply.ok_or_else(|| self.clash(request.claim, request.deadline)),
        }
    }

    /// Gives the grant a greater token, if the server's clock has gone back (invariant 3).
    fn keep_rising(
        &self,
        request: &Acquire<'_>,
        grant: Grant,
        (reply, sent): (&Reply, Moment),
    ) -> Result<Grant> {
        let judge = |it: &Witness| it.judge(grant.token, grant.token_is_clock.then_some(sent));
        let Some(token) = reply.witness.as_ref().map_or(Ok(None), judge)? else {
            return Ok(grant);
        };
        let title = Title {
            token,
            last_token: token,
            mode: request.claim.mode,
            confirmed: sent,
            until: sent,
        };
        // A reclaim of a key that is still ours only raises the counter. A token has been granted in
        // this slot, so it cannot bring a lapsed key back.
        let raise = calls::reclaim(request.claim, &title, Duration::ZERO, 0);
        match parse_renewal(
            self.call(&request.claim.name, &raise, request.deadline)?
                .value,
        )? {
            Renewal::Held => Ok(Grant {
                token,
                token_is_clock: false,
                ..grant
            }),
            _ => Err(Error::unavailable(
                "the lease ran out before the grant could be confirmed",
            )),
        }
    }

    /// Whether the claim's server is known to have changed since its holder last found the key there.
    fn needs_reclaim(&self, release: &Release<'_>) -> bool {
        (release.title).is_some_and(|it| {
            self.servers
                .has_changed_since(release.claim.key(), it.confirmed)
        })
    }

    fn send_release(&self, release: &Release<'_>) -> Result<bool> {
        let one_key = || Some(calls::release(release, Keys::One));
        let request = calls::release(release, Keys::All);
        had_key(self.call_or_else(&release.claim.name, &request, one_key, release.deadline)?)
    }

    /// Some servers keep a script from keys that it was not given, and so from waking the waiters
    /// that it admits. If this fails too, each finds its place at its next check.
    fn wake_unwoken(&self, name: &Name, reply: &mut Value, deadline: Instant) {
        let ids = calls::take_unwoken(reply);
        if !ids.is_empty() {
            let deadline = deadline.min(Instant::now() + GRACE);
            let _ = (self.servers).call(name.key(), &calls::wake(name, &ids), || None, deadline);
        }
    }
}

impl Backend for RedisStore {
    fn waiter(self: Arc<Self>) -> Option<Box<dyn Waiter>> {
        Some(Box::new(waiter::Waiter::new(self)))
    }

    fn ledger(&self) -> Option<&dyn Ledger> {
        Some(self)
    }

    fn board(&self) -> Option<&dyn Board> {
        Some(self)
    }

    fn post_release(self: Arc<Self>, release: &Release<'_>, on_answer: OnAnswer) {
        let unsent =
            || Err(Error::unavailable("its key may have to be reclaimed first").in_doubt(false));
        if self.needs_reclaim(release) {
            return on_answer(unsent());
        }
        let (store, name) = (Arc::clone(&self), Arc::clone(&release.claim.name));
        let has_title = release.title.is_some();
        let on_reply = move |reply: Result<Reply>| match reply {
            Ok(reply) if has_title && reply.value == Value::Int(0) => on_answer(unsent()),
            // Waking them takes a request, which this thread must not wait for. If no thread can be
            // started, each finds its place at its next check.
            Ok(reply) if calls::has_unwoken(&reply.value) => {
                let (hand_over, handed) = crossbeam_channel::bounded::<(Reply, OnAnswer)>(1);
                let _ = threads::spawn("leasehold-wake", move || {
                    for (mut reply, on_answer) in handed {
                        store.wake_unwoken(&name, &mut reply.value, Instant::now() + GRACE);
                        on_answer(had_key(reply));
                    }
                });
                if let Err(SendError((mut reply, on_answer))) = hand_over.send((reply, on_answer)) {
                    calls::take_unwoken(&mut reply.value);
                    on_answer(had_key(reply));
                }
            }
            reply => on_answer(reply.and_then(had_key)),
        };
        let request = calls::release(release, Keys::All);
        self.servers.post(release.claim.key(), request, on_reply);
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

    fn acquire(&self, request: &Acquire<'_>) -> Result<Acquired> {
        let mut in_doubt = false;
        let role = match request.claim.mode {
            Mode::Mutex if request.yields => Role::Poll,
            _ => Role::Try,
        };
        if let calls::Reply::Granted(grant) = self.attempt(request, role, &mut in_doubt)? {
            return Ok(Acquired::Granted(grant));
        }
        if in_doubt {
            let deadline = request.deadline.min(Instant::now() + GRACE);
            (self.release(&Release::abandoning(request.claim, deadline)))
                .map_err(|error| error.in_doubt(true))?;
        }
        Ok(Acquired::Busy)
    }

    fn renew(&self, renew: &Renew<'_>) -> Result<Renewal> {
        self.cover(renew.claim, Moment::now() + renew.ttl, renew.deadline)?;
        let request = calls::renew(renew);
        let mut results = [parse_renewal(
            self.call(&renew.claim.name, &request, renew.deadline)?
                .value,
        )];
        reclaim_lost(
            &self.servers,
            Via::Pool,
            &[*renew],
            &mut results,
            renew.deadline,
        );
        let [result] = results;
        result
    }

    fn renew_batch(&self, renewals: &[Renew<'_>]) -> Vec<Result<Renewal>> {
        let Some(first) = renewals.first() else {
            return Vec::new();
        };
        let send = |extra: Option<(&str, Request<'static>)>| {
            let batch = renewals
                .iter()
                .map(|renew| (renew.claim.key(), calls::renew(renew)));
            let batch = Vec::from_iter(batch.chain(extra));
            let mut replies = (self.servers).call_batch(Via::Reserved, &batch, first.deadline)?;
            let extra = replies.drain(renewals.len()..).find_map(Result::ok);
            Ok((replies, extra))
        };
        let longest = renewals.iter().map(|renew| renew.ttl).max();
        let end = Moment::now() + longest.unwrap_or_default();
        match self.shard_list.around_renewal(end, first.deadline, send) {
            Ok(replies) => {
                let mut results = Vec::from_iter(replies.into_iter().map(|it| parse_renewal(it?)));
                reclaim_lost(
                    &self.servers,
                    Via::Reserved,
                    renewals,
                    &mut results,
                    first.deadline,
                );
                results
            }
            Err(error) => vec![Err(error); renewals.len()],
        }
    }

    fn release(&self, release: &Release<'_>) -> Result<bool> {
        if !self.needs_reclaim(release) && self.send_release(release)? {
            return Ok(true);
        }
        let (claim, deadline) = (release.claim, release.deadline);
        let change = |title: Title| {
            self.servers
                .change_since(claim.key(), title.confirmed, Via::Pool, deadline)
        };
        let Some((title, change)) = release
            .title
            .zip(release.title.map(change).transpose()?.flatten())
        else {
            return Ok(false);
        };
        // Reclaiming first tells a key that the server lost from one that went to someone else. The
        // tombstone then refuses any reclaim that is still on its way (invariant 6).
        let reclaim = calls::reclaim(claim, &title, release.keep, change.began);
        self.send(
            &claim.name,
            &reclaim,
            || Some(calls::exists(&claim.name)),
            deadline,
        )?;
        self.send_release(&Release {
            in_doubt: true,
            ..*release
        })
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
        match self
            .call(&claim.name, &calls::force(claim), deadline)?
            .value
        {
            Value::Array(_) => Err(self.clash(claim, deadline)),
            reply => parse_flag(reply),
        }
    }

    fn read_record(&self, claim: &Claim, deadline: Instant) -> Result<Option<Vec<u8>>> {
        let name = &claim.name;
        let [get, get_mark] =
            calls::RECORD_PARTS.map(|part| move || calls::get_record(name, part, deadline));
        let read = |longest, by| {
            let (request, is_split) = (
                calls::read_record(name, longest, deadline),
                Cell::new(false),
            );
            // While a slot migrates, its keys can only be read one at a time.
            let one_key = || {
                is_split.set(true);
                Some(get())
            };
            match self.call_or_else(name, &request, one_key, by)?.value {
                Value::Nil if is_split.get() => Ok(self.call(name, &get_mark(), by)?.value),
                record => Result::Ok(record),
            }
        };
        // The deadline allows for a large record. Until the server says that it has one, its silence
        // gets only the usual time. After that it is silent while it copies the record.
        let prompt = deadline.min(Instant::now() + self.servers.timeout);
        let mut record = read(Some(LONGEST_SCRIPTED_RECORD), prompt)?;
        if let Value::Int(_) = record {
            record = self.call(name, &get(), deadline)?.value;
            // A sharding proxy sends GET to the wrong server.
            if record == Value::Nil {
                record = read(None, deadline)?;
            }
        }
        match record {
            Value::Nil => Ok(None),
            Value::BulkString(record) => Ok(Some(record)),
            other => Err(unexpected(&other)),
        }
    }

    fn remove_record(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        let request = calls::remove_record(claim);
        had_key(self.call(&claim.name, &request, deadline)?)
    }

    fn write_record(
        &self,
        claim: &Claim,
        record: &[u8],
        window: Duration,
        deadline: Instant,
    ) -> Result<bool> {
        let request = calls::write_record(claim, record, window);
        parse_flag(self.call(&claim.name, &request, deadline)?.value)
    }
}

/// Reads the reply to a removal. A second copy finds the key gone because the first removed it.
fn had_key(reply: Reply) -> Result<bool> {
    Ok(parse_flag(reply.value)? || reply.in_doubt)
}
