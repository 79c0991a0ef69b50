//! The one behaviour suite. Each case runs in memory, on a custom store, on every topology and on other servers.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fixture::{Deployment, Setup, Topology};
use leasehold::Holder;

use crate::support::*;

/// Turns each `fn name(world)` into a module with one test per store. A case that is marked
/// `#[ignore = "…"]` still runs in memory and on a single server.
macro_rules! behaviours {
    ($($(#[$slow:meta])? fn $name:ident($world:ident) $body:block)*) => {$(
        mod $name {
            use fixture::Topology;

            use super::*;
            use crate::behaviour::Backend::*;

            fn case($world: &crate::behaviour::World) -> Result<()> {
                $body;
                Ok(())
            }

            behaviours!(@on memory, Memory);
            behaviours!(@on custom, Custom $(, $slow)?);
            behaviours!(@on single, Real(Topology::Single));
            #[cfg(feature = "tls")]
            behaviours!(@on tls, Real(Topology::Tls) $(, $slow)?);
            behaviours!(@on sentinel, Real(Topology::Sentinel) $(, $slow)?);
            behaviours!(@on cluster, Real(Topology::Cluster) $(, $slow)?);
            behaviours!(@on shards, Real(Topology::Shards) $(, $slow)?);
            behaviours!(@on quorum, Real(Topology::Quorum) $(, $slow)?);
            behaviours!(@on lua_5_4, Lua54, ignore = "slow: run scripts/test --all");
            behaviours!(@on twemproxy, Real(Topology::Twemproxy), ignore = "needs twemproxy: run scripts/test --all");
            behaviours!(@on kvrocks, Real(Topology::Kvrocks), ignore = "needs Kvrocks: run scripts/test --all");
        }
    )*};
    (@on $store:ident, $backend:expr $(, $attribute:meta)?) => {
        #[test]
        $(#[$attribute])?
        fn $store() -> Result<()> {
            case(&crate::behaviour::World::new($backend))
        }
    };
}

#[cfg(feature = "async")]
mod futures;
mod jobs;
mod leases;
mod multi;
mod mutex;
mod once;
mod request_ids;
mod rw_lock;
mod semaphore;
mod stuck;

#[derive(Clone, Copy, PartialEq)]
enum Backend {
    Memory,
    Custom,
    Real(Topology),
    Lua54,
}

/// A store, with a key prefix that no other test uses.
pub struct World {
    builder: ClientBuilder,
    client: Client,
    backend: Backend,
    /// It runs scripts slowly and one at a time, so tests that shared one would starve each other.
    _front: Option<lua54::Lua54>,
}

impl World {
    fn new(backend: Backend) -> Self {
        static DEPLOYMENTS: [OnceLock<Deployment>; 8] = [const { OnceLock::new() }; 8];
        static TESTS: AtomicU32 = AtomicU32::new(0);
        let mut front = None;
        let builder = match backend {
            Backend::Lua54 => Client::builder(&front.insert(lua54::Lua54::start()).url),
            Backend::Memory => Client::in_memory().simulator().unwrap().another_process(),
            Backend::Custom => ClientBuilder::with_store(table::Table::default()),
            Backend::Real(topology) => {
                // No case here expects a failover or a timeout, and a busy machine must not cause one.
                let setup = Setup {
                    failure_timeout: PATIENCE,
                    ..Setup::default()
                };
                let start = || Deployment::launch(topology, &setup);
                crate::topology::builder(DEPLOYMENTS[topology as usize].get_or_init(start))
                    .request_timeout(PATIENCE)
            }
        };
        let builder = builder.key_prefix(format!("t{}:", TESTS.fetch_add(1, Relaxed)));
        Self {
            client: builder.clone().build().unwrap(),
            builder,
            backend,
            _front: front,
        }
    }

    /// A client that shares only the store with the others, as one in another process does.
    fn another(&self) -> Client {
        self.builder.clone().build().unwrap()
    }

    /// What `list` gives. twemproxy cannot list, so there this asserts that, and gives `None`.
    fn list(&self, prefix: &str) -> Option<Vec<Holder>> {
        let holders = self.client.list(prefix);
        if self.backend == Backend::Real(Topology::Twemproxy) {
            fails(holders, Unsupported, "SCAN");
            return None;
        }
        Some(holders.unwrap())
    }

    /// A quorum refuses a semaphore of several permits, so there this asserts that, and is false.
    fn has_semaphores(&self) -> bool {
        let is_quorum = self.backend == Backend::Real(Topology::Quorum);
        if is_quorum {
            let permit = self.client.semaphore("refused", 2).acquire();
            fails(permit, Unsupported, "too many had a majority");
        }
        !is_quorum
    }

    /// Which of the mutexes `a` to `d` are held.
    fn held(&self) -> String {
        let is_held = |name: &&str| self.client.mutex(name).is_locked().unwrap();
        ["a", "b", "c", "d"].into_iter().filter(is_held).collect()
    }

    /// The mutex of one name, through the world's own client and through another.
    fn pair(&self) -> (Mutex, Mutex) {
        (self.client.mutex("a"), self.another().mutex("a"))
    }
}
