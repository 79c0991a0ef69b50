//! Where a program begins: the client and its builder.

pub(crate) mod builder;
pub(crate) mod client;
mod default;
#[cfg(feature = "cli")]
pub mod diagnostics;
pub(crate) mod naming;
pub(crate) mod readiness;
pub(crate) mod simulator;
#[cfg(test)]
mod tests;
