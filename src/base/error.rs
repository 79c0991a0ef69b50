//! The one error type.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

/// An error keeps this many bytes of a name, which is over every limit.
pub(super) const LONGEST_NAME: usize = 8192;

/// A result whose error is [`Error`] unless another is given.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, grouped by what the caller should do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Someone else has the lock. Try later, or skip the work.
    Busy,
    /// The lock is not held any more. Stop; work done under it may have overlapped another holder's.
    Lost,
    /// A [`Cancel`](crate::Cancel) or [`Client::shutdown`](crate::Client::shutdown) ended the wait.
    Cancelled,
    /// The thread asked for a lock that it holds, in a way that could only deadlock.
    Reentered,
    /// The server cannot be reached, or cannot serve now. Retry later.
    Unavailable,
    /// A password, certificate or ACL rule was refused. Fix the credentials.
    Denied,
    /// A name, a setting or the key's contents cannot be used. Fix the program or its configuration.
    Invalid,
    /// The server, store or build lacks what was asked for.
    Unsupported,
    /// This wait was the latest in a cycle of threads that wait for each other, and the message names
    /// them. Drop the guards that this thread holds, and then start again.
    Deadlock,
}

/// Why a [`Once`](crate::Once) gave an [*invalid*](ErrorKind::Invalid) error. Only the first two can
/// be the fault of whoever sent the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnceFailure {
    /// The key is empty or too long. Nothing ran.
    BadKey,
    /// The key was already used with another fingerprint. Nothing ran for this request.
    DifferentRequest,
    /// The window, lease or size limit is out of range, or the fingerprint is not JSON. Nothing ran.
    BadSetting,
    /// The work ran, in this call or an earlier one, but its result was too large or was not JSON.
    ResultNotKept,
    /// The work ran, but its stored result does not decode as the type that was asked for.
    ResultUndecodable,
    /// An earlier attempt began and stored no result, and the job runs
    /// [at most once](crate::Once::at_most_once). Nothing ran for this request.
    Unfinished,
}

/// Why a server has refused a request. `Client::ready` reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    ReadOnly,
    Full,
    Other,
}

/// Any failure of this crate. Branch on [`kind`](Self::kind).
///
/// `Display` names the lock and the cause, and never a password. [`source`](StdError::source) gives only
/// a cause that the message leaves out, so a report of the whole chain says everything once.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    lock: Option<String>,
    message: String,
    source: Option<Arc<dyn StdError + Send + Sync>>,
    /// The message has the source's words, though they may be escaped or cut short.
    quotes_source: bool,
    once_failure: Option<OnceFailure>,
    obstacle: Option<Obstacle>,
    in_doubt: bool,
    /// When new grants may begin, if that is what it is about.
    held_back: Option<Instant>,
}

impl Error {
    /// Makes an error, for a test or a [`Store`](crate::store::Store).
    ///
    /// ```
    /// use leasehold::{Error, ErrorKind};
    ///
    /// let error = Error::new(ErrorKind::Busy, "try again in a moment");
    /// assert!(error.is_busy());
    /// assert_eq!(error.message(), "try again in a moment");
    /// ```
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            lock: None,
            message: message.into(),
            source: None,
            quotes_source: false,
            once_failure: None,
            obstacle: None,
            in_doubt: true,
            held_back: None,
        }))
    }

    /// Attaches the cause that [`underlying`](Self::underlying) returns.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        self.0.source = Some(source.into().into());
        self.0.quotes_source = false;
        self
    }

    /// The cause, such as an [`io::Error`](std::io::Error), whether or not the message quotes it.
    pub fn underlying(&self) -> Option<&(dyn StdError + 'static)> {
        self.0.source.as_deref().map(|source| source as _)
    }

    /// What to do next.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether the kind is [`ErrorKind::Busy`].
    pub fn is_busy(&self) -> bool {
        self.kind() == ErrorKind::Busy
    }

    /// Whether the kind is [`ErrorKind::Lost`].
    pub fn is_lost(&self) -> bool {
        self.kind() == ErrorKind::Lost
    }

    /// The name of the lock that the error is about, if it is about one. A name that is over the
    /// limit of 4 KiB may be cut short.
    pub fn lock_name(&self) -> Option<&str> {
        self.0.lock.as_deref()
    }

    /// The message without the lock's name. For a busy lock it is the text given to
    /// [`busy_message`](crate::Mutex::busy_message), fit to show to an end user.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Which case an *invalid* error of a [`Once`](crate::Once) is. `None` for any other error.
    ///
    /// ```
    /// use leasehold::{Client, Error, OnceFailure};
    ///
    /// let charge = Client::in_memory().once("charge:7f3a", std::time::Duration::from_secs(60));
    /// charge.clone().fingerprint("100 EUR").run(|_| Ok::<_, Error>("paid"))?;
    /// let reused = charge.fingerprint("999 EUR").run(|_| Ok::<_, Error>("paid"));
    /// assert_eq!(reused.unwrap_err().once_failure(), Some(OnceFailure::DifferentRequest));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn once_failure(&self) -> Option<OnceFailure> {
        self.0.once_failure
    }

    pub(crate) fn because(mut self, failure: OnceFailure) -> Self {
        self.0.once_failure = Some(failure);
        self
    }

    pub(crate) fn due_to(mut self, obstacle: Obstacle) -> Self {
        self.0.obstacle = Some(obstacle);
        self
    }

    pub(crate) fn obstacle(&self) -> Option<Obstacle> {
        self.0.obstacle
    }

    /// Gives the error another kind and puts `context` before its message. Its source stays.
    pub(crate) fn within(mut self, kind: ErrorKind, context: &str) -> Self {
        self.0.kind = kind;
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn unavailable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unavailable, message)
    }

    /// An error whose message ends with its cause, so that one line tells the whole story.
    pub(crate) fn caused(
        kind: ErrorKind,
        context: impl fmt::Display,
        cause: impl Into<Box<dyn StdError + Send + Sync>>,
    ) -> Self {
        let cause = cause.into();
        let message = printable(&shorten(&format!("{context}: {cause}"), 1024));
        let mut error = Self::new(kind, message).with_source(cause);
        error.0.quotes_source = true;
        error
    }

    pub(crate) fn is_unavailable(&self) -> bool {
        self.kind() == ErrorKind::Unavailable
    }

    pub(crate) fn about(mut self, lock: &str) -> Self {
        self.0.lock = Some(shorten(lock, LONGEST_NAME));
        self
    }

    /// Records whether the failed request may have run. A new error assumes that it may.
    pub(crate) fn in_doubt(mut self, in_doubt: bool) -> Self {
        self.0.in_doubt = in_doubt;
        self
    }

    pub(crate) fn held_back_until(mut self, end: Instant) -> Self {
        self.0.held_back = Some(end);
        self
    }

    pub(crate) fn held_back(&self) -> Option<Instant> {
        self.0.held_back
    }

    pub(crate) fn is_in_doubt(&self) -> bool {
        self.0.in_doubt
    }
}

/// At most `limit` bytes of the text, and an ellipsis if there were more.
pub(crate) fn shorten(text: &str, limit: usize) -> String {
    let shown = &text[..text.floor_char_boundary(limit)];
    let ellipsis = if shown.len() < text.len() { "…" } else { "" };
    format!("{shown}{ellipsis}")
}

/// Escapes control characters, so that text from a server cannot forge a log line.
pub(crate) fn printable(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(lock) = &self.0.lock {
            // A long name should not flood a log.
            write!(f, "lock {:?}: ", shorten(lock, 256))?;
        }
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}({self})", self.kind())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        let is_quoted = |cause: &dyn StdError| {
            self.0.quotes_source || self.0.message.contains(&cause.to_string())
        };
        self.underlying().filter(|cause| !is_quoted(*cause))
    }
}
