//! The client that `#[locked]` uses when it is given none.

use std::cell::RefCell;
use std::sync::OnceLock;

use crate::{Client, Error, Result};

static DEFAULT: OnceLock<Client> = OnceLock::new();

thread_local! {
    static OVERRIDE: RefCell<Option<Client>> = const { RefCell::new(None) };
}

impl Client {
    /// Makes this the process's default client. Call it once, at start-up.
    ///
    /// # Errors
    /// *Invalid* if there already is one.
    pub fn set_default(&self) -> Result<()> {
        (DEFAULT.set(self.clone())).map_err(|_| Error::invalid("the default client is already set"))
    }

    /// Makes this the default client on this thread while `work` runs, so that each test can have
    /// its own.
    ///
    /// ```
    /// use leasehold::Client;
    ///
    /// let found = Client::in_memory().with_default(|| Client::get_default().is_ok());
    /// assert!(found && Client::get_default().is_err());
    /// ```
    pub fn with_default<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Client>);
        impl Drop for Restore {
            fn drop(&mut self) {
                OVERRIDE.set(self.0.take());
            }
        }
        let _outer = Restore(OVERRIDE.replace(Some(self.clone())));
        work()
    }

    /// This thread's default client, or else the process's.
    ///
    /// # Errors
    /// *Invalid* if there is neither.
    pub fn get_default() -> Result<Self> {
        let local = OVERRIDE.try_with(|client| client.borrow().clone());
        (local.unwrap_or(None).or_else(|| DEFAULT.get().cloned())).ok_or_else(|| {
            Error::invalid(
                "there is no default client; call Client::set_default at start-up, \
                 or give #[locked] a `client`",
            )
        })
    }
}
