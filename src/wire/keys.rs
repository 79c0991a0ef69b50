//! The names of helper keys: `<prefix>leasehold:{<tag>}:<part>:<name>`.
//!
//! The tag is the least number whose decimal digits hash to the lock's cluster slot. That works for
//! every name, with or without braces of its own.

use std::sync::LazyLock;

use crate::base::Name;
use crate::net::placement::{SLOTS, hash_tag, slot};
use crate::{Error, Result};

static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![u32::MAX; SLOTS];
    let mut missing = SLOTS;
    for number in 0.. {
        let tag = &mut tags[slot(itoa::Buffer::new().format(number))];
        if *tag == u32::MAX {
            *tag = number;
            missing -= 1;
        }
        if missing == 0 {
            break;
        }
    }
    tags
});

/// Checks a key prefix, and builds the table of tags so that no timed call has to.
pub(crate) fn prepare(prefix: &str) -> Result<()> {
    // Such a brace would pair with the helper keys' own, and send them to another slot.
    if prefix.contains('{') && hash_tag(prefix).is_none() {
        return Err(Error::invalid(
            "the first { of the key prefix must open a whole hash tag, such as {app}",
        ));
    }
    LazyLock::force(&TAGS);
    Ok(())
}

/// The key in which a server keeps its list of shards.
pub(crate) fn shard_list(prefix: &str) -> String {
    [prefix, Name::RESERVED, "shards}:list"].concat()
}

/// The key that says whether a member of a quorum has a vote.
pub(crate) fn standing(prefix: &str) -> String {
    [prefix, Name::RESERVED, "shards}:standing"].concat()
}

/// The marker of the primary that has this slot.
pub(crate) fn marker(prefix: &str, slot: usize) -> String {
    format!("{prefix}{}{}}}:server", Name::RESERVED, TAGS[slot])
}

/// What TYPE says of a helper key that exists. `None` for any other key.
pub(crate) fn type_of(prefix: &str, key: &[u8]) -> Option<&'static str> {
    let key = str::from_utf8(key).ok()?.strip_prefix(prefix)?;
    let (_, rest) = key.strip_prefix(Name::RESERVED)?.split_once("}:")?;
    Some(match rest.split([':', '-']).next()? {
        "line" | "waiters" => "hash",
        "signal" | "claim" | "after" => "list",
        "queue" | "readers" | "tickets" | "register" => "zset",
        _ => "string",
    })
}

/// Writes one lock's helper keys, each over the last.
pub(crate) struct HelperKeys<'a> {
    name: &'a Name,
    key: String,
    stem: usize,
}

impl<'a> HelperKeys<'a> {
    pub(crate) fn of(name: &'a Name) -> Self {
        let mut key = String::with_capacity(name.key().len() + 64);
        let mut digits = itoa::Buffer::new();
        let tag = digits.format(TAGS[slot(name.key())]);
        key.extend([name.prefix(), Name::RESERVED, tag, "}:"]);
        Self {
            name,
            stem: key.len(),
            key,
        }
    }

    /// A key that belongs to this lock's name.
    pub(crate) fn named(&mut self, part: &str) -> &str {
        self.write(&[part, ":", self.name.as_str()])
    }

    /// The list that only one claim blocks on. It ends in the id, which the scripts rely on.
    pub(crate) fn private(&mut self, claim_id: &str) -> &str {
        self.write(&["claim:", claim_id])
    }

    /// The list on which a quorum's waiter blocks until this claim is released.
    pub(crate) fn after(&mut self, claim_id: &str) -> &str {
        self.write(&["after:", claim_id])
    }

    /// One counter serves a whole slot, so the number of keys does not grow with names (invariant 6).
    pub(crate) fn counter(&mut self) -> &str {
        self.write(&["token"])
    }

    /// What has no TTL in a slot of a server that evicts, and when each may be removed.
    pub(crate) fn register(&mut self) -> &str {
        self.write(&["register"])
    }

    fn write(&mut self, parts: &[&str]) -> &str {
        self.key.truncate(self.stem);
        self.key.extend(parts.iter().copied());
        &self.key
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn helper_key_names_are_stable() {
        let name = Name::new(&"store".into(), "app:", "orders:42");
        let mut keys = HelperKeys::of(&name);
        assert_eq!(keys.named("line"), "app:leasehold:{10266}:line:orders:42");
        assert_eq!(keys.counter(), "app:leasehold:{10266}:token");
    }

    proptest! {
        #![proptest_config(crate::base::seeded())]

        #[test]
        fn any_names_helper_keys_share_its_slot(prefix in "[a{}:]{0,5}", name in "([{}a]|.){1,12}") {
            prop_assume!(prepare(&prefix).is_ok());
            let name = Name::new(&"store".into(), &prefix, &name);
            let mut keys = HelperKeys::of(&name);
            for key in [keys.named("line").to_owned(), keys.private("0").into(), keys.counter().into()] {
                prop_assert!(key.starts_with(&prefix));
                prop_assert_eq!(slot(&key), slot(name.key()));
            }
        }
    }
}
