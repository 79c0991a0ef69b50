//! Winning a majority's votes.
//!
//! Votes can split. The caller that has the first member's vote keeps it and asks the others again, and
//! every other caller gives its votes back. So one of them wins.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::following::BETWEEN_GLANCES;
use super::member::Member;
use super::poll::Poll;
use super::presence::Presence;
use super::store::Quorum;
use super::token::Vote;
use crate::backend::{Acquire, Acquired, Backend, Grant};
use crate::rt::backoff::Backoff;
use crate::rt::clock::Moment;
use crate::rt::promise::Promise;
use crate::rt::times::GRACE;
use crate::{Error, ErrorKind, Mode, Result};

/// `None` is a member that found the key busy.
type Ballot<'a> = Poll<'a, Option<Vote>>;

pub(super) enum Outcome {
    Granted(Grant),
    /// The index of the first member that found it busy. The claim has been given up.
    Busy(usize),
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
        let (members, deadline) = (&*self.members, request.deadline);
        self.prepare(request, Moment::now() + request.ttl)?;
        let began = Instant::now();
        let (majority, ttl) = (members.majority(), request.ttl);
        let yields = request.yields && queued.is_none();
        // The release that has just woken a waiter went to every member at once, so its followers' votes are
        // soon there. A member that has frozen must not hold up this thread.
        let soon = deadline.min(began + members.patience());
        let vote = move |presence: &Presence, member: &Member, deadline| {
            let request = Acquire {
                yields,
                bid: Some(presence.bid),
                ..Acquire::new(&presence.claim, ttl, deadline)
            };
            let grant = presence.canvass(member, &request)?;
            (grant.map(|it| Vote::of(presence, member, &it, ttl))).transpose()
        };
        let ask = |ballot: &mut Ballot<'_>, member: &Arc<Member>| {
            if let Err(error) = member.ensure_vote() {
                // A follower there would keep its connection until the release.
                let mut share = presence.share(member);
                share.in_doubt |= share.follower.take().is_some();
                return ballot.set(member, Err(error));
            }
            // If there is nothing to wait for, another thread would only cost time.
            if presence.has_won_on(member, soon.min(began + member.round_trip())) {
                match vote(presence, member, soon) {
                    Ok(vote) => return ballot.set(member, Ok(vote)),
                    Err(_) => presence.share(member).in_doubt = true,
                }
            }
            presence.ask(ballot, member, move |it, member| vote(it, member, deadline));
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
        let votes = |it: &Ballot<'_>| Vec::from_iter(it.answers().filter_map(|(_, vote)| *vote));
        // The other members' votes may save a round trip, and are worth no more than that.
        let round_trip = ballot.answers().map(|(it, _)| it.round_trip()).max();
        let time = round_trip
            .unwrap_or_default()
            .max(began.elapsed().min(request.ttl / 8));
        ballot.linger_for(time, |it| {
            self.grant_at_once(presence, &votes(it)).is_some()
        });
        (self.grant(request, presence, &votes(&ballot))).map(Outcome::Granted)
    }

    /// How long the caller with the first vote waits for the others' to be given back: 125 ms by default.
    fn longest_split(&self) -> Duration {
        (self.members.timeout / 16).max(BETWEEN_GLANCES * 4)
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
}
