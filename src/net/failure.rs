//! From what `redis` reports to what the caller should do.

use std::error::Error as StdError;
use std::{fmt, io};

use redis::{ServerError, Value};

use super::address::Address;
use crate::base::error::{Obstacle, printable, shorten};
use crate::{Error, ErrorKind};

/// Refusals that come before a script's first write, from a server that may recover.
const PASSING: [&str; 14] = [
    "ASK",
    "BUSY",
    "CLUSTERDOWN",
    "LOADING",
    "MASTERDOWN",
    "MISCONF",
    "MOVED",
    "NOREPLICAS",
    "NOSCRIPT",
    "NOVOTE",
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

pub(super) fn is_passing(error: &ServerError) -> bool {
    PASSING.iter().any(|code| has_code(error, code))
}

/// Whether a password or an ACL rule was refused. Redis has no code for that inside a script, or for
/// a long command before a login.
pub(super) fn is_denial(error: &ServerError) -> bool {
    let phrases = [
        "ACL failure",
        "user executing the script",
        "unauthenticated",
    ];
    let says = |phrase: &&str| error.details().unwrap_or_default().contains(phrase);
    ["NOAUTH", "NOPERM", "WRONGPASS", "DENIED"].contains(&error.code()) || phrases.iter().any(says)
}

/// Whether a reply to AUTH refuses the credentials. Servers without Redis 6's codes say ERR, and then
/// name what was wrong.
pub(super) fn blames_login(error: &ServerError) -> bool {
    let words = error.details().unwrap_or_default().to_lowercase();
    is_denial(error) || words.contains("password") || words.contains("credentials")
}

/// Whether any other command would have been refused as well, so that this says nothing of its own.
pub(super) fn is_about_the_server(error: &ServerError) -> bool {
    is_passing(error) || (is_denial(error) && error.code() != "NOPERM")
}

/// The cause of an error reply whose code says nothing. Only another try can show whether the server
/// is in trouble, or will never run that request.
#[derive(Debug)]
struct Unexplained(String);

impl fmt::Display for Unexplained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl StdError for Unexplained {}

/// The server's words, if the error is a reply whose code says nothing.
pub(crate) fn unexplained(error: &Error) -> Option<&str> {
    Some(&error.underlying()?.downcast_ref::<Unexplained>()?.0)
}

/// An error reply.
pub(super) fn refused(address: &Address, error: ServerError) -> Error {
    let details = shorten(error.details().unwrap_or_default(), 512);
    let said = printable(&format!("{} {details}", error.code()));
    let context = format!("{address} refused the request");
    let refusal = if is_passing(&error) {
        Error::caused(ErrorKind::Unavailable, context, said).in_doubt(false)
    } else if is_denial(&error) {
        Error::caused(ErrorKind::Denied, context, said)
    } else if has_code(&error, "WRONGTYPE") {
        Error::caused(ErrorKind::Invalid, context, said)
    } else {
        Error::caused(ErrorKind::Unavailable, context, Unexplained(said))
    };
    let has = |code| has_code(&error, code);
    refusal.due_to(if has("OOM") {
        Obstacle::Full
    } else if has("READONLY") || has("NOREPLICAS") || has("MISCONF") {
        Obstacle::ReadOnly
    } else {
        Obstacle::Other
    })
}

/// For a URL of another topology that names a node of a cluster.
pub(super) fn cluster_node() -> Error {
    let message = "the server is a cluster node; connect to it with a plain redis:// URL";
    Error::invalid(message).in_doubt(false)
}

pub(super) fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};

    matches!(
        error.kind(),
        BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof
    )
}

/// A connection that failed, or gave no reply in time.
pub(super) fn broken(address: &Address, error: io::Error) -> Error {
    #[cfg(feature = "tls")]
    if let Some(words) = super::tls::explain(&error) {
        let kind = match super::tls::is_refusal(&error) {
            true => ErrorKind::Denied,
            false => ErrorKind::Unavailable,
        };
        return Error::new(kind, format!("TLS with {address} failed: {words}")).with_source(error);
    }
    let (kind, context) = match error.kind() {
        io::ErrorKind::FileTooLarge => (
            ErrorKind::Invalid,
            format!("{address} sent a reply that is too large"),
        ),
        io::ErrorKind::TimedOut => (ErrorKind::Unavailable, format!("no reply from {address}")),
        _ => (
            ErrorKind::Unavailable,
            format!("lost the connection to {address}"),
        ),
    };
    Error::caused(kind, context, error)
}

pub(crate) fn unexpected(reply: &Value) -> Error {
    // A slice takes only what fits, however large the reply is.
    let mut start = [0; 200];
    let _ = io::Write::write_fmt(&mut &mut start[..], format_args!("{reply:?}"));
    let shown = String::from_utf8_lossy(&start);
    Error::unavailable(format!(
        "the server sent an unexpected reply: {}",
        shown.trim_end_matches('\0')
    ))
}
