//! One run on one topology: start, inject faults, let it calm down, stop, and look at what is left.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use fixture::Server;
use parking_lot::Mutex;

use crate::builds::{Build, Program};
use crate::checker::RESUME_WITHIN;
use crate::faults::{self, Fault};
use crate::fleet::{Journal, Worker};
use crate::history::{Event, Time, ms, now};
use crate::losses::Striker;
use crate::stage::Stage;
use crate::worker::Brief;
use crate::workload::{HOT, LEASE, MIN_HOLD};
use crate::{Args, Target, leftovers, resource, spelling, steady};

const WORKERS: u32 = 4;

pub fn run(args: &Args, target: Target) -> Vec<Event> {
    let (stage, resource) = (Stage::launch(target), Server::start());
    for (part, proxy) in stage.proxies().filter_map(|it| Some((args.without?, it))) {
        part.rules()
            .into_iter()
            .for_each(|rule| _ = proxy.add(rule));
    }
    let journal = Arc::new(Mutex::new(Journal::default()));
    let released = args.released_worker.as_deref();
    // A released worker knows nothing of crowds.
    let is_current = Program::of_worker(2, args.seed, released).build == Build::Current;
    let crowd = if is_current { 2 } else { 3 };
    let start = |worker| {
        // One worker of each build is spared. The builds alternate, so the first and the last differ.
        let is_spared =
            stage.can_spare() && (worker == 0 || (released.is_some() && worker == WORKERS - 1));
        // On a quorum no fault reaches a majority, so none excuses a worker.
        let is_spared = is_spared || target.is_quorum();
        let brief = Brief {
            worker,
            seed: args.seed,
            url: stage.url(is_spared),
            ca: stage.deployment.tls().map(|tls| tls.ca_pem().into()),
            acks: target.has_acks(),
            resource: resource.url(),
            flaw: args.flaw,
            crowd,
            tangles: args.tangle,
            evicts: target == Target::Evicting,
            is_quiet: args.without.is_some(),
        };
        let program = Program::of_worker(worker, args.seed, released);
        Worker::start(program, (brief, is_spared), &journal)
    };
    let workers = Mutex::new(Vec::from_iter((0..WORKERS).map(start)));
    let bring_newcomer = || {
        let mut workers = workers.lock();
        let is_fit = |it: &&mut Worker| it.program.build == Build::Current;
        let worker = (workers.iter_mut().filter(is_fit)).min_by_key(|it| !it.is_spared);
        let worker = worker.expect("half of the workers are current");
        worker.replace(worker.brief.worker + WORKERS, &journal);
    };
    let striker = Striker {
        stage: &stage,
        journal: &journal,
        without: args.without,
        bring_newcomer: &bring_newcomer,
    };
    if args.without.is_some() {
        // Each worker must have run or replayed a job, and count as having known the server.
        fixture::eventually("every worker to begin", || {
            journal.lock().answered.len() == WORKERS as usize
        });
        thread::sleep(ms(1500));
    }

    let schedule = Schedule {
        args,
        target,
        journal: &journal,
        end: now() + Duration::from_secs(args.seconds.into()),
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            schedule.run(true, |fault, rng| {
                faults::hit_worker(fault, rng, &mut workers.lock(), &journal)
            })
        });
        scope.spawn(|| {
            schedule.run(false, |fault, rng| {
                faults::hit_servers(fault, rng, &striker)
            })
        });
        while let Some(left) = schedule
            .end
            .checked_sub(now())
            .filter(|_| args.without.is_none())
        {
            thread::sleep(left.min(ms(5000)));
            let (left, count) = (
                schedule.end.saturating_sub(now()),
                journal.lock().acquisitions,
            );
            eprintln!(
                "{}: {count} acquisitions, {left:.0?} to go",
                spelling(&target)
            );
        }
    });
    let workers = workers.into_inner();
    // A killed holder or a stale server can have left a steady key, which lasts until then.
    let (orphans_expire, evicts) = (
        journal.lock().disrupted + steady::LEASE + LEASE,
        target == Target::Evicting,
    );
    match args.without {
        // A rival that is not held back gets in within this time.
        Some(_) => thread::sleep(ms(3000)),
        None => await_work(
            &workers,
            &journal,
            if evicts { orphans_expire } else { Time::ZERO },
        ),
    }
    // The faults of a short run can end every cycle before it is found.
    let patience = now() + RESUME_WITHIN;
    while args.tangle && !journal.lock().has_deadlock && now() < patience {
        thread::sleep(ms(50));
    }

    workers
        .iter()
        .for_each(|worker| worker.process.send("stop"));
    workers
        .into_iter()
        .for_each(|worker| worker.finish(&journal));
    thread::sleep(MIN_HOLD);
    let mut events = std::mem::take(&mut journal.lock().events);
    for primary in stage
        .deployment
        .primaries()
        .into_iter()
        .filter(|_| args.without.is_none())
    {
        events.extend(leftovers::find(
            primary,
            evicts,
            orphans_expire.saturating_sub(now()),
        ));
    }
    events.push(resource::audit(&resource));
    events
}

struct Schedule<'a> {
    args: &'a Args,
    target: Target,
    journal: &'a Mutex<Journal>,
    end: Time,
}

impl Schedule<'_> {
    /// Deals from a shuffled deck, so that each kind comes up. Workers and servers have a deck each,
    /// so their faults overlap.
    fn run(&self, hits_workers: bool, mut inject: impl FnMut(Fault, &mut Rng)) {
        let stream = (self.target as u64) << 1 | u64::from(hits_workers);
        let mut rng = Rng::with_seed(self.args.seed << 4 | stream);
        let mut deck = match &self.args.faults[..] {
            [] => Fault::value_variants().to_vec(),
            chosen => chosen.to_vec(),
        };
        deck.retain(|fault| fault.hits_a_worker() == hits_workers && fault.applies_to(self.target));
        rng.shuffle(&mut deck);
        // Even a short run must meet the faults that only its topology can have.
        deck.sort_by_key(|fault| {
            Target::value_variants()
                .iter()
                .all(|&any| fault.applies_to(any))
        });
        while !deck.is_empty() {
            for &kind in &deck {
                thread::sleep(ms(rng.u64(100..if hits_workers { 2000 } else { 600 })));
                let from = now();
                if from >= self.end && self.args.without.is_none() {
                    return;
                }
                inject(kind, &mut rng);
                let to = now();
                self.journal.lock().record(Event::Fault { kind, from, to });
            }
            deck.retain(|_| self.args.without.is_none());
            rng.shuffle(&mut deck);
        }
    }
}

/// Waits until every worker has had every hot name, and the last dead holder's keys have expired.
fn await_work(fleet: &[Worker], journal: &Mutex<Journal>, copies_expire: Time) {
    let at = now();
    let workers: Vec<_> = fleet.iter().map(|worker| worker.brief.worker).collect();
    let names = HOT.map(String::from).to_vec();
    let resumed = || {
        let served = &journal.lock().served;
        let has = |worker, name: &String| served.get(&(worker, name.clone())) > Some(&at);
        workers
            .iter()
            .all(|&worker| names.iter().all(|name| has(worker, name)))
    };
    let expired = (at + 3 * LEASE).max(copies_expire);
    while now() < expired || (!resumed() && now() < at + RESUME_WITHIN) {
        thread::sleep(ms(50));
    }
    journal.lock().record(Event::Calm { at, workers, names });
}
