//! The words that every layer uses: errors, names and events.

pub(crate) mod error;
pub(crate) mod event;
mod name;

pub(crate) use name::Name;
