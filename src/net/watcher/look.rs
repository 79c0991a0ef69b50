//! What the watcher is asked to look at, and what may come of it.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use redis::Value;

use crate::net::request::Request;

/// Reads the replies to a look, error replies included.
pub(crate) type Judge = Box<dyn FnMut(&[Value]) -> Verdict + Send>;

/// What to look at, and whom to tell.
pub(crate) struct Look {
    pub(crate) key: Arc<str>,
    /// At least one must read `key`, as that makes the server send a notice of its next change.
    pub(crate) requests: Arc<[Request<'static>]>,
    pub(crate) judge: Judge,
    pub(crate) waker: Waker,
    /// The pause between looks at a key whose notices keep coming.
    pub(crate) hot_pause: Duration,
    /// Set for a waiter with no connection, whose key is looked at even without notices. Any other look
    /// is made only where there are notices.
    pub(crate) seatless: Option<SeatRank>,
}

/// Whether a waiter is in line for a connection to park on. The least is the next to get one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SeatRank {
    InLineSince(Instant),
    NotInLine,
}

impl Look {
    pub(crate) const USUAL_PAUSE: Duration = Duration::from_millis(50);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Nothing,
    Wake,
    /// Look again after this long, even if no notice comes.
    Again(Duration),
    /// Look no more.
    Stop,
    /// The same, and the look has changed something on the server, which `Watch::end` must report.
    Acted,
}
