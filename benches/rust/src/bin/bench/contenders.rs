//! The processes that run the libraries.

use std::collections::{HashMap, HashSet};
use std::env;
use std::process::Command;
use std::time::{Duration, Instant};

use bench::order::{Hold, Order, now};
use fixture::Child;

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
}

fn language(library: &str) -> &'static str {
    match library.split('-').next() {
        Some("redisson") => "java",
        Some("redsync" | "rueidislock") => "go",
        _ => "rust",
    }
}

pub fn start(library: &str) -> Child {
    let mut command = match language(library) {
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
        _ => Command::new(env::current_exe().unwrap().with_file_name("contender")),
    };
    let child = Child::spawn(&mut command);
    child.expect_line("ready");
    child
}

pub fn order(library: &str, workload: &Workload, ports: &[u16], length: Duration) -> Order {
    // Time for every process to hear the order and start its threads.
    let start = now() + 100_000_000;
    Order {
        library: library.into(),
        ports: Vec::from_iter(ports.iter().map(u16::to_string)).join(","),
        prefix: format!("{}-", fastrand::u32(..)),
        threads: workload.threads,
        names: workload.names,
        hold: workload.hold.as_nanos() as u64,
        pause: workload.pause.as_nanos() as u64,
        start,
        end: start + length.as_nanos() as u64,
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
        let running = self.running.entry(language(library)).or_default();
        for index in 0..processes {
            if index == running.len() {
                running.push(start(library));
            }
            if language(library) == "java" && self.warm.insert((library, index)) {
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

    /// `None` if a contender stalls. All of its language are then ended, and must be prepared again.
    pub fn run(
        &mut self,
        library: &str,
        workload: &Workload,
        ports: &[u16],
        length: Duration,
    ) -> Option<Run> {
        let children = &self.running[language(library)][..workload.processes];
        let order = order(library, workload, ports, length);
        children
            .iter()
            .for_each(|child| child.send(&order.to_string()));
        let deadline = Instant::now() + length + OVERTIME;
        let holds: Option<_> = children.iter().map(|it| holds(it, deadline)).collect();
        if holds.is_none() {
            self.running.remove(language(library));
            self.warm
                .retain(|(warm, _)| language(warm) != language(library));
        }
        Some(Run {
            holds: holds?,
            order,
        })
    }
}
