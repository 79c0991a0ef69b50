//! The renewal thread and its crossbeam channels. A client has one thread, however many locks.
//!
//! The thread keeps the [`Timetable`] and reports loss. It never blocks on a socket or runs user code
//! (invariant 7): it hands the renewals that are due to a worker for each server.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, Sender};

use super::core::Core;
use super::key_watches::KeyWatches;
use super::tenure::{Tenure, TenureId};
use super::timetable::Timetable;
use super::worker::{self, Outcomes};
use crate::Result;
use crate::base::Name;
use crate::rt::clock::Moment;
use crate::rt::executor::{Batches, Executor, Lane};
use crate::rt::{channels, threads, wakers};
use crate::wire::stamp::ClaimId;

/// While routine messages keep coming, the thread reads them this often instead of waking for each.
const NAP: Duration = Duration::from_millis(20);

/// An idle worker keeps its thread for this long.
const WORKER_LINGER: Duration = Duration::from_secs(60);

pub(super) enum Message {
    Track(Arc<Tenure>),
    /// The last guard has dropped.
    Dropped(TenureId),
    Reschedule(Arc<Name>),
    /// From the watcher: the key may have been removed.
    Verify(TenureId),
    /// From the back end: a server may have lost keys.
    VerifyAll,
    /// From a worker.
    Attempted(Outcomes),
    Evict {
        name: Arc<Name>,
        only: Option<ClaimId>,
        before: Moment,
        done: Sender<()>,
    },
    /// The grace of a shutdown is over.
    Abandon {
        done: Sender<()>,
    },
    Stop,
}

/// The sending ends of the thread's two channels.
#[derive(Clone)]
pub(super) struct Mailbox {
    routine: Sender<Message>,
    urgent: Sender<Message>,
}

impl Mailbox {
    pub(super) fn start_thread(core: &Arc<Core>) -> Result<Self> {
        let (routine, routine_inbox) = crossbeam_channel::unbounded();
        let (urgent, urgent_inbox) = crossbeam_channel::unbounded();
        let mailbox = Self { routine, urgent };
        let changes = mailbox.clone();
        core.store.on_change(wakers::calling(move || {
            changes.send_now(Message::VerifyAll)
        }));
        let alarms = mailbox.clone();
        let watches = KeyWatches::new(move |id| {
            let alarms = alarms.clone();
            wakers::calling(move || alarms.send_now(Message::Verify(id)))
        });
        let timetable = Timetable::new(Arc::clone(core), watches);
        // No other work can take these threads (invariant 7).
        let workers = Executor::new("leasehold-io", WORKER_LINGER, &core.runtime.timer);
        let (workers, batches) = (workers.with_standing_thread()?, Batches::new());
        let (core, reports) = (Arc::clone(core), mailbox.clone());
        let renew = move |lane, tenures| {
            let (core, reports) = (Arc::clone(&core), reports.clone());
            batches.add(&workers, Lane::Renew(lane), tenures, move |batch| {
                worker::renew(&core, &batch, |it| reports.send_now(Message::Attempted(it)));
            });
        };
        threads::spawn("leasehold-renew", move || {
            run(timetable, &routine_inbox, &urgent_inbox, renew);
        })?;
        Ok(mailbox)
    }

    pub(super) fn track(&self, tenure: &Arc<Tenure>) {
        let message = Message::Track(Arc::clone(tenure));
        if tenure.terms.lease_after(Duration::ZERO) < 20 * NAP {
            self.send_now(message);
        } else {
            self.send(message);
        }
    }

    /// Sends a message that can wait for a nap to end.
    pub(super) fn send(&self, message: Message) {
        // Only workers outlive the thread, and they have nothing more to tell it.
        let _ = self.routine.send(message);
    }

    pub(super) fn send_now(&self, message: Message) {
        let _ = self.urgent.send(message);
    }

    /// Sends a message, and waits until the thread has handled it and so dropped the sender.
    pub(super) fn call(&self, message: impl FnOnce(Sender<()>) -> Message) {
        let (done, handled) = crossbeam_channel::bounded(0);
        self.send_now(message(done));
        let _ = handled.recv();
    }
}

fn run(
    mut timetable: Timetable,
    routine: &Receiver<Message>,
    urgent: &Receiver<Message>,
    renew: impl Fn(u64, Vec<Arc<Tenure>>),
) {
    let (mut routine_now, mut urgent_now) = (Vec::new(), Vec::new());
    loop {
        // An urgent message may be about a tenure whose routine `Track` was sent before it.
        urgent_now.extend(urgent.try_iter().take(urgent.len()));
        routine_now.extend(routine.try_iter().take(routine.len()));
        let naps = !routine_now.is_empty();
        for message in mem::take(&mut routine_now)
            .into_iter()
            .chain(mem::take(&mut urgent_now))
        {
            match message {
                Message::Track(tenure) => timetable.track(tenure),
                Message::Dropped(id) => timetable.forget(id),
                Message::Reschedule(name) => timetable.reschedule(&name),
                Message::Verify(id) => timetable.verify(id),
                Message::VerifyAll => timetable.verify_all(),
                Message::Attempted(outcomes) => timetable.attempted(outcomes),
                Message::Evict {
                    name,
                    only,
                    before,
                    done: _done,
                } => timetable.evict(&name, only, before),
                Message::Abandon { done: _done } => timetable.abandon(),
                Message::Stop => return,
            }
        }
        for (lane, batch) in timetable.take_due() {
            renew(lane, batch);
        }

        let (mut inboxes, mut wake) =
            (Select::new(), timetable.next_timer().map(Moment::next_look));
        let urgent_index = inboxes.recv(urgent);
        if naps {
            wake = wake.into_iter().chain([Instant::now() + NAP]).min();
        } else {
            inboxes.recv(routine);
        }
        match channels::select(&mut inboxes, wake) {
            Some(first) if first.index() == urgent_index => urgent_now.extend(first.recv(urgent)),
            Some(first) => routine_now.extend(first.recv(routine)),
            None => {}
        }
    }
}
