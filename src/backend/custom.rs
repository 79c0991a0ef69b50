//! A custom store, with its panics turned into errors.
//!
//! A panic would otherwise escape from a guard's drop, leave a claim unreleased, or end a thread
//! that other locks' renewals are queued for.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use super::waiter::Backend;
use crate::store::{Acquire, Grant, Release, Renew, Store};
use crate::wire::Claim;
use crate::{Error, Holder, Mode, Result};

pub(crate) struct Shielded<S>(pub(crate) S);

/// The panic hook has already shown the panic's message.
fn shield<T>(method: &str, call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call))
        .unwrap_or_else(|_| Err(Error::invalid(format!("the store panicked in `{method}`"))))
}

impl<S: Store> Backend for Shielded<S> {}

impl<S: Store> Store for Shielded<S> {
    fn acquire(&self, request: &Acquire<'_>) -> Result<Option<Grant>> {
        shield("acquire", || self.0.acquire(request))
    }

    fn renew(&self, request: &Renew<'_>) -> Result<bool> {
        shield("renew", || self.0.renew(request))
    }

    fn release(&self, request: &Release<'_>) -> Result<bool> {
        shield("release", || self.0.release(request))
    }

    fn renew_batch(&self, requests: &[Renew<'_>]) -> Vec<Result<bool>> {
        shield("renew_batch", || Ok(self.0.renew_batch(requests))).unwrap_or_else(|error| {
            match requests {
                [_] => vec![Err(error)],
                // The panic may be about one claim, which must not cost the others their leases.
                _ => requests.iter().map(|request| self.renew(request)).collect(),
            }
        })
    }

    fn lane(&self, key: &str) -> u64 {
        shield("lane", || Ok(self.0.lane(key))).unwrap_or(0)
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
