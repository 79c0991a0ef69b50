//! The handle from which every primitive is made.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::acquire::{Lines, Target};
use crate::backend::memory::MemoryStore;
use crate::backend::quorum::Quorum;
use crate::backend::redis::RedisStore;
use crate::base::Name;
use crate::insight::LongWaits;
use crate::lease::{Engine, Terms};
use crate::wire::Interop;
use crate::{Election, Holder, MultiLock, Mutex, Once, Result, RwLock, Schedule, Semaphore, Stats};

/// A connection pool and a renewal thread. Make one per process and clone it; clones share both.
///
/// The threads end when the last clone, primitive and guard are gone. A client does not survive a
/// `fork`: in the child, its guards are not held and its calls are errors. A child that needs locks
/// must be forked before the first client is made, or must `exec`.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) engine: Arc<Engine>,
    pub(crate) lines: Arc<Lines>,
    pub(crate) long_waits: Arc<LongWaits>,
    /// Equal for clients of one store, so that they re-enter each other's locks.
    pub(crate) identity: Arc<str>,
    pub(crate) prefix: Arc<str>,
    pub(crate) interop: Interop,
    pub(crate) built_in: Option<BuiltIn>,
}

/// The client's store, for what only that kind of store can do.
pub(crate) enum BuiltIn {
    Memory(MemoryStore),
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Redis(Arc<RedisStore>),
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    Quorum(Arc<Quorum>),
}

impl Client {
    /// The mutex of this name, which can be any text of 1 to 4,096 bytes. This does no I/O.
    pub fn mutex(&self, name: impl AsRef<str>) -> Mutex {
        Mutex::new(self.target(self.name(name.as_ref())))
    }

    /// The read-write lock of this name. This does no I/O.
    pub fn rw_lock(&self, name: impl AsRef<str>) -> RwLock {
        RwLock::new(self.target(self.name(name.as_ref())))
    }

    /// The semaphore of this name, with `permits` permits in all. This does no I/O.
    pub fn semaphore(&self, name: impl AsRef<str>, permits: u32) -> Semaphore {
        Semaphore::new(self.target(self.name(name.as_ref())), permits)
    }

    /// The mutexes of these names, to be taken all together. This does no I/O.
    pub fn multi(&self, names: impl IntoIterator<Item: AsRef<str>>) -> MultiLock {
        let names = names.into_iter().map(|name| self.name(name.as_ref()));
        MultiLock::new(self.target(self.name("")), names)
    }

    /// Runs work once for this key, and replays its result to duplicates for `window`.
    pub fn once(&self, key: impl AsRef<str>, window: Duration) -> Once {
        Once::new(self.target(self.once_name(key.as_ref())), window)
    }

    /// A job of this name that runs once in each period, on any one machine. This does no I/O.
    pub fn schedule(&self, name: impl AsRef<str>) -> Schedule {
        Schedule::new(self.target(self.name(name.as_ref())))
    }

    /// The election of this name, which has one leader at a time. This does no I/O.
    pub fn election(&self, name: impl AsRef<str>) -> Election {
        Election::new(self.target(self.name(name.as_ref())))
    }

    /// Every holder of every lock whose name starts with `prefix`, sorted by name.
    ///
    /// It scans each primary in small steps, so it is no snapshot, and its time grows with the size
    /// of the database. Other libraries' locks cannot be told from ordinary keys, and are left out.
    pub fn list(&self, prefix: &str) -> Result<Vec<Holder>> {
        self.list_by(prefix, |keys, timeout| {
            self.0.engine.core.store.list(keys, timeout)
        })
    }

    /// Like [`list`](Self::list). `scan` gets the start of the keys, and the time for each request.
    pub(crate) fn list_by(
        &self,
        prefix: &str,
        scan: impl FnOnce(&str, Duration) -> Result<Vec<Holder>>,
    ) -> Result<Vec<Holder>> {
        let (core, key_prefix) = (self.0.engine.usable()?, &*self.0.prefix);
        if prefix.len() >= Name::CUT_AT {
            return Ok(Vec::new());
        }
        let mut holders = scan(
            &[key_prefix, prefix].concat(),
            core.settings.request_timeout,
        )?;
        Holder::strip_prefix(&mut holders, key_prefix);
        for holder in &mut holders {
            let turn = self.0.lines.last_turn(&self.name(&holder.name));
            turn.inspect(|turn| turn.correct(holder));
        }
        holders.sort_by(|a, b| a.name.cmp(&b.name).then(b.age.cmp(&a.age)));
        Ok(holders)
    }

    /// What this client has done so far. This does no I/O.
    pub fn stats(&self) -> Stats {
        self.0.engine.core.reporter.stats()
    }

    /// Ends every wait, refuses new locks, and returns once all guards have dropped or `grace` has
    /// passed. Renewal and re-entry go on until then.
    ///
    /// It never frees a lock under running work: a guard that outlasts the grace is marked lost, and
    /// its key stays until it drops or expires.
    pub fn shutdown(&self, grace: Duration) {
        self.0.engine.shut_down(grace);
    }

    pub(crate) fn name(&self, name: &str) -> Arc<Name> {
        Name::new(&self.0.identity, &self.0.prefix, name)
    }

    pub(crate) fn once_name(&self, key: &str) -> Arc<Name> {
        Name::within(&self.0.identity, &self.0.prefix, Name::ONCE, key)
    }

    pub(crate) fn target(&self, name: Arc<Name>) -> Target {
        Target {
            engine: Arc::clone(&self.0.engine),
            lines: Arc::clone(&self.0.lines),
            long_waits: Arc::clone(&self.0.long_waits),
            name,
            terms: Terms::default(),
            has_own_lease: false,
            interop: self.0.interop,
            reentrant: true,
            cancel: None,
            busy_message: None,
            label: None,
            stands_by: false,
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("key_prefix", &self.0.prefix)
            .finish_non_exhaustive()
    }
}
