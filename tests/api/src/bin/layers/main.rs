//! Checks the imports of the source folder that is its argument. They must form no circle between files,
//! and none may lead from a layer to one above it. The imports of unit tests count too.

mod faults;
mod mentions;
mod modules;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

/// The library's folders, top first. `lib.rs` is above them all.
const LAYERS: &[&str] = &[
    "api",
    "primitives",
    "acquire",
    "insight",
    "lease",
    "backend",
    "store",
    "wire",
    "net",
    "rt",
    "base",
];

fn main() -> Result<ExitCode, String> {
    let folder = env::args().nth(1).ok_or("give the path of src")?;
    let read = |file: &str| fs::read_to_string(Path::new(&folder).join(file)).ok();
    let library = modules::imports("lib.rs", &read)?;
    let command = modules::imports("bin/leasehold/main.rs", &read)?;
    let faults = [
        faults::circles(&library),
        faults::circles(&command),
        faults::against_layers(&library, LAYERS),
    ]
    .concat();
    faults.iter().for_each(|fault| eprintln!("{fault}"));
    Ok(ExitCode::from(u8::from(!faults.is_empty())))
}
