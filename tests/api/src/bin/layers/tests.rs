use crate::{faults, modules};

/// A sound crate. `top/a.rs` uses `top/b.rs`, which uses the layer below.
const SOUND: [(&str, &str); 5] = [
    ("lib.rs", "mod top; mod low; pub use top::A as Api;"),
    ("top/mod.rs", "mod a; mod b; pub use a::A; pub use b::*;"),
    ("top/a.rs", "use super::B; pub struct A(B);"),
    ("top/b.rs", "pub struct B(crate::low::Low);"),
    ("low/mod.rs", "pub struct Low;"),
];

/// The faults of the sound crate, with this code added to these files.
fn faults_with(additions: &[(&str, &str)]) -> Vec<String> {
    let read = |file: &str| {
        let parts = SOUND.iter().chain(additions).filter(|it| it.0 == file);
        Some(String::from_iter(parts.map(|it| it.1))).filter(|text| !text.is_empty())
    };
    let imports = modules::imports("lib.rs", &read).unwrap();
    let layers = faults::against_layers(&imports, &["top", "low"]);
    [faults::circles(&imports), layers].concat()
}

#[test]
fn declarations_reexports_and_other_crates_are_no_imports() {
    let child = (
        "top/c.rs",
        "use std::fmt::*; use other::A; pub struct C(super::Parent, A);",
    );
    let parent = ("top/mod.rs", "mod c; pub use c::C; struct Parent;");
    assert_eq!(faults_with(&[parent, child]), [""; 0]);
}

#[test]
fn a_circle_is_caught_however_its_import_is_spelt() {
    for code in [
        "use super::a::A;",
        "use super::A as Other;",
        "use crate::{Api, low};",
        "pub use super::A;",
        "use super::a::{self}; fn f(_: Vec<a::A>) {}",
        "fn f() { crate::Api::new(); }",
        "fn f() { use crate::top::A; }",
        "fn f() { assert!(1 == super::A::new().0); }",
        "macro_rules! m { () => { $crate::Api } }",
        "macro_rules! m { () => { use crate::{low, Api}; } }",
        "#[cfg(test)] mod tests { use super::super::A; }",
    ] {
        assert_eq!(
            faults_with(&[("top/b.rs", code)]),
            [
                "a circle of 2 files:\n  top/a.rs takes B from top/b.rs\n  top/b.rs takes A from top/a.rs"
            ],
            "{code}"
        );
    }
}

#[test]
fn a_parent_whose_code_uses_a_child_that_uses_it_is_a_circle() {
    let faults = faults_with(&[
        ("top/mod.rs", "struct Parent(A);"),
        ("top/b.rs", "use super::Parent;"),
    ]);
    assert!(
        matches!(&faults[..], [it] if it.starts_with("a circle of 3 files")),
        "{faults:?}"
    );
}

#[test]
fn an_upward_import_is_caught_where_it_makes_no_circle() {
    let faults = faults_with(&[
        ("low/mod.rs", "mod c;"),
        ("low/c.rs", "fn f(_: crate::Api) {}"),
    ]);
    assert_eq!(faults, ["upward: low/c.rs takes A from top/a.rs"]);
}

#[test]
fn a_file_that_is_in_no_layer_or_is_missing_is_a_fault() {
    let faults = faults_with(&[("lib.rs", "mod stray;"), ("stray.rs", "struct Stray;")]);
    assert_eq!(faults, ["in no layer: stray.rs"]);
    let read = |file: &str| (file == "lib.rs").then(|| "mod gone;".into());
    let error = modules::imports("lib.rs", &read).unwrap_err();
    assert_eq!(error, "cannot read gone.rs or gone/mod.rs");
}
