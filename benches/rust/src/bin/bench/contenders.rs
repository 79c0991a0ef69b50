//! The processes that run the libraries.

use std::collections::{HashMap, HashSet};
use std::env;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use bench::order::{Hold, Order, now};
use fixture::Child;

use crate::cpu;
use crate::sites::{Servers, Site};
use crate::workloads::{ALONE, Workload};

/// How many cycles each JVM runs of each lock before it is measured. The first, which alone runs the
/// workloads that are bound by the processor, runs ten times as many.
const WARM_UP: usize = 5_000;

/// A contender that has not answered this long after a run's end has stalled.
const OVERTIME: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Contenders {
    running: HashMap<&'static str, Vec<Child>>,
    warm: HashSet<(&'static str, usize)>,
}

pub struct Run {
    pub order: Order,
    /// By process.
    pub holds: Vec<Vec<Hold>>,
    pub requests: u64,
    /// The processor time of the servers, and of the contenders.
    pub cpu: [Duration; 2],
}

/// In a library's name, this stands for `leasehold` as it was last released.
const LAST_RELEASE: &str = "last-release";

fn program(library: &str) -> &'static str {
    match library.split('-').next() {
        _ if library.starts_with(LAST_RELEASE) => "released-contender",
        Some("redisson") => "java",
        Some("redsync" | "rueidislock") => "go",
        _ => "contender",
    }
}

pub fn start(library: &str) -> Child {
    let mut command = match program(library) {
        "java" => {
            let mut command = Command::new("target/peers/bin/java");
            command.args([
                "-cp",
                "target/peers/redisson-4.8.0:target/peers/redisson-4.8.0/*",
                "Contender",
            ]);
            command
        }
        "go" => Command::new("target/peers/bin/contender"),
        rust => Command::new(env::current_exe().unwrap().with_file_name(rust)),
    };
    let child = Child::spawn(&mut command);
    child.expect_line("ready");
    child
}

pub fn order(library: &str, workload: &Workload, ports: &[u16], length: Duration) -> Order {
    // Time for every process to hear the order and start its threads.
    let start = now() + 100_000_000;
    Order {
        library: library.replace(LAST_RELEASE, "leasehold"),
        ports: Vec::from_iter(ports.iter().map(u16::to_string)).join(","),
        prefix: format!("{}-", fastrand::u32(..)),
        threads: workload.threads,
        names: workload.names,
        hold: workload.hold.as_nanos() as u64,
        pause: workload.pause.as_nanos() as u64,
        start,
        end: start + length.as_nanos() as u64,
        has_sentinels: workload.site == Site::Sentinel,
    }
}

/// `None` if the contender is not done by `deadline`.
fn holds(child: &Child, deadline: Instant) -> Option<Vec<Hold>> {
    let mut holds = Vec::new();
    loop {
        match child.lines().recv_deadline(deadline) {
            Ok(line) if line == "done" => return Some(holds),
            Ok(line) => holds.push(Hold::parse(&line)),
            Err(error) if error.is_timeout() => return None,
            Err(_) => panic!("a contender has died"),
        }
    }
}

impl Contenders {
    pub fn prepare(&mut self, library: &'static str, processes: usize, port: u16) {
        let running = self.running.entry(program(library)).or_default();
        for index in 0..processes {
            if index == running.len() {
                running.push(start(library));
            }
            if program(library) == "java" && self.warm.insert((library, index)) {
                let mut cycles = 0;
                while cycles < WARM_UP * if index == 0 { 10 } else { 1 } {
                    running[index]
                        .send(&order(library, &ALONE, &[port], Duration::from_secs(1)).to_string());
                    let holds = holds(&running[index], Instant::now() + 4 * OVERTIME);
                    cycles += holds.expect("a JVM has stalled in its warm-up").len();
                }
            }
        }
    }

    /// `None` if a contender stalls. All copies of its program are then ended, and must be prepared again.
    pub fn run(
        &mut self,
        library: &str,
        workload: &Workload,
        servers: &Servers,
        length: Duration,
    ) -> Option<Run> {
        let children = &self.running[program(library)][..workload.processes];
        let processes = [
            servers.processes(),
            children.iter().map(Child::id).collect(),
        ];
        let requests = servers.requests();
        let order = order(library, workload, &servers.ports(), length);
        children
            .iter()
            .for_each(|child| child.send(&order.to_string()));
        let [before, after] = [order.start, order.end].map(|moment| {
            thread::sleep(Duration::from_nanos(moment.saturating_sub(now())));
            processes.each_ref().map(|it| cpu::used_by(it))
        });
        let deadline = Instant::now() + OVERTIME;
        let holds: Option<_> = children.iter().map(|it| holds(it, deadline)).collect();
        if holds.is_none() {
            self.running.remove(program(library));
            self.warm
                .retain(|(warm, _)| program(warm) != program(library));
        }
        Some(Run {
            holds: holds?,
            requests: servers.requests() - requests,
            cpu: [0, 1].map(|it| after[it] - before[it]),
            order,
        })
    }
}
