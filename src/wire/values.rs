//! What differs between key formats, apart from their scripts.

use std::time::Duration;

use redis::{Cmd, cmd};

use super::Claim;
use crate::{Format, Mode};

/// In every format, the claim's id is within this many bytes of the start of the value.
const ID_WITHIN: usize = 256;

/// The stored value, in two parts. The script puts the time of the grant between them.
pub(crate) fn value(claim: &Claim) -> (String, &'static str) {
    let stamp = claim.stamp() + " since=";
    let json = || {
        // The Java lock re-enters when all three fields are its own, and containers share pids. A
        // random, locally administered address is no real machine's.
        let id = claim.id().to_ascii_uppercase();
        let address = [&id[..2], &id[2..4], &id[4..6], &id[6..8], &id[8..10]].join("-");
        let (pid, thread) = (claim.owner.pid, claim.owner.thread);
        format!(
            r#"{{"macAddress":"02-{address}","jvmPid":{pid},"threadId":{thread},"leasehold":"{stamp}"#
        )
    };
    match claim.interop.format {
        Format::OwnerJson => (json(), r#""}"#),
        Format::QuotedOwnerJson => (format!("\"{}", json().replace('"', r#"\""#)), r#"\"}""#),
        Format::Plain | Format::Redisson | Format::Timestamp => (stamp, ""),
    }
}

/// How long a busy lock is left free now and then, so that a foreign poller is sure to find it so.
pub(crate) fn gap(claim: &Claim) -> Duration {
    let usual = match claim.interop.format {
        Format::OwnerJson | Format::QuotedOwnerJson => Duration::from_millis(500),
        Format::Timestamp => Duration::from_millis(100),
        Format::Plain | Format::Redisson => Duration::ZERO,
    };
    // A poller's real period is its sleep and its round trips.
    claim.interop.poll_interval.unwrap_or(usual) * 5 / 4
}

/// Whether waiters must race foreign ones on equal terms. An acquire sent behind the BLPOP would
/// always beat a Redisson waiter, which retries only once it is told.
pub(crate) fn races_foreigners(claim: &Claim) -> bool {
    claim.mode == Mode::Mutex && claim.interop.format == Format::Redisson
}

/// Whether a foreign client can take the lock at a moment when none of our waiters is woken.
pub(crate) fn expects_foreigners(claim: &Claim) -> bool {
    races_foreigners(claim) || !gap(claim).is_zero()
}

pub(crate) fn has_side_key(claim: &Claim) -> bool {
    claim.mode == Mode::Mutex && claim.interop.format == Format::Timestamp
}

pub(crate) fn may_be_timestamp(value: &[u8]) -> bool {
    value.len() == 13 && value.iter().all(u8::is_ascii_digit)
}

/// Reads as much of a string as has a stamp's id in it.
pub(crate) fn read_start(key: &str) -> Cmd {
    cmd("GETRANGE").arg((key, 0, ID_WITHIN - 1)).take()
}

/// Reads the stamp of a lock in Redisson's format.
pub(crate) fn read_field(key: &str) -> Cmd {
    cmd("HGET").arg((key, "leasehold")).take()
}

/// Reads a shared lock's kind, and the weight in use. `lua/shared/common.lua` has the layout.
pub(crate) fn read_kind(key: &str) -> Cmd {
    let range = (key, "-1e10", -1, "WITHSCORES", "LIMIT", 0, 1);
    cmd("ZRANGEBYSCORE").arg(range).take()
}
