//! What one reply to INFO says about a server.

use std::time::Duration;

use redis::InfoDict;

use super::clock::Reading;
use crate::base::error::{printable, shorten};
use crate::rt::clock::Moment;
use crate::rt::times::LONGEST_WAIT;

/// A server with more data than this may have taken a while to load it, and so to answer.
const QUICKLY_LOADED: u64 = 16 << 20;

/// A cluster's primary refuses every key for its first 2 s, and finds that out on a timer.
const CLUSTER_START: Duration = Duration::from_millis(2500);

#[derive(Clone)]
pub(in crate::net) struct Facts {
    /// When INFO was sent, and when its reply was read.
    pub(super) sent: Moment,
    pub(super) read: Moment,
    /// Changes with each restart. `None` if the server does not say.
    pub(super) process: Option<String>,
    pub(in crate::net) is_replica: bool,
    /// The least that the process has been up for. INFO counts whole seconds.
    pub(super) least_age: Duration,
    /// How long after its start it may have first taken a command.
    pub(super) longest_start: Duration,
    pub(super) clock: Option<Reading>,
    /// The id of its stream of writes, and how long that is.
    pub(super) stream: (String, u64),
    /// For a promoted replica: its old primary's stream, and how much of that it had.
    pub(super) inherited: Option<(String, u64)>,
    /// How much of the stream each online replica has acknowledged.
    pub(super) replicas: Vec<u64>,
    pub(super) eviction: Eviction,
}

/// Which keys the server removes when it is full.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Eviction {
    None,
    Expiring,
    /// Under this policy.
    Any(String),
}

impl Facts {
    pub(in crate::net) fn read(info: &InfoDict, sent: Moment) -> Self {
        let (text, number) = (|it: &str| info.get::<String>(it), |it| info.get::<u64>(it));
        let (micros, read) = (number("server_time_usec"), Moment::now());
        let into_second = Duration::from_micros(micros.unwrap_or(0) % 1_000_000);
        let uptime = Duration::from_secs(number("uptime_in_seconds").unwrap_or(u32::MAX.into()));
        // A primary that restarts from its own snapshot shows an old stream too, but never received one.
        let old_stream = (text("master_replid2").filter(|id| id.bytes().any(|it| it != b'0')))
            .filter(|_| number("total_net_repl_input_bytes") != Some(0));
        let replicas = (0..).map_while(|index| text(&format!("slave{index}")));
        let acknowledged = |line: String| {
            let offset = line.split(',').find_map(|it| it.strip_prefix("offset="))?;
            offset
                .parse()
                .ok()
                .filter(|_| line.contains("state=online"))
        };
        let is_large = number("loading") == Some(1)
            || number("used_memory").is_some_and(|bytes| bytes > QUICKLY_LOADED);
        Self {
            sent,
            read,
            process: text("run_id").filter(|id| !id.is_empty()),
            is_replica: matches!(text("role").as_deref(), Some("slave" | "replica")),
            least_age: (uptime.saturating_add(into_second)).saturating_sub(Duration::from_secs(1)),
            longest_start: match number("cluster_enabled") {
                _ if is_large => LONGEST_WAIT,
                Some(1) => CLUSTER_START,
                _ => Duration::ZERO,
            },
            clock: micros.map(|micros| Reading { micros, sent, read }),
            stream: (
                text("master_replid").unwrap_or_default(),
                number("master_repl_offset").unwrap_or(0),
            ),
            inherited: old_stream.map(|id| {
                (
                    id,
                    number("second_repl_offset").unwrap_or(0).saturating_sub(1),
                )
            }),
            replicas: replicas.filter_map(acknowledged).collect(),
            eviction: match text("maxmemory_policy").filter(|_| number("maxmemory") != Some(0)) {
                Some(policy) if policy.starts_with("volatile") => Eviction::Expiring,
                Some(policy) if policy.starts_with("allkeys") => {
                    Eviction::Any(printable(&shorten(&policy, 64)))
                }
                _ => Eviction::None,
            },
        }
    }

    /// Whether these later facts are about the life that `earlier` were about. A primary forgets its
    /// old stream after a while, which changes nothing.
    pub(super) fn continues(&self, earlier: &Self) -> bool {
        self.process == earlier.process
            && (self.inherited.is_none() || self.inherited == earlier.inherited)
    }

    /// Names the life in the marker.
    pub(super) fn identity(&self) -> Option<String> {
        let old_stream = self.inherited.as_ref().map_or("", |(id, _)| id);
        let name = [self.process.as_deref()?, "/", old_stream].concat();
        Some(name.replace(char::is_whitespace, "_"))
    }

    /// Whether the process cannot have started after `moment`.
    pub(super) fn was_up_at(&self, moment: Moment) -> bool {
        self.least_age >= self.read - moment
    }

    /// Whether the process cannot have started before `moment`.
    pub(super) fn started_after(&self, moment: Moment) -> bool {
        self.least_age.saturating_add(Duration::from_secs(2)) < self.sent - moment
    }
}
