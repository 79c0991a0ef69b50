//! Counters, the observer and the log.
//!
//! The last two are user code, which may block, panic or take a lock. So the library's own threads
//! leave them to a thread that no lock depends on (invariant 7).

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use log::Level;

use super::promise::Promise;
use super::threads::{self, shield};
use crate::Result;
use crate::base::Name;
use crate::base::event::{Event, EventKind, Observer, Stats};

/// How many reports may wait for a slow observer or logger before new ones are dropped.
const BACKLOG: usize = 10_000;

/// The longest that a call waits for its reports to be delivered.
const FLUSH: Duration = Duration::from_millis(250);

thread_local! {
    static IN_LOGGER: Cell<bool> = const { Cell::new(false) };
}

enum Report {
    Event(Event, Observer),
    Log(Level, String),
    /// It is settled once all earlier reports have been delivered.
    Flush(Promise<()>),
}

/// Its thread ends when it is dropped.
pub(crate) struct Reporter {
    observer: Option<Observer>,
    queue: Sender<Report>,
    counts: [AtomicU64; 8],
    waiting: AtomicU64,
    dropped: AtomicU64,
}

impl Reporter {
    /// The thread starts now, as a shortage of threads is among the things that it must report.
    pub(super) fn start(observer: Option<Observer>) -> Result<Arc<Self>> {
        let (queue, reports) = crossbeam_channel::unbounded();
        let deliver = |report| match report {
            Report::Event(event, observer) => shield(|| observer(&event)),
            Report::Log(level, message) => write(level, format_args!("{message}")),
            Report::Flush(done) => done.settle(()),
        };
        threads::spawn("leasehold-note", move || reports.iter().for_each(deliver))?;
        Ok(Arc::new(Self {
            observer,
            queue,
            counts: Default::default(),
            waiting: AtomicU64::new(0),
            dropped: AtomicU64::new(0),
        }))
    }

    pub(crate) fn event(&self, kind: EventKind, name: &Arc<Name>, duration: Duration) {
        self.tell(kind, name, duration, None);
    }

    pub(crate) fn deadlock(&self, name: &Arc<Name>, waited: Duration, cycle: &Arc<str>) {
        self.tell(EventKind::Deadlock, name, waited, Some(Arc::clone(cycle)));
    }

    /// Counts a call as waiting until the result is dropped.
    pub(crate) fn begin_wait(self: &Arc<Self>) -> Waiting {
        self.waiting.fetch_add(1, Relaxed);
        Waiting(Arc::clone(self))
    }

    fn tell(&self, kind: EventKind, name: &Arc<Name>, duration: Duration, cycle: Option<Arc<str>>) {
        self.counts[kind as usize].fetch_add(1, Relaxed);
        if let Some(observer) = &self.observer {
            let event = Event {
                kind,
                name: Arc::clone(name),
                duration,
                cycle,
            };
            self.defer(Report::Event(event, Arc::clone(observer)));
        }
    }

    pub(crate) fn log(&self, level: Level, message: fmt::Arguments<'_>) {
        // If a logger's own locks were logged, each line would cause more.
        if level > log::max_level() || IN_LOGGER.get() {
            return;
        }
        if threads::is_ours() {
            self.defer(Report::Log(level, message.to_string()));
        } else {
            write(level, message);
        }
    }

    pub(crate) fn warn(&self, message: fmt::Arguments<'_>) {
        self.log(Level::Warn, message);
    }

    /// Gives what has been reported a moment to be delivered, in case the process is about to end.
    pub(crate) fn flush(&self) {
        let delivered = Promise::new();
        let _ = self.queue.send(Report::Flush(delivered.clone()));
        delivered.wait(Instant::now() + FLUSH);
    }

    fn defer(&self, report: Report) {
        if self.queue.len() >= BACKLOG || self.queue.send(report).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        let count = |kind: EventKind| self.counts[kind as usize].load(Relaxed);
        let released = count(EventKind::Released);
        let acquired = count(EventKind::Acquired);
        Stats {
            held: acquired.saturating_sub(released),
            waiting: self.waiting.load(Relaxed),
            acquired,
            waited: count(EventKind::Waited),
            released,
            renewals_failed: count(EventKind::RenewalFailed),
            lost: count(EventKind::Lost),
            deadlocks: count(EventKind::Deadlock),
            reclaimed: count(EventKind::Reclaimed),
            held_back: count(EventKind::HeldBack),
            reports_dropped: self.dropped.load(Relaxed),
        }
    }
}

pub(crate) struct Waiting(Arc<Reporter>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Relaxed);
    }
}

fn write(level: Level, message: fmt::Arguments<'_>) {
    IN_LOGGER.set(true);
    shield(|| log::log!(target: "leasehold", level, "{message}"));
    IN_LOGGER.set(false);
}
