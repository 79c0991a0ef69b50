//! Who the client is to a server.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use redis::{Cmd, Value, cmd};

use super::failure;

/// A password, with or without an ACL user. The text needs no escaping, and `Debug` hides it.
#[derive(Clone)]
pub struct Credentials {
    pub(super) user: Option<String>,
    pub(super) password: String,
    alternative: Option<Arc<Alternative>>,
}

/// The other reading of a login that a URL leaves in doubt.
struct Alternative {
    credentials: Credentials,
    /// Shared by all clones, so that a server sees one refused login and not one per connection.
    goes_first: AtomicBool,
}

impl Credentials {
    /// The default user's password, as set by `requirepass`.
    pub fn password(password: impl Into<String>) -> Self {
        Self {
            user: None,
            password: password.into(),
            alternative: None,
        }
    }

    /// An ACL user and its password.
    pub fn user(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            user: Some(user.into()),
            password: password.into(),
            alternative: None,
        }
    }

    pub(super) fn from_parts(user: Option<&str>, password: &str) -> Self {
        Self {
            user: user.map(String::from),
            ..Self::password(password)
        }
    }

    /// Adds credentials to try if these are refused.
    pub(super) fn or_else(mut self, credentials: Self) -> Self {
        self.alternative = Some(Arc::new(Alternative {
            credentials,
            goes_first: AtomicBool::new(false),
        }));
        self
    }

    /// Sends `AUTH` through `ask`. If every reading is refused, gives the first refusal.
    pub(super) fn log_in(
        &self,
        mut ask: impl FnMut(&Cmd) -> crate::Result<Value>,
    ) -> crate::Result<Value> {
        let mut attempt = |login: &Self| ask(cmd("AUTH").arg(&login.user).arg(&login.password));
        let Some(alternative) = &self.alternative else {
            return attempt(self);
        };
        let swapped = alternative.goes_first.load(Relaxed);
        let (first, second) = if swapped {
            (&alternative.credentials, self)
        } else {
            (self, &alternative.credentials)
        };
        let reply = attempt(first)?;
        // A server that is full or busy has said nothing about this reading.
        if !matches!(&reply, Value::ServerError(error) if failure::blames_login(error)) {
            return Ok(reply);
        }
        let again = attempt(second);
        if matches!(again, Ok(Value::ServerError(_))) {
            return Ok(reply);
        }
        // Also if the server hung up after its refusal: the next connection starts with the other.
        alternative.goes_first.store(!swapped, Relaxed);
        again.or(Ok(reply))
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
