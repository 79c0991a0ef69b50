//! A parked waiter, which blocks on a connection of its own until a release passes it the baton.
//!
//! It sends BLPOP and its next acquire in one pipeline, so the server runs the acquire the moment a
//! release wakes it. A holder can also vanish with no signal. So the waiter checks on another
//! connection, so that its BLPOP stays in order, and has the watcher check for it when the key changes.

use std::task::Waker;
use std::time::{Duration, Instant};

use super::calls::{self, Busy, Reply, Role};
use super::wait_state::WaitState;
use super::{copies, looks, pauses};
use crate::backend::waiter::Listener;
use crate::backend::{Acquire, Grant};
use crate::net::{self, Parked, Seat, Watch};
use crate::rt::backoff::jitter;
use crate::rt::times::GRACE;
use crate::rt::wakers;
use crate::wire::{Claim, values};
use crate::{Error, Result};

/// On a contended lock, most waits end by baton before this, and so cost the watcher nothing.
const WATCH_AFTER: Duration = Duration::from_millis(100);

/// A waiter whose pipeline the server has yet to answer.
pub(super) struct ParkedWaiter {
    parked: Parked,
    /// Set once its replies are in, or its connection has broken.
    outcome: Option<Result<()>>,
    busy: Busy,
    check_at: Instant,
    watch: Option<Watch>,
}

impl Listener for ParkedWaiter {
    fn listen(&mut self, until: Instant) {
        self.outcome = self
            .parked
            .poll(until)
            .map(|done| done.then_some(()))
            .transpose();
    }

    fn interrupter(&self) -> Waker {
        let socket = self.parked.socket();
        wakers::calling(move || socket.hang_up())
    }
}

impl ParkedWaiter {
    pub(super) fn begin(
        state: &WaitState,
        seat: Seat,
        request: &Acquire<'_>,
        busy: Busy,
    ) -> Option<Self> {
        let acquire = calls::acquire(request, Role::Woken);
        let acquire = copies::protected(&state.store.servers, &request.claim.name, acquire);
        let pipeline = [&calls::block(request.claim), &acquire];
        let count = if values::races_foreigners(request.claim) {
            1
        } else {
            2
        };
        Some(Self {
            parked: Parked::begin(seat, &pipeline[..count], request.deadline)?,
            outcome: None,
            busy,
            check_at: Instant::now(),
            watch: None,
        })
    }

    /// After a busy reply: says how long to sleep. Only a lock that is not changing hands is watched.
    pub(super) fn plan(
        &mut self,
        state: &mut WaitState,
        request: &Acquire<'_>,
        busy: Busy,
        is_same_holder: bool,
    ) -> Duration {
        self.busy = busy;
        if !is_same_holder {
            self.end_watch(state);
        }
        if is_same_holder || busy.foreign || busy.is_first {
            self.begin_watch(state, request);
        }
        let watch = self.watch.as_ref();
        let is_sparing =
            pauses::is_crowded(watch) || (busy.foreign && watch.is_some_and(Watch::has_notices));
        let pause = pauses::until_check(request, busy, is_sparing);
        self.check_at = Instant::now() + pause;
        match watch {
            None if self.parked.sent.elapsed() < WATCH_AFTER => pause.min(WATCH_AFTER),
            _ => pause,
        }
    }

    /// If there is nothing to ask the server yet, says how much longer to sleep.
    pub(super) fn remaining_sleep(
        &mut self,
        state: &WaitState,
        request: &Acquire<'_>,
    ) -> Option<Duration> {
        match self.outcome {
            Some(Ok(())) => None,
            // The caller is about to leave.
            _ if request.waker.is_none() => Some(Duration::ZERO),
            Some(Err(_)) => None,
            None => {
                let pause = self.check_at.checked_duration_since(Instant::now())?;
                let until_watch = WATCH_AFTER.saturating_sub(self.parked.sent.elapsed());
                if self.watch.is_none() && !until_watch.is_zero() {
                    return Some(pause.min(until_watch));
                }
                self.begin_watch(state, request);
                Some(pause)
            }
        }
    }

    /// Acts on the pipeline's outcome, or else checks. Gives itself back if it is still blocked.
    pub(super) fn ask(
        mut self,
        state: &mut WaitState,
        request: &Acquire<'_>,
    ) -> Result<(Reply, Option<Self>)> {
        let key = request.claim.key();
        let reply = match self.outcome.take() {
            Some(Ok(())) => self.woken(state, request)?,
            Some(Err(why)) => self.rejoin(state, request, why)?,
            None => match state.send(request, looks::check_role(request.claim))? {
                Reply::Granted(grant) => Reply::Granted(self.reconcile(state, request, grant)),
                Reply::Busy(_)
                    if request.will_wait()
                        && state.store.servers.server_id(key) != self.parked.server_id() =>
                {
                    self.rejoin(
                        state,
                        request,
                        Error::unavailable("the key has a new server"),
                    )?
                }
                reply => return Ok((reply, Some(self))),
            },
        };
        Ok((reply, None))
    }

    pub(super) fn leave(
        mut self,
        state: &mut WaitState,
        claim: &Claim,
        deadline: Instant,
    ) -> Result<()> {
        self.end_watch(state);
        // Burying the claim unblocks the pipeline and refuses its acquire, whichever of the two
        // reaches the server first. Reading the replies only saves the connection.
        state.bury(claim, deadline)?;
        if let Ok(true) = self.parked.poll(deadline) {
            self.finish(state, claim, deadline);
        }
        // That acquire has used up the tombstone, and another copy may need one.
        if state.in_doubt {
            state.bury(claim, deadline)?;
        }
        Ok(())
    }

    fn begin_watch(&mut self, state: &WaitState, request: &Acquire<'_>) {
        if self.watch.is_none() {
            self.watch = (state.store.servers).watch(looks::for_parked(
                &state.store.servers,
                request,
                self.busy,
            ));
        }
    }

    /// The watcher's checks are acquires for this claim, so they can take the lock, or take it again.
    fn end_watch(&mut self, state: &mut WaitState) {
        state.in_doubt |= self.watch.take().is_some_and(Watch::end);
    }

    /// Gives the replies to BLPOP and to the acquire.
    fn finish(
        mut self,
        state: &mut WaitState,
        claim: &Claim,
        deadline: Instant,
    ) -> [Option<net::Reply>; 2] {
        self.end_watch(state);
        let server = self.parked.server();
        let mut replies = self.parked.finish().into_iter().map(Result::ok);
        let (popped, acquired) = (replies.next().flatten(), replies.next().flatten());
        let mut acquired = acquired.map(|it| state.store.servers.vouch(&server, it, deadline));
        if let Some(reply) = &mut acquired {
            state
                .store
                .wake_unwoken(&claim.name, &mut reply.value, deadline);
        }
        [popped, acquired]
    }

    fn woken(self, state: &mut WaitState, request: &Acquire<'_>) -> Result<Reply> {
        let sent = self.parked.sent;
        let [popped, acquired] = self.finish(state, request.claim, request.deadline);
        if popped.is_none() {
            state.park_after = Instant::now() + jitter(pauses::FOREIGN_CHECK);
        }
        let Some(reply) = acquired else {
            // The acquire was not in the pipeline, or met NOSCRIPT or a redirect.
            return state.send(
                request,
                if popped.is_some() {
                    Role::Woken
                } else {
                    Role::Wait
                },
            );
        };
        match (state.store).interpret(request, Role::Woken, (&reply, sent), state.in_doubt)? {
            // This grant may have lapsed or been removed, and the claim been let in again by another
            // request. A new acquire gives a token and a lease that belong together (invariant 3).
            Reply::Granted(_)
                if state.in_doubt || sent.elapsed() > calls::useful_for(request.ttl) =>
            {
                state.send(request, Role::Wait)
            }
            reply => Ok(reply),
        }
    }

    /// Starts again after losing the parked connection, whose acquire may or may not have run.
    fn rejoin(mut self, state: &mut WaitState, request: &Acquire<'_>, why: Error) -> Result<Reply> {
        let name = request.claim.name.as_str();
        let message = format_args!("lock {name:?}: a waiter lost its place: {why}");
        state
            .store
            .servers
            .runtime
            .reporter
            .log(log::Level::Debug, message);
        self.end_watch(state);
        self.parked.broke(why);
        state.in_doubt = true;
        state.send(request, Role::Wait)
    }

    /// A check won the lock and woke our own pipeline, whose acquire then took a token as well. The
    /// greater of the two belongs to the key as it is now.
    fn reconcile(
        mut self,
        state: &mut WaitState,
        request: &Acquire<'_>,
        mut grant: Grant,
    ) -> Grant {
        let (deadline, sent) = (
            request.deadline.min(Instant::now() + GRACE),
            self.parked.sent,
        );
        if !matches!(self.parked.poll(deadline), Ok(true)) {
            state.in_doubt = true;
        } else if let [_, Some(reply)] = self.finish(state, request.claim, deadline)
            && let Ok(Reply::Granted(woken)) =
                (state.store).interpret(request, Role::Woken, (&reply, sent), true)
            && woken.token > grant.token
        {
            (grant.token, grant.token_is_clock) = (woken.token, woken.token_is_clock);
        }
        grant.in_doubt = state.in_doubt;
        grant
    }
}
