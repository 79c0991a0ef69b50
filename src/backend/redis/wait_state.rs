//! What the two kinds of waiter share.

use std::sync::Arc;
use std::time::Instant;

use super::calls::{Busy, Reply, Role};
use super::store::RedisStore;
use crate::Result;
use crate::backend::{Acquire, Release};
use crate::wire::Claim;

/// What a claim's requests have shown so far.
pub(super) struct WaitState {
    pub(super) store: Arc<RedisStore>,
    /// A copy of some request may still land.
    pub(super) in_doubt: bool,
    /// The last busy reply, with the last claim that any has named as ahead.
    pub(super) busy: Option<Busy>,
    /// When the lock was last seen to have gone to someone else.
    pub(super) passed_over: Option<Instant>,
    /// The server has just refused BLPOP, and parking again before this would spin.
    pub(super) park_after: Instant,
}

impl WaitState {
    pub(super) fn new(store: Arc<RedisStore>) -> Self {
        Self {
            store,
            in_doubt: false,
            busy: None,
            passed_over: None,
            park_after: Instant::now(),
        }
    }

    /// Sends one acquire on a pooled connection.
    pub(super) fn send(&mut self, request: &Acquire<'_>, role: Role) -> Result<Reply> {
        self.store.attempt(request, role, &mut self.in_doubt)
    }

    /// Leaves a tombstone, which ends the claim's BLPOP and refuses an acquire that is on its way.
    pub(super) fn bury(&self, claim: &Claim, deadline: Instant) -> Result<()> {
        self.store
            .give_up(&Release::abandoning(claim, deadline))
            .map(drop)
    }

    /// Notes a busy reply, and says whether the holder is the same as in the last one.
    pub(super) fn note(&mut self, mut busy: Busy) -> bool {
        busy.ahead = busy.ahead.or(self.busy.and_then(|it| it.ahead));
        let is_same = self
            .busy
            .replace(busy)
            .map(|last| last.holder == busy.holder);
        if is_same == Some(false) {
            self.passed_over = Some(Instant::now());
        }
        is_same == Some(true)
    }
}
