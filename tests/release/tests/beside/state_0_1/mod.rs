//! What 0.1.0 and every later release store: locks, tokens, run-once records and names.

mod exclusion;
mod hand_over;
mod holders;
mod names;
mod records;
mod request_ids;
mod shards;
