//! A client's settings.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::client::{BuiltIn, Shared};
use crate::acquire::Lines;
use crate::backend::Backend;
use crate::backend::custom::Custom;
use crate::backend::memory::MemoryStore;
use crate::backend::quorum::Quorum;
use crate::backend::redis::RedisStore;
use crate::base::Name;
use crate::base::event::Observer;
use crate::insight::{self, LongWaits};
use crate::lease::{self, Engine, LONGEST, Parting, check_duration};
use crate::net::{self, Endpoint, Marker, Servers};
use crate::rt::Runtime;
use crate::store::Store;
use crate::wire::{Interop, keys, scripts};
use crate::{BreakDeadlocks, Client, Credentials, Event, Format, Result};

/// A URL is not copied past this length, which is over its limit.
const LONGEST_COPY: usize = 1 << 20;

#[derive(Clone)]
enum Source {
    Url(String),
    Memory(MemoryStore),
    Custom(Arc<dyn Backend>),
}

/// Settings for a [`Client`]. They are checked by [`build`](Self::build).
///
/// Those about connections and Redis have no effect on another store.
#[derive(Clone)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct ClientBuilder {
    source: Source,
    prefix: String,
    interop: Interop,
    lazy: bool,
    poll_every: Option<Duration>,
    observer: Option<Observer>,
    servers: net::Settings,
    held: lease::Settings,
    long_waits: insight::Settings,
}

impl Client {
    /// Connects with the default settings. See [`builder`](Self::builder) for the URL.
    ///
    /// # Errors
    /// It fails at once, with the cause, on a malformed URL, a refused connection or a wrong password.
    pub fn connect(url: impl AsRef<str>) -> Result<Self> {
        Self::builder(url).build()
    }

    /// Starts on a client with other settings.
    ///
    /// | Deployment | URL |
    /// |---|---|
    /// | One server | `redis://user:password@host:6379/0` |
    /// | A unix socket | `unix:///run/redis.sock?db=0&user=app&pass=password` |
    /// | Cluster | `redis://host1:6379?node=host2:6379`; more nodes are optional |
    /// | Sentinel | `redis-sentinel://host1:26379?master=NAME&node=host2:26379` |
    /// | Separate shards | `redis-sharded://host1:6379?node=host2:6379` |
    /// | A majority of independent servers | `redis-quorum://host1:6379?node=host2:6379&node=host3:6379` |
    /// | TLS | `rediss` in place of `redis`, with the feature `tls` |
    pub fn builder(url: impl AsRef<str>) -> ClientBuilder {
        ClientBuilder::for_url(url.as_ref())
    }

    /// A client whose locks live in this process, for tests and for development without Redis.
    /// Each call makes a new, empty store.
    ///
    /// # Panics
    /// If no thread can be started. [`ClientBuilder::in_memory`] returns that as an error.
    pub fn in_memory() -> Self {
        ClientBuilder::in_memory()
            .build()
            .expect("the client's threads should start")
    }
}

impl ClientBuilder {
    fn new(source: Source) -> Self {
        Self {
            prefix: String::new(),
            interop: Interop::default(),
            lazy: false,
            poll_every: None,
            observer: None,
            servers: net::Settings::default(),
            held: lease::Settings {
                request_timeout: Duration::from_secs(2),
                outage_timeout: None,
                turn: Duration::from_millis(10),
                on_drop: Parting::Awaited,
            },
            long_waits: insight::Settings {
                warn_after: Duration::from_secs(60),
                breaking: BreakDeadlocks::default(),
            },
            source,
        }
    }

    pub(crate) fn for_url(url: &str) -> Self {
        Self::new(Source::Url(
            url[..url.ceil_char_boundary(LONGEST_COPY)].into(),
        ))
    }

    pub(crate) fn for_memory(store: MemoryStore) -> Self {
        Self::new(Source::Memory(store))
    }

    /// Starts on a client like [`Client::in_memory`].
    pub fn in_memory() -> Self {
        Self::for_memory(MemoryStore::default())
    }

    /// Starts on a client whose locks live in your own [`Store`]. Each client that is built counts as
    /// another owner, so clone the client to share it.
    pub fn with_store(store: impl Store) -> Self {
        Self::new(Source::Custom(Arc::new(Custom(store))))
    }

    /// Puts `prefix` before every key that this client writes. The default is none. Use one prefix for
    /// all clients of a lock.
    pub fn key_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.prefix = prefix.into();
        self
    }

    /// The most connections per server for acquiring and releasing: 16 by default, opened as needed.
    /// Threads that find them all in use share a pipeline, and waiting and renewal have connections of
    /// their own, so the default suits any number of threads.
    pub fn pool_size(mut self, connections: u32) -> Self {
        self.servers.pool_size = connections;
        self
    }

    /// The most connections per server that may be blocked in a wait: 64 by default. However many
    /// threads want it, a mutex needs one, a read-write lock up to 16 and a semaphore up to 32.
    ///
    /// Waiters past the limit share one watcher, and get connections in order as they come free. Until
    /// then they take a round trip or two longer to follow a release, and may be overtaken.
    pub fn max_waiting_connections(mut self, connections: u32) -> Self {
        self.servers.max_parked = connections;
        self
    }

    /// Makes waiters try again at this interval instead of blocking. A short one loads the server,
    /// and a long one leaves the lock idle. By default they block, and poll only if the server refuses.
    ///
    /// Once a waiter has seen the lock go to someone else, the lock is kept for it next. It then tries
    /// at least every 750 ms, so that the others are not held up for a whole interval.
    pub fn poll_every(mut self, interval: Duration) -> Self {
        self.poll_every = Some(interval);
        self
    }

    /// Connects on first use, so that [`build`](Self::build) succeeds while Redis is down.
    pub fn lazy(mut self) -> Self {
        self.lazy = true;
        self
    }

    /// How long one request may take, connecting included: 2 s by default. It bounds `try_lock` and a
    /// guard's drop. Too short a timeout turns a slow server into an outage.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.held.request_timeout = timeout;
        self
    }

    /// How long a wait goes on through an outage before it returns *unavailable*. It counts from the
    /// first request that fails, and `Duration::MAX` waits for ever. The default is 30 s, or with Sentinel
    /// or Cluster enough to outlast a failover.
    pub fn outage_timeout(mut self, timeout: Duration) -> Self {
        self.held.outage_timeout = Some(timeout);
        self
    }

    /// How long after a grant this client's threads may pass a mutex among themselves with no round
    /// trip: 10 ms by default. A longer turn is faster, and makes other processes wait longer. Zero
    /// turns it off.
    pub fn turn(mut self, length: Duration) -> Self {
        self.held.turn = length;
        self
    }

    /// Makes a drop send its release and return without waiting for the reply, so that a lock costs its
    /// caller one round trip in place of two. By default a drop waits.
    ///
    /// After a drop, another process may still find the lock busy, usually for half a round trip. If
    /// the release fails it is logged and retried. When the process exits, it first waits for such
    /// releases, for at most a [`request_timeout`](Self::request_timeout) or 5 s.
    ///
    /// This client's own next acquire is never refused because of a hold that it has dropped.
    /// [`Guard::unlock`](crate::Guard::unlock) and [`Guard::run`](crate::Guard::run) still wait, as
    /// they report a loss.
    ///
    /// ```
    /// # let server = fixture::Server::start();
    /// # let url = server.url();
    /// let client = leasehold::Client::builder(&url).release_in_background().build()?;
    /// for _ in 0..3 {
    ///     let _g = client.mutex("stock:17").try_lock()?;
    /// }
    /// # Ok::<(), leasehold::Error>(())
    /// ```
    pub fn release_in_background(mut self) -> Self {
        self.held.on_drop = Parting::Posted;
        self
    }

    /// Makes an acquire or renewal fail unless this many replicas have it, so locks fail while replicas
    /// are down. Zero never waits for a replica.
    ///
    /// Few need this. By default each waits for the replicas that are keeping up, and goes on without
    /// the others.
    pub fn replica_acks(mut self, replicas: u32) -> Self {
        self.servers.replica_acks = Some(replicas);
        self
    }

    /// Says that the server has `appendonly yes` and `appendfsync always`, and so loses nothing when it
    /// restarts. By default new locks wait for one lease after a restart. If the server does lose data,
    /// this can let a second holder in.
    pub fn trust_persistence(mut self) -> Self {
        self.servers.is_durable = true;
        self
    }

    /// Takes locks even on a server whose `maxmemory-policy` can evict any key, such as `allkeys-lru`.
    /// Each eviction of a lock can then let a second holder in. By default locking there is *unsupported*.
    pub fn accept_eviction(mut self) -> Self {
        self.servers.accepts_eviction = true;
        self
    }

    /// Logs one warning, which names the holder, for each wait that lasts this long: 60 s by default, and
    /// at least 1 s. `Duration::MAX` turns it off.
    pub fn warn_after(mut self, wait: Duration) -> Self {
        self.long_waits.warn_after = wait;
        self
    }

    /// Which deadlocks end with an error. By default it is those that cannot end by themselves.
    ///
    /// The latest waiter to join a cycle gets the error, within 5 s, and its own client's setting decides.
    /// So give all clients the same one. `docs/guarantees.md` says which cycles can be seen.
    /// No lock is ever taken from a holder.
    pub fn break_deadlocks(mut self, which: BreakDeadlocks) -> Self {
        self.long_waits.breaking = which;
        self
    }

    /// The default [`Format`] of this client's mutexes.
    pub fn format(mut self, format: Format) -> Self {
        self.interop.format = format;
        self
    }

    /// The default for [`Mutex::yield_to_pollers`](crate::Mutex::yield_to_pollers).
    pub fn yield_to_pollers(mut self, their_interval: Duration) -> Self {
        self.interop.poll_interval = Some(their_interval);
        self
    }

    /// Logs in with these, in place of any in the URL.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.servers.credentials = Some(credentials.into_source());
        self
    }

    /// Asks for credentials before each new connection, for ones that rotate or differ by server. The
    /// callback gets the server's `host:port`. It should answer from a cache, as a renewal may be
    /// waiting for the connection. If it fails, panics or hangs, the server counts as *unavailable*.
    pub fn credentials_with<E: Into<Box<dyn StdError + Send + Sync>>>(
        mut self,
        callback: impl Fn(&str) -> Result<Credentials, E> + Send + Sync + 'static,
    ) -> Self {
        self.servers.credentials = Some(Arc::new(move |address| {
            callback(address).map_err(Into::into)
        }));
        self
    }

    /// Logs in to the sentinels with these, in place of the URL's `sentinel_user` and
    /// `sentinel_password`. By default sentinels get no credentials.
    pub fn sentinel_credentials(mut self, credentials: Credentials) -> Self {
        self.servers.sentinel_credentials = Some(credentials);
        self
    }

    /// Connects to `reachable` whenever a server announces itself as `announced`, for a Sentinel or
    /// Cluster behind NAT. Call it once for each address.
    ///
    /// Each is `HOST:PORT`, or `HOST` for all of a host's ports, which then stay as they are. TLS
    /// expects the reachable host in the certificate.
    pub fn map_address(
        mut self,
        announced: impl Into<String>,
        reachable: impl Into<String>,
    ) -> Self {
        (self.servers.addresses).push((announced.into(), reachable.into()));
        self
    }

    /// A custom CA or a client certificate, for a `rediss` URL. Needs the feature `tls`.
    #[cfg(feature = "tls")]
    pub fn tls(mut self, tls: crate::Tls) -> Self {
        self.servers.tls = Some(tls);
        self
    }

    /// Calls `observer` with each [`Event`], in order, on a thread of its own. If it is slow, events
    /// queue and are then dropped; if it panics, it gets the next event. Locks are never affected.
    pub fn observer(mut self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.observer = Some(Arc::new(observer));
        self
    }

    /// Checks the settings and, unless [`lazy`](Self::lazy), connects.
    pub fn build(self) -> Result<Client> {
        let timeout = self.held.request_timeout;
        let brief = Duration::from_millis(1);
        check_duration("request_timeout", timeout, brief..=LONGEST)?;
        check_duration(
            "the turn",
            self.held.turn,
            Duration::ZERO..=Duration::from_secs(1),
        )?;
        check_duration(
            "poll_every",
            self.poll_every.unwrap_or(brief),
            brief..=LONGEST,
        )?;
        let warn_after = self.long_waits.warn_after.min(LONGEST);
        check_duration("warn_after", warn_after, insight::LONG..=LONGEST)?;
        self.interop.validate()?;
        if !self.prefix.is_empty() {
            Name::validate_text("key prefix", &self.prefix)?;
        }

        let runtime = Runtime::start(self.observer)?;
        static LOCAL_STORES: AtomicU64 = AtomicU64::new(0);
        let unique = || LOCAL_STORES.fetch_add(1, Relaxed).to_string();
        let prefix: Arc<str> = self.prefix.into();
        let (store, identity, built_in): (Arc<dyn Backend>, _, _) = match self.source {
            Source::Custom(store) => (store, unique(), None),
            Source::Memory(store) => (
                Arc::new(store.clone()),
                unique(),
                Some(BuiltIn::Memory(store)),
            ),
            Source::Url(url) => {
                let endpoint = Endpoint::parse(&url)?;
                let of_marker = Arc::clone(&prefix);
                let marker = Some(Marker {
                    script: &scripts::MARKER,
                    key: Arc::new(move |slot| keys::marker(&of_marker, slot)),
                });
                let settings = net::Settings {
                    marker,
                    ..self.servers
                };
                let start = |endpoint| {
                    let servers = Servers::new(endpoint, settings.clone(), timeout, &runtime)?;
                    RedisStore::start(servers, Arc::clone(&prefix), self.poll_every)
                };
                let built: (Arc<dyn Backend>, _, _) = if let Some(members) = endpoint.members() {
                    let stores = Result::<Vec<_>>::from_iter(members.map(start))?;
                    let identity = stores.iter().map(|it| &*it.servers().identity).collect();
                    let quorum = Quorum::start(stores, settings.is_durable, timeout, &runtime)?;
                    (!self.lazy).then(|| quorum.connect()).transpose()?;
                    (quorum.clone(), identity, Some(BuiltIn::Quorum(quorum)))
                } else {
                    let store = start(endpoint.clone())?;
                    let identity = store.servers().identity.clone();
                    (!self.lazy).then(|| store.connect()).transpose()?;
                    (store.clone(), identity, Some(BuiltIn::Redis(store)))
                };
                if !self.lazy {
                    runtime.reporter.flush();
                }
                built
            }
        };
        let engine = Engine::start(store, self.held, runtime)?;
        Ok(Client(Arc::new(Shared {
            long_waits: LongWaits::new(&engine.core, self.long_waits),
            engine,
            lines: Lines::new(),
            identity: identity.into(),
            prefix,
            interop: self.interop,
            built_in,
        })))
    }
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientBuilder")
            .field("key_prefix", &self.prefix)
            .finish_non_exhaustive()
    }
}
