//! How long a waiter that queues at the server sleeps before it checks for itself.

use std::time::Duration;

use super::calls::Busy;
use crate::backend::Acquire;
use crate::net::Watch;
use crate::rt::backoff::jitter;
use crate::rt::times::CHECK_INTERVAL;
use crate::wire::values;

/// The longest time between checks on a foreign holder, which sends no signal.
pub(super) const FOREIGN_CHECK: Duration = Duration::from_millis(50);

/// The same among Redisson's waiters, who leave the lock free for only a round trip at a time.
pub(super) const RACING_CHECK: Duration = Duration::from_millis(10);

/// More waiters than this with no connection are a crowd, and then scripts are spent sparingly.
const CROWD: usize = 128;

pub(super) fn is_crowded(watch: Option<&Watch>) -> bool {
    watch.is_some_and(|watch| watch.seatless() > CROWD)
}

/// `is_sparing` turns off the frequent checks that other libraries' clients call for.
pub(super) fn until_check(request: &Acquire<'_>, busy: Busy, is_sparing: bool) -> Duration {
    let claim = request.claim;
    let usual = match busy.foreign {
        true if !is_sparing && values::races_foreigners(claim) => jitter(RACING_CHECK),
        true if !is_sparing => jitter(FOREIGN_CHECK),
        false if !is_sparing && values::expects_foreigners(claim) => jitter(FOREIGN_CHECK),
        true => CHECK_INTERVAL,
        // The next holder probably has a lease like ours, and may crash at once.
        false => CHECK_INTERVAL.min(request.ttl.max(FOREIGN_CHECK)),
    };
    or_until_free(usual, busy)
}

/// The pause, or the time until the lock expires if that is less.
pub(super) fn or_until_free(pause: Duration, busy: Busy) -> Duration {
    let expired = |free_in: Duration| free_in.saturating_add(Duration::from_millis(1));
    busy.free_in
        .map_or(pause, |free_in| pause.min(expired(free_in)))
}
