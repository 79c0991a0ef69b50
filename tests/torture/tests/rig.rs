//! The whole rig, against locks whose flaws are known.
#![cfg(target_os = "linux")]

use std::path::Path;
use std::process::Command;

struct Run {
    passed: bool,
    table: String,
    history_is_kept: bool,
}

fn run(flaw: &str, faults: &str) -> Run {
    let keep = Path::new(env!("CARGO_TARGET_TMPDIR")).join(flaw);
    let _ = std::fs::remove_dir_all(&keep);
    let output = Command::new(env!("CARGO_BIN_EXE_torture"))
        .args([
            "--seed=1",
            "--seconds=12",
            "--flaw",
            flaw,
            "--faults",
            faults,
            "--keep",
        ])
        .arg(&keep)
        .output()
        .unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    Run {
        passed: output.status.success(),
        table: String::from_utf8(output.stdout).unwrap(),
        history_is_kept: keep.join("single-seed-1.jsonl").exists(),
    }
}

impl Run {
    fn count(&self, label: &str) -> u64 {
        let row = self
            .table
            .lines()
            .find(|line| line.trim_start().starts_with(label));
        row.unwrap()
            .split_whitespace()
            .last()
            .unwrap()
            .parse()
            .unwrap()
    }

    fn is_caught_overlapping(&self) -> bool {
        !self.passed && self.count("exclusion") > 0 && self.history_is_kept
    }
}

#[test]
fn a_release_with_no_owner_check_is_caught() {
    let run = run("unchecked-release", "freeze-holder");
    assert!(run.is_caught_overlapping(), "{}", run.table);
}

#[test]
fn a_lease_that_is_counted_from_the_reply_is_caught() {
    let run = run("lease-from-reply", "delay-replies");
    assert!(run.is_caught_overlapping(), "{}", run.table);
}

#[test]
fn under_a_sound_lock_a_long_pause_loses_only_unfenced_updates() {
    let run = run("none", "freeze-holder,delay-replies");
    assert!(run.passed && !run.history_is_kept, "{}", run.table);
    assert!(run.count("unfenced updates lost") > 0, "{}", run.table);
}
