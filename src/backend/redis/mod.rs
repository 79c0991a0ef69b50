//! The back end that speaks Redis. It knows nothing of topologies, and `docs/wire-format.md` specifies
//! what it stores. `backend.rs` is the way in.

mod backend;
mod board;
mod calls;
mod copies;
mod granting;
mod holding;
mod inspect;
mod ledger;
mod listing;
mod looks;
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
mod wait_state;
mod waiter;

pub(crate) use store::RedisStore;
