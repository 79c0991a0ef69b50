//! Where a schedule keeps its last run, plan and pause, beside its lock. Only the built-in stores have one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::Name;
use crate::wire::Claim;
use crate::{Cancel, Result};

/// A line of text that is stored for a schedule. Empty text stands for none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Part {
    Run,
    Plan,
    Pause,
}

pub(crate) trait Ledger: Send + Sync {
    /// The store's clock, as time since 1970, and the text of each part.
    fn read(
        &self,
        lock: &Arc<Name>,
        parts: &[Part],
        by: Instant,
    ) -> Result<(Duration, Vec<String>)>;

    /// Changes the run record from the one that was read to a new one, and says whether it did. The
    /// claim must have its lock, or have written the stored record, which is then marked ` lost=1`. Only
    /// a holder that read the stored record may replace it by one with no later [`position`].
    fn write_run(
        &self,
        claim: &Claim,
        change: [&str; 2],
        ttl: Duration,
        by: Instant,
    ) -> Result<bool>;

    /// Changes a plan or pause from the text that was read to a new one, and says whether it did.
    fn swap(
        &self,
        lock: &Arc<Name>,
        part: Part,
        change: [&str; 2],
        ttl: Option<Duration>,
        by: Instant,
    ) -> Result<bool>;

    /// Is cancelled when a simulator next moves the store's clock.
    fn next_jump(&self) -> Option<Cancel> {
        None
    }
}

/// A run record starts with its version, its period and a step within that period, which only rise.
pub(crate) fn position(record: &str) -> Option<(u64, u64)> {
    let mut words = record.strip_prefix("1 ")?.split(' ');
    Some((words.next()?.parse().ok()?, words.next()?.parse().ok()?))
}
