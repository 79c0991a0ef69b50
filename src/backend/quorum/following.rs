//! Handing a mutex over in one round trip.
//!
//! The member at which a waiter queues tells it which claim is ahead of it. The waiter leaves a [`Follower`] of
//! that claim on each of the other members. That only saves time: what a follower gets is a vote like any other.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::member::{Member, Members};
use super::poll::{Poll, silence};
use super::presence::{Phase, Presence};
use crate::Result;
use crate::backend::redis::Follower;
use crate::backend::{Acquire, Acquired, Backend, Grant};
use crate::wire::stamp::ClaimId;

/// How often a waiter looks whether its followers have got votes out of turn. That sends nothing.
pub(super) const BETWEEN_GLANCES: Duration = Duration::from_millis(10);

impl Presence {
    /// Leaves a follower on every prompt voter but `queue`, in the background.
    pub(super) fn follow(
        self: &Arc<Self>,
        members: &Members,
        queue: &Member,
        request: &Acquire<'_>,
        ahead: ClaimId,
    ) {
        let Acquire { ttl, deadline, .. } = *request;
        let mut poll = Poll::new(members, deadline);
        for member in members.present().filter(|it| it.index != queue.index) {
            self.ask(&mut poll, member, move |this, member| {
                let request = Acquire {
                    bid: Some(this.bid),
                    ..Acquire::new(&this.claim, ttl, deadline)
                };
                let begin = |clock| Follower::begin(&member.store, &request, ahead, clock);
                let follower = member.clock().and_then(begin);
                this.share(member).follower = follower;
                Ok(())
            });
        }
    }

    /// Waits at most `until` then, and says whether the follower there has its vote.
    pub(super) fn has_won_on(&self, member: &Member, until: Instant) -> bool {
        let Some(mut follower) = self.share(member).follower.take() else {
            return false;
        };
        let has_won = follower.has_won(until);
        self.share(member).follower = Some(follower);
        has_won
    }

    /// Gets one member's vote, through the follower there if it has one.
    pub(super) fn canvass(&self, member: &Member, request: &Acquire<'_>) -> Result<Option<Grant>> {
        let Some(follower) = self.share(member).follower.take() else {
            return Ok(match member.timed(|store| store.acquire(request))? {
                Acquired::Granted(grant) => Some(grant),
                _ => None,
            });
        };
        let mut in_doubt = false;
        let grant = member.awaited(|| follower.finish(request, &mut in_doubt));
        self.share(member).in_doubt |= in_doubt;
        grant
    }

    /// Ends the followers that are of no more use, in the background. A vote that one has got while the claim is
    /// still in the queue would keep out the waiter whose turn it is.
    pub(super) fn withdraw_spent(self: &Arc<Self>, members: &Members) {
        let is_spent = |it: &mut Follower| it.has_ended() || it.is_stale();
        for member in &members.all {
            let Some(follower) = self.share(member).follower.take_if(is_spent) else {
                continue;
            };
            // It stays in doubt if the job fails, or never gets to run.
            let was_in_doubt = mem::replace(&mut self.share(member).in_doubt, true);
            let deadline = Instant::now() + members.timeout;
            let withdraw = move |this: &Self, member: &Member| {
                let has_key = follower.withdraw(&this.claim, deadline);
                let is_clear = !has_key.ok_or_else(|| silence(member))?
                    || this.return_vote(member, deadline)?;
                // Once it contends, a renewal may have put it in doubt too.
                let mut share = this.share(member);
                share.in_doubt = was_in_doubt || !is_clear || share.phase == Phase::Contending;
                Ok(())
            };
            let mut poll = Poll::new(members, deadline);
            self.ask(&mut poll, member, move |this, member| {
                member.awaited(|| withdraw(this, member))
            });
        }
    }

    /// False if the claim's turn has come meanwhile, and so it keeps the vote.
    fn return_vote(&self, member: &Member, deadline: Instant) -> Result<bool> {
        let mut share = self.share(member);
        if share.phase == Phase::Contending {
            return Ok(false);
        }
        share.phase = Phase::Returning;
        drop(share);
        member.store.return_vote(&self.claim, deadline)?;
        self.share(member).phase = Phase::Queued;
        Ok(true)
    }

    /// Invariant 1: a claim must not count a key that a release of its own may yet remove. So from now on no
    /// vote is returned. False if the return of one is still in doubt, and the claim must be given up.
    pub(super) fn begin_to_contend(self: &Arc<Self>, members: &Members, deadline: Instant) -> bool {
        let begin = |member: &Member| {
            let phase = &mut self.share(member).phase;
            if *phase == Phase::Queued {
                *phase = Phase::Contending;
            }
            *phase == Phase::Contending
        };
        let mut poll = Poll::new(members, deadline);
        for member in &members.all {
            match begin(member) {
                true => poll.set(member, Ok(())),
                false => self.ask(&mut poll, member, |_, _| Ok(())),
            }
        }
        poll.linger(|_| false);
        members.all.iter().all(|it| begin(it))
    }
}
