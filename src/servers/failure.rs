//! From what `redis` reports to what the caller should do.

use redis::{RedisError, ServerError, Value};

use super::address::Address;
use crate::{Error, ErrorKind};

/// Refusals that come before a script's first write, from a server that may recover.
const PASSING: [&str; 13] = [
    "ASK",
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "MOVED",
    "NOREPLICAS",
    "NOSCRIPT",
    "OOM",
    "READONLY",
    "TRYAGAIN",
    "UNBLOCKED",
];

/// Whether the error has this code. Redis 6.2 wraps a code raised inside a script in a plain `ERR`.
pub(super) fn has_code(error: &ServerError, code: &str) -> bool {
    let wrapped = |details: &str| {
        details
            .split(' ')
            .any(|word| word.strip_prefix('-') == Some(code))
    };
    error.code() == code || (error.code() == "ERR" && error.details().is_some_and(wrapped))
}

pub(crate) fn is_error(reply: &Value, code: &str) -> bool {
    matches!(reply, Value::ServerError(error) if has_code(error, code))
}

/// An error reply.
pub(super) fn refused(address: &Address, error: ServerError) -> Error {
    let details = error.details().unwrap_or_default();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| details.contains(phrase));
    let passing = PASSING.iter().any(|code| has_code(&error, code));
    let kind = if passing {
        ErrorKind::Unavailable
    } else if ["NOAUTH", "NOPERM", "WRONGPASS", "DENIED"].contains(&error.code())
        || says(&[
            "ACL failure",
            "user executing the script",
            "unauthenticated",
        ])
    {
        ErrorKind::Denied
    } else if has_code(&error, "WRONGTYPE") || says(&["DB index", "SELECT is not allowed"]) {
        ErrorKind::Invalid
    } else if says(&[
        "unknown command",
        "Unknown Redis command",
        "Unknown command",
    ]) {
        ErrorKind::Unsupported
    } else {
        ErrorKind::Unavailable
    };
    let context = format!("{address} refused the request");
    Error::caused(kind, context, RedisError::from(error)).no_effect(passing)
}

/// A connection that failed, or gave no reply in time.
pub(super) fn broken(address: &Address, error: RedisError) -> Error {
    #[cfg(feature = "tls")]
    if io_cause(&error).is_some_and(super::tls::is_refusal) {
        return Error::caused(
            ErrorKind::Denied,
            format_args!("TLS with {address} failed"),
            error,
        );
    }
    let what = if error.is_timeout() {
        "no reply from"
    } else {
        "lost the connection to"
    };
    Error::caused(
        ErrorKind::Unavailable,
        format_args!("{what} {address}"),
        error,
    )
}

#[cfg(feature = "tls")]
fn io_cause(error: &RedisError) -> Option<&std::io::Error> {
    use std::error::Error as StdError;
    use std::sync::Arc;

    let source = error.source()?;
    match source.downcast_ref::<Arc<dyn StdError + Send + Sync>>() {
        Some(shared) => shared.downcast_ref(),
        None => source.downcast_ref(),
    }
}

pub(crate) fn unexpected(reply: &Value) -> Error {
    let shown = format!("{reply:?}");
    Error::unavailable(format!(
        "the server sent an unexpected reply: {}",
        &shown[..shown.floor_char_boundary(200)]
    ))
}
