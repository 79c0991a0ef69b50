//! What is stored for a run-once key: a mark from when its work begins, and then a record.

use crate::{Error, ErrorKind, Result};

const VERSION: u8 = 1;
const HAS_FINGERPRINT: u8 = 1;
const NOT_KEPT: u8 = 2;

/// A zero byte, which no record starts with, and then the count in four bytes.
pub(super) struct Mark {
    /// How many attempts have begun. None of them has stored a result.
    pub(super) attempts: u32,
}

impl Mark {
    pub(super) fn encode(&self) -> Vec<u8> {
        [&[0][..], &self.attempts.to_be_bytes()].concat()
    }

    /// Later releases may add more after the count.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let attempts = u32::from_be_bytes(*bytes.strip_prefix(&[0])?.first_chunk()?);
        Some(Self { attempts })
    }
}

/// A version byte, a flags byte, the fingerprint's SHA-256 if there is one, and then the result.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Record<'a> {
    pub(super) fingerprint: Option<&'a [u8; 32]>,
    /// `None` if the work ran but its result could not be kept.
    pub(super) result: Option<&'a [u8]>,
}

impl<'a> Record<'a> {
    /// What goes before the result.
    pub(super) fn header(&self) -> Vec<u8> {
        let flags =
            self.fingerprint.map_or(0, |_| HAS_FINGERPRINT) | self.result.map_or(NOT_KEPT, |_| 0);
        [
            &[VERSION, flags][..],
            self.fingerprint.map_or(&[][..], |hash| hash),
        ]
        .concat()
    }

    pub(super) fn decode(bytes: &'a [u8]) -> Result<Self> {
        let unreadable = || {
            let message =
                "its stored record is damaged, or was written by a later version of leasehold";
            Error::new(ErrorKind::Unsupported, message)
        };
        let [VERSION, flags @ 0..=3, rest @ ..] = bytes else {
            return Err(unreadable());
        };
        let (fingerprint, result) = match flags & HAS_FINGERPRINT {
            0 => (None, rest),
            _ => rest
                .split_first_chunk()
                .map(|(hash, rest)| (Some(hash), rest))
                .ok_or_else(unreadable)?,
        };
        Ok(Self {
            fingerprint,
            result: (flags & NOT_KEPT == 0).then_some(result),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_records_stay_readable() {
        let hash = [7; 32];
        for (bytes, fingerprint, result) in [
            (b"\x01\x00paid".to_vec(), None, Some(&b"paid"[..])),
            ([&[1, 1], &hash[..]].concat(), Some(&hash), Some(b"")),
            (vec![1, 2], None, None),
        ] {
            let record = Record {
                fingerprint,
                result,
            };
            assert_eq!(
                [&record.header(), result.unwrap_or_default()].concat(),
                bytes
            );
            assert_eq!(Record::decode(&bytes).unwrap(), record);
        }
    }

    #[test]
    fn other_records_are_refused() {
        for bytes in [&b""[..], b"\x02\x00new", b"\x01\x04", b"\x01\x01short"] {
            assert_eq!(
                Record::decode(bytes).unwrap_err().kind(),
                ErrorKind::Unsupported
            );
        }
    }
}
