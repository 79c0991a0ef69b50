//! What every primitive does with its [`Target`].

use std::time::{Duration, Instant};

use crate::acquire::{self, Patience, Target};
use crate::backend::{Backend, Release, Renew};
use crate::base::Name;
use crate::lease::reentry;
use crate::rt::clock::Moment;
use crate::store::unsupported;
use crate::wire::Claim;
use crate::wire::stamp::ClaimId;
use crate::{Guard, Holder, Lease, Mode, Result, Waiter};

impl Target {
    /// Acquires for this thread, or re-enters.
    pub(super) fn guard(&self, mode: Mode, patience: Patience) -> Result<Guard> {
        self.named(|| {
            self.validate()?;
            let acquire = || acquire::blocking(self, mode, None, patience);
            reentry::enter(&self.name, mode, self.reentrant, acquire).map(Guard::new)
        })
    }

    /// Acquires for no thread in particular.
    pub(super) fn lease(
        &self,
        mode: Mode,
        request_id: Option<&str>,
        patience: Patience,
    ) -> Result<Lease> {
        self.named(|| {
            self.validate()?;
            request_id.map_or(Ok(()), |id| Name::validate_text("request id", id))?;
            reentry::ensure_not_held(&self.name, mode)?;
            acquire::blocking(self, mode, request_id, patience).map(Lease::new)
        })
    }

    /// Makes a request about the key on behalf of the claim `id`.
    pub(super) fn ask<T>(
        &self,
        mode: Mode,
        id: ClaimId,
        request: impl FnOnce(&dyn Backend, &Claim, Instant) -> Result<T>,
    ) -> Result<T> {
        self.named(|| {
            self.validate()?;
            let core = self.engine.usable()?;
            request(&*core.store, &self.claim(mode, id), core.request_deadline())
        })
    }

    /// Renews a mutex that may be held in another process. False if the claim does not have it.
    pub(super) fn extend_claim(&self, id: ClaimId, ttl: Duration) -> Result<bool> {
        self.ask(Mode::Mutex, id, |store, claim, by| {
            Ok(store.renew(&Renew::new(claim, ttl, by))?.is_held())
        })
    }

    /// Frees a mutex that may be held in another process. False if the claim does not have it.
    pub(super) fn release_claim(&self, id: ClaimId) -> Result<bool> {
        self.ask(Mode::Mutex, id, |store, claim, by| {
            self.engine.evict(&claim.name, Some(id), Moment::now());
            store.release(&Release::new(claim, Duration::ZERO, by))
        })
    }

    pub(super) fn holders(&self, mode: Mode) -> Result<Vec<Holder>> {
        self.holders_by(mode, self.engine.core.request_deadline())
    }

    pub(super) fn holders_by(&self, mode: Mode, by: Instant) -> Result<Vec<Holder>> {
        // The line, and with it the turn, may be gone by the time that the reply comes.
        let earlier = self.lines.last_turn(&self.name);
        let mut holders = self.ask(mode, ClaimId::NONE, |store, claim, _| {
            self.await_releases(by)?;
            store.holders(claim, by)
        })?;
        for turn in earlier.into_iter().chain(self.lines.last_turn(&self.name)) {
            holders.iter_mut().for_each(|holder| turn.correct(holder));
        }
        Holder::strip_prefix(&mut holders, self.name.prefix());
        Ok(holders)
    }

    pub(super) fn waiters(&self) -> Result<Vec<Waiter>> {
        self.ask(Mode::Mutex, ClaimId::NONE, |_, _, by| {
            let board = self.engine.core.store.board();
            let board = board.ok_or_else(|| unsupported("looking up waiters"))?;
            Ok(Waiter::read(&self.name, board.entries(&self.name, by)?))
        })
    }

    pub(super) fn force_unlock(&self, mode: Mode) -> Result<bool> {
        let before = Moment::now();
        let was_held = self.ask(mode, ClaimId::random()?, |store, claim, by| {
            self.await_releases(by)?;
            store.force_unlock(claim, by)
        })?;
        self.engine.evict(&self.name, None, before);
        Ok(was_held)
    }

    /// Waits until the store no longer shows a hold that this client has dropped.
    fn await_releases(&self, deadline: Instant) -> Result<()> {
        acquire::await_releases(&self.engine.core.releaser.unanswered, &self.name, deadline)
    }

    /// Puts the lock's name on any error.
    pub(super) fn named<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        action().map_err(|error| error.about(self.name.as_str()))
    }
}
