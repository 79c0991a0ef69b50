//! The `#[locked]` attribute.

mod functions;
mod names;
mod options;

use crate::support::*;

#[derive(Debug)]
pub enum AppError {
    Declined(&'static str),
    Lock(Error),
}

impl From<Error> for AppError {
    fn from(error: Error) -> Self {
        Self::Lock(error)
    }
}

/// The names that are locked on the default client.
pub fn held() -> Result<Vec<String>> {
    let holders = Client::get_default()?.list("")?;
    Ok(holders.iter().map(|holder| holder.name().into()).collect())
}

/// Runs with an in-memory default client, and checks that nothing stays locked.
pub fn in_memory<E: From<Error>>(test: impl FnOnce(&Client) -> Result<(), E>) -> Result<(), E> {
    let client = Client::in_memory();
    client.with_default(|| test(&client))?;
    assert_eq!(client.stats().held, 0);
    Ok(())
}
