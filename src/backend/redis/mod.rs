//! The back end that speaks Redis. It knows nothing of topologies, and `docs/wire-format.md` specifies
//! what it stores. `backend.rs` is the way in.

mod backend;
mod board;
mod calls;
mod copies;
mod follower;
mod granting;
mod holding;
mod inspect;
mod ledger;
mod listing;
mod looks;
mod member;
mod parked;
mod pauses;
mod put_back;
mod reclaim;
mod records;
mod refusal;
mod remembered;
mod seatless;
mod shard_list;
mod store;
mod versioned;
mod wait_state;
mod waiter;

pub(super) use follower::Follower;
pub(super) use member::{Change, Roll, RollCall, Standing};
pub(crate) use store::RedisStore;
pub(super) use versioned::{Record, Version};
pub(super) use waiter::Waiter;
