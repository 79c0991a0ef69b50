//! Who the client is to a server.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

/// A password, with or without an ACL user. The text needs no escaping, and `Debug` hides it.
#[derive(Clone)]
pub struct Credentials {
    pub(super) user: Option<String>,
    pub(super) password: String,
}

impl Credentials {
    /// The default user's password, as set by `requirepass`.
    pub fn password(password: impl Into<String>) -> Self {
        Self {
            user: None,
            password: password.into(),
        }
    }

    /// An ACL user and its password.
    pub fn user(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            user: Some(user.into()),
            password: password.into(),
        }
    }

    pub(super) fn from_parts(user: Option<&str>, password: Option<&str>) -> Option<Self> {
        (user.is_some() || password.is_some()).then(|| Self {
            user: user.map(String::from),
            password: password.unwrap_or_default().into(),
        })
    }

    pub(crate) fn into_source(self) -> CredentialSource {
        Arc::new(move |_| Ok(self.clone()))
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// Asked before each new connection, with the server's address.
pub(crate) type CredentialSource =
    Arc<dyn Fn(&str) -> Result<Credentials, Box<dyn StdError + Send + Sync>> + Send + Sync>;
