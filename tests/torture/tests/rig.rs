//! The whole rig, against locks whose flaws are known.
#![cfg(target_os = "linux")]

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crossbeam_channel::{Receiver, Sender, bounded};

struct Run {
    passed: bool,
    table: String,
    history_is_kept: bool,
}

fn run(flaw: &str, faults: &str) -> Run {
    torture(&["--seconds=12", "--flaw", flaw, "--faults", faults])
}

/// Switches a part of the protocol off, and injects one fault.
fn without(part: &str, topology: &str, fault: &str) -> Run {
    torture(&["--without", part, "--topology", topology, "--faults", fault])
}

fn torture(args: &[&str]) -> Run {
    // Too many runs at once would starve each other.
    static TURNS: LazyLock<(Sender<()>, Receiver<()>)> = LazyLock::new(|| bounded(5));
    let keep = Path::new(env!("CARGO_TARGET_TMPDIR")).join(args.concat());
    let _ = std::fs::remove_dir_all(&keep);
    TURNS.0.send(()).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_torture"))
        .args(args)
        .args(["--seed=1", "--keep"])
        .arg(&keep)
        .output()
        .unwrap();
    TURNS.1.recv().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    Run {
        passed: output.status.success(),
        table: String::from_utf8(output.stdout).unwrap(),
        history_is_kept: keep.exists(),
    }
}

impl Run {
    fn count(&self, label: &str) -> u64 {
        let row = self
            .table
            .lines()
            // A rule can have the name of a kind of lock, and comes after it.
            .rfind(|line| line.trim_start().starts_with(&format!("{label} ")));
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

macro_rules! caught {
    ($($name:ident: $part:literal on $topology:literal, $fault:literal breaks $rule:literal;)*) => {$(
        #[test]
        fn $name() {
            let run = without($part, $topology, $fault);
            assert!(!run.passed && run.count($rule) > 0, "{}", run.table);
        }
    )*};
}

caught! {
    no_hold_back_is_caught: "hold-back" on "single", "restart-unseen" breaks "exclusion";
    no_marker_is_caught: "marker" on "single", "restart-unseen" breaks "exclusion";
    no_reclaim_is_caught: "reclaim" on "single", "restart-empty" breaks "retention";
    no_wait_is_caught: "wait" on "sentinel", "partition" breaks "exclusion";
    no_confirming_is_caught: "confirming" on "sentinel", "partition" breaks "exclusion";
    no_copies_is_caught: "copies" on "evicting", "eviction" breaks "exclusion";
    no_putting_back_is_caught: "putting-back" on "single", "restart-empty" breaks "run-once";
}

macro_rules! controls {
    ($($name:ident: $topology:literal, $fault:literal;)*) => {$(
        #[test]
        fn $name() {
            let run = without("nothing", $topology, $fault);
            assert!(run.passed && run.count($fault) == 1, "{}", run.table);
        }
    )*};
}

controls! {
    the_whole_protocol_passes_a_restart: "single", "restart-empty";
    the_whole_protocol_passes_an_unseen_restart: "single", "restart-unseen";
    the_whole_protocol_passes_a_partition: "sentinel", "partition";
    the_whole_protocol_passes_an_eviction: "evicting", "eviction";
}
