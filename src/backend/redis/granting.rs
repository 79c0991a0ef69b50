//! Sending an acquire, and checking its grant.

use std::time::{Duration, Instant};

use super::calls::{self, Role, parse_renewal};
use super::store::RedisStore;
use crate::backend::{Acquire, Acquired, Grant, Release, Renewal, Title};
use crate::net::{Reply, Witness};
use crate::rt::clock::Moment;
use crate::rt::times::GRACE;
use crate::{Error, Mode, Result};

impl RedisStore {
    /// A single try.
    pub(super) fn try_once(&self, request: &Acquire<'_>) -> Result<Acquired> {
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
            (self.give_up(&Release::abandoning(request.claim, deadline)))
                .map_err(|error| error.in_doubt(true))?;
        }
        Ok(Acquired::Busy)
    }

    /// Sends one acquire on a pooled connection. Sets `in_doubt` if it had to be sent twice.
    pub(super) fn attempt(
        &self,
        request: &Acquire<'_>,
        role: Role,
        in_doubt: &mut bool,
    ) -> Result<calls::Reply> {
        let (call, sent) = (calls::acquire(request, role), Moment::now());
        (self.cover(request.claim, sent + request.ttl, request.deadline))
            .map_err(|error| error.in_doubt(*in_doubt))?;
        let reply = self.send(&request.claim.name, &call, || None, request.deadline)?;
        *in_doubt |= reply.in_doubt;
        self.interpret(request, role, (&reply, sent), *in_doubt)
    }

    /// Reads the reply to an acquire that was `sent` then.
    pub(super) fn interpret(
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
        // Such a token may be another member's time, and says nothing of this one's.
        if request.bid.is_some() && !grant.token_is_clock {
            return Ok(grant);
        }
        let judge = |it: &Witness| it.judge(grant.token, grant.token_is_clock.then_some(sent));
        let Some(token) = reply.witness.as_ref().map_or(Ok(None), judge)? else {
            return Ok(grant);
        };
        let title = Title {
            token,
            last_token: token + request.bid.map_or(0, |it| it.spare),
            mode: request.claim.mode,
            confirmed: sent,
            until: sent,
        };
        // With 0 as the start of the server's life, a reclaim only raises the counter.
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
}
