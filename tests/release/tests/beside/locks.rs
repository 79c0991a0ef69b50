//! Every primitive in every format, as the peer is asked for it.

use fixture::Server;
use serde_json::{Value, json};

use crate::peer::with;

pub const FORMATS: [&str; 5] = [
    "plain",
    "owner-json",
    "quoted-owner-json",
    "redisson",
    "timestamp",
];

/// An id with characters that the stamp must encode.
pub const REQUEST_ID: &str = "request 17/é=\"%";

/// A label with characters that the stamp must encode.
pub const LABEL: &str = "job 17/é label=\"%";

/// A schedule whose period outlasts every check.
pub fn yearly() -> Value {
    json!({ "name": "report", "every_ms": 366 * 86_400_000u64, "label": LABEL })
}

/// A peer waits for a lock that has a label, and its wait has no deadline.
pub fn labelled(lock: &Value) -> Value {
    with(lock, json!({ "label": LABEL }))
}

pub fn mutex(format: &str) -> Value {
    json!({ "kind": "mutex", "name": format!("order {format}"), "format": format })
}

pub fn request(format: &str) -> Value {
    with(
        &mutex(format),
        json!({ "kind": "request", "id": REQUEST_ID }),
    )
}

/// The mutex of that format, and one that sorts after it.
pub fn multi(format: &str) -> Value {
    let second = format!("stock {format}");
    with(&mutex(format), json!({ "kind": "multi", "second": second }))
}

pub fn read() -> Value {
    json!({ "kind": "read", "name": "page" })
}

pub fn write() -> Value {
    json!({ "kind": "write", "name": "page" })
}

/// That many of three.
pub fn permits(count: u32) -> Value {
    json!({ "kind": "permits", "name": "calls", "count": count, "total": 3 })
}

pub fn once() -> Value {
    json!({ "kind": "once", "name": "charge" })
}

pub fn all() -> Vec<Value> {
    let mutexes = FORMATS.map(|format| [mutex(format), request(format), multi(format)]);
    let others = [read(), write(), permits(2), once()];
    mutexes.into_iter().flatten().chain(others).collect()
}

/// Pairs of which the first keeps the second out.
pub fn conflicts() -> Vec<(Value, Value)> {
    let mut pairs = vec![
        (write(), write()),
        (write(), read()),
        (read(), write()),
        (permits(2), permits(2)),
        (permits(3), permits(1)),
        (once(), once()),
    ];
    for format in FORMATS {
        let another_request = with(&request(format), json!({ "id": "another" }));
        pairs.extend([
            (mutex(format), mutex(format)),
            (mutex(format), request(format)),
            (request(format), another_request),
            (request(format), multi(format)),
            (multi(format), multi(format)),
            (multi(format), mutex(format)),
        ]);
    }
    pairs
}

/// The keys that hold the last token of each slot.
pub fn token_counters(server: &Server) -> Vec<String> {
    let mut keys = server.keys();
    keys.retain(|key| key.ends_with("}:token"));
    keys
}
