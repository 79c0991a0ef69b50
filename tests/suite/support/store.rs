//! A store that agrees to everything, for tests of what a slow or faulty one does to the client.

use leasehold::store::{Acquire, Grant, Release, Renew, Store};
use leasehold::{Client, ClientBuilder, Result};

struct Agreeable<A, R>(A, R);

/// A client whose store calls `on_acquire` or `on_renew` before it agrees.
pub fn agreeable(
    on_acquire: impl Fn() + Send + Sync + 'static,
    on_renew: impl Fn() + Send + Sync + 'static,
) -> Client {
    let store = Agreeable(on_acquire, on_renew);
    ClientBuilder::with_store(store).build().unwrap()
}

impl<A, R> Store for Agreeable<A, R>
where
    A: Fn() + Send + Sync + 'static,
    R: Fn() + Send + Sync + 'static,
{
    fn acquire(&self, _: &Acquire<'_>) -> Result<Option<Grant>> {
        self.0();
        Ok(Some(Grant::new(1)))
    }

    fn renew(&self, _: &Renew<'_>) -> Result<bool> {
        self.1();
        Ok(true)
    }

    fn release(&self, _: &Release<'_>) -> Result<bool> {
        Ok(true)
    }
}
