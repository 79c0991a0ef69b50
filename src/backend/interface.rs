//! The one trait that every back end has.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use super::board::Board;
use super::ledger::Ledger;
use super::request::{Acquire, Acquired, Release, Renew, Renewal};
use super::waiter::Waiter;
use crate::rt::simulated::SimulatedTime;
use crate::store::unsupported;
use crate::wire::Claim;
use crate::{Holder, Mode, Result};

/// Takes what [`Backend::release`] would return. It never blocks.
pub(crate) type OnAnswer = Box<dyn FnOnce(Result<bool>) + Send>;

/// The longest that a probe's key stays, if its release fails.
const PROBE_LEASE: Duration = Duration::from_secs(1);

/// A method that the public [`Store`](crate::store::Store) also has keeps the rules that are stated there.
///
/// Every request is plain data, so a back end can be made of others by passing each request on.
pub(crate) trait Backend: Send + Sync + 'static {
    fn acquire(&self, request: &Acquire<'_>) -> Result<Acquired>;

    fn renew(&self, request: &Renew<'_>) -> Result<Renewal>;

    /// Renews claims of one lane for the renewal thread, with one result for each, in order.
    fn renew_batch(&self, requests: &[Renew<'_>]) -> Vec<Result<Renewal>> {
        requests.iter().map(|request| self.renew(request)).collect()
    }

    fn release(&self, request: &Release<'_>) -> Result<bool>;

    /// Gives back what is left of a claim that a renewal has found lost, now that its holder knows. This
    /// does not wait.
    fn clear_lost(&self, _claim: &Claim) {}

    fn downgrade(&self, claim: &Claim, deadline: Instant) -> Result<()>;

    fn holders(&self, claim: &Claim, deadline: Instant) -> Result<Vec<Holder>>;

    fn list(&self, prefix: &str, timeout: Duration) -> Result<Vec<Holder>>;

    fn force_unlock(&self, claim: &Claim, deadline: Instant) -> Result<bool>;

    fn read_record(&self, claim: &Claim, deadline: Instant) -> Result<Option<Vec<u8>>>;

    fn write_record(
        &self,
        claim: &Claim,
        record: &[u8],
        window: Duration,
        deadline: Instant,
    ) -> Result<bool>;

    fn remove_record(&self, claim: &Claim, deadline: Instant) -> Result<bool>;

    /// Fails if an acquire of the claim's key would, and leaves nothing behind. Nobody else uses that key.
    fn probe(&self, claim: &Claim, deadline: Instant) -> Result<()> {
        let acquired = self.acquire(&Acquire::new(claim, PROBE_LEASE, deadline));
        let released = self.release(&Release::abandoning(claim, deadline));
        acquired.and(released).map(drop)
    }

    fn supports(&self, _mode: Mode) -> bool {
        true
    }

    /// A number for the keys that fail together with this one. It never blocks or runs user code.
    fn lane(&self, _key: &str) -> u64 {
        0
    }

    /// A lane that a new claim keeps for good, if only user code can tell it.
    fn fixed_lane(&self, _key: &str) -> Option<u64> {
        None
    }

    /// How many `request_timeout`s a request gets if it may carry a record of this size.
    fn timeouts_for(&self, _bytes: usize) -> u32 {
        1
    }

    /// A lease, or a time to wait in an outage, that outlasts a failover. Zero if there are none.
    fn outlasting_failover(&self) -> Duration {
        Duration::ZERO
    }

    /// Wakes `waker` whenever held keys may have been lost, so that they are renewed at once.
    fn on_change(&self, _waker: Waker) {}

    /// Whether a late copy of a run-once job's mark can never replace its result.
    fn keeps_marks_apart(&self) -> bool {
        true
    }

    /// A waiter of the back end's own kind, or `None` if calling `acquire` again and again will do.
    fn waiter(self: Arc<Self>) -> Option<Box<dyn Waiter>> {
        None
    }

    fn simulated_time(&self) -> Option<Arc<SimulatedTime>> {
        None
    }

    fn board(&self) -> Option<&dyn Board> {
        None
    }

    fn ledger(&self) -> Option<&dyn Ledger> {
        None
    }

    /// Sends a release and does not wait. `on_answer` runs once, on any thread. If its error is not
    /// in doubt, nothing was done, and the release can be made in the usual way.
    fn post_release(self: Arc<Self>, _release: &Release<'_>, on_answer: OnAnswer) {
        on_answer(Err(unsupported("posted releases").in_doubt(false)));
    }

    /// Until the result is dropped, wakes `waker` when the claim may have lost its key. This never
    /// blocks, as the renewal thread calls it.
    fn watch(&self, _claim: &Claim, _waker: Waker) -> Option<Box<dyn Send>> {
        None
    }
}

impl dyn Backend {
    /// The lease and the `outage_timeout` of a user who has set none.
    pub(crate) fn usual_time(&self) -> Duration {
        self.outlasting_failover().max(Duration::from_secs(30))
    }

    /// The claim's lane, found without running user code.
    pub(crate) fn lane_of(&self, claim: &Claim) -> u64 {
        claim.lane.unwrap_or_else(|| self.lane(claim.key()))
    }
}
