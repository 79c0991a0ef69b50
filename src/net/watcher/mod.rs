//! One thread for each server that looks at keys on behalf of any number of waiters and holders.
//!
//! A *look* is a few cheap commands about one key. Where the server has `CLIENT TRACKING`, it sends a
//! *notice* when a key changes, and the watcher looks again then. Otherwise the watcher looks at the
//! waiters' keys in turn. All looks share one budget, so more keys cost latency and not load.
//!
//! What the watcher sees is only a hint. Scripts decide who has a lock.

pub(super) mod agenda;
pub(super) mod look;
mod tracker;

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use redis::Value;

use self::agenda::{Agenda, Batch};
use self::look::Look;
use self::tracker::Tracker;
use super::abilities::Ability;
use super::connections::Connections;
use super::dial::Dials;
use super::exchange::exchange;
use super::pipeline::Pipeline;
use super::pool::PooledLink;
use super::request::{Request, Via};
use crate::rt::backoff::Backoff;
use crate::rt::executor::Lane;
use crate::rt::threads;

/// With nothing to watch, the thread and its connection are kept for this long.
const LINGER: Duration = Duration::from_secs(10);

/// The pauses after tracking connections fail. They start afresh once one has lasted the longest pause.
const RETRIES: Backoff = Backoff::new(Duration::from_millis(100), LONGEST_PAUSE);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Watcher {
    state: Mutex<Watching>,
    changed: Condvar,
    dials: Dials,
    server: Arc<Connections>,
    /// Where its tracking connection is read.
    lane: Lane,
}

struct Watching {
    agenda: Agenda,
    thread: Thread,
    tracking: Tracking,
    retries: Backoff,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Thread {
    None,
    Running,
    /// The server is no longer used, so the thread must end.
    Closed,
}

enum Tracking {
    Off { retry_at: Instant },
    Opening,
    On(Arc<Tracker>),
}

impl Watcher {
    pub(super) fn new(id: u64, server: &Arc<Connections>) -> Arc<Self> {
        let retry_at = Instant::now();
        Arc::new(Self {
            state: Mutex::new(Watching {
                agenda: Agenda::new(retry_at),
                thread: Thread::None,
                tracking: Tracking::Off { retry_at },
                retries: RETRIES,
            }),
            changed: Condvar::new(),
            dials: Dials::for_links(1),
            server: Arc::clone(server),
            lane: Lane::Notices(id),
        })
    }

    /// Gives the look's id in the agenda, or `None` if the watcher's thread cannot start.
    pub(super) fn add(self: &Arc<Self>, look: Look) -> Option<u64> {
        let mut state = self.state.lock();
        if state.thread == Thread::None {
            let watcher = Arc::clone(self);
            threads::spawn("leasehold-watch", move || watcher.run()).ok()?;
            state.thread = Thread::Running;
        }
        let id = state.agenda.add(look, Instant::now());
        drop(state);
        self.changed.notify_one();
        Some(id)
    }

    pub(super) fn agenda<T>(&self, action: impl FnOnce(&mut Agenda) -> T) -> T {
        action(&mut self.state.lock().agenda)
    }

    #[cfg(feature = "cli")]
    pub(super) fn try_tracking(&self) {
        Tracker::open(&self.server, &self.dials);
    }

    pub(super) fn close(&self) {
        self.state.lock().thread = Thread::Closed;
        self.changed.notify_one();
    }

    /// Gives a connection for blocking to the longest waiter that has none, or else back to its pool.
    pub(super) fn offer(&self, link: PooledLink) {
        let waker = self.state.lock().agenda.offer(link);
        waker.into_iter().for_each(Waker::wake);
    }

    fn run(self: Arc<Self>) {
        while let Some((batch, tracker)) = self.next_batch() {
            let requests: Vec<_> = batch.iter().flat_map(|(_, it)| it.iter()).collect();
            let deadline = Instant::now() + self.server.pooling.timeout;
            let replies = match &tracker {
                Some(tracker) => {
                    // An acquire that must be held back gives way to a command that does nothing.
                    let idle = Request::plain(redis::cmd("HELLO"));
                    let admitted = |it: &&'_ Request| self.server.admits(it);
                    let sent = Vec::from_iter(
                        requests
                            .iter()
                            .map(|it| if admitted(it) { *it } else { &idle }),
                    );
                    tracker.exchange(&sent, deadline)
                }
                None => self.send_pooled(&Pipeline::new(Via::Pool, &requests, deadline)),
            };
            let mut state = self.state.lock();
            let wakers = match (replies, tracker) {
                (Some(replies), _) => state.agenda.answer(&batch, &replies, Instant::now()),
                (None, Some(tracker)) => {
                    self.give_up(&mut state, &tracker);
                    Vec::new()
                }
                // Each waiter must meet the outage for itself, to count its `outage_timeout`.
                (None, None) => state.agenda.seatless_wakers(),
            };
            drop(state);
            wakers.into_iter().for_each(Waker::wake);
        }
    }

    fn send_pooled(&self, pipeline: &Pipeline<'_>) -> Option<Vec<Value>> {
        let mut link = self.server.check_out(pipeline.deadline).ok()?;
        let replies = exchange(&self.server, &mut link, pipeline).ok()?;
        Some(replies.into_iter().map(|it| it.value).collect())
    }

    /// Sleeps until looks are due. `None` ends the thread.
    fn next_batch(self: &Arc<Self>) -> Option<(Batch, Option<Arc<Tracker>>)> {
        let (mut state, mut last_needed) = (self.state.lock(), Instant::now());
        loop {
            let now = Instant::now();
            if !state.agenda.is_empty() {
                last_needed = now;
                self.start_tracking(&mut state);
            }
            let (tracker, retry_at) = match &state.tracking {
                Tracking::On(tracker) => (Some(Arc::clone(tracker)), None),
                Tracking::Off { retry_at } => (None, Some(*retry_at).filter(|at| *at > now)),
                Tracking::Opening => (None, None),
            };
            if state.thread == Thread::Closed || now >= last_needed + LINGER {
                tracker.inspect(|tracker| self.give_up(&mut state, tracker));
                if state.thread == Thread::Running {
                    state.thread = Thread::None;
                }
                return None;
            }
            let batch = state.agenda.take_due(now);
            if !batch.is_empty() {
                return Some((batch, tracker));
            }
            let times = retry_at.into_iter().chain(state.agenda.next_due());
            drop(tracker);
            (self.changed).wait_until(&mut state, times.fold(last_needed + LINGER, Instant::min));
        }
    }

    /// Connecting can take long, so it is done by the thread that then reads the connection.
    fn start_tracking(self: &Arc<Self>, state: &mut Watching) {
        if matches!(state.tracking, Tracking::Off { retry_at } if retry_at <= Instant::now()) {
            let (watcher, executor) = (Arc::clone(self), &self.server.pooling.runtime.executor);
            match executor.try_spawn([(self.lane, move || watcher.track())]) {
                Ok(()) => state.tracking = Tracking::Opening,
                Err(_) => state.pause_tracking(None),
            }
        }
    }

    fn track(&self) {
        let opened = Tracker::open(&self.server, &self.dials);
        let next_try = self.server.peer.abilities.next_try(Ability::Tracking);
        let mut state = self.state.lock();
        let Some((tracker, replies)) = opened.filter(|_| state.thread == Thread::Running) else {
            state.pause_tracking(next_try);
            self.changed.notify_one();
            return;
        };
        state.tracking = Tracking::On(Arc::clone(&tracker));
        state.agenda.set_notices(true, Instant::now());
        self.changed.notify_one();
        let since = Instant::now();
        MutexGuard::unlocked(&mut state, || {
            tracker.read(replies, |key| {
                if self.state.lock().agenda.notice(key, Instant::now()) {
                    self.changed.notify_one();
                }
            });
        });
        let was_idle = state.is_using(&tracker) && state.agenda.hung_up(Instant::now());
        if was_idle || since.elapsed() >= LONGEST_PAUSE {
            state.retries = RETRIES;
        }
        self.give_up(&mut state, &tracker);
    }

    /// Closes a tracking connection. Notices may have been lost, so every key gets a new look.
    fn give_up(&self, state: &mut Watching, tracker: &Arc<Tracker>) {
        tracker.close();
        if state.is_using(tracker) {
            state.pause_tracking(None);
            state.agenda.set_notices(false, Instant::now());
            self.changed.notify_one();
        }
    }
}

impl Watching {
    fn is_using(&self, tracker: &Arc<Tracker>) -> bool {
        matches!(&self.tracking, Tracking::On(present) if Arc::ptr_eq(present, tracker))
    }

    /// `next_try` is when a server that has refused tracking may be asked again.
    fn pause_tracking(&mut self, next_try: Option<Instant>) {
        let retry_at = Instant::now() + self.retries.pause();
        self.tracking = Tracking::Off {
            retry_at: next_try.map_or(retry_at, |next_try| next_try.max(retry_at)),
        };
    }
}
