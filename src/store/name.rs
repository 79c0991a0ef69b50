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
    /// Computed once, so that re-entry costs the same for a name of any length.
    hash: u64,
}

impl Name {
    /// The longest name, key prefix or request id, in bytes.
    pub(crate) const MAX_LEN: usize = 4096;

    /// Helper keys start with the key prefix and then this.
    pub(crate) const RESERVED: &str = "leasehold:{";

    pub(crate) fn new(store: &Arc<str>, prefix: &str, name: &str) -> Arc<Self> {
        let key: Box<str> = [prefix, name].concat().into();
        let mut hasher = DefaultHasher::new();
        key.hash(&mut hasher);
        Arc::new(Self {
            store: Arc::clone(store),
            key,
            prefix_len: prefix.len(),
            hash: hasher.finish(),
        })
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
        Self::validate_text("name", self.as_str())?;
        if self.as_str().starts_with(Self::RESERVED) {
            return Err(Error::invalid(format!(
                "names that start with {:?} are reserved for helper keys",
                Self::RESERVED
            )));
        }
        Ok(())
    }

    pub(crate) fn validate_text(what: &str, text: &str) -> Result<()> {
        match text.len() {
            0 => Err(Error::invalid(format!("the {what} is empty"))),
            1..=Self::MAX_LEN => Ok(()),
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
