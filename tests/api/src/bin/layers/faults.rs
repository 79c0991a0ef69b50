//! The two rules for imports. Each gives one message for each fault.

use std::collections::BTreeSet;

use crate::modules::Imports;

/// Each group of files that all lead to each other, with the imports between them.
pub fn circles(imports: &Imports) -> Vec<String> {
    let mut groups = BTreeSet::new();
    for file in imports.keys() {
        let mut group = reached_from(imports, file);
        group.retain(|other| reached_from(imports, other).contains(&**file));
        groups.extend((!group.is_empty()).then_some(group));
    }
    let describe = |group: BTreeSet<&str>| {
        let mut text = format!("a circle of {} files:", group.len());
        for (file, source) in pairs(imports) {
            if group.contains(file) && group.contains(source) {
                text += &format!("\n  {}", show(imports, file, source));
            }
        }
        text
    };
    groups.into_iter().map(describe).collect()
}

/// The imports that lead upward, and the files that are in no layer. `layers` has the top one first.
pub fn against_layers(imports: &Imports, layers: &[&str]) -> Vec<String> {
    let depth = |file: &str| {
        let top = file.split('/').next();
        (["lib.rs"].iter().chain(layers)).position(|layer| top == Some(layer))
    };
    let strays = imports.keys().filter(|file| depth(file).is_none());
    let upward = pairs(imports).filter(|(file, source)| {
        (depth(file).zip(depth(source))).is_some_and(|(file, source)| source < file)
    });
    (strays.map(|file| format!("in no layer: {file}")))
        .chain(upward.map(|(file, source)| format!("upward: {}", show(imports, file, source))))
        .collect()
}

fn reached_from<'a>(imports: &'a Imports, file: &str) -> BTreeSet<&'a str> {
    let (mut reached, mut next) = (BTreeSet::new(), Vec::from_iter(imports[file].keys()));
    while let Some(file) = next.pop() {
        if reached.insert(&**file) {
            next.extend(imports[file].keys());
        }
    }
    reached
}

fn pairs(imports: &Imports) -> impl Iterator<Item = (&str, &str)> {
    (imports.iter()).flat_map(|(file, sources)| sources.keys().map(|source| (&**file, &**source)))
}

fn show(imports: &Imports, file: &str, source: &str) -> String {
    let names = Vec::from_iter(imports[file][source].iter().map(String::as_str));
    format!("{file} takes {} from {source}", names.join(", "))
}
