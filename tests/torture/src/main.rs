//! Runs worker processes against real servers through faults, and checks what they recorded.

mod broken;
mod builds;
mod checker;
mod disabled;
mod faults;
mod fleet;
mod futures;
mod history;
mod jobs;
mod leftovers;
mod losses;
mod minorities;
mod report;
mod resource;
mod rig;
mod stage;
mod steady;
mod tangle;
mod usage;
mod worker;
mod workload;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use broken::Flaw;
use disabled::Part;
use faults::Fault;

/// Runs workers through faults and checks their history. Exits with 1 on a violation.
#[derive(Parser)]
struct Args {
    /// Decides the faults and each worker's operations, though not how they interleave.
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long to inject faults on each topology.
    #[arg(long, default_value_t = 20)]
    seconds: u32,
    /// The topologies to run on, one after another. All by default.
    #[arg(long, value_delimiter = ',')]
    topology: Vec<Target>,
    /// Inject only these faults.
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Give each worker one more thread, which takes locks in any order and so gets into deadlocks.
    #[arg(long, conflicts_with = "flaw")]
    tangle: bool,
    /// Run a hand-written lock with this flaw in place of leasehold, on the single topology.
    #[arg(long, conflicts_with = "topology")]
    flaw: Option<Flaw>,
    /// Switch off this part of the protocol for a loss of data. Each fault then strikes once, on a
    /// light load.
    #[arg(long, value_name = "PART", requires = "faults", conflicts_with_all = ["flaw", "tangle"])]
    without: Option<Part>,
    /// Half of the workers run this `torture` program of a release. `scripts/torture
    /// --beside-release` builds one and passes it here.
    #[arg(long, value_name = "PROGRAM", conflicts_with = "flaw")]
    released_worker: Option<PathBuf>,
    /// Where the history of a failed run is kept.
    #[arg(long, default_value = "target/torture")]
    keep: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
enum Target {
    Single,
    Tls,
    Sentinel,
    /// Sentinel, with replica acknowledgement.
    SentinelAcks,
    Cluster,
    /// Cluster, with replica acknowledgement.
    ClusterAcks,
    Shards,
    /// One server with a memory limit, which evicts keys that have a TTL.
    Evicting,
    /// A majority of three servers.
    Quorum,
    QuorumOfFive,
}

impl Target {
    fn is_quorum(self) -> bool {
        matches!(self, Self::Quorum | Self::QuorumOfFive)
    }

    fn has_replicas(self) -> bool {
        self.has_acks() || matches!(self, Self::Sentinel | Self::Cluster)
    }

    fn has_acks(self) -> bool {
        matches!(self, Self::SentinelAcks | Self::ClusterAcks)
    }
}

/// A value as it is written on the command line.
fn spelling(value: &impl ValueEnum) -> String {
    value.to_possible_value().unwrap().get_name().into()
}

fn main() -> ExitCode {
    if let Ok(brief) = env::var(worker::BRIEF) {
        worker::main(&serde_json::from_str(&brief).unwrap());
        return ExitCode::SUCCESS;
    }
    let args = Args::parse();
    let targets = match (&args.topology[..], args.flaw) {
        (_, Some(_)) => &[Target::Single],
        ([], _) => Target::value_variants(),
        (chosen, _) => chosen,
    };
    let mut table = report::Table::default();
    let mut passed = true;
    for &target in targets {
        let mut history = rig::run(&args, target);
        // With a part switched off, a pause of the machine must not excuse the breach.
        if args.without.is_some_and(|part| part != Part::Nothing) {
            history.retain(|event| !matches!(event, history::Event::Pause { .. }));
        }
        let verdict = checker::check(&history);
        if !verdict.violations.is_empty() {
            report::keep_failure(&args, target, &history, &verdict);
            passed = false;
        }
        if args.tangle && verdict.deadlocks == 0 && args.released_worker.is_none() {
            eprintln!(
                "{}: no deadlock came about, so the run shows nothing of them",
                spelling(&target)
            );
            passed = false;
        }
        table.add(target, &history, &verdict);
    }
    print!("{table}");
    ExitCode::from(u8::from(!passed))
}
