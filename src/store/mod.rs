//! Bring your own back end.
//!
//! A [`Store`] keeps expiring claims on keys. Guards, re-entry, renewal, waiting, cancellation and
//! `#[locked]` are built on top, and work on any store. Pass yours to
//! [`ClientBuilder::with_store`](crate::ClientBuilder::with_store);
//! `examples/custom_store.rs` is a whole one. Run [`check`] on it in a test.

mod conformance;
mod request;

use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Holder, Mode, Result};

pub use crate::wire::claim::Claim;
pub use conformance::check;
pub use request::{Acquire, Grant, Release, Renew};

/// Where locks live.
///
/// A mutex needs only [`acquire`](Self::acquire), [`renew`](Self::renew) and
/// [`release`](Self::release). Every other method has a default, and so will any that is added.
///
/// Each call must be atomic, return by its deadline, and be harmless if it runs twice or late. Return
/// [`ErrorKind::Unavailable`] for a failure that may pass, and the client retries. A panic becomes
/// an *invalid* error. A renewal that blocks holds up the others of its [`lane`](Self::lane), and a
/// store that asks for the lock that it is being called for gets a *reentered* error.
pub trait Store: Send + Sync + 'static {
    /// Takes the key for the claim if no live claim has it. `None` means that it is busy; the client
    /// pauses and asks again with the same claim for as long as its caller waits. To end that pause
    /// as soon as the key is free, [take the request's waker](Acquire::take_waker).
    ///
    /// After an error the client releases the claim, in case it was granted.
    fn acquire(&self, request: &Acquire<'_>) -> Result<Option<Grant>>;

    /// If the claim still has its key, makes it last at least the request's `ttl` from now, and
    /// returns true. It must never shorten a claim, nor revive one that has expired.
    fn renew(&self, request: &Renew<'_>) -> Result<bool>;

    /// If the claim still has its key, frees the key after the request's `keep`, and returns true.
    fn release(&self, request: &Release<'_>) -> Result<bool>;

    /// Renews several claims of one [`lane`](Self::lane), with one result for each, in order.
    fn renew_batch(&self, requests: &[Renew<'_>]) -> Vec<Result<bool>> {
        requests.iter().map(|request| self.renew(request)).collect()
    }

    /// Groups keys that fail together, such as those on one server. Each lane is renewed on a thread
    /// of its own. This is asked once for each claim, on the thread that acquires.
    fn lane(&self, _key: &str) -> u64 {
        0
    }

    /// Whether [`acquire`](Self::acquire) understands claims of this mode. The client sends no others.
    fn supports(&self, mode: Mode) -> bool {
        mode == Mode::Mutex
    }

    /// Turns a [`Mode::Write`] claim into a reader's, keeping its id and expiry.
    fn downgrade(&self, _claim: &Claim, _deadline: Instant) -> Result<()> {
        Err(unsupported("read-write locks"))
    }

    /// The live holders of a key. Releasing and extending by request id are built on this.
    fn holders(&self, _claim: &Claim, _deadline: Instant) -> Result<Vec<Holder>> {
        Err(unsupported("looking up holders"))
    }

    /// The live holders of every key that starts with `prefix`. Each request gets `timeout`.
    fn list(&self, _prefix: &str, _timeout: Duration) -> Result<Vec<Holder>> {
        Err(unsupported("listing locks"))
    }

    /// Frees the claim's key whoever has it, and returns whether anyone did.
    fn force_unlock(&self, _claim: &Claim, _deadline: Instant) -> Result<bool> {
        Err(unsupported("forced unlocking"))
    }

    /// The run-once record that is kept beside the claim's key.
    fn read_record(&self, _claim: &Claim, _deadline: Instant) -> Result<Option<Vec<u8>>> {
        Err(unsupported("run-once records"))
    }

    /// Keeps `record` for `window` if the claim still has its key, and returns whether it did.
    fn write_record(
        &self,
        _claim: &Claim,
        _record: &[u8],
        _window: Duration,
        _deadline: Instant,
    ) -> Result<bool> {
        Err(unsupported("run-once records"))
    }

    /// Removes the record if the claim still has its key, and returns whether it removed one.
    fn remove_record(&self, _claim: &Claim, _deadline: Instant) -> Result<bool> {
        Err(unsupported("forgetting run-once records"))
    }
}

pub(crate) fn unsupported(what: &str) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("this store does not support {what}"),
    )
}
