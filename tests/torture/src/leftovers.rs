//! The keys that may remain once every worker has stopped.

use std::collections::HashMap;
use std::time::Duration;

use fixture::Server;
use fixture::redis::{cmd, pipe};

use crate::history::Event;
use crate::minorities::STANDING;
use crate::steady;
use crate::workload::IDLE;

const LIST: &str = "leasehold:{shards}:list";
const DAY: Duration = Duration::from_secs(24 * 3600);

/// A server's keys at one moment.
struct Remains {
    /// The reply to PTTL for each key.
    ttls: HashMap<String, i64>,
    /// Each key that a register lists: that register, and whether the entry's time has passed.
    listed: HashMap<String, (String, bool)>,
    /// How long a steady key that nobody holds can still last.
    orphans_last: Duration,
}

pub fn find(server: &Server, evicts: bool, orphans_last: Duration) -> Vec<Event> {
    let (mut connection, mut ttls) = (server.connection(), pipe());
    let mut keys: Vec<String> = server.query(&["KEYS", "*"]);
    // There the one list has no TTL, and nor has the one marker after a loss of data.
    keys.retain(|key| !(evicts && [fixture::MARKER, LIST].contains(&&**key)));
    keys.iter().for_each(|key| _ = ttls.cmd("PTTL").arg(key));
    let ttls: Vec<i64> = ttls.cmd("DBSIZE").ignore().query(&mut connection).unwrap();
    let (seconds, micros): (u64, u64) = server.query(&["TIME"]);
    let mut listed = HashMap::new();
    for register in (keys.iter()).filter(|key| evicts && part_of(key) == Some("register")) {
        let entries = cmd("ZRANGE").arg((register, 0, -1, "WITHSCORES")).take();
        let entries: Vec<(String, u64)> = entries.query(&mut connection).unwrap();
        for (entry, expiry) in entries {
            let (_, key) = entry.split_once(' ').unwrap();
            let has_expired = expiry <= seconds * 1000 + micros / 1000;
            listed.insert(key.into(), (register.clone(), has_expired));
        }
    }
    let mut ttls: HashMap<_, _> = keys.into_iter().zip(ttls).collect();
    // A shared lock keeps the TTL of a holder that has left, so its last holder is what counts.
    for name in ["steady-rw", "steady-permits"] {
        // In a cluster, only the node that has it may be asked.
        let Some(ttl) = ttls.get_mut(name) else {
            continue;
        };
        let last = cmd("ZRANGE").arg((name, -1, -1, "WITHSCORES")).take();
        let last: Vec<(String, f64)> = last.query(&mut connection).unwrap();
        if let Some((_, expiry)) = last.first() {
            let left = *expiry as i64 - (seconds * 1000 + micros / 1000) as i64;
            *ttl = left.max(0).min(*ttl);
        }
    }
    (Remains {
        ttls,
        listed,
        orphans_last,
    }
    .leftovers()
    .into_iter()
    .map(Event::Leftover))
    .collect()
}

/// What follows a helper key's slot tag, up to the lock's name.
fn part_of(key: &str) -> Option<&str> {
    let (tag, rest) = key.strip_prefix("leasehold:{")?.split_once("}:")?;
    tag.parse::<u32>().ok()?;
    rest.split(':').next()
}

impl Remains {
    fn leftovers(&self) -> Vec<String> {
        let keys = (self.ttls.iter()).filter(|(key, ttl)| !self.may_remain(key, **ttl));
        let stale = (self.listed.iter())
            .filter(|(key, (_, has_expired))| !has_expired && !self.ttls.contains_key(*key));
        (keys.map(|(key, _)| key.clone()))
            .chain(stale.map(|(key, (register, _))| format!("{key} in {register}")))
            .collect()
    }

    /// The marker, the list of shards and a standing last for 30 days, and no other helper key outlasts a schedule's
    /// plan, which is kept for 8. A key with no TTL must be a register, or in one. There a lock may stay
    /// only if it has expired, as a killed holder's does until the slot is next written.
    fn may_remain(&self, key: &str, ttl: i64) -> bool {
        let (part, listed) = (part_of(key), self.listed.get(key));
        let longest = match (part, ttl) {
            (_, -2) => return true,
            (Some("register"), -1) => return self.listed.values().any(|(it, _)| it == key),
            (Some("copy-record" | "copy-begun" | "copy-run" | "copy-plan"), -1) => {
                return listed.is_some();
            }
            (Some("copy" | "copy-owner") | None, -1) => {
                let is_idle = key.contains(&format!("}}:copy:{IDLE}"));
                return listed.is_some_and(|(_, has_expired)| *has_expired || is_idle);
            }
            (_, -1) => return false,
            (Some("server"), _) if key.ends_with("}:server") => DAY * 30,
            (None, _) if key == LIST || key == STANDING => DAY * 31,
            (Some(_), _) => DAY * 9,
            (None, _) if key.starts_with(IDLE) => DAY,
            (None, _) if steady::NAMES.contains(&key) => self.orphans_last,
            (None, _) => return false,
        };
        ttl <= longest.as_millis() as i64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGISTER: &str = "leasehold:{7}:register";

    /// `entry` says whether a register lists the key, and if so whether as expired.
    fn may_remain(key: &str, ttl: i64, entry: Option<bool>) -> bool {
        let listed = entry.map(|has_expired| (key.into(), (REGISTER.into(), has_expired)));
        let (ttls, listed) = ([(key.into(), ttl)].into(), listed.into_iter().collect());
        let orphans_last = Duration::from_secs(2);
        Remains {
            ttls,
            listed,
            orphans_last,
        }
        .leftovers()
        .is_empty()
    }

    #[test]
    fn only_the_marker_and_the_list_of_shards_may_stay_for_a_month() {
        let month = (DAY * 30).as_millis() as i64;
        for key in [LIST, "leasehold:{7}:server"] {
            assert!(may_remain(key, month, None));
            assert!(!may_remain(key, -1, None) && !may_remain(key, month * 2, None));
            assert!(!may_remain(&format!("{key}2"), month, None));
        }
        assert!(may_remain("leasehold:{7}:token", 1000, None));
        assert!(!may_remain("leasehold:{7}:token", month, None));
        assert!(!may_remain("a", 1000, None));
        assert!(may_remain("steady-a", 1000, None) && !may_remain("steady-a", 3000, None));
    }

    #[test]
    fn a_key_with_no_ttl_must_be_in_a_register_and_a_lock_must_have_expired() {
        for key in ["leasehold:{7}:copy:a", "shared"] {
            assert!(may_remain(key, -1, Some(true)));
            assert!(!may_remain(key, -1, Some(false)) && !may_remain(key, -1, None));
        }
        let record = "leasehold:{7}:copy-record:a";
        assert!(may_remain(record, -1, Some(false)) && !may_remain(record, -1, None));
        assert!(!may_remain("leasehold:{7}:token", -1, Some(true)));
        assert!(!may_remain(REGISTER, -1, None));
    }
}
