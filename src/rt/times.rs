//! The durations that depend on each other. Any other is beside the code that uses it.
//!
//! The scripts have their own copies of the times to live, and a test in `wire::scripts` compares them.

use std::time::Duration;

/// How far past its deadline a timed call may run (invariant 5). It lets a request that was sent just
/// in time be answered, and it is all the time that a request gets if it only tidies up.
pub(crate) const GRACE: Duration = Duration::from_millis(250);

/// How often a waiter makes sure that the holder has not vanished without a signal. Each check also
/// refreshes the waiter's ticket and marks.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(750);

/// The longest lease that a parked waiter is granted, in case it is frozen.
pub(crate) const PROVISIONAL_LEASE: Duration = Duration::from_millis(1800);

/// A grant that no poll of its future has collected is given back after this long.
pub(crate) const COLLECT_WITHIN: Duration = Duration::from_millis(1500);

/// How long a ticket outlives its last refresh. No waiter that goes silent delays others for longer
/// (invariant 8).
pub(crate) const TICKET_TTL: Duration = Duration::from_secs(2);

/// How long the keys of a lock's line outlive their last refresh.
pub(crate) const LINE_TTL: Duration = Duration::from_secs(3);

/// How long a tombstone refuses a late acquire (invariant 6).
pub(crate) const TOMBSTONE_TTL: Duration = Duration::from_secs(10);

/// How far apart the deadlines in one pipeline may be. A request can be on its way for that long after
/// its caller has given up, and the caller's tombstone must outlast it.
pub(crate) const WIDEST_SPREAD: Duration = TOMBSTONE_TTL.checked_div(2).unwrap();

/// The longest time between two writes of an entry in a lock's list of waiters. It lives twice as long.
pub(crate) const SLOWEST_ENTRY_REFRESH: Duration = Duration::from_secs(30);

/// How long a lock's list of waiters outlives its last write.
pub(crate) const LIST_TTL: Duration = Duration::from_secs(70);

/// How often a client asks its sentinels for the primary, or records its list of shards.
pub(crate) const TOPOLOGY_REFRESH: Duration = Duration::from_secs(1);

/// How long an idle thread of the executor lasts. It outlasts a refresh, so an idle client starts none.
pub(crate) const THREAD_LINGER: Duration = TOPOLOGY_REFRESH.saturating_mul(3);

/// How long a new primary grants nothing, so that clients of the old one can say that it lost data.
pub(crate) const SETTLE: Duration = Duration::from_millis(1500);

/// After a loss of data a grant waits for its own lease, but for no longer than this.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// How often a client looks whether an idle connection to a primary has closed.
pub(crate) const MONITOR_TICK: Duration = Duration::from_millis(200);

const fn is_less(short: Duration, long: Duration) -> bool {
    short.as_nanos() < long.as_nanos()
}

const _: () = {
    // A waiter that misses one check keeps its ticket, and finds a grant that it was not told of.
    assert!(is_less(CHECK_INTERVAL.saturating_mul(2), PROVISIONAL_LEASE));
    // A frozen waiter or a future that is not polled delays others no longer than a silent waiter does.
    assert!(is_less(PROVISIONAL_LEASE, TICKET_TTL));
    assert!(is_less(COLLECT_WITHIN.saturating_add(GRACE), TICKET_TTL));
    // An idle client notices a restart in time to say so, even if several looks come late.
    assert!(is_less(MONITOR_TICK.saturating_mul(5), SETTLE));
    // A key outlives what is stored in it.
    assert!(is_less(TICKET_TTL, LINE_TTL));
    assert!(is_less(SLOWEST_ENTRY_REFRESH.saturating_mul(2), LIST_TTL));
};
