//! Waiting on a back end that has no waiter of its own, by calling `acquire` again and again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::waiter::{Answer, Waiter};
use super::{Acquire, Acquired, Backend, Release};
use crate::Result;
use crate::rt::backoff::Backoff;
use crate::rt::times::CHECK_INTERVAL;
use crate::wire::Claim;

pub(crate) struct Asker {
    store: Arc<dyn Backend>,
    backoff: Backoff,
    /// The store has taken a waker, so it must be told when the claim leaves.
    is_in_line: bool,
}

impl Asker {
    pub(crate) fn new(store: Arc<dyn Backend>) -> Self {
        Self {
            store,
            backoff: Backoff::BRIEF,
            is_in_line: false,
        }
    }
}

impl Waiter for Asker {
    fn ask(&mut self, request: &Acquire<'_>) -> Result<Answer> {
        Ok(match self.store.acquire(request)? {
            Acquired::Granted(grant) => Answer::Granted(grant),
            Acquired::Busy => Answer::Busy(self.backoff.pause()),
            Acquired::InLine(free_in) => {
                self.is_in_line = true;
                Answer::Busy(free_in.clamp(Duration::from_millis(1), CHECK_INTERVAL))
            }
        })
    }

    fn leave(&mut self, claim: &Claim, deadline: Instant) -> Result<()> {
        if self.is_in_line {
            self.store.release(&Release::abandoning(claim, deadline))?;
        }
        Ok(())
    }
}
