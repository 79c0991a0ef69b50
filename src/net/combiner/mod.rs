//! Sharing a pipeline among the threads that have requests for one server.
//!
//! A *sender* is a thread that is using a pooled connection for such requests. While there is room
//! for another sender, a thread simply sends its own request. Otherwise it queues. A sender that is
//! done picks one queued thread to be the next, and that thread sends all that had queued.
//!
//! Few senders make long pipelines, which save both sides most of their system calls. A far server
//! gets more senders, so that a request does not queue for long. If the senders stall, more are added.
//!
//! The thread that is picked has the latest deadline in its pipeline, so it never gives up before the
//! others do. Each of them stops waiting at its own deadline.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::connections::Connections;
use super::exchange::exchange;
use super::pipeline::Pipeline;
use super::posted::{NAP, Unread};
use super::receipt::Receipt;
use super::reply::Reply;
use super::request::{Request, Via};
use crate::rt::executor::Lane;
use crate::rt::promise::{Promise, Woken};
use crate::rt::times::WIDEST_SPREAD;
use crate::{Error, Result};

/// How many senders a near server gets.
const FEWEST_SENDERS: u32 = 3;

/// A server gets one more sender for each this much of its round trip.
const SENDER_SPACING: Duration = Duration::from_micros(250);

/// When a request has queued for this long, the senders' connections may be dead.
const STALLED_AFTER: Duration = Duration::from_millis(20);

/// A server answers this many scripts within a few milliseconds.
const LONGEST_PIPELINE: usize = 256;

pub(super) struct Combiner {
    server: Arc<Connections>,
    state: Mutex<Senders>,
    unread: Unread,
    /// Where the replies to posted requests are read.
    lane: Lane,
    /// A job that reads them has been spawned, and has yet to begin.
    is_reader_due: AtomicBool,
}

#[derive(Default)]
struct Senders {
    senders: u32,
    /// The least time that a pipeline has taken.
    round_trip: Option<Duration>,
    /// It is empty unless there is a sender to pass it on.
    queue: VecDeque<Queued>,
}

struct Queued {
    request: Request<'static>,
    origin: Origin,
    since: Instant,
}

enum Origin {
    Caller(Slot),
    /// Nobody waits for its reply.
    Posted(Receipt),
}

/// Where a queued thread sleeps.
#[derive(Clone)]
struct Slot {
    deadline: Instant,
    call: Promise<Call>,
}

enum Call {
    /// Be the next sender, of these requests and then your own.
    Send(Vec<Queued>),
    Answered(Result<Reply>),
}

impl Queued {
    fn slot(&self) -> Option<&Slot> {
        match &self.origin {
            Origin::Caller(slot) => Some(slot),
            Origin::Posted(_) => None,
        }
    }

    fn answer(self, outcome: Result<Reply>) {
        match self.origin {
            Origin::Caller(slot) => slot.call.settle(Call::Answered(outcome)),
            // A receipt cannot tell that its request was sent twice.
            Origin::Posted(receipt) => {
                receipt.settle(outcome.and_then(|reply| match reply.in_doubt {
                    true => Err(Error::unavailable("its connection failed before the reply")),
                    false => Ok(reply.value),
                }))
            }
        }
    }
}

impl Senders {
    /// Counts one more sender, if there is room and nothing has queued.
    fn add_sender(&mut self, pool_size: u32) -> bool {
        let most = self.round_trip.map_or(pool_size, |time| {
            FEWEST_SENDERS.saturating_add(time.div_duration_f32(SENDER_SPACING) as u32)
        });
        let has_room = self.senders < most.min(pool_size) && self.queue.is_empty();
        self.senders += u32::from(has_room);
        has_room
    }

    fn enqueue(&mut self, request: Request<'static>, origin: Origin) {
        let since = Instant::now();
        self.queue.push_back(Queued {
            request,
            origin,
            since,
        });
    }

    /// Takes the oldest requests that can share a pipeline.
    fn take_pipeline(&mut self) -> Vec<Queued> {
        let mut span: Option<(Instant, Instant)> = None;
        let fits = |queued: &&Queued| {
            queued.slot().is_none_or(|slot| {
                let (first, last) = span.get_or_insert((slot.deadline, slot.deadline));
                (*first, *last) = (slot.deadline.min(*first), slot.deadline.max(*last));
                *last - *first <= WIDEST_SPREAD
            })
        };
        let count = (self.queue.iter().take(LONGEST_PIPELINE).take_while(fits)).count();
        self.queue.drain(..count).collect()
    }
}

impl Combiner {
    pub(super) fn new(id: u64, server: &Arc<Connections>) -> Arc<Self> {
        Arc::new(Self {
            server: Arc::clone(server),
            state: Mutex::default(),
            unread: Unread::default(),
            lane: Lane::Replies(id),
            is_reader_due: AtomicBool::new(false),
        })
    }

    /// Sends a request that [can share](Request::can_share) a pipeline, and gives its reply, which
    /// may be an error reply.
    pub(super) fn send(self: &Arc<Self>, request: &Request, deadline: Instant) -> Result<Reply> {
        let mut state = self.state.lock();
        if state.add_sender(self.server.pooling.pool_size) {
            drop(state);
            return self.send_with(Vec::new(), request, deadline);
        }
        let call = Promise::new();
        let slot = Slot {
            deadline,
            call: call.clone(),
        };
        state.enqueue(request.to_owned(), Origin::Caller(slot));
        drop(state);
        let stalled = deadline.min(Instant::now() + STALLED_AFTER);
        if !call.wait(stalled).is_settled() {
            self.relieve_senders(deadline);
            call.wait(deadline);
        }
        match call.take().map_or_else(|| self.withdraw(&call), Ok)? {
            Call::Send(others) => self.send_with(others, request, deadline),
            Call::Answered(outcome) => outcome,
        }
    }

    /// Sends a request that can share a pipeline, and leaves its reply to `receipt`.
    pub(super) fn post(self: &Arc<Self>, request: Request<'static>, receipt: Receipt) {
        let mut state = self.state.lock();
        if state.add_sender(self.server.pooling.pool_size) {
            drop(state);
            let deadline = Instant::now() + self.server.pooling.timeout;
            self.write_posted(vec![(request, receipt)], deadline);
            return self.stop_sending(None, deadline);
        }
        state.enqueue(request, Origin::Posted(receipt));
        drop(state);
        self.wake_reader();
    }

    /// Adds a sender if the present ones have stalled. Says whether anything was queued.
    fn relieve_senders(self: &Arc<Self>, deadline: Instant) -> bool {
        let mut state = self.state.lock();
        let Some(oldest) = state.queue.front() else {
            return false;
        };
        if oldest.since.elapsed() >= STALLED_AFTER && state.senders < self.server.pooling.pool_size
        {
            state.senders += 1;
            drop(state);
            self.stop_sending(None, deadline);
        }
        true
    }

    /// Ends the wait of a thread whose time is up, unless it has just been called.
    fn withdraw(&self, call: &Promise<Call>) -> Result<Call> {
        let queue = &mut self.state.lock().queue;
        let is_own = |queued: &Queued| queued.slot().is_some_and(|it| it.call.is(call));
        if let Some(index) = queue.iter().position(is_own) {
            queue.remove(index);
            return Err(self.server.crowded());
        }
        let unanswered = || Error::unavailable(format!("no reply from {}", self.server.address));
        call.take().ok_or_else(unanswered)
    }

    fn send_with(
        self: &Arc<Self>,
        others: Vec<Queued>,
        own: &Request,
        deadline: Instant,
    ) -> Result<Reply> {
        let requests = Vec::from_iter(others.iter().map(|it| &it.request).chain([own]));
        let (pipeline, began) = (
            Pipeline::new(Via::Pool, &requests, deadline),
            Instant::now(),
        );
        let unread = self.can_carry_posted(deadline).then(|| self.unread.take());
        let outcome = (unread
            .flatten()
            .map_or_else(|| self.server.check_out(deadline), Ok))
        .and_then(|mut link| exchange(&self.server, &mut link, &pipeline));
        self.stop_sending(outcome.is_ok().then(|| began.elapsed()), deadline);
        let mut outcome = outcome.map(Vec::into_iter);
        let mut next = || match &mut outcome {
            Ok(replies) => Ok(replies.next().expect("each request has a reply")),
            Err(error) => Err(error.clone()),
        };
        others.into_iter().for_each(|other| other.answer(next()));
        next()
    }

    /// A sender that gives up closes its connection. If it has little time, that could fail posted
    /// requests on a server that is only slow.
    fn can_carry_posted(&self, deadline: Instant) -> bool {
        deadline - Instant::now() >= self.server.pooling.timeout / 2
    }

    /// Makes a queued thread the next sender. Posted requests that no thread can carry are written here.
    fn stop_sending(self: &Arc<Self>, round_trip: Option<Duration>, deadline: Instant) {
        loop {
            let mut state = self.state.lock();
            state.round_trip = state.round_trip.into_iter().chain(round_trip).min();
            if state.queue.is_empty() {
                state.senders -= 1;
                return;
            }
            let mut rest = state.take_pipeline();
            let callers = (rest.iter().enumerate()).filter_map(|(at, it)| Some((at, it.slot()?)));
            let latest = callers.max_by_key(|(_, slot)| slot.deadline);
            let mut woken = None;
            if let Some((at, slot)) = latest.map(|(at, slot)| (at, slot.clone())) {
                rest.remove(at);
                let takes_all = self.can_carry_posted(slot.deadline);
                let pipeline = rest.extract_if(.., |it| takes_all || it.slot().is_some());
                // It is called under the mutex, so that it cannot withdraw without seeing this.
                woken = Some(slot.call.fill(Call::Send(pipeline.collect())));
            }
            drop(state);
            let posted = rest.into_iter().filter_map(|it| match it.origin {
                Origin::Posted(receipt) => Some((it.request, receipt)),
                Origin::Caller(_) => None,
            });
            let has_successor = woken.map(Woken::wake).is_some();
            self.write_posted(posted.collect(), deadline);
            if has_successor {
                return;
            }
        }
    }

    fn write_posted(
        self: &Arc<Self>,
        requests: Vec<(Request<'static>, Receipt)>,
        deadline: Instant,
    ) {
        if !requests.is_empty() {
            self.unread.write(&self.server, requests, deadline);
            self.wake_reader();
        }
    }

    fn wake_reader(self: &Arc<Self>) {
        if !self.is_reader_due.swap(true, SeqCst) {
            let combiner = Arc::clone(self);
            (self.server.pooling.runtime.executor).spawn(self.lane, move || combiner.read());
        }
    }

    /// Goes on until every posted request has been answered.
    fn read(self: &Arc<Self>) {
        self.is_reader_due.store(false, SeqCst);
        let mut has_more = true;
        while has_more {
            thread::sleep(NAP);
            // A posted request has no thread of its own to notice that it is stuck in the queue.
            has_more = self.relieve_senders(Instant::now() + self.server.pooling.timeout);
            has_more |= self.unread.collect(&self.server);
        }
    }
}
