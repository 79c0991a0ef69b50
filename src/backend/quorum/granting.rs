//! Winning a majority's votes, and then storing the token.
//!
//! Votes can split. The caller that has the first member's vote keeps it and asks the others again, and
//! every other caller gives its votes back. So one of them wins.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::member::Member;
use super::poll::Poll;
use super::presence::Presence;
use super::store::Quorum;
use crate::backend::redis::RedisStore;
use crate::backend::{Acquire, Acquired, Backend, Grant};
use crate::rt::backoff::Backoff;
use crate::rt::clock::{Moment, trusted};
use crate::rt::promise::Promise;
use crate::rt::times::GRACE;
use crate::{Error, ErrorKind, Mode, Result};

/// How many tokens after a mutex's own are stored with it, for its turns. A grant takes more microseconds
/// than this, so tokens do not run ahead of the clock.
const TURNS: u64 = 100;

/// One member's grant.
#[derive(Clone, Copy)]
pub(super) struct Vote {
    member: usize,
    token: u64,
    /// The member has the key at least until then.
    until: Moment,
}

/// `None` is a member that found the key busy.
type Ballot<'a> = Poll<'a, Option<Vote>>;

pub(super) enum Outcome {
    Granted(Grant),
    /// The index of the first member that found it busy. The claim has been given up.
    Busy(usize),
}

/// Takes in a member's grant, whose `ttl` counts from no earlier than `sent`.
pub(super) fn vote(
    presence: &Presence,
    member: &Member,
    grant: &Grant,
    (sent, ttl): (Moment, Duration),
) -> Result<Vote> {
    let until = sent + trusted(ttl);
    presence.note_found(member, sent, until);
    presence.share(member).in_doubt |= grant.in_doubt;
    let token = grant.token.max(member.ensure_vote()? + 1);
    Ok(Vote {
        member: member.index,
        token,
        until,
    })
}

/// The first member that has answered, unless an earlier one is still awaited.
fn leader<'a>(ballot: &Ballot<'a>) -> Option<(&'a Arc<Member>, Option<Vote>)> {
    let (member, vote) = ballot.answers().next()?;
    let earlier = &ballot.members.all[..member.index];
    (!earlier.iter().any(|it| ballot.is_awaited(it))).then_some((member, *vote))
}

impl Quorum {
    /// Fails unless this request may be put to the members, for a key that they keep until `end`.
    pub(super) fn prepare(&self, request: &Acquire<'_>, end: Moment) -> Result<()> {
        if let Mode::Permits { total: 2.., .. } = request.claim.mode {
            let message = "a quorum has no semaphore of several permits: each member could admit different \
                           holders, so that too many had a majority. Use several mutexes, or one server";
            return Err(Error::new(ErrorKind::Unsupported, message).in_doubt(false));
        }
        self.roster.ensure_votes(request.deadline)?;
        self.roster.cover(end, request.deadline)
    }

    /// Asks all members at once, apart from one at which the claim has `queued` and been granted. Unless
    /// that ends in a grant, the claim is given back, and must not be used again: its release may land late.
    pub(super) fn contend(
        &self,
        request: &Acquire<'_>,
        presence: &Arc<Presence>,
        queued: Option<(&Member, Result<Vote>)>,
    ) -> Result<Outcome> {
        let outcome = self.elect(request, presence, queued);
        if !matches!(outcome, Ok(Outcome::Granted(_))) {
            self.abandon(presence, request.deadline);
        }
        outcome.map_err(|error| error.in_doubt(false))
    }

    fn elect(
        &self,
        request: &Acquire<'_>,
        presence: &Arc<Presence>,
        queued: Option<(&Member, Result<Vote>)>,
    ) -> Result<Outcome> {
        let (members, sent, deadline) = (&*self.members, Moment::now(), request.deadline);
        self.prepare(request, sent + request.ttl)?;
        let (majority, ttl) = (members.majority(), request.ttl);
        let yields = request.yields && queued.is_none();
        let ask = |ballot: &mut Ballot<'_>, member: &Arc<Member>| match member.ensure_vote() {
            Err(error) => ballot.set(member, Err(error)),
            Ok(_) => presence.ask(ballot, member, move |presence, member| {
                let request = Acquire {
                    yields,
                    ..Acquire::new(&presence.claim, ttl, deadline)
                };
                match member.timed(|store| store.acquire(&request))? {
                    Acquired::Granted(it) => vote(presence, member, &it, (sent, ttl)).map(Some),
                    _ => Ok(None),
                }
            }),
        };
        let (mut ballot, queue) = (
            Poll::new(members, deadline),
            queued.as_ref().map(|it| it.0.index),
        );
        for member in members.all.iter().filter(|it| Some(it.index) != queue) {
            ask(&mut ballot, member);
        }
        if let Some((member, vote)) = queued {
            ballot.set(member, vote.map(Some));
        }

        let has_won = |it: &Ballot<'_>| it.count(Option::is_some) >= majority;
        let has_lost = |it: &Ballot<'_>| it.count(Option::is_some) + it.pending() < majority;
        let last_try = Instant::now() + self.longest_split().min((deadline - Instant::now()) / 2);
        let mut backoff = Backoff::new(Duration::from_micros(100), Duration::from_millis(20));
        loop {
            ballot.majority(|_| true)?;
            ballot.linger(|it| leader(it).is_some() && (has_won(it) || has_lost(it)));
            let busy = ballot.answers().filter(|(_, vote)| vote.is_none());
            let busy = Vec::from_iter(busy.map(|(member, _)| member));
            let leads = (ballot.answers().next()).is_some_and(|(_, vote)| vote.is_some());
            match busy.first() {
                Some(first) if has_won(&ballot) && !leads && queue.is_none() => {
                    if self.is_promised(first, request, presence) {
                        return Ok(Outcome::Busy(first.index));
                    }
                    break;
                }
                _ if has_won(&ballot) => break,
                Some(_) if leads && Instant::now() < last_try => {
                    Promise::<()>::new().wait(last_try.min(Instant::now() + backoff.pause()));
                    busy.iter().for_each(|member| ask(&mut ballot, member));
                }
                first => return Ok(Outcome::Busy(first.map_or(0, |it| it.index))),
            }
        }
        let votes = Vec::from_iter(ballot.answers().filter_map(|(_, vote)| *vote));
        self.store_token(request, presence, &votes)
    }

    /// How long the caller with the first vote waits for the others' to be given back: 125 ms by default.
    fn longest_split(&self) -> Duration {
        self.members.timeout / 16
    }

    /// A majority is free, and the first member is not. This says whether that member is keeping the lock
    /// for its line of waiters (invariant 8), or only has a key that someone has left behind.
    fn is_promised(&self, first: &Member, request: &Acquire<'_>, presence: &Presence) -> bool {
        let (claim, deadline) = (request.claim, self.briefly(request.deadline));
        let Ok(holders) = first.timed(|store| store.holders(claim, deadline)) else {
            return false;
        };
        if holders.is_empty() {
            // It may have been released just now.
            let again = first.timed(|it| it.acquire(&Acquire::new(claim, request.ttl, deadline)));
            let is_busy = matches!(again, Ok(Acquired::Busy));
            presence.share(first).in_doubt |= !is_busy;
            return is_busy;
        }
        holders.iter().any(|holder| {
            (claim.mode, holder.mode) == (Mode::Read, Mode::Read) || !self.is_left_behind(holder)
        })
    }

    /// Whether a holder that has no majority has had time to get one, or to give up.
    pub(super) fn is_left_behind(&self, holder: &crate::Holder) -> bool {
        holder.age.is_none_or(|age| age > self.longest_split() * 2)
    }

    /// The deadline of a request to a single member, which leaves time to go on without it.
    pub(super) fn briefly(&self, deadline: Instant) -> Instant {
        let (now, time) = (Instant::now(), (self.members.timeout / 4).max(GRACE * 2));
        now + time.min((deadline - now) / 2)
    }

    /// Invariant 3: the token is the greatest of a majority's, and a majority of voters stores it before
    /// the holder sees it. The next holder's majority shares a member with that one, whatever
    /// the clocks say.
    fn store_token(
        &self,
        request: &Acquire<'_>,
        presence: &Arc<Presence>,
        votes: &[Vote],
    ) -> Result<Outcome> {
        let (sent, ttl, deadline) = (Moment::now(), request.ttl, request.deadline);
        self.roster.cover(sent + ttl, deadline)?;
        let token = votes.iter().map(|it| it.token).max().unwrap_or_default();
        let spare = TURNS * u64::from(request.claim.mode == Mode::Mutex);
        presence.tokens.get_or_init(|| (token, token + spare));
        // Invariant 1: the claim had a majority at one moment only if those members had its key both
        // before a round and in it.
        let (mut before, majority) = (
            Vec::from_iter(votes.iter().map(|it| it.member)),
            self.members.majority(),
        );
        loop {
            let mut poll = self.write_everywhere(request, presence, sent);
            poll.majority(|()| true)?;
            let has_majority = |poll: &Poll<'_, ()>| {
                let kept = poll.answers().filter(|(it, _)| before.contains(&it.index));
                kept.count() >= majority
            };
            poll.linger(has_majority);
            if has_majority(&poll) {
                break;
            }
            before = poll.answers().map(|(it, _)| it.index).collect();
        }
        // If the votes have lapsed, another holder may have come between, with a greater token.
        let live = votes.iter().filter(|it| it.until > Moment::now());
        if live.count() < majority {
            return Err(lapsed());
        }
        (self.held.lock()).insert(presence.claim.id, Arc::clone(presence));
        Ok(Outcome::Granted(Grant {
            sent: Some(sent),
            reserved: spare,
            ..Grant::new(token)
        }))
    }

    /// Gives every member the tokens, the full lease, and the key if it lacks that. Only voters answer.
    fn write_everywhere(
        &self,
        request: &Acquire<'_>,
        presence: &Arc<Presence>,
        sent: Moment,
    ) -> Poll<'_, ()> {
        let (ttl, deadline) = (request.ttl, request.deadline);
        let mut poll = Poll::new(&self.members, deadline);
        for member in &self.members.all {
            presence.ask(&mut poll, member, move |presence, member| {
                let title = presence.title(sent).ok_or_else(lapsed)?;
                let write = |it: &RedisStore| it.write_copy(&presence.claim, &title, ttl, deadline);
                let (has_key, in_doubt) = member.timed(write)?;
                presence.share(member).in_doubt |= in_doubt;
                if !has_key {
                    presence.share(member).copy = None;
                    let message = format!("{} has given the lock to another", member.address);
                    return Err(Error::unavailable(message).in_doubt(false));
                }
                presence.note_found(member, sent, sent + trusted(ttl));
                // A member that has no vote may have lost a rival's, which that rival still counts.
                member.ensure_vote().map(drop)
            });
        }
        poll
    }
}

fn lapsed() -> Error {
    Error::unavailable("the lease ran out before the grant could be confirmed")
}
