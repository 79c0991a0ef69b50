//! The keys and arguments of each script call, and the meaning of its reply.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use redis::Value;
use rustc_hash::FxBuildHasher;

use crate::backend::{Acquire, Grant, Release, Renew, Renewal, Title};
use crate::base::Name;
use crate::net::{ReplySize, Request, Script, unexpected};
use crate::rt::times::PROVISIONAL_LEASE;
use crate::wire::keys::{self, HelperKeys};
use crate::wire::stamp::ClaimId;
use crate::wire::{Claim, scripts, values};
use crate::{Error, Mode, Result};

/// Why an acquire is sent. `lua/mutex/acquire.lua` says what each means, except for `Join` and
/// `Admit`, which only `lua/shared/acquire.lua` has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Try,
    Follow { until_micros: u64 },
    Wait,
    Join,
    Admit,
    Woken,
    Check,
    Race,
    Poll,
    Overdue { back_within: Duration },
}

impl Role {
    /// Whether the waiter may be asleep, or frozen, when this acquire runs.
    pub(super) fn is_provisional(self) -> bool {
        matches!(
            self,
            Self::Follow { .. } | Self::Woken | Self::Check | Self::Race
        )
    }

    /// How much of `ttl` this acquire asks for.
    pub(super) fn grants(self, ttl: Duration) -> Duration {
        if self.is_provisional() {
            ttl.min(PROVISIONAL_LEASE)
        } else {
            ttl
        }
    }
}

/// How long after a blocked pipeline was sent its grant is of use, as the lease counts from then.
pub(super) fn useful_for(ttl: Duration) -> Duration {
    ttl.min(PROVISIONAL_LEASE) / 3
}

/// The reply to an acquire.
#[derive(Debug)]
pub(super) enum Reply {
    Granted(Grant),
    Busy(Busy),
    /// The claim was abandoned.
    Gone,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Busy {
    /// When the lock may come free with no signal.
    pub(super) free_in: Option<Duration>,
    pub(super) foreign: bool,
    /// A number that changes when the lock changes hands, unless both holders are foreign.
    pub(super) holder: u64,
    /// No other waiter is known to be blocked.
    pub(super) is_first: bool,
    /// On a quorum, the claim that began to wait just before this one.
    pub(super) ahead: Option<ClaimId>,
}

/// Which keys a script gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keys {
    All,
    /// Those, and the list on which a mutex's follower blocks.
    WithFollower,
    /// All, and the standing of a quorum's member.
    WithStanding,
    /// A script with one key keeps working while its slot migrates.
    One,
}

/// Rounded up, so that the server never counts less time than the client does (invariant 2).
pub(super) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000) as u64
}

/// A script call with its keys and the arguments that say whose it is.
fn begin(script: &'static Script, claim: &Claim, keys: Keys) -> Request<'static> {
    let side = values::has_side_key(claim);
    let helpers = match (keys, claim.mode) {
        (Keys::One, _) => 0,
        (Keys::All | Keys::WithStanding, Mode::Mutex) => 4,
        _ => 5,
    };
    let standing = (keys == Keys::WithStanding).then(|| keys::standing(claim.name.prefix()));
    let count = 1 + helpers + usize::from(side) + usize::from(standing.is_some());
    let mut request = Request::script(script, count);
    let command = request.command.arg(claim.key());
    if keys != Keys::One {
        let mut names = HelperKeys::of(&claim.name);
        if claim.mode == Mode::Mutex {
            command.arg(names.named("line"));
            command.arg(names.named("signal"));
        } else {
            // Each kind has a line of its own, so no script ever admits another kind's waiter.
            let kind = match claim.mode {
                Mode::Permits { total, .. } => total.to_string(),
                _ => "rw".into(),
            };
            for part in ["queue", "readers", "tickets"] {
                command.arg(names.named(&format!("{part}-{kind}")));
            }
        }
        command.arg(names.private(claim.id()));
        command.arg(names.counter());
        if keys == Keys::WithFollower {
            command.arg(names.after(claim.id()));
        }
    }
    if side {
        command.arg(side_key(&claim.name));
    }
    command.arg(standing);
    match claim.mode {
        Mode::Mutex => command.arg(claim.id()),
        Mode::Read => command.arg(member(claim)).arg("read"),
        Mode::Write => command.arg(member(claim)).arg("write"),
        Mode::Permits { total, .. } => command.arg(member(claim)).arg(format!("permits:{total}")),
    };
    request
}

/// What a shared lock's sorted sets hold for the claim.
pub(super) fn member(claim: &Claim) -> String {
    let weight = match claim.mode {
        Mode::Permits { count, .. } => count,
        _ => 1,
    };
    format!("{weight} {}", claim.stamp())
}

pub(super) fn side_key(name: &Name) -> String {
    HelperKeys::of(name).named("owner").into()
}

pub(super) fn acquire(acquire: &Acquire<'_>, role: Role) -> Request<'static> {
    let Acquire {
        claim, ttl, bid, ..
    } = *acquire;
    let mut request = match bid {
        Some(_) => begin(&scripts::for_claim(claim).vote, claim, Keys::WithStanding),
        None => begin(&scripts::for_claim(claim).acquire, claim, Keys::All),
    };
    if claim.mode == Mode::Mutex {
        request.command.arg(values::value(claim));
    }
    let command = request.command.arg(millis(role.grants(ttl)));
    match role {
        Role::Try => command.arg("try"),
        Role::Follow { .. } => command.arg("follow"),
        Role::Wait => command.arg("wait"),
        Role::Join => command.arg("join"),
        Role::Admit => command.arg("admit"),
        Role::Woken => command.arg("woken"),
        Role::Check => command.arg("check"),
        Role::Race => command.arg("race"),
        Role::Poll => command.arg("poll"),
        Role::Overdue { .. } => command.arg("overdue"),
    };
    command.arg(match role {
        Role::Overdue { back_within } => Some(millis(back_within)),
        Role::Follow { until_micros } => Some(until_micros / 1000),
        _ => bid.and(Some(0)),
    });
    command.arg(bid.map(|it| (it.spare, it.least)));
    request.granting(ttl)
}

/// It has no timeout, as timing out would lose the waiter's place. The private list comes first, so
/// an abandoned claim never takes the baton when both are there.
pub(super) fn block(claim: &Claim) -> Request<'static> {
    let mut names = HelperKeys::of(&claim.name);
    let mut command = redis::cmd("BLPOP");
    command.arg(names.private(claim.id()));
    if claim.mode == Mode::Mutex {
        command.arg(names.named("signal"));
    }
    Request::plain(command.arg(0).take())
}

/// Blocks until the claim `ahead` is released.
pub(super) fn follow(claim: &Claim, ahead: ClaimId) -> Request<'static> {
    let (mut names, mut command) = (HelperKeys::of(&claim.name), redis::cmd("BLPOP"));
    command.arg(names.private(claim.id()));
    Request::plain(command.arg(names.after(ahead.as_str())).arg(0).take())
}

pub(super) fn renew(renew: &Renew<'_>) -> Request<'static> {
    let claim = renew.claim;
    let mut request = begin(&scripts::for_claim(claim).renew, claim, Keys::One);
    request.command.arg(millis(renew.promised()));
    if renew.restamp {
        request.command.arg(values::value(claim));
    } else if renew.title.is_some_and(|title| title.mode != claim.mode) {
        request.command.arg(1);
    }
    request.replicated()
}

/// Writes the key back for at least `ttl`. The server's life `began` then, in microseconds.
pub(super) fn reclaim(claim: &Claim, title: &Title, ttl: Duration, began: u64) -> Request<'static> {
    write_back(claim, title, ttl, itoa::Buffer::new().format(began))
}

/// Writes a quorum's key to one of its members for at least `ttl`, unless another claim has it there.
pub(super) fn copy(claim: &Claim, title: &Title, ttl: Duration) -> Request<'static> {
    write_back(claim, title, ttl, "")
}

fn write_back(claim: &Claim, title: &Title, ttl: Duration, began: &str) -> Request<'static> {
    let claim = &Claim {
        mode: title.mode,
        ..claim.clone()
    };
    let mut request = begin(&scripts::for_claim(claim).reclaim, claim, Keys::All);
    if claim.mode == Mode::Mutex {
        request.command.arg(values::value(claim));
    }
    let ttl = millis(ttl.max(title.until.left())).max(1);
    request
        .command
        .arg((ttl, title.token, title.last_token, began));
    request.replicated()
}

pub(super) fn parse_renewal(reply: Value) -> Result<Renewal> {
    match reply {
        Value::Int(2) => Ok(Renewal::Reclaimed),
        other => parse_flag(other).map(Renewal::of),
    }
}

pub(super) fn release(release: &Release<'_>, keys: Keys) -> Request<'static> {
    let claim = release.claim;
    let mut request = begin(&scripts::for_claim(claim).release, claim, keys);
    let (keep, bury) = (millis(release.keep), u8::from(release.in_doubt));
    if claim.mode == Mode::Mutex {
        let rest = (
            keep,
            release.last_token.unwrap_or(0),
            bury,
            millis(values::gap(claim)),
        );
        if keys == Keys::WithFollower {
            request.command.arg(rest).arg(1);
        } else if rest != (0, 0, 0, 0) {
            request.command.arg(rest);
        }
    } else {
        request.command.arg(keep).arg(bury);
    }
    request
}

pub(super) fn downgrade(claim: &Claim, keys: Keys) -> Request<'static> {
    begin(&scripts::DOWNGRADE, claim, keys)
}

pub(super) fn force(claim: &Claim) -> Request<'static> {
    begin(&scripts::for_claim(claim).force, claim, Keys::All)
}

/// Reads a helper key that may hold a run-once record.
pub(super) fn get(name: &Name, part: &str, until: Instant) -> Request<'static> {
    let command = redis::cmd("GET")
        .arg(HelperKeys::of(name).named(part))
        .take();
    Request::plain(command).expecting(ReplySize::Record { until })
}

/// Removes the copy of a mutex if it is the claim's. A copy is a string with the id in it, as a plain lock is.
pub(super) fn release_copy(claim: &Claim, copy: &str) -> Request<'static> {
    let mut request = Request::script(&scripts::STRING.release, 1);
    request.command.arg(copy).arg(claim.id());
    request
}

pub(super) fn renew_copy(renew: &Renew<'_>, copy: &str) -> Request<'static> {
    let mut request = Request::script(&scripts::RENEW_COPY, 1);
    (request.command).arg((copy, renew.claim.id(), millis(renew.promised())));
    request.replicated()
}

/// Reads a PTTL. `None` if the key has no expiry, or does not exist.
pub(super) fn time_left(millis: i64) -> Option<Duration> {
    millis.try_into().ok().map(Duration::from_millis)
}

/// Reads the reply to a removal. A second copy finds the key gone because the first removed it.
pub(super) fn had_key(reply: crate::net::Reply) -> Result<bool> {
    Ok(parse_flag(reply.value)? || reply.in_doubt)
}

/// Reads the last of `keys`. The first is the lock, by which a sharding proxy routes.
pub(super) fn inspect(keys: &[&str]) -> Request<'static> {
    let mut request = Request::script(&scripts::INSPECT, keys.len());
    request.command.arg(keys);
    request.expecting(ReplySize::Listing)
}

pub(super) fn wake(name: &Name, claim_ids: &[String]) -> Request<'static> {
    let mut request = Request::script(&scripts::WAKE, 1 + claim_ids.len());
    let (command, mut names) = (request.command.arg(name.key()), HelperKeys::of(name));
    for id in claim_ids {
        command.arg(names.private(id));
    }
    request
}

pub(super) fn probe(name: &Name) -> Request<'static> {
    let mut request = Request::script(&scripts::PROBE, 2);
    (request.command.arg(name.key())).arg(HelperKeys::of(name).named("probe"));
    request
}

/// It is held back whenever an acquire for this `lease` would be.
pub(super) fn ready(name: &Name, lease: Duration) -> Request<'static> {
    let mut request = Request::script(&scripts::READY, 2);
    (request.command.arg(name.key())).arg(HelperKeys::of(name).counter());
    request.granting(lease)
}

pub(super) fn types(keys: &[&[u8]]) -> Request<'static> {
    let mut request = Request::script(&scripts::TYPES, keys.len());
    request.command.arg(keys);
    request
}

pub(super) fn exists(name: &Name) -> Request<'static> {
    Request::plain(redis::cmd("EXISTS").arg(name.key()).take())
}

pub(super) fn has_unwoken(reply: &Value) -> bool {
    matches!(reply.as_sequence(), Some([Value::BulkString(word), _, _]) if word == b"unwoken")
}

/// Takes the ids of the waiters that a shared lock's script could not wake out of its reply.
pub(super) fn take_unwoken(reply: &mut Value) -> Vec<String> {
    if has_unwoken(reply)
        && let Value::Array(items) = reply
        && let [_, ids, inner] = &mut items[..]
    {
        let ids = redis::from_redis_value_ref(ids).unwrap_or_default();
        *reply = std::mem::take(inner);
        return ids;
    }
    Vec::new()
}

pub(super) fn parse_flag(reply: Value) -> Result<bool> {
    match reply {
        Value::Int(flag) => Ok(flag != 0),
        other => Err(unexpected(&other)),
    }
}

/// The error for a helper key that something other than a client has written.
pub(super) fn damaged(key: &[u8], fault: &str) -> Error {
    let key = String::from_utf8_lossy(key);
    Error::invalid(format!(
        "the helper key {key:?} {fault}; find what wrote it, and then delete it"
    ))
}

/// [`Busy::holder`], from the text by which a script tells holders apart.
pub(super) fn holder(text: &[u8], is_foreign: bool) -> u64 {
    FxBuildHasher.hash_one((text, is_foreign))
}

/// `None` means that the key is in use as something else.
pub(super) fn parse_acquire(reply: &Value) -> Result<Option<Reply>> {
    use Value::{BulkString, Int};

    let granted = |token: i64, token_is_clock| match token.try_into() {
        Ok(token) if token < 1 << 53 => Ok(Some(Reply::Granted(Grant {
            token_is_clock,
            ..Grant::new(token)
        }))),
        _ => Err(unexpected(reply)),
    };
    if let Value::Int(token) = reply {
        return granted(*token, true);
    }
    let Some([Value::BulkString(word), rest @ ..]) = reply.as_sequence() else {
        return Err(unexpected(reply));
    };
    match (word.as_slice(), rest) {
        (b"ahead", [Value::Int(token)]) => granted(*token, false),
        (
            b"busy",
            [
                Int(free_in),
                Int(foreign),
                BulkString(text),
                Int(first),
                BulkString(ahead),
            ],
        ) => Ok(Some(Reply::Busy(Busy {
            free_in: u64::try_from(*free_in).ok().map(Duration::from_millis),
            foreign: *foreign != 0,
            holder: holder(text, *foreign != 0),
            is_first: *first != 0,
            ahead: str::from_utf8(ahead).ok().and_then(ClaimId::parse),
        }))),
        (b"damaged", [BulkString(key)]) => Err(damaged(key, "has a value that makes no sense")),
        (b"gone", []) => Ok(Some(Reply::Gone)),
        (b"clash", []) => Ok(None),
        _ => Err(unexpected(reply)),
    }
}
