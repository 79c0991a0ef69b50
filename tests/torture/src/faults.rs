//! The faults, and how each is injected and undone.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use clap::ValueEnum;
use fastrand::Rng;
use fixture::{Action, Cluster, Deployment, Direction, Proxy, Server, contains};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Target;
use crate::fleet::{Journal, Worker};
use crate::history::ms;
use crate::losses::Striker;
use crate::minorities;
use crate::stage::MEMORY_LIMIT;
use crate::workload::HOT;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub enum Fault {
    KillHolder,
    KillWaiter,
    FreezeHolder,
    FreezeWaiter,
    DelayRequests,
    DelayReplies,
    LateRequest,
    DropRequest,
    DropReply,
    CutRequest,
    CutReply,
    BlackHoleRequests,
    BlackHoleReplies,
    BlackHole,
    ScriptFlush,
    ClientKill,
    OutOfMemory,
    Restart,
    /// `CLUSTER FAILOVER`, which is over within a lease and must lose nothing.
    Switchover,
    Migration,
    /// The watcher's connection closes in the middle of a look.
    CutWatcher,
    /// It stays open, and neither replies nor notices come any more.
    DeafenWatcher,
    /// One of its looks, which can be an acquire, reaches the server late.
    LateLook,
    /// The connection closes in the middle of a pipeline that several threads share.
    CutPipeline,
    /// Such a pipeline runs, and none of its replies come.
    DropPipelineReplies,
    /// It reaches the server late.
    LatePipeline,
    /// Once, or twice in a row.
    RestartEmpty,
    /// From a snapshot that is up to 1.5 s old.
    RestartStale,
    /// An empty restart while most workers are cut off. A new worker then joins.
    RestartUnseen,
    Failover,
    /// To a replica that has been cut off. Half of the time, most workers are cut off too.
    LaggingFailover,
    /// `SENTINEL FAILOVER`, after which there are two primaries for a while.
    ManualFailover,
    /// With Sentinel, most workers are left alone with the old primary. A cluster's primary is
    /// frozen until it has been replaced.
    Partition,
    /// A cache fills the server while most workers are cut off.
    Eviction,
}

impl Fault {
    pub fn hits_a_worker(self) -> bool {
        self <= Self::FreezeWaiter
    }

    /// Whether it can keep a worker that is not spared from its server.
    pub fn hits_the_network(self) -> bool {
        (Self::DelayRequests..=Self::BlackHole).contains(&self)
            || (Self::CutWatcher..=Self::LatePipeline).contains(&self)
    }

    pub fn applies_to(self, target: Target) -> bool {
        match self {
            Self::Restart => !target.has_replicas() && target != Target::Evicting,
            Self::Failover | Self::LaggingFailover | Self::Partition => target.has_replicas(),
            Self::ManualFailover => matches!(target, Target::Sentinel | Target::SentinelAcks),
            Self::RestartUnseen => !target.is_quorum(),
            Self::Eviction => target == Target::Evicting,
            Self::Switchover | Self::Migration => {
                matches!(target, Target::Cluster | Target::ClusterAcks)
            }
            Self::CutWatcher | Self::DeafenWatcher | Self::LateLook => target != Target::Tls,
            Self::CutPipeline | Self::DropPipelineReplies | Self::LatePipeline => {
                target != Target::Tls
            }
            _ => true,
        }
    }

    /// Whether the server may forget what it acknowledged.
    pub fn loses_data(self) -> bool {
        self >= Self::RestartEmpty
    }
}

/// The worker that is never killed, so that leaks have the whole run to show.
const SURVIVOR: usize = 2;

/// Mostly a moment, and often longer than a lease.
fn length(rng: &mut Rng) -> Duration {
    ms(if rng.u8(..3) == 0 {
        rng.u64(1000..1500)
    } else {
        rng.u64(20..400)
    })
}

pub fn hit_worker(
    fault: Fault,
    rng: &mut Rng,
    workers: &mut [Worker],
    journal: &Arc<Mutex<Journal>>,
) {
    let (count, first, length) = (workers.len(), rng.usize(..workers.len()), length(rng));
    let wants_holder = matches!(fault, Fault::KillHolder | Fault::FreezeHolder);
    let holders: Vec<_> = journal.lock().holding.iter().map(|id| id.0).collect();
    let kills = matches!(fault, Fault::KillHolder | Fault::KillWaiter);
    // If no worker is in the wanted state at this moment, any will do.
    let index = (first..first + count)
        .map(|index| index % count)
        .filter(|&index| !kills || index != SURVIVOR)
        .min_by_key(|&index| holders.contains(&workers[index].brief.worker) != wants_holder);
    let victim = &mut workers[index.unwrap()];
    if kills {
        return victim.replace(victim.brief.worker + count as u32, journal);
    }
    victim.process.freeze();
    thread::sleep(length);
    victim.process.thaw();
}

pub fn hit_servers(fault: Fault, rng: &mut Rng, striker: &Striker<'_>) {
    if striker.stage.target.is_quorum() {
        return minorities::strike(fault, rng, striker);
    }
    if fault.loses_data() {
        return striker.strike(fault, rng);
    }
    hit(fault, rng, striker, None);
}

/// Strikes this server, or else that of a hot name.
pub fn hit(fault: Fault, rng: &mut Rng, striker: &Striker<'_>, server: Option<&Server>) {
    let (deployment, evicts) = (
        &striker.stage.deployment,
        striker.stage.target == Target::Evicting,
    );
    let (key, length) = (HOT[rng.usize(..HOT.len())], length(rng));
    let any = &deployment.servers()[rng.usize(..deployment.servers().len())];
    let server = (server.or_else(|| deployment.server_of(key))).unwrap_or(any);
    let proxy = server.proxy();
    let delay = ms(rng.u64(20..300));
    let for_a_while = |begin: &dyn Fn()| {
        begin();
        thread::sleep(length);
        proxy.heal();
    };
    match fault {
        Fault::DelayRequests => for_a_while(&|| proxy.delay(Direction::Requests, delay)),
        Fault::DelayReplies => for_a_while(&|| proxy.delay(Direction::Replies, delay)),
        Fault::BlackHoleRequests => for_a_while(&|| proxy.black_hole(Direction::Requests)),
        Fault::BlackHoleReplies => for_a_while(&|| proxy.black_hole(Direction::Replies)),
        Fault::BlackHole => for_a_while(&|| proxy.black_hole(Direction::Both)),
        Fault::LateRequest => trap(proxy, Action::HoldRequest, length),
        Fault::DropRequest => trap(proxy, Action::DropRequest, Duration::ZERO),
        Fault::DropReply => trap(proxy, Action::DropReply, Duration::ZERO),
        Fault::CutRequest => trap(proxy, Action::CutBeforeRequest, Duration::ZERO),
        Fault::CutReply => trap(proxy, Action::CutAfterRequest, Duration::ZERO),
        Fault::CutWatcher => trap_look(proxy, Action::CutAfterRequest, length),
        Fault::DeafenWatcher => trap_look(proxy, Action::DropReply, length),
        Fault::LateLook => trap_look(proxy, Action::HoldRequest, length),
        Fault::CutPipeline => trap_pipeline(proxy, Action::CutWithinRequest, length),
        Fault::DropPipelineReplies => trap_pipeline(proxy, Action::DropReply, length),
        Fault::LatePipeline => trap_pipeline(proxy, Action::HoldRequest, length),
        Fault::ScriptFlush => server.query(&["SCRIPT", "FLUSH"]),
        Fault::ClientKill => server.query(&["CLIENT", "KILL", "TYPE", "normal"]),
        Fault::OutOfMemory => {
            let limit = |bytes: usize| {
                server.query::<()>(&["CONFIG", "SET", "maxmemory", &bytes.to_string()])
            };
            let squeeze = || {
                limit(1);
                thread::sleep(length);
                limit(if evicts { MEMORY_LIMIT } else { 0 });
            };
            if evicts {
                striker.evict(squeeze)
            } else {
                squeeze()
            }
        }
        Fault::Restart => server.restart(),
        Fault::Switchover => {
            deployment.wait_until_settled();
            let old = deployment.server_of(key).unwrap();
            cluster(deployment)
                .replica_of(key)
                .query::<()>(&["CLUSTER", "FAILOVER"]);
            deployment.wait_for_new_primary(key, old);
            deployment.wait_until_settled();
        }
        Fault::Migration => {
            let migration = cluster(deployment).begin_migration(key);
            thread::sleep(length / 2);
            migration.move_key(key);
            thread::sleep(length / 2);
            migration.finish();
        }
        _ => unreachable!("{fault:?} hits a worker"),
    }
}

fn cluster(deployment: &Deployment) -> &Cluster {
    let Deployment::Cluster(cluster) = deployment else {
        unreachable!("the fault needs a cluster")
    };
    cluster
}

/// Catches the next few requests, and lets go of any that it holds after `length`.
fn trap(proxy: &Proxy, action: Action, length: Duration) {
    let traps = [(); 4].map(|()| proxy.on(|_| true, action));
    thread::sleep(length + ms(20));
    traps.iter().for_each(|trap| trap.release());
}

/// The same for the watchers' requests, which alone have plain reads in them. Under TLS they cannot
/// be told apart, and only the other faults strike them.
fn trap_look(proxy: &Proxy, action: Action, length: Duration) {
    let reads = ["EXISTS", "GETRANGE", "ZRANGE", "ZSCORE"];
    let traps = reads.map(|read| proxy.on(contains(&format!("\r\n{read}\r\n")), action));
    thread::sleep(length);
    traps.iter().for_each(|trap| trap.release());
}

/// The same for pipelines with several acquires or releases, which alone name the token counter.
fn trap_pipeline(proxy: &Proxy, action: Action, length: Duration) {
    let is_shared = |bytes: &[u8]| String::from_utf8_lossy(bytes).matches("}:token").count() > 1;
    let traps = [(); 4].map(|()| proxy.on(is_shared, action));
    thread::sleep(length);
    traps.iter().for_each(|trap| trap.release());
}
