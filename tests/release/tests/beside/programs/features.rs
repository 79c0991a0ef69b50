//! Every Cargo feature of the release is still there, and still turns on what it did.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;

use super::breaks;
use crate::builds::Build::{self, Current, Released};

type Features = BTreeMap<String, Vec<String>>;

fn package(build: Build) -> Value {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .current_dir(build.source())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    packages
        .find(|it| it["name"] == "leasehold")
        .unwrap()
        .clone()
}

fn features(package: &Value) -> Features {
    serde_json::from_value(package["features"].clone()).unwrap()
}

/// The feature and all that it turns on. Dependencies are not features, and are left out.
fn turned_on(features: &Features, name: &str) -> BTreeSet<String> {
    let Some(listed) = features.get(name) else {
        return BTreeSet::new();
    };
    let others = listed.iter().flat_map(|other| turned_on(features, other));
    others.chain([name.to_owned()]).collect()
}

#[test]
fn no_feature_is_removed_or_turns_on_less() {
    let [released, current] = [Released, Current].map(|build| features(&package(build)));
    assert!(!released.is_empty());
    breaks::compare(|cases| {
        for name in released.keys() {
            for lost in &turned_on(&released, name) - &turned_on(&current, name) {
                cases.same(format!("feature {name} turns on {lost}"), "yes", "no");
            }
        }
    });
}

#[test]
fn the_features_that_installed_the_command_still_do() {
    let required = |package: &Value| -> Vec<String> {
        let mut targets = package["targets"].as_array().unwrap().iter();
        let command = targets.find(|it| it["name"] == "leasehold" && it["kind"][0] == "bin");
        serde_json::from_value(command.unwrap()["required-features"].clone()).unwrap_or_default()
    };
    let [released, current] = [Released, Current].map(package);
    let (given, features) = (required(&released), features(&current));
    let on = BTreeSet::from_iter(given.iter().flat_map(|name| turned_on(&features, name)));
    assert!(required(&current).iter().all(|name| on.contains(name)));
}
