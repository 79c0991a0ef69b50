//! What a quorum asks of one of its members, beyond what is asked of any server.

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Value, from_redis_value_ref};

use super::calls::{self, millis, parse_flag};
use super::copies::protected;
use super::shard_list::{self, QUORUM};
use super::store::RedisStore;
use crate::backend::{Renew, Title};
use crate::net::{Request, Via, unexpected};
use crate::rt::clock::Moment;
use crate::wire::{Claim, keys, scripts};
use crate::{Error, Result};

/// What a client tells each member of its quorum.
pub(crate) struct RollCall {
    list: String,
    /// A member that restarts loses nothing, so it keeps its standing.
    is_durable: bool,
}

impl RollCall {
    pub(crate) fn new<'a>(addresses: impl Iterator<Item = &'a str>, is_durable: bool) -> Self {
        let list = [QUORUM, &Vec::from_iter(addresses).join(",")].concat();
        Self { list, is_durable }
    }
}

/// What a roll call writes. See `lua/quorum/standing.lua`.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    /// The list is in use for this long.
    Record(Duration),
    /// The quorum is new, so the member votes at once.
    Found,
    /// It may have lost leases that last this long.
    Enrol(Duration),
    CatchUp {
        floor: u64,
        votes: bool,
    },
}

impl Change {
    pub(crate) const READ: Self = Self::Record(Duration::ZERO);
}

#[derive(Clone)]
pub(crate) enum Standing {
    /// It has no sign of ever having been a member.
    Blank,
    /// Its data is that of an earlier life, or of another quorum.
    Stale,
    /// It has no vote before this time, nor until it has then caught up.
    Learning(Moment),
    Voting,
    /// It is in use with another list until this time.
    Foreign(Error, Moment),
}

/// A member's answer to a roll call.
#[derive(Clone)]
pub(crate) struct Roll {
    pub(crate) sent: Moment,
    /// The id of its process, and the least time that this has been up.
    pub(crate) process: Arc<str>,
    pub(crate) age: Duration,
    pub(crate) standing: Standing,
    pub(crate) knew_list: bool,
    /// For how long there may be leases that it knows of, or was told of when it was enrolled.
    pub(crate) in_use_for: Duration,
    /// Its tokens must exceed this.
    pub(crate) floor: u64,
    /// Its time in microseconds.
    pub(crate) clock: u64,
}

impl RedisStore {
    pub(crate) fn call_roll(&self, call: &RollCall, change: Change, by: Instant) -> Result<Roll> {
        let (process, age) = self.servers.member_process(by)?;
        self.send_roll(call, (process.into(), age), change, by)
    }

    /// Makes a change that only holds for the life that gave `roll`.
    pub(crate) fn change_standing(
        &self,
        call: &RollCall,
        roll: &Roll,
        change: Change,
        by: Instant,
    ) -> Result<Roll> {
        self.servers.member_process(by)?;
        match self.has_changed_after(roll.sent) {
            true => Err(self.restarted()),
            false => self.send_roll(call, (Arc::clone(&roll.process), roll.age), change, by),
        }
    }

    fn send_roll(
        &self,
        call: &RollCall,
        (process, age): (Arc<str>, Duration),
        change: Change,
        by: Instant,
    ) -> Result<Roll> {
        let (time, word, number) = match change {
            Change::Record(time) => (time, "", 0),
            Change::Found => (Duration::ZERO, "found", 0),
            Change::Enrol(wait) => (Duration::ZERO, "enrol", millis(wait)),
            Change::CatchUp {
                floor,
                votes: false,
            } => (Duration::ZERO, "raise", floor),
            Change::CatchUp { floor, votes: true } => (Duration::ZERO, "admit", floor),
        };
        let (key, mut request) = (
            keys::shard_list(&self.prefix),
            Request::script(&scripts::STANDING, 2),
        );
        (request.command.arg(&key).arg(keys::standing(&self.prefix)))
            .arg(shard_list::arguments(&call.list, time))
            .arg((&*process, u8::from(call.is_durable), word, number));
        let sent = Moment::now();
        let reply = self.servers.call(&key, &request, || None, by)?.value;
        if self.has_changed_after(sent) || self.servers.member_process(by)?.0 != *process {
            return Err(self.restarted());
        }
        let (listed, word, wait, in_use_for, floor, clock): (Value, String, u64, u64, u64, u64) =
            from_redis_value_ref(&reply).map_err(|_| unexpected(&reply))?;
        let listed = shard_list::parse(&self.servers.member().address, &call.list, &listed)?;
        Ok(Roll {
            standing: match (listed.clone(), &*word) {
                (Err((error, left)), _) => Standing::Foreign(error, Moment::now() + left),
                (_, "voting") => Standing::Voting,
                (_, "learning") => Standing::Learning(Moment::now() + Duration::from_millis(wait)),
                (_, "blank") => Standing::Blank,
                _ => Standing::Stale,
            },
            knew_list: listed.unwrap_or(false),
            in_use_for: Duration::from_millis(in_use_for.max(wait)),
            sent,
            process,
            age,
            floor,
            clock,
        })
    }

    fn restarted(&self) -> Error {
        Error::unavailable(format!(
            "{} has just restarted",
            self.servers.member().address
        ))
    }

    /// Whether the member is known to have begun a new life after `moment`. This never blocks.
    pub(crate) fn has_changed_after(&self, moment: Moment) -> bool {
        self.servers.has_changed_since("", moment)
    }

    /// Says of each claim whether the member has its key. It reclaims none.
    pub(crate) fn renew_copies(
        &self,
        renewals: &[Renew<'_>],
        via: Via,
        by: Instant,
    ) -> Result<Vec<Result<bool>>> {
        let calls = renewals.iter().map(|it| (it.claim, calls::renew(it)));
        let found = self.call_each(calls, via, by)?;
        if found.iter().any(|it| matches!(it, Ok(false))) {
            // A step of the clock, which ends keys too, shows only in INFO.
            self.servers.change_since("", Moment::now(), via, by)?;
        }
        Ok(found)
    }

    /// Stores the title's tokens, and the claim's key for `ttl` unless another has that. Says whether the
    /// member has the key, and whether the request had to be sent twice.
    pub(crate) fn write_copy(
        &self,
        claim: &Claim,
        title: &Title,
        ttl: Duration,
        by: Instant,
    ) -> Result<(bool, bool)> {
        let reply = self.call(&claim.name, &calls::copy(claim, title, ttl), by)?;
        Ok((parse_flag(reply.value)?, reply.in_doubt))
    }

    /// The same for several claims, each for as long as its title says.
    pub(crate) fn write_copies(
        &self,
        copies: &[(&Claim, Title)],
        via: Via,
        by: Instant,
    ) -> Vec<Result<bool>> {
        let calls = copies
            .iter()
            .map(|(claim, it)| (*claim, calls::copy(claim, it, Duration::ZERO)));
        (self.call_each(calls, via, by)).unwrap_or_else(|error| vec![Err(error); copies.len()])
    }

    fn call_each<'a>(
        &self,
        calls: impl Iterator<Item = (&'a Claim, Request<'static>)>,
        via: Via,
        by: Instant,
    ) -> Result<Vec<Result<bool>>> {
        let batch =
            calls.map(|(claim, call)| (claim.key(), protected(&self.servers, &claim.name, call)));
        let replies = self.servers.call_batch(via, &Vec::from_iter(batch), by)?;
        let read = |mut reply| {
            // Each of these waiters finds its place at its next check.
            calls::take_unwoken(&mut reply);
            parse_flag(reply)
        };
        Ok(replies.into_iter().map(|it| it.and_then(read)).collect())
    }
}
