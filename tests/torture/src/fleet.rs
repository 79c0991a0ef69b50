//! The worker processes, and the history that they write.

use std::collections::{HashMap, HashSet};
use std::process::Command;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use fixture::{Child, PATIENCE};
use parking_lot::Mutex;

use crate::builds::Program;
use crate::history::{Answer, Event, HoldId, Time, ms, now};
use crate::steady;
use crate::worker::{BRIEF, Brief};
use crate::workload::HOT;

#[derive(Default)]
pub struct Journal {
    pub events: Vec<Event>,
    pub acquisitions: u64,
    /// The holds on hot names that have not ended.
    pub holding: HashSet<HoldId>,
    /// When each worker last entered each hot name.
    pub served: HashMap<(u32, String), Time>,
    /// The names of the steady holds that have not ended.
    steady: HashMap<HoldId, String>,
    spared: HashSet<u32>,
    /// When a spared worker last entered each steady name.
    pub taken_over: HashMap<String, Time>,
    /// The workers that have had an answer from a run-once job.
    pub answered: HashSet<u32>,
    /// When a worker was last killed or a server lost data. Either can leave a key for a lease.
    pub disrupted: Time,
    /// A wait has ended with a deadlock error.
    pub has_deadlock: bool,
}

impl Journal {
    pub fn record(&mut self, event: Event) {
        match &event {
            Event::Entered(hold) => {
                self.acquisitions += u64::from(hold.is_valid());
                if HOT.contains(&hold.name.as_str()) && hold.is_valid() {
                    self.holding.insert(hold.id);
                    self.served
                        .insert((hold.id.0, hold.name.clone()), hold.entered);
                } else if steady::NAMES.contains(&hold.name.as_str()) {
                    self.steady.insert(hold.id, hold.name.clone());
                    if self.spared.contains(&hold.id.0) {
                        self.taken_over.insert(hold.name.clone(), hold.entered);
                    }
                }
            }
            Event::Left { id, .. } => drop((self.holding.remove(id), self.steady.remove(id))),
            Event::Started {
                worker,
                is_spared: true,
                ..
            } => drop(self.spared.insert(*worker)),
            Event::Killed { worker, at } => {
                self.steady.retain(|id, _| id.0 != *worker);
                self.disrupted = *at;
            }
            Event::Answered(answer) => drop(self.answered.insert(answer.worker)),
            Event::Crossed { in_deadlock, .. } => self.has_deadlock |= in_deadlock,
            Event::Loss(_) | Event::CutOff(_) => self.disrupted = now(),
            _ => {}
        }
        self.events.push(event);
    }

    /// A steady name, once workers that are not spared hold at least two.
    pub fn exposed_name(&self) -> Option<String> {
        let exposed = (self.steady.iter()).filter(|(id, _)| !self.spared.contains(&id.0));
        exposed.map(|(_, name)| name.clone()).nth(1)
    }
}

pub struct Worker {
    pub brief: Brief,
    pub process: Child,
    pub program: Program,
    pub is_spared: bool,
    reader: JoinHandle<()>,
}

impl Worker {
    pub fn start(
        program: Program,
        (brief, is_spared): (Brief, bool),
        journal: &Arc<Mutex<Journal>>,
    ) -> Self {
        let (worker, build) = (brief.worker, program.build);
        journal.lock().record(Event::Started {
            worker,
            build,
            at: now(),
            is_spared,
        });
        let mut command = Command::new(&program.path);
        let process = Child::spawn(command.env(BRIEF, serde_json::to_string(&brief).unwrap()));
        let (lines, journal) = (process.lines().clone(), journal.clone());
        let reader = thread::spawn(move || {
            for line in lines {
                let mut event = serde_json::from_str(&line).unwrap_or_else(|error| {
                    Event::Surprise(format!("worker {worker} wrote {line:?}: {error}"))
                });
                if let Event::Scheduled { worker: by, .. }
                | Event::Answered(Answer { worker: by, .. }) = &mut event
                {
                    *by = worker;
                }
                journal.lock().record(event);
            }
        });
        Self {
            brief,
            process,
            program,
            is_spared,
            reader,
        }
    }

    pub fn finish(self, journal: &Mutex<Journal>) {
        let patience = now() + PATIENCE;
        while self.process.try_wait().is_none() && now() < patience {
            thread::sleep(ms(10));
        }
        let status = self.process.try_wait();
        self.process.kill();
        self.reader.join().unwrap();
        if !status.is_some_and(|status| status.success()) {
            let end = status.map_or("hung".into(), |status| format!("ended with {status}"));
            let what = format!("worker {} {end}", self.brief.worker);
            journal.lock().record(Event::Surprise(what));
        }
    }

    /// Sends SIGKILL, and starts another worker with the same build and settings.
    pub fn replace(&mut self, by_number: u32, journal: &Arc<Mutex<Journal>>) {
        let (worker, at) = (self.brief.worker, now());
        self.process.kill();
        let brief = Brief {
            worker: by_number,
            ..self.brief.clone()
        };
        let new = Self::start(self.program.clone(), (brief, self.is_spared), journal);
        let old = std::mem::replace(self, new);
        old.reader.join().unwrap();
        journal.lock().record(Event::Killed { worker, at });
    }
}
