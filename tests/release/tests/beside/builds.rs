//! Where the two builds are.

use std::path::{Path, PathBuf};
use std::{env, fs};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Build {
    Released,
    Current,
}

use Build::{Current, Released};

pub const BOTH_WAYS: [(Build, Build); 2] = [(Released, Current), (Current, Released)];

/// The folder that `scripts/build-release` printed.
pub fn release_folder() -> PathBuf {
    let folder = env::var_os("LEASEHOLD_RELEASE");
    folder.expect("run this with scripts/check-release").into()
}

impl Build {
    pub fn program(self, name: &str) -> PathBuf {
        match self {
            Released => release_folder().join("bin").join(name),
            Current => Path::new(env!("CARGO_BIN_EXE_peer")).with_file_name(name),
        }
    }

    pub fn source(self) -> PathBuf {
        match self {
            Released => release_folder().join("source"),
            Current => Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."),
        }
    }
}

/// The released library's file names, which its panic messages hold, start with its folder's name.
pub fn assert_that_only_the_released_one_has_the_released_library(name: &str) {
    let label = format!("{}/src/", release_folder().file_name().unwrap().display());
    for build in [Released, Current] {
        let program = fs::read(build.program(name)).unwrap();
        let is_labelled = String::from_utf8_lossy(&program).contains(&label);
        assert_eq!(is_labelled, build == Released, "{build:?} {name}");
    }
}

#[test]
fn the_peers_are_two_builds() {
    assert_that_only_the_released_one_has_the_released_library("peer");
}
