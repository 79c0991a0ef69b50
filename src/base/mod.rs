//! The words that every layer uses: errors, names and events.

pub(crate) mod error;
pub(crate) mod event;
mod name;

pub(crate) use name::Name;

/// Property tests draw the same cases in every run.
#[cfg(test)]
pub(crate) fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
