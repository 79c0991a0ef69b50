//! Noticing that a server may have lost data, and holding new grants back until that is harmless.
//!
//! A server's *life* is a span in which it keeps all that it acknowledges. A restart, a promotion or a
//! forward step of its clock ends one life and begins the next. Holders then reclaim their locks, and
//! new grants wait. `docs/data-loss.md` has the protocol.

pub(super) mod clock;
pub(super) mod facts;
pub(super) mod gate;
pub(super) mod history;
pub(super) mod life;
pub(super) mod replicas;
#[cfg(test)]
mod tests;
