//! A waiter with no connection of its own. The watcher wakes it when its lock looks free or changes
//! hands. With `poll_every`, or if there is no watcher, it polls.
//!
//! A lock that is handed from one holder to the next never looks free. So the waiter also queues at
//! the server: it keeps a ticket for a shared lock, or the overdue mark for a mutex. That costs a script
//! every 750 ms, so in a crowd a waiter queues only once it has seen the lock go to someone else.

use std::time::Duration;

use super::calls::{Busy, Role};
use super::wait_state::WaitState;
use super::{looks, pauses};
use crate::Mode;
use crate::backend::Acquire;
use crate::net::{Seat, Servers, Watch};
use crate::rt::backoff::jitter;
use crate::rt::times::{CHECK_INTERVAL, PROVISIONAL_LEASE};
use crate::wire::{Claim, values};

/// A waiter on a mutex asks for the lock to be kept for it once it has waited this long.
const OVERDUE_AFTER: Duration = Duration::from_millis(250);

/// Added to the time for which the lock is kept, for the waiter's round trip and scheduling.
const SLACK: Duration = Duration::from_millis(100);

/// The shortest pause of a poller that has been passed over, unless its own interval is shorter.
const SHORTEST_POLL: Duration = Duration::from_millis(10);

/// A waiter that does not queue asks this often whatever the watcher says, in case it watches a stale server.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);

pub(super) struct Seatless {
    /// The watch, and whether it is the one for a waiter that has a ticket.
    watch: Option<(Watch, bool)>,
    last_role: Role,
}

impl Seatless {
    pub(super) fn new() -> Self {
        Self {
            watch: None,
            last_role: Role::Wait,
        }
    }

    fn watch(&self) -> Option<&Watch> {
        self.watch.as_ref().map(|(watch, _)| watch)
    }

    /// The watch, unless the key has moved to another server.
    fn current_watch(&self, servers: &Servers, claim: &Claim) -> Option<&Watch> {
        self.watch()
            .filter(|watch| watch.server_id() == servers.server_id(claim.key()))
    }

    pub(super) fn take_seat(&self, servers: &Servers, claim: &Claim) -> Option<Seat> {
        self.current_watch(servers, claim)?.take_seat()
    }

    pub(super) fn next_role(&mut self, state: &WaitState, request: &Acquire<'_>) -> Role {
        self.last_role = match (self.queues_at_server(state, request), request.claim.mode) {
            (true, Mode::Mutex) if request.since.elapsed() >= OVERDUE_AFTER => {
                let away = self
                    .watch()
                    .map_or_else(|| poll_interval(state, request), Watch::latency);
                let back_within = (away.max(pauses::FOREIGN_CHECK) + SLACK).min(PROVISIONAL_LEASE);
                Role::Overdue { back_within }
            }
            (true, _) | (false, Mode::Mutex) => Role::Poll,
            // Any other role would take a ticket.
            (false, _) => Role::Try,
        };
        self.last_role
    }

    /// After a busy reply: arranges to be woken, and says how long to sleep at most.
    pub(super) fn plan(
        &mut self,
        state: &WaitState,
        request: &Acquire<'_>,
        busy: Busy,
    ) -> Duration {
        let (claim, servers) = (request.claim, &state.store.servers);
        let is_mutex = claim.mode == Mode::Mutex;
        let has_ticket = !is_mutex && self.queues_at_server(state, request);
        let is_watched = self.current_watch(servers, claim).is_some()
            && matches!(self.watch, Some((_, for_ticket)) if for_ticket == has_ticket);
        if let Some(waker) = request
            .waker
            .filter(|_| !is_watched && state.store.poll_every.is_none())
        {
            let watch = servers.watch(looks::for_seatless(request, waker, has_ticket));
            self.watch = watch.map(|watch| (watch, has_ticket));
        }
        let Some(watch) = self.watch() else {
            return poll_interval(state, request);
        };
        // Redisson's waiters are told of a release, and would always beat a look and then a script.
        let must_race = busy.foreign && values::races_foreigners(claim);
        let is_sparing = pauses::is_crowded(Some(watch)) || !must_race;
        let check = pauses::until_check(request, busy, is_sparing);
        match (self.queues_at_server(state, request), self.last_role) {
            (true, Role::Overdue { .. }) => check,
            (true, _) if is_mutex => {
                check.min(OVERDUE_AFTER.saturating_sub(request.since.elapsed()))
            }
            (true, Role::Try) => Duration::ZERO,
            (true, _) => check,
            // It has a ticket for now, and must soon change to the other kind of watch.
            (false, _) if has_ticket || must_race => check,
            (false, _) => pauses::or_until_free(LONGEST_SLEEP, busy),
        }
    }

    fn queues_at_server(&self, state: &WaitState, request: &Acquire<'_>) -> bool {
        let is_cheap = match state.store.poll_every {
            // The lock would stand idle until a slow poller came for it.
            Some(_) => request.claim.mode != Mode::Mutex,
            None => !pauses::is_crowded(self.watch()),
        };
        is_cheap || state.passed_over.is_some()
    }
}

/// The lock is kept for a poller that has been passed over, and others wait while it is away. So its
/// pause shrinks to a quarter of the time for which it has seen the present holder.
fn poll_interval(state: &WaitState, request: &Acquire<'_>) -> Duration {
    let interval = state
        .store
        .poll_every
        .unwrap_or_else(|| jitter(pauses::FOREIGN_CHECK));
    match state.passed_over {
        Some(when) => interval.min((when.elapsed() / 4).clamp(SHORTEST_POLL, CHECK_INTERVAL)),
        None if request.claim.mode == Mode::Mutex => interval,
        // A ticket lapses unless it is refreshed.
        None => interval.min(CHECK_INTERVAL),
    }
}
