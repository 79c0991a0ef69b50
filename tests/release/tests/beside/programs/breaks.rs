//! The deliberate breaks in `breaks.txt`, whose head says how to add one.

use std::env;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use crate::builds::Build::{self, Current, Released};
use crate::builds::release_folder;

/// Compares the builds case by case. A case is named by the same text in every run.
pub struct Cases {
    listed: Vec<String>,
    unlisted: Vec<String>,
}

/// Runs `check`, and then fails if any of its cases differed in a way that is not listed.
#[track_caller]
pub fn compare(check: impl FnOnce(&mut Cases)) {
    let mut cases = Cases {
        listed: entries().into_iter().flat_map(|it| it.cases).collect(),
        unlisted: Vec::new(),
    };
    check(&mut cases);
    assert!(
        cases.unlisted.is_empty(),
        "these differ from the release. Mend them, or if users gain, add the `case:` lines to \
         tests/release/breaks.txt:\n\n{}\n",
        cases.unlisted.join("\n")
    );
}

impl Cases {
    /// Gets the outcome of a case from each build, and gives the released one.
    pub fn both(&mut self, case: impl Display, outcome: impl FnMut(Build) -> String) -> String {
        let [released, current] = [Released, Current].map(outcome);
        self.same(case, &released, &current);
        released
    }

    pub fn same(&mut self, case: impl Display, released: &str, current: &str) {
        if released == current {
            return;
        }
        let line = format!("{} {case} => {current}", commit());
        let line = line.trim().replace('\n', "\\n");
        if self.listed.contains(&line) {
            let mut met = File::options().append(true).open(file_of_met()).unwrap();
            met.write_all(format!("{line}\n").as_bytes()).unwrap();
        } else {
            self.unlisted
                .push(format!("# It was: {released:?}\ncase: {line}"));
        }
    }
}

/// The first digits of the released commit, with which each of its cases starts.
fn commit() -> String {
    let folder = release_folder().display().to_string();
    folder.rsplit_once("released-").unwrap().1[..7].into()
}

fn file_of_met() -> PathBuf {
    let file = env::var_os("LEASEHOLD_BREAKS_MET");
    file.expect("run this with scripts/check-release").into()
}

#[derive(Debug, Default)]
struct Entry {
    reasons: Vec<String>,
    upgrades: Vec<String>,
    cases: Vec<String>,
}

fn entries() -> Vec<Entry> {
    let text = fs::read_to_string(Current.source().join("tests/release/breaks.txt")).unwrap();
    let lines = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
    let read = |lines: &[&str]| {
        let mut entry = Entry::default();
        for line in lines {
            match line.trim_end().split_once(": ") {
                Some(("reason", text)) => entry.reasons.push(text.into()),
                Some(("upgrade", text)) => entry.upgrades.push(text.into()),
                Some(("case", text)) => entry.cases.push(text.into()),
                _ => panic!("breaks.txt has a line that is no reason, upgrade or case: {line}"),
            }
        }
        assert!(
            entry.reasons.len() == 1 && entry.upgrades.len() == 1 && !entry.cases.is_empty(),
            "a break needs one reason, one upgrade step and a case: {entry:#?}"
        );
        entry
    };
    let paragraphs = lines.split(|line| line.trim().is_empty());
    paragraphs.filter(|it| !it.is_empty()).map(read).collect()
}

/// Whether the build's changelog has these words, wherever its lines end.
fn changelog_has(build: Build, words: &str) -> bool {
    let flat = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    flat(&fs::read_to_string(build.source().join("CHANGELOG.md")).unwrap()).contains(&flat(words))
}

#[test]
fn the_changelog_has_gained_each_upgrade_step() {
    for Entry {
        upgrades, cases, ..
    } in entries()
    {
        let step = &upgrades[0];
        assert!(changelog_has(Current, step), "CHANGELOG.md lacks: {step}");
        if cases.iter().any(|case| case.starts_with(&commit())) {
            assert!(
                !changelog_has(Released, step),
                "the release already said: {step}"
            );
        }
    }
}

#[test]
#[ignore = "scripts/check-release runs it after all other checks"]
fn every_listed_case_still_differs() {
    let met = fs::read_to_string(file_of_met()).unwrap();
    let listed = entries().into_iter().flat_map(|entry| entry.cases);
    let stale = Vec::from_iter(listed.filter(|case| !met.lines().any(|line| line == case)));
    assert!(
        stale.is_empty(),
        "no check found these differences, so remove them from tests/release/breaks.txt:\n\n{}\n",
        stale.join("\n")
    );
}
