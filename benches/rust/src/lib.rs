//! What the benchmark and its Rust contender share.

pub mod order;
