//! The back end that keeps each lock on a majority of independent servers, its *members*. Each member is
//! a [`RedisStore`](super::redis::RedisStore), and runs the usual scripts. `backend.rs` is the way in.
//!
//! Any two majorities share a member, and everything here rests on that member having forgotten nothing
//! that matters. So one that may have lost data has no *vote*: it neither grants a lock nor answers for a
//! record until every earlier lease has ended and it has caught up. `roster.rs` keeps that rule.

mod backend;
mod board;
mod catch_up;
mod following;
mod granting;
mod holding;
mod inspect;
mod member;
mod poll;
mod presence;
mod records;
mod roster;
mod store;
mod token;
mod waiter;

pub(crate) use store::Quorum;
