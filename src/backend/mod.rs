//! Where locks live: in Redis, on a quorum of servers, in memory, or in a user's own store. The layers above see only [`Backend`].

pub(crate) mod asker;
pub(crate) mod board;
pub(crate) mod custom;
mod interface;
pub(crate) mod ledger;
pub(crate) mod memory;
pub(crate) mod quorum;
pub(crate) mod redis;
mod request;
pub(crate) mod waiter;

pub(crate) use interface::{Backend, OnAnswer};
pub(crate) use request::{
    Acquire, Acquired, Bid, Caller, Grant, Parking, Release, Renew, Renewal, Title,
};
