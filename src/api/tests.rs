//! The built-in back ends keep the rules that a custom store must.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::backend::{self, Acquired, Backend};
use crate::store::{Acquire, Claim, Grant, Release, Renew, Store, check};
use crate::{Client, Holder, Mode, Result};

struct AsStore(Arc<dyn Backend>);

impl Store for AsStore {
    fn acquire(&self, it: &Acquire<'_>) -> Result<Option<Grant>> {
        let waker = it.waker().cloned();
        let request = backend::Acquire {
            waker: waker.as_ref(),
            ..backend::Acquire::new(it.claim, it.ttl, it.deadline)
        };
        Ok(match self.0.acquire(&request)? {
            Acquired::Granted(grant) => Some(Grant::new(grant.token)),
            Acquired::InLine(free_in) => it.take_waker(free_in).and(None),
            Acquired::Busy => None,
        })
    }

    fn renew(&self, it: &Renew<'_>) -> Result<bool> {
        Ok((self.0)
            .renew(&backend::Renew::new(it.claim, it.ttl, it.deadline))?
            .is_held())
    }

    fn release(&self, it: &Release<'_>) -> Result<bool> {
        (self.0).release(&backend::Release::new(it.claim, it.keep, it.deadline))
    }

    fn supports(&self, mode: Mode) -> bool {
        self.0.supports(mode)
    }

    fn downgrade(&self, claim: &Claim, by: Instant) -> Result<()> {
        self.0.downgrade(claim, by)
    }

    fn holders(&self, claim: &Claim, by: Instant) -> Result<Vec<Holder>> {
        self.0.holders(claim, by)
    }

    fn list(&self, prefix: &str, timeout: Duration) -> Result<Vec<Holder>> {
        self.0.list(prefix, timeout)
    }

    fn force_unlock(&self, claim: &Claim, by: Instant) -> Result<bool> {
        self.0.force_unlock(claim, by)
    }

    fn read_record(&self, claim: &Claim, by: Instant) -> Result<Option<Vec<u8>>> {
        self.0.read_record(claim, by)
    }

    fn write_record(&self, claim: &Claim, it: &[u8], ttl: Duration, by: Instant) -> Result<bool> {
        self.0.write_record(claim, it, ttl, by)
    }

    fn remove_record(&self, claim: &Claim, by: Instant) -> Result<bool> {
        self.0.remove_record(claim, by)
    }
}

#[test]
fn the_built_in_back_ends_keep_the_rules() -> Result<()> {
    let server = fixture::Server::start();
    let clients = [Client::in_memory(), Client::connect(server.url())?];
    thread::scope(|scope| {
        for client in &clients {
            scope.spawn(|| check(&AsStore(Arc::clone(&client.0.engine.core.store))).unwrap());
        }
    });
    Ok(())
}
