//! A lock's name, and what makes two names the same lock.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use crate::{Error, Result};

/// A full key in one store. Equal names are the same lock, whichever client made them.
#[derive(Debug)]
pub(crate) struct Name {
    store: Arc<str>,
    key: Box<str>,
    prefix_len: usize,
    /// How many bytes of a name that is over the limit were left out of `key`.
    cut: usize,
    /// Computed once, so that re-entry costs the same for a name of any length.
    hash: u64,
}

impl Name {
    /// The longest name, key prefix or request id, in bytes.
    pub(crate) const MAX_LEN: usize = 4096;

    /// Helper keys start with the key prefix and then this.
    pub(crate) const RESERVED: &str = "leasehold:{";

    /// A run-once's lock is named this and then its key, so that it is apart from the user's mutexes.
    pub(crate) const ONCE: &str = "leasehold:once:";

    /// Text is not copied past this length, which is over every limit.
    pub(crate) const CUT_AT: usize = super::error::LONGEST_NAME;

    pub(crate) fn new(store: &Arc<str>, prefix: &str, name: &str) -> Arc<Self> {
        Self::within(store, prefix, "", name)
    }

    /// The name that is `namespace` and then `name`.
    pub(crate) fn within(store: &Arc<str>, prefix: &str, namespace: &str, name: &str) -> Arc<Self> {
        let kept = &name[..name.floor_char_boundary(Self::CUT_AT)];
        let key: Box<str> = [prefix, namespace, kept].concat().into();
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        Arc::new(Self {
            store: Arc::clone(store),
            key,
            prefix_len: prefix.len(),
            cut: name.len() - kept.len(),
            hash: hasher.finish(),
        })
    }

    /// Another name in the same store and under the same key prefix.
    pub(crate) fn beside(&self, name: &str) -> Arc<Self> {
        Self::new(&self.store, self.prefix(), name)
    }

    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    pub(crate) fn prefix(&self) -> &str {
        &self.key[..self.prefix_len]
    }

    /// The name as the user gave it.
    pub(crate) fn as_str(&self) -> &str {
        &self.key[self.prefix_len..]
    }

    pub(crate) fn digest(&self) -> u64 {
        self.hash
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let name = self.as_str();
        // The mutex that is named only the namespace is an ordinary one.
        match name.strip_prefix(Self::ONCE).filter(|key| !key.is_empty()) {
            Some(key) => Self::validate_length("key", key.len() + self.cut)?,
            None => Self::validate_length("name", name.len() + self.cut)?,
        }
        if name.starts_with(Self::RESERVED) {
            return Err(Error::invalid(format!(
                "names that start with {:?} are reserved for helper keys",
                Self::RESERVED
            )));
        }
        Ok(())
    }

    pub(crate) fn validate_text(what: &str, text: &str) -> Result<()> {
        Self::validate_length(what, text.len())
    }

    fn validate_length(what: &str, length: usize) -> Result<()> {
        match length {
            0 => Err(Error::invalid(format!("the {what} is empty"))),
            1..=Self::MAX_LEN => Ok(()),
            // A `LockName` stops growing there, so its full length is not known.
            Self::CUT_AT.. => Err(Error::invalid(format!(
                "the {what} has {length} bytes or more, and the limit is {}",
                Self::MAX_LEN
            ))),
            len => Err(Error::invalid(format!(
                "the {what} has {len} bytes, and the limit is {}",
                Self::MAX_LEN
            ))),
        }
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.key == other.key && self.store == other.store)
    }
}

impl Eq for Name {}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}
