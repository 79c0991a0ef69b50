//! Judging a server's reply to INFO. What it leaves out is unknown.

use redis::InfoDict;

use super::finding::{Finding, Verdict};
use crate::text::escape;

type Field<'a> = &'a dyn Fn(&str) -> Option<String>;
type Check = fn(Field<'_>) -> Option<(Verdict, String)>;

/// Each check, and what to make sure of by other means if it cannot be made.
const CHECKS: [(&str, Check, &str); 5] = [
    ("version", version, "locks do not depend on it"),
    ("role", role, "the trials show whether it takes writes"),
    (
        "eviction",
        eviction,
        "make sure that it evicts no keys, as no copy protects a lock",
    ),
    (
        "persistence",
        persistence,
        "a restart goes unnoticed, so make sure that it keeps its keys",
    ),
    (
        "replicas",
        replicas,
        "no lock waits for a replica, so a failover can let a second holder in",
    ),
];

pub fn judge(info: Option<&InfoDict>) -> [Finding; 5] {
    let field = |name: &str| Some(escape(&info?.get::<String>(name)?));
    CHECKS.map(|(name, check, advice)| match check(&field) {
        Some((verdict, detail)) => verdict.of(name, detail),
        None => Verdict::Unknown.of(
            name,
            format!("unknown, as the server does not say; {advice}"),
        ),
    })
}

/// Other servers also give a `redis_version`, so that comes last.
fn version(field: Field<'_>) -> Option<(Verdict, String)> {
    let names = ["Valkey", "Kvrocks", "Dragonfly", "Garnet", "Redis"];
    names.into_iter().find_map(|name| {
        let number = field(&format!("{}_version", name.to_lowercase()))?;
        Some((Verdict::Ok, format!("it reports {name} {number}")))
    })
}

fn role(field: Field<'_>) -> Option<(Verdict, String)> {
    Some(match field("role")? {
        role if role == "master" => (Verdict::Ok, role),
        role => (Verdict::Fail, format!("{role}; connect to the primary")),
    })
}

fn eviction(field: Field<'_>) -> Option<(Verdict, String)> {
    let policy = field("maxmemory_policy")?;
    Some(match field("maxmemory") {
        _ if policy == "noeviction" => (Verdict::Ok, policy),
        Some(limit) if limit == "0" => (Verdict::Ok, format!("{policy}, with no memory limit")),
        _ if policy.starts_with("volatile") => (
            Verdict::Ok,
            format!(
                "{policy}; a copy with no expiry protects each lock, and only `unlock` ends one for sure"
            ),
        ),
        _ => {
            let advice =
                "held locks can be evicted, so set maxmemory-policy to noeviction or volatile-lru";
            (Verdict::Fail, format!("{policy}; {advice}"))
        }
    })
}

fn persistence(field: Field<'_>) -> Option<(Verdict, String)> {
    field("run_id")?;
    let detail = match field("aof_enabled")?.as_str() {
        "1" => {
            "AOF on; after a restart new locks wait a lease, unless appendfsync is always and you use --trust-persistence"
        }
        _ => "AOF off; after a restart holders reclaim their locks, and new locks wait a lease",
    };
    Some((Verdict::Ok, detail.into()))
}

fn replicas(field: Field<'_>) -> Option<(Verdict, String)> {
    Some(match field("connected_slaves")?.as_str() {
        "0" => (
            Verdict::Warn,
            "0; locks stop while this server is down, so add one".into(),
        ),
        count => (
            Verdict::Ok,
            format!("{count}; each lock waits for those that keep up"),
        ),
    })
}
