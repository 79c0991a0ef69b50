//! The formats in which a mutex can be stored, and their names.

use std::fmt;
use std::str::FromStr;

use crate::base::error::shorten;
use crate::{Error, Result};

/// How a mutex is stored in Redis. Pick the one that the other clients of the same lock use.
///
/// Read-write locks and semaphores have one format only, and ignore this.
///
/// As text, and for serde, a format is `plain`, `owner-json`, `quoted-owner-json`, `redisson` or
/// `timestamp`. Case, hyphens and underscores make no difference when one is read.
///
/// ```
/// assert_eq!("OWNER_JSON".parse::<leasehold::Format>()?.to_string(), "owner-json");
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// A string set with `NX` and `PX`, as redis-py's `Lock`, Go's redsync and most others use.
    #[default]
    Plain,
    /// Like `Plain`, with a JSON object of `macAddress`, `jvmPid` and `threadId` as the value.
    OwnerJson,
    /// Like `OwnerJson`, with the object quoted as a JSON string, as Spring's Jackson serializer
    /// stores it.
    QuotedOwnerJson,
    /// The hash of Redisson's `RLock`.
    Redisson,
    /// The `SETNX` and `GETSET` lock, whose value is its expiry in epoch milliseconds. Beside such
    /// clients the lock is only as safe as they are.
    Timestamp,
}

impl Format {
    const ALL: [Self; 5] = [
        Self::Plain,
        Self::OwnerJson,
        Self::QuotedOwnerJson,
        Self::Redisson,
        Self::Timestamp,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::OwnerJson => "owner-json",
            Self::QuotedOwnerJson => "quoted-owner-json",
            Self::Redisson => "redisson",
            Self::Timestamp => "timestamp",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let letters = |text: &str| text.trim().replace(['-', '_'], "").to_ascii_lowercase();
        let wanted = letters(text);
        (Self::ALL
            .into_iter()
            .find(|it| letters(it.name()) == wanted))
        .ok_or_else(|| {
            let (text, all) = (shorten(text, 64), Self::ALL.map(Self::name).join(", "));
            Error::invalid(format!("{text:?} is not a format; the formats are {all}"))
        })
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Format {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for Format {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        (String::deserialize(deserializer)?.parse()).map_err(serde::de::Error::custom)
    }
}
