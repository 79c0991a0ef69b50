//! Telling the client's requests apart, for the proxy's traps.

fn script_keys(request: &[u8]) -> Option<usize> {
    let words: Vec<_> = str::from_utf8(request)
        .ok()?
        .split("\r\n")
        .take(7)
        .collect();
    (words.get(2) == Some(&"EVALSHA")).then(|| words.get(6)?.parse().ok())?
}

fn has_value(request: &[u8]) -> bool {
    fixture::contains("since=")(request)
}

pub fn acquire(request: &[u8]) -> bool {
    // On a quorum it also has the member's standing.
    let keys = 5 + usize::from(fixture::contains("}:standing")(request));
    script_keys(request) == Some(keys) && has_value(request)
}

pub fn release(request: &[u8]) -> bool {
    script_keys(request) == Some(5) && !has_value(request)
}

pub fn renew(request: &[u8]) -> bool {
    script_keys(request) == Some(1)
}

/// The pipeline of a BLPOP and an acquire.
pub fn park(request: &[u8]) -> bool {
    fixture::contains("BLPOP")(request)
}
