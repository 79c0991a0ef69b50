//! A quorum's waiter on a member at which it does not queue.
//!
//! It blocks until the claim ahead of it in the queue is released, with a single try behind that in the
//! pipeline. So one release gets it every member's vote at once.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::calls::{self, Keys, Reply, Role};
use super::copies::protected;
use super::store::RedisStore;
use crate::backend::{Acquire, Grant, Release};
use crate::net::{self, Parked};
use crate::wire::Claim;
use crate::wire::stamp::ClaimId;
use crate::{Error, Result};

pub(crate) struct Follower {
    store: Arc<RedisStore>,
    parked: Parked,
    role: Role,
    useful_for: Duration,
}

impl Follower {
    /// `clock` is about the member's time in microseconds. `None` if there is no connection for it, and so nothing
    /// was sent.
    pub(crate) fn begin(
        store: &Arc<RedisStore>,
        request: &Acquire<'_>,
        ahead: ClaimId,
        clock: u64,
    ) -> Option<Self> {
        let (claim, deadline) = (request.claim, request.deadline);
        let seat = store.servers.seat(claim.key(), deadline - Instant::now())?;
        let useful_for = calls::useful_for(request.ttl);
        let role = Role::Follow {
            until_micros: clock + useful_for.as_micros() as u64,
        };
        let acquire = protected(&store.servers, &claim.name, calls::acquire(request, role));
        Some(Self {
            parked: Parked::begin(seat, &[&calls::follow(claim, ahead), &acquire], deadline)?,
            store: Arc::clone(store),
            role,
            useful_for,
        })
    }

    pub(crate) fn is_stale(&self) -> bool {
        self.parked.sent.elapsed() > self.useful_for
    }

    /// Whether its try has been answered, or its connection has broken.
    pub(crate) fn has_ended(&mut self) -> bool {
        self.parked.poll(Instant::now()).unwrap_or(true)
    }

    /// Waits at most `until` then, and says whether it has a grant that [`finish`](Self::finish) will give at once.
    pub(crate) fn has_won(&mut self, until: Instant) -> bool {
        let is_grant = |it| matches!(calls::parse_acquire(it), Ok(Some(Reply::Granted(_))));
        matches!(self.parked.poll(until), Ok(true))
            && self.parked.peek(1).is_some_and(is_grant)
            && !self.is_stale()
    }

    /// Gives the grant that it has got, and otherwise tries now. Sets `in_doubt` if a try may yet land.
    pub(crate) fn finish(
        mut self,
        request: &Acquire<'_>,
        in_doubt: &mut bool,
    ) -> Result<Option<Grant>> {
        let (store, role, sent) = (Arc::clone(&self.store), self.role, self.parked.sent);
        let (had_ended, is_stale) = (self.has_ended(), self.is_stale());
        let reply = self.end(request.claim, request.deadline);
        *in_doubt |= reply.is_none();
        let answer = reply.map(|it| store.interpret(request, role, (&it, sent), false));
        let answer = match answer.transpose()? {
            Some(Reply::Granted(grant)) if !is_stale => Reply::Granted(grant),
            Some(Reply::Busy(busy)) if !had_ended => Reply::Busy(busy),
            _ => (store.attempt(request, Role::Try, in_doubt))
                .map_err(|error| error.in_doubt(true))?,
        };
        Ok(match answer {
            Reply::Granted(grant) => Some(grant),
            Reply::Busy(_) | Reply::Gone => None,
        })
    }

    /// Ends it, and says whether it has got the key. `None` if its try may have run unseen, or may yet.
    pub(crate) fn withdraw(self, claim: &Claim, deadline: Instant) -> Option<bool> {
        let answer = calls::parse_acquire(&self.end(claim, deadline)?.value).ok()??;
        Some(matches!(answer, Reply::Granted(_)))
    }

    /// Has its try run now if it has yet to, and gives the reply.
    fn end(mut self, claim: &Claim, deadline: Instant) -> Option<net::Reply> {
        if !self.has_ended() {
            let wake = calls::wake(&claim.name, &[claim.id().into()]);
            self.store.call(&claim.name, &wake, deadline).ok()?;
        }
        self.reply(deadline)
    }

    /// The reply to its try. Once that has been read, the connection goes to the next waiter.
    pub(crate) fn reply(mut self, deadline: Instant) -> Option<net::Reply> {
        let server = self.parked.server();
        self.parked.poll(deadline).ok()?.then_some(())?;
        let reply = self.parked.finish().pop()?.ok()?;
        Some(self.store.servers.vouch(&server, reply, deadline))
    }
}

impl RedisStore {
    /// Releases a follower's key, and leaves no tombstone. After an error, that release may land late.
    pub(crate) fn return_vote(&self, claim: &Claim, deadline: Instant) -> Result<()> {
        let release = calls::release(&Release::new(claim, Duration::ZERO, deadline), Keys::All);
        match self.call(&claim.name, &release, deadline)?.in_doubt {
            true => Err(Error::unavailable("a release had to be sent twice")),
            false => Ok(()),
        }
    }
}
