//! The adapter from a user's [`Store`] to a [`Backend`]. It turns the store's panics into errors.
//!
//! A panic would otherwise escape from a guard's drop, leave a claim unreleased, or end a thread
//! that other locks' renewals are queued for.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::{Acquire, Acquired, Backend, Grant, Release, Renew, Renewal};
use crate::store::{self, Store};
use crate::wire::Claim;
use crate::{Error, Holder, Mode, Result};

pub(crate) struct Custom<S>(pub(crate) S);

/// The panic hook has already shown the panic's message.
fn shield<T>(method: &str, call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(Error::invalid(format!("the store panicked in `{method}`"))))
}

fn renewal<'a>(request: &Renew<'a>) -> store::Renew<'a> {
    store::Renew::new(request.claim, request.ttl, request.deadline)
}

impl<S: Store> Backend for Custom<S> {
    fn acquire(&self, request: &Acquire<'_>) -> Result<Acquired> {
        let free_in = Cell::new(None);
        let mut theirs =
            store::Acquire::new(request.claim, request.ttl, request.deadline).noting(&free_in);
        if let Some(waker) = request.waker {
            theirs = theirs.with_waker(waker);
        }
        Ok(match shield("acquire", || self.0.acquire(&theirs))? {
            Some(grant) => Acquired::Granted(Grant::new(grant.token())),
            None => free_in.get().map_or(Acquired::Busy, Acquired::InLine),
        })
    }

    fn renew(&self, request: &Renew<'_>) -> Result<Renewal> {
        shield("renew", || self.0.renew(&renewal(request))).map(Renewal::of)
    }

    fn release(&self, request: &Release<'_>) -> Result<bool> {
        let theirs = store::Release::new(request.claim, request.keep, request.deadline);
        shield("release", || self.0.release(&theirs))
    }

    fn renew_batch(&self, requests: &[Renew<'_>]) -> Vec<Result<Renewal>> {
        let theirs = Vec::from_iter(requests.iter().map(renewal));
        let read = |results: Vec<Result<bool>>| {
            results.into_iter().map(|it| it.map(Renewal::of)).collect()
        };
        shield("renew_batch", || Ok(read(self.0.renew_batch(&theirs)))).unwrap_or_else(|error| {
            match requests {
                [_] => vec![Err(error)],
                // The panic may be about one claim, which must not cost the others their leases.
                _ => requests.iter().map(|request| self.renew(request)).collect(),
            }
        })
    }

    fn keeps_marks_apart(&self) -> bool {
        false
    }

    fn fixed_lane(&self, key: &str) -> Option<u64> {
        Some(shield("lane", || Ok(self.0.lane(key))).unwrap_or(0))
    }

    fn supports(&self, mode: Mode) -> bool {
        shield("supports", || Ok(self.0.supports(mode))).unwrap_or(false)
    }

    fn downgrade(&self, claim: &Claim, deadline: Instant) -> Result<()> {
        shield("downgrade", || self.0.downgrade(claim, deadline))
    }

    fn holders(&self, claim: &Claim, deadline: Instant) -> Result<Vec<Holder>> {
        shield("holders", || self.0.holders(claim, deadline))
    }

    fn list(&self, prefix: &str, timeout: Duration) -> Result<Vec<Holder>> {
        shield("list", || self.0.list(prefix, timeout))
    }

    fn force_unlock(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        shield("force_unlock", || self.0.force_unlock(claim, deadline))
    }

    fn read_record(&self, claim: &Claim, deadline: Instant) -> Result<Option<Vec<u8>>> {
        shield("read_record", || self.0.read_record(claim, deadline))
    }

    fn remove_record(&self, claim: &Claim, deadline: Instant) -> Result<bool> {
        shield("remove_record", || self.0.remove_record(claim, deadline))
    }

    fn write_record(
        &self,
        claim: &Claim,
        record: &[u8],
        window: Duration,
        deadline: Instant,
    ) -> Result<bool> {
        shield("write_record", || {
            self.0.write_record(claim, record, window, deadline)
        })
    }
}
