//! Handing a mutex over in one round trip.
//!
//! The member at which a waiter queues tells it which claim is ahead of it. The waiter leaves a [`Follower`] of
//! that claim on each of the other members. That only saves time: what a follower gets is a vote like any other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::member::{Member, Members};
use super::poll::Poll;
use super::presence::Presence;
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
                let follower = Follower::begin(&member.store, &request, ahead);
                this.share(member).follower = follower;
                Ok(())
            });
        }
    }

    /// Gets one member's vote, through the follower there if it has one.
    pub(super) fn canvass(&self, member: &Member, request: &Acquire<'_>) -> Result<Option<Grant>> {
        let Some(mut follower) = self.share(member).follower.take() else {
            return Ok(match member.timed(|store| store.acquire(request))? {
                Acquired::Granted(grant) => Some(grant),
                _ => None,
            });
        };
        // The release that has woken the waiter was sent to every member at once.
        follower.has_ended(member.round_trip());
        let mut in_doubt = false;
        let grant = member.awaited(|| follower.finish(request, &mut in_doubt));
        self.share(member).in_doubt |= in_doubt;
        grant
    }

    /// Ends the followers that are of no more use, in the background. A vote that one has got while the claim is
    /// still in the queue would keep out the waiter whose turn it is.
    pub(super) fn withdraw_spent(self: &Arc<Self>, members: &Members, ttl: Duration) {
        let is_spent = |it: &mut Follower| it.has_ended(Duration::ZERO) || it.is_stale(ttl);
        for member in &members.all {
            let Some(follower) = self.share(member).follower.take_if(is_spent) else {
                continue;
            };
            // It stays in doubt if the job never gets to run.
            let mut in_doubt = std::mem::replace(&mut self.share(member).in_doubt, true);
            let deadline = Instant::now() + members.timeout;
            self.ask(
                &mut Poll::new(members, deadline),
                member,
                move |this, member| {
                    let outcome =
                        member.awaited(|| follower.withdraw(&this.claim, deadline, &mut in_doubt));
                    let mut share = this.share(member);
                    (share.in_doubt, share.is_spoilt) =
                        (in_doubt || outcome.is_err(), outcome.is_err());
                    outcome
                },
            );
        }
    }
}
