//! One claim's wait on a quorum.
//!
//! A caller first asks all members at once. If the lock is busy, its next claim queues at one member, just as
//! on a lone server, and asks the others only once that member has granted it. So a release wakes one waiter,
//! in order of arrival, and waiters do not split the votes.

use std::sync::Arc;
use std::time::Instant;

use super::following::BETWEEN_GLANCES;
use super::granting::Outcome;
use super::member::Member;
use super::presence::Presence;
use super::store::Quorum;
use super::token::Vote;
use crate::backend::waiter::{self, Answer, Listener, Waiter as _};
use crate::backend::{Acquire, Grant, redis};
use crate::rt::clock::Moment;
use crate::rt::times::CHECK_INTERVAL;
use crate::wire::{Claim, values};
use crate::{Mode, Result};

pub(super) struct Waiter {
    quorum: Arc<Quorum>,
    /// `None` until the claim has queued, and once it has left the queue.
    place: Option<Place>,
}

struct Place {
    member: Arc<Member>,
    waiter: redis::Waiter,
    presence: Arc<Presence>,
    has_waited: bool,
    /// When to see next whether the member is the only thing in the way.
    look_at: Instant,
    /// It was so at the last look, which may have met a release on its way.
    seemed_stuck: bool,
}

impl Waiter {
    pub(super) fn new(quorum: Arc<Quorum>) -> Self {
        Self {
            quorum,
            place: None,
        }
    }

    fn join_queue(&self, request: &Acquire<'_>) -> Option<Place> {
        let start = (self.quorum.queue_of(request.claim)).or(request.joins.then_some(0))?;
        let member = self.quorum.members.first_from(start);
        // One that is not prompt will do, if it alone has said busy.
        let only = self.quorum.members.all.get(start);
        let member = member.or(only.filter(|it| it.ensure_vote().is_ok()))?;
        Some(Place {
            waiter: redis::Waiter::new(Arc::clone(&member.store)),
            member: Arc::clone(member),
            presence: Presence::new(&self.quorum.members, request.claim, request.ttl),
            has_waited: false,
            look_at: Instant::now() + CHECK_INTERVAL,
            seemed_stuck: false,
        })
    }

    fn contend(&self, request: &Acquire<'_>, queued: Option<(Place, Grant)>) -> Result<Answer> {
        let (quorum, claim) = (&self.quorum, request.claim);
        let presence = match &queued {
            Some((place, _)) => Arc::clone(&place.presence),
            None => Presence::new(&quorum.members, claim, request.ttl),
        };
        let vote = (queued.as_ref()).map(|(place, grant)| {
            (
                &*place.member,
                Vote::of(&presence, &place.member, grant, request.ttl),
            )
        });
        Ok(match quorum.contend(request, &presence, vote)? {
            Outcome::Granted(grant) => {
                if let Some((place, _)) = &queued {
                    quorum.set_queue(claim, place.has_waited.then_some(0));
                }
                Answer::Granted(grant)
            }
            Outcome::Busy(member) => {
                quorum.set_queue(claim, Some(member));
                Answer::Again
            }
        })
    }

    /// Leaves the queue in the background, so that the next claim asks all members.
    fn desert(&self, place: Place, claim: &Claim) {
        place.presence.share(&place.member).in_doubt = true;
        drop(place.waiter);
        self.quorum.abandon(&place.presence, Instant::now());
        self.quorum.set_queue(claim, None);
    }

    /// Follows the claim ahead once this one has parked, unless other libraries' clients must get their chance.
    fn tend_followers(&self, place: &mut Place, request: &Acquire<'_>) {
        let (members, claim) = (&self.quorum.members, request.claim);
        place.presence.withdraw_spent(members);
        if claim.mode == Mode::Mutex
            && !values::expects_foreigners(claim)
            && place.waiter.listener().is_some()
            && place.presence.queue.set(place.member.index).is_ok()
            && let Some(ahead) = place.waiter.ahead()
        {
            (place.presence).follow(members, &place.member, request, ahead);
        }
    }

    /// Whether two looks in a row have found that only a key which was left behind is in the way.
    fn is_stuck(&self, place: &mut Place, request: &Acquire<'_>) -> bool {
        let now = Instant::now();
        let has_turn = || place.seemed_stuck || self.quorum.looks.lock().admit(now).is_ok();
        if now < place.look_at || !request.will_wait() || !has_turn() {
            return false;
        }
        let deadline = self.quorum.briefly(request.deadline);
        let is_stuck = (self.quorum).is_free_but_for(&place.member, request.claim, deadline);
        let pause = match is_stuck {
            true => CHECK_INTERVAL / 8,
            false => CHECK_INTERVAL,
        };
        place.look_at = Instant::now() + pause;
        std::mem::replace(&mut place.seemed_stuck, is_stuck) && is_stuck
    }
}

impl waiter::Waiter for Waiter {
    fn ask(&mut self, request: &Acquire<'_>) -> Result<Answer> {
        let Some(mut place) = self.place.take().or_else(|| self.join_queue(request)) else {
            return self.contend(request, None);
        };
        let deadline = self.quorum.briefly(request.deadline);
        // The member may grant this request, or the one that it parks, as late as the deadline.
        let end = Moment::now() + (deadline - Instant::now()) + request.ttl;
        if let Err(error) = self.quorum.prepare(request, end) {
            self.desert(place, request.claim);
            return Err(error);
        }
        let brief = Acquire {
            deadline,
            bid: Some(place.presence.bid),
            ..*request
        };
        let (answer, answered) = (place.waiter.ask(&brief), Instant::now());
        match answer {
            Ok(Answer::Granted(_))
                if !(place.presence).begin_to_contend(&self.quorum.members, request.deadline) =>
            {
                self.desert(place, request.claim);
                Ok(Answer::Again)
            }
            Ok(Answer::Granted(grant)) => self.contend(request, Some((place, grant))),
            Ok(Answer::Busy(_)) if self.is_stuck(&mut place, request) => {
                self.desert(place, request.claim);
                Ok(Answer::Again)
            }
            Ok(Answer::Busy(pause)) => {
                // A look must not make the waiter late to refresh its ticket.
                let pause = pause.saturating_sub(answered.elapsed());
                let soon = (place.seemed_stuck).then(|| place.look_at - Instant::now());
                place.has_waited = true;
                self.tend_followers(&mut place, &brief);
                let glance = place.presence.is_following().then_some(BETWEEN_GLANCES);
                self.place = Some(place);
                Ok(Answer::Busy(
                    [soon, glance].into_iter().flatten().fold(pause, Ord::min),
                ))
            }
            Ok(answer) => {
                self.place = Some(place);
                Ok(answer)
            }
            // One member's failure is no outage. If there is one, the next claim finds it.
            Err(error) => {
                place.member.note_failure(&error);
                self.desert(place, request.claim);
                Ok(Answer::Gone)
            }
        }
    }

    fn leave(&mut self, claim: &Claim, deadline: Instant) -> Result<()> {
        let Some(mut place) = self.place.take() else {
            return Ok(());
        };
        match place.waiter.leave(claim, deadline) {
            Ok(()) => self.quorum.abandon(&place.presence, deadline),
            Err(error) => {
                place.member.note_failure(&error);
                self.desert(place, claim);
            }
        }
        Ok(())
    }

    fn listener(&mut self) -> Option<&mut dyn Listener> {
        self.place.as_mut()?.waiter.listener()
    }
}
