//! The answer to a request.

use redis::Value;

use super::witness::Witness;
use crate::{Error, Result};

pub(crate) struct Reply {
    /// It may be an error reply.
    pub(crate) value: Value,
    /// The request was sent again on a new connection. Its first copy may have run, or may yet.
    pub(crate) in_doubt: bool,
    /// It is an acquire that the server does not admit yet, so nothing was sent.
    pub(super) is_withheld: bool,
    /// Why what it wrote does not count, if the replicas have not vouched for it.
    pub(crate) shortfall: Option<Error>,
    /// Set if it wrote something that must last.
    pub(crate) witness: Option<Witness>,
}

pub(super) type Replies = Vec<Reply>;

impl Reply {
    pub(super) fn new(value: Value) -> Self {
        Self {
            value,
            in_doubt: false,
            is_withheld: false,
            shortfall: None,
            witness: None,
        }
    }

    /// The reply, unless it does not count.
    pub(crate) fn counted(mut self) -> Result<Self> {
        self.shortfall.take().map_or(Ok(self), Err)
    }
}
