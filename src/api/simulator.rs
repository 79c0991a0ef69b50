//! Faults for an in-memory client.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::client::BuiltIn;
use crate::backend::memory::MemoryStore;
use crate::base::Name;
use crate::rt::clock::Moment;
use crate::store::unsupported;
use crate::wire::stamp::ClaimId;
use crate::{Client, ClientBuilder, Result};

/// Makes an in-memory client's locks busy, lost or unreachable, to test how your code copes.
///
/// ```
/// use leasehold::{Client, ErrorKind};
///
/// let client = Client::in_memory();
/// let (simulator, lock) = (client.simulator()?, client.mutex("job"));
///
/// let rival = simulator.rival("job")?;
/// assert!(lock.try_lock().unwrap_err().is_busy());
/// drop(rival);
///
/// let guard = lock.lock()?;
/// simulator.lose("job");
/// assert_eq!(guard.unlock().unwrap_err().kind(), ErrorKind::Lost);
///
/// let _outage = simulator.outage();
/// assert_eq!(lock.try_lock().unwrap_err().kind(), ErrorKind::Unavailable);
/// # Ok::<(), leasehold::Error>(())
/// ```
#[derive(Clone)]
pub struct Simulator {
    client: Client,
    store: MemoryStore,
}

/// A simulated rival or outage, which lasts until this is dropped.
#[must_use = "the fault ends when this is dropped"]
pub struct Fault {
    store: MemoryStore,
    rival: Option<([Arc<Name>; 2], ClaimId)>,
}

impl Client {
    /// Ways to make an in-memory client's locks busy, lost or unreachable.
    ///
    /// # Errors
    /// *Unsupported* for any other client.
    pub fn simulator(&self) -> Result<Simulator> {
        let Some(BuiltIn::Memory(store)) = &self.0.built_in else {
            return Err(unsupported("simulation"));
        };
        Ok(Simulator {
            client: self.clone(),
            store: store.clone(),
        })
    }
}

impl Simulator {
    /// Gives the lock of this name, and the run-once job with this key, to a foreign holder. Whoever has
    /// either now loses it.
    pub fn rival(&self, name: &str) -> Result<Fault> {
        let (names, id) = (self.names(name), ClaimId::random()?);
        names[0].validate()?;
        names
            .iter()
            .for_each(|name| self.seize(name, Some(id.as_str())));
        Ok(Fault {
            store: self.store.clone(),
            rival: Some((names, id)),
        })
    }

    /// Takes the lock of this name, or the run-once job with this key, from its holders and leaves it
    /// free. This client's guards know at once.
    pub fn lose(&self, name: &str) {
        self.names(name)
            .iter()
            .for_each(|name| self.seize(name, None));
    }

    /// Makes every request fail as *unavailable*. Leases keep running out meanwhile.
    pub fn outage(&self) -> Fault {
        self.store.begin_outage();
        Fault {
            store: self.store.clone(),
            rival: None,
        }
    }

    /// Moves the store's clock on, for [schedules](crate::Schedule), the windows of run-once records, and
    /// the timed waits that are under way. The clock starts at the real time. A schedule's loop wakes at
    /// once. Leases and the `outage_timeout` stay in real time, so no lock is lost.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let (client, hour) = (leasehold::Client::in_memory(), Duration::from_secs(3600));
    /// let (_rival, lock) = (client.simulator()?.rival("job")?, client.mutex("job"));
    /// let waiter = std::thread::spawn(move || lock.try_lock_for(hour).map(drop));
    /// while client.stats().waiting == 0 {
    ///     std::thread::yield_now();
    /// }
    /// client.simulator()?.advance(hour);
    /// assert!(waiter.join().unwrap().unwrap_err().is_busy());
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn advance(&self, time: Duration) {
        self.store.advance(time);
    }

    /// Starts on a client of the same store and key prefix that acts as another process: even on this
    /// thread it is another owner.
    pub fn another_process(&self) -> ClientBuilder {
        ClientBuilder::for_memory(self.store.clone()).key_prefix(&*self.client.0.prefix)
    }

    fn names(&self, name: &str) -> [Arc<Name>; 2] {
        [self.client.name(name), self.client.once_name(name)]
    }

    fn seize(&self, name: &Arc<Name>, rival: Option<&str>) {
        let before = Moment::now();
        self.store.seize(name.key(), rival);
        self.client.0.engine.evict(name, None, before);
    }
}

impl Drop for Fault {
    fn drop(&mut self) {
        match &self.rival {
            Some((names, id)) => names
                .iter()
                .for_each(|name| self.store.dismiss(name.key(), id.as_str())),
            None => self.store.end_outage(),
        }
    }
}

impl fmt::Debug for Simulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulator").finish_non_exhaustive()
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fault").finish_non_exhaustive()
    }
}
