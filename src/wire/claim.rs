//! One attempt to own a key.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::stamp::{self, ClaimId, Owner};
use crate::Format;
use crate::base::Name;

/// How a key is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "lowercase")
)]
#[non_exhaustive]
pub enum Mode {
    /// Alone, by a [`Mutex`](crate::Mutex).
    Mutex,
    /// Beside other readers of an [`RwLock`](crate::RwLock).
    Read,
    /// Alone, by the writer of an [`RwLock`](crate::RwLock).
    Write,
    /// As some of a [`Semaphore`](crate::Semaphore)'s permits.
    Permits {
        /// How many this holder has.
        count: u32,
        /// How many there are.
        total: u32,
    },
}

impl Mode {
    /// The primitive that uses this mode, as errors name it. A name serves one at a time.
    pub(crate) fn primitive(self) -> String {
        match self {
            Self::Mutex => "a mutex".into(),
            Self::Read | Self::Write => "a read-write lock".into(),
            Self::Permits { total, .. } => format!("a semaphore of {total} permits"),
        }
    }

    /// The mode as a field's value.
    pub(crate) fn to_word(self) -> String {
        match self {
            Self::Mutex => "mutex".into(),
            Self::Read => "read".into(),
            Self::Write => "write".into(),
            Self::Permits { count, total } => format!("permits:{count}:{total}"),
        }
    }

    pub(crate) fn from_word(word: &str) -> Option<Self> {
        let permits = || {
            let (count, total) = word.strip_prefix("permits:")?.split_once(':')?;
            let (count, total) = (count.parse().ok()?, total.parse().ok()?);
            Some(Self::Permits { count, total })
        };
        let plain = [Self::Mutex, Self::Read, Self::Write];
        (plain.into_iter().find(|mode| mode.to_word() == word)).or_else(permits)
    }

    /// The mode by which a client's threads line up. A semaphore has one line for all counts.
    pub(crate) fn line(self) -> Self {
        match self {
            Self::Permits { total, .. } => Self::Permits { count: 1, total },
            mode => mode,
        }
    }

    /// The error for asking in this mode for a name that is in use as `other`.
    pub(crate) fn clash_with(self, other: Self) -> crate::Error {
        let (found, wanted) = (other.primitive(), self.primitive());
        crate::Error::invalid(format!("the name is in use as {found}, not as {wanted}"))
            .in_doubt(false)
    }
}

/// How a mutex lives beside other libraries' clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interop {
    pub(crate) format: Format,
    /// How often those clients retry. `None` is the usual interval of the format's own clients.
    pub(crate) poll_interval: Option<Duration>,
}

impl Interop {
    pub(crate) fn validate(&self) -> crate::Result<()> {
        match self.poll_interval {
            Some(interval) if interval > Duration::from_secs(10) => Err(crate::Error::invalid(
                format!("yield_to_pollers is {interval:?}, and the limit is 10s"),
            )),
            _ => Ok(()),
        }
    }
}

/// One acquisition of one key. No two share an [`id`](Self::id).
#[derive(Clone)]
pub struct Claim {
    pub(crate) name: Arc<Name>,
    pub(crate) mode: Mode,
    pub(crate) interop: Interop,
    pub(crate) id: ClaimId,
    pub(crate) owner: Arc<Owner>,
    pub(crate) request_id: Option<Arc<str>>,
    /// Its lane, if the back end fixed one before the acquire.
    pub(crate) lane: Option<u64>,
}

impl Claim {
    /// A claim with a new id, for testing a store. Its owner is a made-up one.
    ///
    /// # Errors
    /// *Invalid* if the key could not be a lock's name.
    pub fn new(key: &str, mode: Mode) -> crate::Result<Self> {
        let name = Name::new(&"".into(), "", key);
        name.validate()?;
        Ok(Self {
            name,
            mode,
            interop: Interop::default(),
            id: ClaimId::random()?,
            owner: Arc::new(Owner::new("test", std::process::id(), 1, None)),
            request_id: None,
            lane: None,
        })
    }

    /// Who makes the claim, for a log line.
    pub(crate) fn describe_owner(&self) -> String {
        stamp::Stamp::find(&self.stamp()).map_or_else(String::new, |stamp| stamp.to_string())
    }

    /// The key prefix followed by the lock's name.
    pub fn key(&self) -> &str {
        self.name.key()
    }

    /// How the key is to be held.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// 32 random hex digits. Compare this, and nothing else, to decide who has a key.
    pub fn id(&self) -> &str {
        self.id.as_str()
    }

    /// One line of ASCII that describes the claim and its owner, for [`Holder::new`](crate::Holder::new).
    pub fn stamp(&self) -> String {
        stamp::write(self.id, &self.owner, self.request_id.as_deref())
    }
}

impl fmt::Debug for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Claim")
            .field("key", &self.key())
            .field("mode", &self.mode)
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
