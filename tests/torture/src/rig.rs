//! One run on one topology: start, inject faults, let it calm down, stop, and look at what is left.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use fixture::{Deployment, Server, Setup, Topology};
use parking_lot::Mutex;

use crate::builds::{Build, Program};
use crate::checker::RESUME_WITHIN;
use crate::faults::{self, Fault};
use crate::fleet::{Journal, Worker};
use crate::history::{Event, Time, ms, now};
use crate::worker::Brief;
use crate::workload::{HOT, IDLE, LEASE, MIN_HOLD};
use crate::{Args, Target, resource, spelling};

const WORKERS: u32 = 4;

const DAY: Duration = Duration::from_secs(24 * 3600);

pub fn run(args: &Args, target: Target) -> Vec<Event> {
    let (deployment, resource) = (deploy(target), Server::start());
    let journal = Arc::new(Mutex::new(Journal::default()));
    let released = args.released_worker.as_deref();
    // A released worker knows nothing of crowds.
    let is_current = Program::of_worker(2, args.seed, released).build == Build::Current;
    let crowd = if is_current { 2 } else { 3 };
    let start = |worker| {
        // One worker of each build goes round the proxies, and so takes over from those that are
        // cut off. The builds alternate, so the first and the last worker differ.
        let is_direct = worker == 0 || (released.is_some() && worker == WORKERS - 1);
        let brief = Brief {
            worker,
            seed: args.seed,
            url: if is_direct {
                direct_url(&deployment)
            } else {
                deployment.url()
            },
            ca: deployment.tls().map(|tls| tls.ca_pem().into()),
            acks: target.has_acks(),
            resource: resource.url(),
            flaw: args.flaw,
            crowd,
            tangles: args.tangle,
        };
        let program = Program::of_worker(worker, args.seed, released);
        Worker::start(program, brief, &journal)
    };
    let mut workers: Vec<_> = (0..WORKERS).map(start).collect();

    let schedule = Schedule {
        args,
        target,
        journal: &journal,
        end: now() + Duration::from_secs(args.seconds.into()),
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            schedule.run(true, |fault, rng| {
                faults::hit_worker(fault, rng, &mut workers, &journal)
            })
        });
        scope.spawn(|| {
            schedule.run(false, |fault, rng| {
                let crash = faults::hit_servers(fault, rng, &deployment);
                if let Some(span) = crash.filter(|_| fault.loses_data(target)) {
                    journal.lock().record(Event::DataLoss(span));
                }
            })
        });
        while let Some(left) = schedule.end.checked_sub(now()) {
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
    await_work(&workers, &journal);

    workers
        .iter()
        .for_each(|worker| worker.process.send("stop"));
    workers
        .into_iter()
        .for_each(|worker| worker.finish(&journal));
    thread::sleep(MIN_HOLD);
    let mut events = std::mem::take(&mut journal.lock().events);
    events.extend(deployment.primaries().into_iter().flat_map(leftovers));
    events.push(resource::audit(&resource));
    events
}

fn deploy(target: Target) -> Deployment {
    let durable = Setup::with_args(&["--appendonly", "yes", "--appendfsync", "no"]);
    let (topology, setup) = match target {
        Target::Single => (Topology::Single, durable),
        Target::Tls => (Topology::Tls, durable),
        Target::Shards => (Topology::Shards, durable),
        Target::Sentinel | Target::SentinelAcks => (Topology::Sentinel, Setup::default()),
        Target::Cluster | Target::ClusterAcks => (Topology::Cluster, Setup::default()),
    };
    // A busy machine must not cause failovers that the history knows nothing of.
    let failure_timeout = ms(2000);
    Deployment::launch(
        topology,
        &Setup {
            proxied: true,
            failure_timeout,
            ..setup
        },
    )
}

fn direct_url(deployment: &Deployment) -> String {
    let nodes = match deployment {
        // Names are placed by address, so every client must use the same ones.
        Deployment::Shards(_) => &[],
        Deployment::Sentinel(sentinel) => sentinel.sentinels(),
        _ => deployment.servers(),
    };
    nodes.iter().fold(deployment.url(), |url, node| {
        url.replace(
            &format!(":{}", node.proxy().port()),
            &format!(":{}", node.port()),
        )
    })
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
                if from >= self.end {
                    return;
                }
                inject(kind, &mut rng);
                let to = now();
                self.journal.lock().record(Event::Fault { kind, from, to });
            }
            rng.shuffle(&mut deck);
        }
    }
}

/// Waits until every worker has had every hot name, and the last dead holder's keys have expired.
fn await_work(fleet: &[Worker], journal: &Mutex<Journal>) {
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
    while now() < at + 3 * LEASE || (!resumed() && now() < at + RESUME_WITHIN) {
        thread::sleep(ms(50));
    }
    journal.lock().record(Event::Calm { at, workers, names });
}

fn leftovers(server: &Server) -> Vec<Event> {
    let mut connection = server.connection();
    let mut keys = server.keys();
    keys.retain(|key| {
        let ttl = fixture::redis::cmd("PTTL").arg(key).query(&mut connection);
        is_leftover(key, ttl.expect("the server should answer"))
    });
    keys.into_iter().map(Event::Leftover).collect()
}

/// `ttl` is the reply to PTTL. Shards remember their list for 30 days, and no other helper key outlasts
/// a schedule's plan, which is kept for 8.
fn is_leftover(key: &str, ttl: i64) -> bool {
    let longest = match key {
        "leasehold:{shards}:list" => DAY * 31,
        _ if key.starts_with("leasehold:{") || key.starts_with(IDLE) => DAY * 9,
        _ => return true,
    };
    ttl == -1 || ttl > longest.as_millis() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_list_of_shards_may_stay_for_a_month() {
        let month = (DAY * 30).as_millis() as i64;
        assert!(!is_leftover("leasehold:{shards}:list", month));
        assert!(!is_leftover("leasehold:{7}:token", 1000));
        assert!(is_leftover("leasehold:{shards}:list", -1));
        assert!(is_leftover("leasehold:{shards}:list", month * 2));
        assert!(is_leftover("leasehold:{shards}:list2", month));
        assert!(is_leftover("leasehold:{7}:token", month));
        assert!(is_leftover("a", 1000));
    }
}
