//! The processes that run the libraries.

use std::collections::{HashMap, HashSet};
use std::env;
use std::process::Command;
use std::time::Duration;

use bench::order::{Hold, Order, now};
use fixture::Child;

use crate::workloads::{ALONE, Workload};

/// How many cycles each JVM runs of each lock before it is measured. The first, which alone runs the
/// workloads that are bound by the processor, runs ten times as many.
const WARM_UP: usize = 5_000;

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
        Some("redsync") => "go",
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

pub fn order(library: &str, workload: &Workload, port: u16, length: Duration) -> Order {
    // Time for every process to hear the order and start its threads.
    let start = now() + 100_000_000;
    Order {
        library: library.into(),
        port,
        prefix: format!("{}-", fastrand::u32(..)),
        threads: workload.threads,
        names: workload.names,
        hold: workload.hold.as_nanos() as u64,
        pause: workload.pause.as_nanos() as u64,
        start,
        end: start + length.as_nanos() as u64,
    }
}

fn holds(child: &Child) -> Vec<Hold> {
    let lines = std::iter::repeat_with(|| child.lines().recv().expect("a contender has died"));
    lines
        .take_while(|line| line != "done")
        .map(|line| Hold::parse(&line))
        .collect()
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
                        .send(&order(library, &ALONE, port, Duration::from_secs(1)).to_string());
                    cycles += holds(&running[index]).len();
                }
            }
        }
    }

    pub fn run(&self, library: &str, workload: &Workload, port: u16, length: Duration) -> Run {
        let children = &self.running[language(library)][..workload.processes];
        let order = order(library, workload, port, length);
        children
            .iter()
            .for_each(|child| child.send(&order.to_string()));
        Run {
            holds: children.iter().map(holds).collect(),
            order,
        }
    }
}
