//! Every public item of the release is still there, unchanged.

use std::collections::HashSet;
use std::fs;

use super::breaks;
use crate::builds::{Build, release_folder};

/// The release's record comes from git, so no edit of today's record can hide a change.
#[test]
fn no_public_item_is_removed_or_changed() {
    let record = Build::Released.source().join("tests/api/public-api.txt");
    let released = fs::read_to_string(record).unwrap();
    let current = fs::read_to_string(release_folder().join("current-api.txt")).unwrap();
    let current: HashSet<_> = current.lines().collect();
    // A type that gains an auto trait, such as `Sync`, breaks no program.
    let promised = released.lines().filter(|line| !is_negative_impl(line));
    assert!(!released.is_empty());
    breaks::compare(|cases| {
        for line in promised.filter(|line| !current.contains(line)) {
            cases.same(format!("api {line}"), "there", "removed or changed");
        }
    });
}

fn is_negative_impl(line: &str) -> bool {
    line.starts_with("impl") && line.contains(" !core::")
}
