//! Where locks live.

pub(crate) mod board;
pub(crate) mod custom;
pub(crate) mod ledger;
pub(crate) mod memory;
pub(crate) mod redis;
pub(crate) mod waiter;
