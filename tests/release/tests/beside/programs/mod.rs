//! A program that follows the release's docs keeps working, apart from the listed breaks.

mod api;
mod breaks;
mod calendars;
mod command;
mod errors;
mod features;
