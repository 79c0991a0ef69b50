//! The line of text that says who holds a key:
//!
//! `leasehold/1 id=<32 hex> host=<text> pid=<n> thread=<n> [name=<text>] [note=<16 hex>]
//! [label=<text>] [request=<text>] [finished=1] [since=<µs>]`
//!
//! Text is percent-encoded, so a stamp needs no further escaping inside JSON, and no text can pose
//! as a field. Readers skip fields that they do not know.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{Error, ErrorKind, Result};

const MARKER: &str = "leasehold/1 ";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b':');

/// What makes a stored value unique to one acquisition (invariant 4).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ClaimId([u8; 32]);

impl ClaimId {
    /// For requests that name a key but claim nothing.
    pub(crate) const NONE: Self = Self([b'0'; 32]);

    pub(crate) fn random() -> Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(|cause| {
            let message = format!("the system gave no random bytes: {cause}");
            Error::new(ErrorKind::Unavailable, message)
        })?;
        let mut digits = [0; 32];
        base16ct::lower::encode(&bytes, &mut digits).expect("16 bytes make 32 digits");
        Ok(Self(digits))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        let digits: [u8; 32] = text.as_bytes().try_into().ok()?;
        digits
            .iter()
            .all(u8::is_ascii_hexdigit)
            .then_some(Self(digits))
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.0).expect("an id is hex digits")
    }
}

impl Default for ClaimId {
    fn default() -> Self {
        Self::NONE
    }
}

/// The random number under which a thread leaves its note while it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NoteId(u64);

impl fmt::Display for NoteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Host, process and thread. Containers share these, so they describe a holder and never identify one.
#[derive(Clone, Debug)]
pub(crate) struct Owner {
    pub(crate) pid: u32,
    pub(crate) thread: u64,
    pub(crate) note: NoteId,
    /// The owner's part of every stamp.
    fields: String,
}

impl Owner {
    pub(crate) fn new(host: &str, pid: u32, thread: u64, thread_name: Option<&str>) -> Self {
        let note = NoteId(RandomState::new().hash_one((pid, thread)));
        let mut fields = format!(" host={} pid={pid} thread={thread}", escape(host));
        if let Some(name) = thread_name {
            fields += &format!(" name={}", escape(&name[..name.floor_char_boundary(128)]));
        }
        Self {
            pid,
            thread,
            note,
            fields: format!("{fields} note={note}"),
        }
    }

    pub(crate) fn labelled(&self, label: &str) -> Self {
        Self {
            fields: format!("{} label={}", self.fields, escape(label)),
            ..*self
        }
    }
}

/// Makes any text fit to be the value of a field.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, ESCAPED)
}

/// A line of `name=value` fields, parted by spaces.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub(crate) &'a str);

impl<'a> Fields<'a> {
    pub(crate) fn raw(self, name: &str) -> Option<&'a str> {
        (self.0.split(' ')).find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
    }

    pub(crate) fn text(self, name: &str) -> Option<String> {
        Some(
            percent_decode_str(self.raw(name)?)
                .decode_utf8_lossy()
                .into(),
        )
    }

    pub(crate) fn number<T: std::str::FromStr>(self, name: &str) -> Option<T> {
        self.raw(name)?.parse().ok()
    }
}

/// A stamp without `since`, which the store adds from its own clock.
pub(crate) fn write(id: ClaimId, owner: &Owner, request_id: Option<&str>) -> String {
    let mut stamp = String::with_capacity(64 + owner.fields.len());
    stamp.extend([MARKER, "id=", id.as_str(), &owner.fields]);
    if let Some(request_id) = request_id {
        stamp.push_str(" request=");
        stamp.extend(utf8_percent_encode(request_id, ESCAPED));
    }
    stamp
}

/// A stamp as read back from a store.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct Stamp {
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) id: ClaimId,
    pub(crate) host: String,
    pub(crate) pid: u32,
    pub(crate) thread: u64,
    pub(crate) thread_name: Option<String>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) note: Option<NoteId>,
    pub(crate) label: Option<String>,
    pub(crate) request_id: Option<String>,
    /// Its holder has released it, and the key stays only for `min_hold`.
    pub(crate) is_finished: bool,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) since_micros: Option<u64>,
}

impl Stamp {
    /// Finds a stamp in a stored value: bare, after a number, or in its own field of a JSON object.
    pub(crate) fn find(value: &str) -> Option<Self> {
        let (before, rest) = value.split_once(MARKER)?;
        let in_json = before.replace('\\', "").ends_with(r#""leasehold":""#);
        if !in_json && !before.trim_end().bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let fields = Fields(rest.split(['"', '\\']).next()?);
        let note = (fields.raw("note")).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        Some(Self {
            id: ClaimId::parse(fields.raw("id")?)?,
            host: fields.text("host")?,
            pid: fields.number("pid")?,
            thread: fields.number("thread")?,
            thread_name: fields.text("name"),
            note: note.map(NoteId),
            label: fields.text("label"),
            request_id: fields.text("request"),
            is_finished: fields.raw("finished").is_some(),
            since_micros: fields.number("since"),
        })
    }
}

/// Who it is, with all text escaped for a log or a terminal.
impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { pid, thread, .. } = self;
        write!(f, "{} pid {pid} thread {thread}", self.host.escape_debug())?;
        if let Some(name) = &self.thread_name {
            write!(f, " ({})", name.escape_debug())?;
        }
        if let Some(id) = &self.request_id {
            write!(f, " request {}", id.escape_debug())?;
        }
        (self.label.iter()).try_for_each(|label| write!(f, " [{}]", label.escape_debug()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn version_1_stamps_stay_readable() {
        let stamp = Stamp::find(
            "leasehold/1 id=000102030405060708090a0b0c0d0e0f host=web-1 pid=42 thread=7 \
             name=pool%201 later=field request=a%3Db since=1798218000000001",
        )
        .unwrap();
        assert_eq!(stamp.id.as_str(), "000102030405060708090a0b0c0d0e0f");
        assert_eq!((&*stamp.host, stamp.pid, stamp.thread), ("web-1", 42, 7));
        assert_eq!(stamp.thread_name.as_deref(), Some("pool 1"));
        assert_eq!(stamp.request_id.as_deref(), Some("a=b"));
        assert_eq!(stamp.since_micros, Some(1_798_218_000_000_001));
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn any_text_survives_a_stamp(host in any::<String>(), request in "(.| id=| since=1|\"|\n)*") {
            let id = ClaimId::random().unwrap();
            let written = write(id, &Owner::new(&host, 1, 2, None).labelled(&request), Some(&request));
            let read = Stamp::find(&format!("{{\"leasehold\":\"{written}\"}}")).unwrap();
            prop_assert_eq!(read.label.as_ref(), Some(&request));
            prop_assert_eq!((read.id, read.host, read.request_id), (id, host, Some(request)));
            prop_assert_eq!(read.since_micros, None);
        }
    }
}
