//! Counters, the observer and the log. The last two are user code, so they get a thread of their own.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use log::Level;

use super::lanes::{Lanes, on_vital_thread};
use crate::observe::{Event, EventKind, Observer, Stats};
use crate::store::Name;

/// How many reports may wait for a slow observer or logger before new ones are dropped.
const BACKLOG: usize = 10_000;

enum Report {
    Event(Event, Observer),
    Log(Level, String),
}

pub(super) struct Reporter {
    observer: Option<Observer>,
    thread: Lanes<Report>,
    counts: [AtomicU64; 5],
    dropped: AtomicU64,
}

impl Reporter {
    pub(super) fn new(observer: Option<Observer>) -> Self {
        Self {
            observer,
            thread: Lanes::new("leasehold-note", Duration::from_secs(10)),
            counts: Default::default(),
            dropped: AtomicU64::new(0),
        }
    }

    pub(super) fn event(&self, kind: EventKind, name: &Arc<Name>, duration: Duration) {
        self.counts[kind as usize].fetch_add(1, Relaxed);
        if let Some(observer) = &self.observer {
            let event = Event {
                kind,
                name: Arc::clone(name),
                duration,
            };
            self.defer(Report::Event(event, Arc::clone(observer)));
        }
    }

    pub(super) fn log(&self, level: Level, message: fmt::Arguments<'_>) {
        if level > log::max_level() {
        } else if on_vital_thread() {
            self.defer(Report::Log(level, message.to_string()));
        } else {
            shield(|| log::log!(target: "leasehold", level, "{message}"));
        }
    }

    fn defer(&self, report: Report) {
        let deliver = |report, _: &_| {
            shield(|| match report {
                Report::Event(event, observer) => observer(&event),
                Report::Log(level, message) => log::log!(target: "leasehold", level, "{message}"),
            });
        };
        if self.thread.backlog(0) >= BACKLOG || self.thread.push(0, report, deliver).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn stats(&self) -> Stats {
        let count = |kind: EventKind| self.counts[kind as usize].load(Relaxed);
        let released = count(EventKind::Released);
        let acquired = count(EventKind::Acquired);
        Stats {
            held: acquired.saturating_sub(released),
            acquired,
            waited: count(EventKind::Waited),
            released,
            renewals_failed: count(EventKind::RenewalFailed),
            lost: count(EventKind::Lost),
            reports_dropped: self.dropped.load(Relaxed),
        }
    }
}

/// Keeps a panic in user code from cutting a release short. The panic hook has already shown it.
fn shield(report: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(report));
}
