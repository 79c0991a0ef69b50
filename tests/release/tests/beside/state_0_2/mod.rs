//! What 0.2.0 added to the stored state, and its new ways to reach the old.

mod deadlocks;
mod elections;
mod futures;
mod labels;
mod records;
mod schedules;
mod waiters;
