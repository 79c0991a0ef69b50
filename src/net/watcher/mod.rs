//! One thread for each server that looks at keys on behalf of any number of waiters and holders.
//!
//! A *look* is a few cheap commands about one key. Where the server has `CLIENT TRACKING`, it sends a
//! *notice* when a key changes, and the watcher looks again then. Otherwise the watcher looks at the
//! waiters' keys in turn. All looks share one budget, so more keys cost latency and not load.
//!
//! What the watcher sees is only a hint. Scripts decide who has a lock.

mod agenda;
mod tracker;

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use redis::Value;

use self::agenda::{Agenda, Batch};
use self::tracker::Tracker;
use super::abilities::Ability;
use super::dial::Dials;
use super::parked::Seat;
use super::pipeline::Pipeline;
use super::pool::PooledLink;
use super::request::{Request, Via};
use super::server::Server;
use crate::rt::backoff::Backoff;
use crate::rt::executor::Lane;
use crate::rt::{Runtime, threads};

/// With nothing to watch, the thread and its connection are kept for this long.
const LINGER: Duration = Duration::from_secs(10);

/// The pauses after tracking connections fail. They start afresh once one has lasted the longest pause.
const RETRIES: Backoff = Backoff::new(Duration::from_millis(100), LONGEST_PAUSE);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Reads the replies to a look, error replies included.
pub(crate) type Judge = Box<dyn FnMut(&[Value]) -> Verdict + Send>;

/// What to look at, and whom to tell.
pub(crate) struct Look {
    pub(crate) key: Arc<str>,
    /// At least one must read `key`, as that makes the server send a notice of its next change.
    pub(crate) requests: Arc<[Request<'static>]>,
    pub(crate) judge: Judge,
    pub(crate) waker: Waker,
    /// The pause between looks at a key whose notices keep coming.
    pub(crate) hot_pause: Duration,
    /// Set for a waiter with no connection, whose key is looked at even without notices. Any other look
    /// is made only where there are notices.
    pub(crate) seatless: Option<SeatRank>,
}

/// Whether a waiter is in line for a [`Seat`]. The least is the next to get one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SeatRank {
    InLineSince(Instant),
    NotInLine,
}

impl Look {
    pub(crate) const USUAL_PAUSE: Duration = Duration::from_millis(50);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Nothing,
    Wake,
    /// Look again after this long, even if no notice comes.
    Again(Duration),
    /// Look no more.
    Stop,
    /// The same, and the look has changed something on the server, which [`Watch::end`] must report.
    Acted,
}

/// A look that is repeated until this is dropped.
pub(crate) struct Watch {
    server: Arc<Server>,
    id: u64,
}

pub(super) struct Watcher {
    state: Mutex<State>,
    changed: Condvar,
    dials: Dials,
    runtime: Arc<Runtime>,
    /// Where its tracking connection is read.
    lane: Lane,
}

struct State {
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

impl Watch {
    pub(super) fn begin(server: Arc<Server>, look: Look) -> Option<Self> {
        let mut state = server.watcher.state.lock();
        if state.thread == Thread::None {
            let (watcher, server) = (Arc::clone(&server.watcher), Arc::downgrade(&server));
            threads::spawn("leasehold-watch", move || watcher.run(&server)).ok()?;
            state.thread = Thread::Running;
        }
        let id = state.agenda.add(look, Instant::now());
        drop(state);
        server.watcher.changed.notify_one();
        Some(Self { server, id })
    }

    fn agenda<T>(&self, action: impl FnOnce(&mut Agenda) -> T) -> T {
        action(&mut self.server.watcher.state.lock().agenda)
    }

    pub(crate) fn server_id(&self) -> u64 {
        self.server.id
    }

    /// Whether the server is sending notices.
    pub(crate) fn has_notices(&self) -> bool {
        self.agenda(|agenda| agenda.has_notices())
    }

    /// How many of the server's waiters have no connection.
    pub(crate) fn seatless(&self) -> usize {
        self.agenda(|agenda| agenda.seatless())
    }

    /// How long a change of a waiter's key can now go unseen.
    pub(crate) fn latency(&self) -> Duration {
        self.agenda(|agenda| agenda.latency())
    }

    /// The connection that has come free for this waiter, if one has.
    pub(crate) fn take_seat(&self) -> Option<Seat> {
        let link = self.agenda(|agenda| agenda.take_link(self.id))?;
        Some(Seat::new(Arc::clone(&self.server), link))
    }

    /// Stops looking, and says whether a look has acted on the server or may yet do so.
    pub(crate) fn end(self) -> bool {
        self.agenda(|agenda| agenda.stop(self.id))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(link) = self.agenda(|agenda| agenda.remove(self.id)) {
            self.server.watcher.offer(link);
        }
    }
}

#[cfg(feature = "cli")]
impl Server {
    /// Finds out now whether the server can track keys. Its abilities then have the answer.
    pub(crate) fn try_tracking(&self) {
        Tracker::open(self, &self.watcher.dials);
    }
}

impl Watcher {
    pub(super) fn new(server: u64, runtime: &Arc<Runtime>) -> Arc<Self> {
        let retry_at = Instant::now();
        Arc::new(Self {
            state: Mutex::new(State {
                agenda: Agenda::new(retry_at),
                thread: Thread::None,
                tracking: Tracking::Off { retry_at },
                retries: RETRIES,
            }),
            changed: Condvar::new(),
            dials: Dials::for_links(1),
            runtime: Arc::clone(runtime),
            lane: Lane::Notices(server),
        })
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

    fn run(self: Arc<Self>, server: &Weak<Server>) {
        while let Some((batch, tracker)) = self.next_batch(server) {
            let Some(server) = server.upgrade() else {
                continue;
            };
            let requests: Vec<_> = batch.iter().flat_map(|(_, it)| it.iter()).collect();
            let deadline = Instant::now() + server.connections.pooling.timeout;
            let replies = match &tracker {
                Some(tracker) => {
                    // An acquire that must be held back gives way to a command that does nothing.
                    let idle = Request::plain(redis::cmd("HELLO"));
                    let admitted = |it: &&'_ Request| server.connections.admits(it);
                    let sent = Vec::from_iter(
                        requests
                            .iter()
                            .map(|it| if admitted(it) { *it } else { &idle }),
                    );
                    tracker.exchange(&sent, deadline)
                }
                None => (server
                    .submit(&Pipeline::new(Via::Pool, &requests, deadline))
                    .ok())
                .map(|replies| replies.into_iter().map(|it| it.value).collect()),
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

    /// Sleeps until looks are due. `None` ends the thread.
    fn next_batch(
        self: &Arc<Self>,
        server: &Weak<Server>,
    ) -> Option<(Batch, Option<Arc<Tracker>>)> {
        let (mut state, mut last_needed) = (self.state.lock(), Instant::now());
        loop {
            let now = Instant::now();
            if !state.agenda.is_empty() {
                last_needed = now;
                self.start_tracking(&mut state, server);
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
    fn start_tracking(self: &Arc<Self>, state: &mut State, server: &Weak<Server>) {
        if matches!(state.tracking, Tracking::Off { retry_at } if retry_at <= Instant::now()) {
            let (watcher, server) = (Arc::clone(self), Weak::clone(server));
            match (self.runtime.executor).try_spawn([(self.lane, move || watcher.track(&server))]) {
                Ok(()) => state.tracking = Tracking::Opening,
                Err(_) => state.pause_tracking(None),
            }
        }
    }

    fn track(&self, server: &Weak<Server>) {
        let Some((opened, next_try)) = server.upgrade().map(|server| {
            let opened = Tracker::open(&server, &self.dials);
            (opened, server.abilities().next_try(Ability::Tracking))
        }) else {
            return;
        };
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
    fn give_up(&self, state: &mut State, tracker: &Arc<Tracker>) {
        tracker.close();
        if state.is_using(tracker) {
            state.pause_tracking(None);
            state.agenda.set_notices(false, Instant::now());
            self.changed.notify_one();
        }
    }
}

impl State {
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
