//! The line of text that says who holds a key:
//!
//! `leasehold/1 id=<32 hex> host=<text> pid=<n> thread=<n> [name=<text>] [request=<text>] [since=<µs>]`
//!
//! Text is percent-encoded, so a stamp needs no further escaping inside JSON, and no text can pose
//! as a field. Readers skip fields that they do not know.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::{Error, ErrorKind, Result};

const MARKER: &str = "leasehold/1 ";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b':');

/// What makes a stored value unique to one acquisition (invariant 4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

    fn parse(text: &str) -> Option<Self> {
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

/// Host, process and thread. Containers share these, so they describe a holder and never identify one.
#[derive(Debug)]
pub(crate) struct Owner {
    pub(crate) pid: u32,
    pub(crate) thread: u64,
    /// The owner's part of every stamp.
    fields: String,
}

impl Owner {
    pub(crate) fn new(host: &str, pid: u32, thread: u64, thread_name: Option<&str>) -> Self {
        let host = utf8_percent_encode(host, ESCAPED);
        let mut fields = format!(" host={host} pid={pid} thread={thread}");
        if let Some(name) = thread_name {
            fields.push_str(" name=");
            fields.extend(utf8_percent_encode(
                &name[..name.floor_char_boundary(128)],
                ESCAPED,
            ));
        }
        Self {
            pid,
            thread,
            fields,
        }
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
pub(crate) struct Stamp {
    pub(crate) id: ClaimId,
    pub(crate) host: String,
    pub(crate) pid: u32,
    pub(crate) thread: u64,
    pub(crate) thread_name: Option<String>,
    pub(crate) request_id: Option<String>,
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
        let fields = rest.split(['"', '\\']).next()?;
        let field = |name: &str| {
            fields
                .split(' ')
                .find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
        };
        let text = |name| Some(percent_decode_str(field(name)?).decode_utf8_lossy().into());
        Some(Self {
            id: ClaimId::parse(field("id")?)?,
            host: text("host")?,
            pid: field("pid")?.parse().ok()?,
            thread: field("thread")?.parse().ok()?,
            thread_name: text("name"),
            request_id: text("request"),
            since_micros: field("since").and_then(|since| since.parse().ok()),
        })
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
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_survives_a_stamp(host in any::<String>(), request in "(.| id=| since=1|\"|\n)*") {
            let id = ClaimId::random().unwrap();
            let written = write(id, &Owner::new(&host, 1, 2, None), Some(&request));
            let read = Stamp::find(&format!("{{\"leasehold\":\"{written}\"}}")).unwrap();
            prop_assert_eq!((read.id, read.host, read.request_id), (id, host, Some(request)));
            prop_assert_eq!(read.since_micros, None);
        }
    }
}
