//! Making a grant of a majority's votes, at once or with a second round.
//!
//! Invariant 3: a majority of voters stores each token before its holder sees it. The next holder's votes
//! include at least one of theirs, whatever the clocks say.

use std::sync::Arc;
use std::time::Duration;

use super::member::{Member, OVERLAP};
use super::poll::Poll;
use super::presence::Presence;
use super::store::Quorum;
use crate::backend::redis::RedisStore;
use crate::backend::{Acquire, Grant};
use crate::rt::clock::{Moment, trusted};
use crate::{Error, Result};

/// One member's grant.
#[derive(Clone, Copy)]
pub(super) struct Vote {
    member: usize,
    token: u64,
    is_clock: bool,
    /// The member and its replicas have stored the token and its spares, and it has no greater floor.
    is_stored: bool,
    /// The member has the key for at least `lease` from then.
    sent: Moment,
    lease: Duration,
    is_provisional: bool,
}

impl Vote {
    /// Takes in a member's answer to a request for `ttl`.
    pub(super) fn of(
        presence: &Presence,
        member: &Member,
        grant: &Grant,
        ttl: Duration,
    ) -> Result<Self> {
        let (sent, lease) = (
            grant.sent.unwrap_or(Moment(Duration::ZERO)),
            grant.provisional.unwrap_or(ttl),
        );
        presence.note_granted(member, sent, sent + trusted(lease));
        presence.share(member).in_doubt |= grant.in_doubt;
        let floor = member.ensure_vote()?;
        Ok(Self {
            member: member.index,
            token: grant.token.max(floor + 1),
            is_clock: grant.token_is_clock,
            is_stored: grant.token > floor && !grant.unreplicated,
            sent,
            lease,
            is_provisional: grant.provisional.is_some(),
        })
    }
}

impl Quorum {
    pub(super) fn grant(
        &self,
        request: &Acquire<'_>,
        presence: &Arc<Presence>,
        votes: &[Vote],
    ) -> Result<Grant> {
        (self.roster).cover(Moment::now() + request.ttl, request.deadline)?;
        let grant = match self.grant_at_once(presence, votes) {
            Some(grant) => grant,
            None => self.store_token(request, presence, votes)?,
        };
        (presence.tokens).get_or_init(|| (grant.token, grant.token + grant.reserved));
        (self.held.lock()).insert(presence.claim.id, Arc::clone(presence));
        Ok(grant)
    }

    /// `None` unless the votes alone show that the lock is the claim's, and that a majority has stored a token
    /// that is great enough.
    pub(super) fn grant_at_once(&self, presence: &Presence, votes: &[Vote]) -> Option<Grant> {
        let (majority, all) = (self.members.majority(), self.members.all.len());
        let sent = votes.iter().map(|it| it.sent).min()?;
        let lease = votes.iter().map(|it| it.lease).min()?;
        // Invariant 1: a member may have lost the key since it voted, and taken a holder's. That leaves a
        // majority if all have voted, and otherwise gets a holder no majority in so short a time.
        let is_exclusive = votes.len() == all || sent.elapsed() < trusted(OVERLAP);
        let are_stored = votes.iter().all(|it| it.is_stored);
        (is_exclusive && are_stored && sent.elapsed() <= lease / 3).then_some(())?;
        let mut tokens = Vec::from_iter(votes.iter().map(|it| it.token));
        tokens.sort();
        // At most a minority has missed the last token, so the next vote up is greater than that one.
        let token = *tokens.get(all - majority)?;
        // A counter that is ahead of the clocks may be the only one that a flush has left.
        let token =
            (votes.iter().filter(|it| !it.is_clock)).fold(token, |token, it| token.max(it.token));
        let stored = tokens[votes.len().checked_sub(majority)?] + presence.bid.spare;
        Some(Grant {
            sent: Some(sent),
            provisional: votes.iter().any(|it| it.is_provisional).then_some(lease),
            reserved: (stored.checked_sub(token)).filter(|it| *it >= presence.bid.spare / 2)?,
            ..Grant::new(token)
        })
    }

    /// The token is the greatest of the votes, and a second round stores it.
    fn store_token(
        &self,
        request: &Acquire<'_>,
        presence: &Arc<Presence>,
        votes: &[Vote],
    ) -> Result<Grant> {
        let (sent, ttl, deadline) = (Moment::now(), request.ttl, request.deadline);
        self.roster.cover(sent + ttl, deadline)?;
        let token = votes.iter().map(|it| it.token).max().unwrap_or_default();
        presence
            .tokens
            .get_or_init(|| (token, token + presence.bid.spare));
        // Invariant 1: the claim had a majority at one moment only if those members had its key both
        // before a round and in it, with no lapse between.
        let (mut before, majority) = (
            Vec::from_iter(
                votes
                    .iter()
                    .map(|it| (it.member, it.sent + trusted(it.lease))),
            ),
            self.members.majority(),
        );
        // If the votes have lapsed, another holder may have come between, with a greater token.
        let ensure_live = || {
            let live = (votes.iter()).filter(|it| it.sent + trusted(it.lease) > Moment::now());
            (live.count() >= majority).then_some(()).ok_or_else(lapsed)
        };
        loop {
            let mut poll = self.write_everywhere(request, presence, sent);
            poll.majority(|()| true)?;
            let had_key = |index| (before.iter()).any(|it| it.0 == index && it.1 > Moment::now());
            let has_majority = |poll: &Poll<'_, ()>| {
                let kept = poll.answers().filter(|(it, _)| had_key(it.index));
                kept.count() >= majority
            };
            poll.linger(has_majority);
            if has_majority(&poll) {
                let kept = poll.answers().filter(|(it, _)| had_key(it.index));
                kept.for_each(|(it, _)| presence.note_granted(it, sent, sent + trusted(ttl)));
                break;
            }
            ensure_live()?;
            before = (poll
                .answers()
                .map(|(it, _)| (it.index, sent + trusted(ttl))))
            .collect();
        }
        ensure_live()?;
        Ok(Grant {
            sent: Some(sent),
            reserved: presence.bid.spare,
            ..Grant::new(token)
        })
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
