//! One claim's wait in Redis. It parks on a connection of its own if it can get one (`parked`), and
//! otherwise leaves the looking to the server's watcher (`seatless`).

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::calls::{Busy, Reply, Role};
use super::parked::ParkedWaiter;
use super::seatless::Seatless;
use super::store::RedisStore;
use super::wait_state::WaitState;
use crate::Result;
use crate::backend::waiter::{self, Answer, Listener};
use crate::backend::{Acquire, Parking};
use crate::net::Seat;
use crate::wire::Claim;
use crate::wire::stamp::ClaimId;

pub(crate) struct Waiter {
    state: WaitState,
    tier: Tier,
}

enum Tier {
    /// It has not asked yet, or its pipeline has been answered.
    None,
    Parked(Box<ParkedWaiter>),
    Seatless(Seatless),
}

impl Waiter {
    pub(crate) fn new(store: Arc<RedisStore>) -> Self {
        Self {
            state: WaitState::new(store),
            tier: Tier::None,
        }
    }

    /// On a quorum's member, the claim that began to wait just before it.
    pub(crate) fn ahead(&self) -> Option<ClaimId> {
        self.state.busy?.ahead
    }

    /// A connection to park on: one that was handed to this waiter, or else any that is free.
    fn seat(&self, request: &Acquire<'_>) -> Option<Seat> {
        let store = &self.state.store;
        let may_park = store.poll_every.is_none() && request.parking != Parking::Never;
        (request.waker).filter(|_| may_park && Instant::now() >= self.state.park_after)?;
        let handed = match &self.tier {
            Tier::Seatless(seatless) => seatless.take_seat(&store.servers, request.claim),
            _ => None,
        };
        let patience = (request.deadline - Instant::now()) / 2;
        handed.or_else(|| store.servers.seat(request.claim.key(), patience))
    }

    /// After a busy reply: parks if it can, and says when to ask again.
    fn settle(&mut self, request: &Acquire<'_>, busy: Busy, seat: Option<Seat>) -> Duration {
        let is_same_holder = self.state.note(busy);
        let seat = match self.tier {
            Tier::None => self.seat(request),
            _ => seat,
        };
        if let Some(blocked) =
            seat.and_then(|seat| ParkedWaiter::begin(&self.state, seat, request, busy))
        {
            self.tier = Tier::Parked(Box::new(blocked));
        }
        match &mut self.tier {
            Tier::Parked(blocked) => blocked.plan(&mut self.state, request, busy, is_same_holder),
            Tier::Seatless(seatless) => seatless.plan(&self.state, request, busy),
            Tier::None => {
                let mut seatless = Seatless::new();
                let pause = seatless.plan(&self.state, request, busy);
                self.tier = Tier::Seatless(seatless);
                pause
            }
        }
    }
}

impl waiter::Waiter for Waiter {
    fn ask(&mut self, request: &Acquire<'_>) -> Result<Answer> {
        let seat = matches!(self.tier, Tier::Seatless(_))
            .then(|| self.seat(request))
            .flatten();
        let state = &mut self.state;
        let reply = match mem::replace(&mut self.tier, Tier::None) {
            Tier::None if request.joins => state.send(request, Role::Join)?,
            Tier::None if state.store.poll_every.is_some() => state.send(request, Role::Poll)?,
            Tier::None => state.send(request, Role::Wait)?,
            Tier::Seatless(mut seatless) => {
                let role = if seat.is_some() {
                    Role::Wait
                } else {
                    seatless.next_role(state, request)
                };
                self.tier = Tier::Seatless(seatless);
                state.send(request, role)?
            }
            Tier::Parked(mut blocked) => {
                if let Some(pause) = blocked.remaining_sleep(state, request) {
                    self.tier = Tier::Parked(blocked);
                    return Ok(Answer::Busy(pause));
                }
                let (reply, still_blocked) = blocked.ask(state, request)?;
                self.tier = still_blocked.map(Box::new).map_or(Tier::None, Tier::Parked);
                reply
            }
        };
        Ok(match reply {
            Reply::Granted(grant) => Answer::Granted(grant),
            Reply::Busy(_) if !request.will_wait() => Answer::Busy(Duration::ZERO),
            Reply::Busy(busy) => Answer::Busy(self.settle(request, busy, seat)),
            Reply::Gone => Answer::Gone,
        })
    }

    fn leave(&mut self, claim: &Claim, deadline: Instant) -> Result<()> {
        match mem::replace(&mut self.tier, Tier::None) {
            Tier::Parked(blocked) => blocked.leave(&mut self.state, claim, deadline),
            _ => self.state.bury(claim, deadline),
        }
    }

    fn listener(&mut self) -> Option<&mut dyn Listener> {
        match &mut self.tier {
            Tier::Parked(blocked) => Some(&mut **blocked),
            _ => None,
        }
    }
}
