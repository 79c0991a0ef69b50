//! The table of results, and the record of a failure.

use std::collections::{BTreeMap, HashSet};
use std::{fmt, fs};

use clap::ValueEnum;

use crate::builds::Build;
use crate::checker::{Residual, Rule, Verdict};
use crate::faults::Fault;
use crate::history::{Event, Mode};
use crate::{Args, Target, spelling};

/// A column for each topology.
#[derive(Default)]
pub struct Table {
    targets: Vec<Target>,
    rows: Vec<(String, Vec<u64>)>,
}

const MODES: [&str; 7] = [
    "mutex",
    "multi-lock",
    "request id",
    "run-once",
    "read",
    "write",
    "permits",
];

const RESUMED: &str = "resumed after, ms";

impl Table {
    pub fn add(&mut self, target: Target, history: &[Event], verdict: &Verdict) {
        let (mut holds, mut replays, mut calls) = ([0; MODES.len()], 0, 0);
        let mut faults = BTreeMap::new();
        for event in history {
            match event {
                Event::Entered(hold) if hold.is_valid() => match hold.mode {
                    Mode::Mutex => holds[0] += 1,
                    Mode::Multi => holds[1] += 1,
                    Mode::RequestId => holds[2] += 1,
                    Mode::Once => holds[3] += 1,
                    Mode::Read => holds[4] += 1,
                    Mode::Write => holds[5] += 1,
                    Mode::Permits { .. } => holds[6] += 1,
                },
                Event::Answered(answer) => replays += u64::from(answer.replayed),
                Event::Call { .. } => calls += 1,
                Event::Fault { kind, .. } => *faults.entry(*kind).or_default() += 1,
                _ => {}
            }
        }
        let mut column = Vec::new();
        let mut row = |label: &str, count: u64| column.push((label.to_owned(), count));
        row("acquisitions", holds.iter().sum());
        for (mode, count) in MODES.iter().zip(holds) {
            row(&format!("  {mode}"), count);
        }
        if let Some(released) = released_acquisitions(history) {
            row("by the released build", released);
            row("by the current build", holds.iter().sum::<u64>() - released);
        }
        row("replayed results", replays);
        row("scheduled runs", verdict.scheduled_runs);
        row("deadlocks broken", verdict.deadlocks);
        row("timed calls", calls);
        row("faults", faults.values().sum());
        for kind in Fault::value_variants() {
            row(
                &format!("  {}", spelling(kind)),
                faults.get(kind).copied().unwrap_or(0),
            );
        }
        row("residual cases", verdict.set_apart.values().sum());
        for case in Residual::value_variants() {
            let count = verdict.set_apart.get(case).copied().unwrap_or(0);
            row(&format!("  {}", spelling(case)), count);
        }
        row("unfenced updates lost", verdict.unfenced_losses);
        row(RESUMED, verdict.resumed_after.as_millis() as u64);
        row("violations", verdict.violations.len() as u64);
        for rule in Rule::value_variants() {
            let broken = verdict
                .violations
                .iter()
                .filter(|(broken, _)| broken == rule);
            row(&format!("  {}", spelling(rule)), broken.count() as u64);
        }

        self.targets.push(target);
        self.rows.resize(column.len(), Default::default());
        for (row, (label, count)) in self.rows.iter_mut().zip(column) {
            row.0 = label;
            row.1.push(count);
        }
    }
}

/// `None` if no worker was the released build.
fn released_acquisitions(history: &[Event]) -> Option<u64> {
    let (mut workers, mut count) = (HashSet::new(), 0);
    for event in history {
        match event {
            Event::Started { worker, build, .. } if *build == Build::Released => {
                workers.insert(*worker);
            }
            Event::Entered(hold) if hold.is_valid() && workers.contains(&hold.owner.0) => {
                count += 1
            }
            _ => {}
        }
    }
    (!workers.is_empty()).then_some(count)
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, cells: Vec<String>| {
            write!(f, "{label:24}")?;
            cells.iter().try_for_each(|cell| write!(f, "{cell:>14}"))?;
            writeln!(f)
        };
        line(
            "",
            self.targets
                .iter()
                .map(spelling)
                .chain(["all".into()])
                .collect(),
        )?;
        for (label, counts) in &self.rows {
            let all = match label.as_str() {
                RESUMED => counts.iter().copied().max().unwrap_or(0),
                _ => counts.iter().sum(),
            };
            line(
                label,
                counts.iter().chain([&all]).map(u64::to_string).collect(),
            )?;
        }
        Ok(())
    }
}

pub fn keep_failure(args: &Args, target: Target, history: &[Event], verdict: &Verdict) {
    for (rule, detail) in verdict.violations.iter().take(10) {
        eprintln!("{}: {detail}", spelling(rule));
    }
    let path = args
        .keep
        .join(format!("{}-seed-{}.jsonl", spelling(&target), args.seed));
    let lines = history
        .iter()
        .map(|event| serde_json::to_string(event).unwrap() + "\n");
    fs::create_dir_all(&args.keep).unwrap();
    fs::write(&path, lines.collect::<String>()).unwrap();
    eprintln!(
        "seed {} failed; its history is in {}",
        args.seed,
        path.display()
    );
}
