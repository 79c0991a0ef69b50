//! What is stored in Redis: keys, stamps, formats and scripts. Nothing here does I/O.
//! `docs/wire-format.md` is its specification.

pub(crate) mod claim;
pub(crate) mod format;
pub(crate) mod holder;
pub(crate) mod keys;
pub(crate) mod scripts;
pub(crate) mod stamp;
pub(crate) mod values;

pub(crate) use claim::{Claim, Interop};
