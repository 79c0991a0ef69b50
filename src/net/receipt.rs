//! Where the reply to a posted request goes.

use redis::Value;

use crate::rt::threads;
use crate::{Error, Result};

/// Takes the outcome of a posted request, which may be an error reply, exactly once and on any thread. It must not block.
pub(crate) struct Receipt(Option<Box<dyn FnOnce(Result<Value>) + Send>>);

impl Receipt {
    pub(super) fn new(take: impl FnOnce(Result<Value>) + Send + 'static) -> Self {
        Self(Some(Box::new(take)))
    }

    pub(super) fn settle(mut self, outcome: Result<Value>) {
        self.give(|| outcome);
    }

    fn give(&mut self, outcome: impl FnOnce() -> Result<Value>) {
        if let Some(take) = self.0.take() {
            threads::as_ours(|| take(outcome()));
        }
    }
}

impl Drop for Receipt {
    fn drop(&mut self) {
        self.give(|| Err(Error::unavailable("its connection failed before the reply")));
    }
}
