//! From a key to its server, on every topology.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};

use super::address::Address;
use super::connections::Pooling;
use super::continuity::history::History;
use super::discovery::{self, Layout};
use super::failure;
use super::handshake::Dialer;
use super::placement::{SLOTS, shard_weight, slot};
use super::server::Server;
use super::url::Topology;
use crate::rt::clock::Moment;
use crate::rt::executor::Lane;
use crate::rt::promise::Promise;
use crate::rt::times::TOPOLOGY_REFRESH;
use crate::{Error, Result};

/// The least time between two surveys, however many calls are failing.
const SURVEY_PAUSE: Duration = Duration::from_millis(50);

/// A migration can be called off with no sign, so a slot counts as migrating for only this long after an ASK.
const MIGRATING_FOR: Duration = Duration::from_secs(60);

/// How many cluster nodes one survey asks.
const NODES_ASKED: usize = 5;

/// How long Sentinel and Cluster wait before they replace a primary, unless they say otherwise.
const SENTINEL_DOWN_AFTER: Duration = Duration::from_secs(30);
const CLUSTER_NODE_TIMEOUT: Duration = Duration::from_secs(15);

/// What the sentinels or the cluster have said of failovers.
#[derive(Clone, Copy, Default)]
struct Failovers {
    /// How long a primary must be down before one begins. Zero if there are none.
    after: Duration,
    /// How many replicas the sentinels could choose from.
    replicas: u32,
}

enum Routes {
    Unknown,
    One(Arc<Server>),
    Slots(Vec<Option<Arc<Server>>>),
    Shards(Vec<(String, Arc<Server>)>),
}

/// The state of asking where the primaries are.
#[derive(Default)]
struct Surveys {
    running: Option<Promise<Result<()>>>,
    last_ended: Option<Instant>,
    /// The last one failed for a reason that will not pass.
    is_refused: bool,
}

pub(super) struct Router {
    topology: Topology,
    /// The nodes in the URL: sentinels, shards, or the way into a cluster.
    seeds: Vec<Arc<Server>>,
    dialer: Arc<Dialer>,
    pub(super) pooling: Arc<Pooling>,
    pub(super) history: Arc<History>,
    routes: RwLock<Routes>,
    failovers: RwLock<Failovers>,
    /// The data servers that have been heard of.
    known: Mutex<HashMap<Address, Arc<Server>>>,
    surveys: Mutex<Surveys>,
    sentinel_epoch: Mutex<Option<u64>>,
    /// The slots that have been seen migrating: the id of the server that each was leaving, and when.
    leaving: RwLock<HashMap<usize, (u64, Moment)>>,
}

impl Router {
    pub(super) fn new(
        topology: Topology,
        seeds: Vec<Arc<Server>>,
        dialer: Arc<Dialer>,
        pooling: Arc<Pooling>,
    ) -> Arc<Self> {
        let named = |shard: &Arc<Server>| (shard.address.to_string(), Arc::clone(shard));
        let routes = match topology {
            Topology::Sharded | Topology::Quorum => {
                Routes::Shards(seeds.iter().map(named).collect())
            }
            Topology::Direct | Topology::Sentinel { .. } => Routes::Unknown,
        };
        let after = match topology {
            Topology::Sentinel { .. } => SENTINEL_DOWN_AFTER,
            Topology::Direct if seeds.len() > 1 => CLUSTER_NODE_TIMEOUT,
            Topology::Direct | Topology::Sharded | Topology::Quorum => Duration::ZERO,
        };
        let router = Arc::new(Self {
            history: Arc::clone(&dialer.history),
            failovers: RwLock::new(Failovers { after, replicas: 0 }),
            topology,
            seeds,
            dialer,
            pooling,
            routes: RwLock::new(routes),
            known: Mutex::default(),
            surveys: Mutex::default(),
            sentinel_epoch: Mutex::new(None),
            leaving: RwLock::default(),
        });
        // A primary that was failed over by hand accepts writes for seconds, so only asking finds it out.
        // An idle client asks too, or its next request would go to the old one.
        if let Topology::Sentinel { .. } = router.topology {
            let weak = Arc::downgrade(&router);
            router
                .pooling
                .runtime
                .timer
                .every(TOPOLOGY_REFRESH, move || {
                    let in_use = |router: &Arc<Self>| router.cached("").is_some();
                    weak.upgrade().filter(in_use).inspect(Self::doubt);
                });
        }
        router
    }

    /// The key's server as far as is known. This never blocks.
    pub(super) fn cached(&self, key: &str) -> Option<Arc<Server>> {
        match &*self.routes.read() {
            Routes::Unknown => None,
            Routes::One(server) => Some(Arc::clone(server)),
            Routes::Slots(slots) => slots[slot(key)].clone(),
            Routes::Shards(shards) => (shards.iter())
                .map(|(name, server)| (shard_weight(name, key), server))
                .max_by_key(|(weight, _)| *weight)
                .map(|(_, server)| Arc::clone(server)),
        }
    }

    pub(super) fn route(self: &Arc<Self>, key: &str, deadline: Instant) -> Result<Arc<Server>> {
        if let Some(server) = self.cached(key) {
            return Ok(server);
        }
        self.await_survey(deadline)?;
        self.cached(key).ok_or_else(|| {
            Error::unavailable("no node of the cluster serves the key's slot").in_doubt(false)
        })
    }

    /// Every server that holds locks.
    pub(super) fn primaries(self: &Arc<Self>, deadline: Instant) -> Result<Vec<Arc<Server>>> {
        if self.can_change() {
            self.await_survey(deadline)?;
        }
        Ok(self.known_primaries())
    }

    /// The servers that hold locks, as far as is known. This never blocks.
    pub(super) fn known_primaries(&self) -> Vec<Arc<Server>> {
        let mut primaries: Vec<_> = match &*self.routes.read() {
            Routes::Unknown => Vec::new(),
            Routes::One(server) => vec![Arc::clone(server)],
            Routes::Slots(slots) => slots.iter().flatten().cloned().collect(),
            Routes::Shards(_) => self.seeds.clone(),
        };
        primaries.sort_by_key(|server| server.id);
        primaries.dedup_by_key(|server| server.id);
        primaries
    }

    /// The shards, if there are several.
    pub(super) fn shards(&self) -> &[Arc<Server>] {
        match self.topology {
            Topology::Sharded if self.seeds.len() > 1 => &self.seeds,
            _ => &[],
        }
    }

    pub(super) fn first_seed(&self) -> &Arc<Server> {
        &self.seeds[0]
    }

    /// The server of every key, if there is one.
    pub(super) fn lone(&self) -> Option<Arc<Server>> {
        match &*self.routes.read() {
            Routes::One(server) => Some(Arc::clone(server)),
            Routes::Shards(shards) if shards.len() == 1 => Some(Arc::clone(&shards[0].1)),
            _ => None,
        }
    }

    #[cfg(feature = "cli")]
    pub(super) fn sentinels(&self) -> &[Arc<Server>] {
        match self.topology {
            Topology::Sentinel { .. } => &self.seeds,
            Topology::Direct | Topology::Sharded | Topology::Quorum => &[],
        }
    }

    /// Whether a survey could give a key another server.
    pub(super) fn can_change(&self) -> bool {
        matches!(self.topology, Topology::Sentinel { .. })
            || matches!(*self.routes.read(), Routes::Unknown | Routes::Slots(_))
    }

    /// Starts a survey in the background, because a server has failed.
    pub(super) fn doubt(self: &Arc<Self>) {
        if self.can_change() {
            self.survey();
        }
    }

    /// Like [`doubt`](Self::doubt). In a cluster that refuses surveys, the server's slots are also
    /// sent to another node, whose redirects lead to whoever has them now.
    pub(super) fn failed(self: &Arc<Self>, server: &Server) {
        if self.surveys.lock().is_refused {
            let mut others: Vec<_> = self.known.lock().values().cloned().collect();
            others.extend(self.seeds.iter().cloned());
            others.retain(|other| other.id != server.id);
            if let Some(other) = fastrand::choice(others)
                && let Routes::Slots(slots) = &mut *self.routes.write()
            {
                let its_own = slots.iter_mut().flatten().filter(|it| it.id == server.id);
                its_own.for_each(|slot| *slot = Arc::clone(&other));
            }
        }
        self.doubt();
    }

    pub(super) fn await_survey(self: &Arc<Self>, deadline: Instant) -> Result<()> {
        let outcome = self.survey().wait(deadline).get().unwrap_or_else(|| {
            let seeds = Vec::from_iter(self.seeds.iter().map(|seed| seed.address.to_string()));
            let message = format!("no reply from {}", seeds.join(" or "));
            Err(Error::unavailable(message))
        });
        outcome.map_err(|error| error.in_doubt(false))
    }

    /// The survey that is running, which this starts if there is none.
    fn survey(self: &Arc<Self>) -> Promise<Result<()>> {
        let mut surveys = self.surveys.lock();
        if let Some(survey) = &surveys.running {
            return survey.clone();
        }
        let survey = surveys.running.insert(Promise::new()).clone();
        let pause = (surveys.last_ended).map(|ended| SURVEY_PAUSE.saturating_sub(ended.elapsed()));
        drop(surveys);
        let router = Arc::clone(self);
        let run = move || {
            thread::sleep(pause.unwrap_or_default());
            router.end_survey(router.ask().map(|layout| router.adopt(layout)));
        };
        if let Err(error) = self
            .pooling
            .runtime
            .executor
            .try_spawn([(Lane::Topology, run)])
        {
            self.end_survey(Err(error));
        }
        survey
    }

    fn end_survey(&self, outcome: Result<()>) {
        let mut surveys = self.surveys.lock();
        surveys.last_ended = Some(Instant::now());
        surveys.is_refused = outcome.as_ref().is_err_and(|it| !it.is_unavailable());
        if let Some(survey) = surveys.running.take() {
            drop(surveys);
            survey.settle(outcome);
        }
    }

    fn ask(&self) -> Result<Layout> {
        let deadline = Instant::now() + self.pooling.timeout;
        if let Topology::Sentinel { master } = &self.topology {
            return discovery::ask_sentinels(
                self.seeds.clone(),
                master,
                &self.sentinel_epoch,
                deadline,
            );
        }
        let known_cluster = matches!(*self.routes.read(), Routes::Slots(_));
        let mut nodes: Vec<_> = self.known.lock().values().cloned().collect();
        fastrand::shuffle(&mut nodes);
        nodes.truncate(NODES_ASKED);
        nodes.extend(self.seeds.iter().cloned());
        nodes.sort_by_key(|node| node.id);
        nodes.dedup_by_key(|node| node.id);
        discovery::ask_nodes(nodes, known_cluster, deadline)
    }

    fn adopt(&self, layout: Layout) {
        let (routes, current) = match layout {
            Layout::One(address) => (Routes::One(self.server(&address)), vec![address]),
            Layout::Watched(opinion) => {
                *self.failovers.write() = Failovers {
                    after: opinion.down_after.unwrap_or(SENTINEL_DOWN_AFTER),
                    replicas: opinion.replicas.unwrap_or(1),
                };
                (
                    Routes::One(self.server(&opinion.primary)),
                    vec![opinion.primary],
                )
            }
            Layout::Cluster {
                ranges,
                nodes,
                node_timeout,
            } => {
                self.note_cluster(node_timeout);
                let mut slots = vec![None; SLOTS];
                for (range, address) in ranges {
                    let server = self.server(&address);
                    range.for_each(|slot| slots[slot] = Some(Arc::clone(&server)));
                }
                let has = |slot: usize, id| slots[slot].as_ref().is_some_and(|it| it.id == id);
                (self.leaving.write()).retain(|slot, (from, _)| has(*slot, *from));
                (Routes::Slots(slots), nodes)
            }
        };
        let current = current.into_iter().map(|address| {
            let server = self.server(&address);
            (address, server)
        });
        let current = current.collect();
        *self.known.lock() = current;
        *self.routes.write() = routes;
    }

    fn note_cluster(&self, node_timeout: Option<Duration>) {
        let after = &mut self.failovers.write().after;
        *after = node_timeout.unwrap_or(if after.is_zero() {
            CLUSTER_NODE_TIMEOUT
        } else {
            *after
        });
    }

    /// How long a primary must be down before it is replaced. Zero if nothing is known to replace it.
    pub(super) fn failover_after(&self) -> Duration {
        self.failovers.read().after
    }

    pub(super) fn listed_replicas(&self) -> u32 {
        self.failovers.read().replicas
    }

    /// The first of a cluster node's slots, which has its marker. Zero for any other server.
    pub(super) fn first_slot(&self, server: &Server) -> usize {
        let Routes::Slots(slots) = &*self.routes.read() else {
            return 0;
        };
        let is_its_own =
            |it: &Option<Arc<Server>>| it.as_ref().is_some_and(|it| it.id == server.id);
        slots.iter().position(is_its_own).unwrap_or(0)
    }

    /// Asks the sentinels or the cluster whether the server is still a primary. With a plain URL there
    /// is nobody to ask.
    pub(super) fn confirm(&self, server: &Server, deadline: Instant) -> Result<()> {
        let (address, mut others) = (&server.address, self.known_primaries());
        others.retain(|other| other.id != server.id);
        let is_confirmed = match &self.topology {
            Topology::Sentinel { master } => {
                discovery::sentinels_confirm(self.seeds.clone(), master, address, deadline)
            }
            Topology::Direct => discovery::cluster_confirms(others, address, deadline),
            Topology::Sharded | Topology::Quorum => true,
        };
        is_confirmed.then_some(()).ok_or_else(|| {
            Error::unavailable(format!(
                "a replica of {address} is missing, and no majority confirms that it is still the primary"
            ))
        })
    }

    /// Records a MOVED. It also reveals a cluster to a client that may not run INFO.
    pub(super) fn moved(self: &Arc<Self>, key: &str, to: &Arc<Server>) -> Result<()> {
        if self.topology != Topology::Direct {
            return Err(failure::cluster_node());
        }
        let mut routes = self.routes.write();
        if !matches!(*routes, Routes::Slots(_)) {
            // The server in use redirects any other key, so this works even without CLUSTER SLOTS.
            let usual = if let Routes::One(server) = &*routes {
                server
            } else {
                to
            };
            *routes = Routes::Slots(vec![Some(Arc::clone(usual)); SLOTS]);
        }
        if let Routes::Slots(slots) = &mut *routes {
            slots[slot(key)] = Some(Arc::clone(to));
        }
        drop(routes);
        self.note_cluster(None);
        self.leaving.write().remove(&slot(key));
        self.doubt();
        Ok(())
    }

    /// Records an ASK.
    pub(super) fn mark_leaving(&self, key: &str, from: u64) {
        self.leaving
            .write()
            .insert(slot(key), (from, Moment::now()));
    }

    pub(super) fn is_leaving(&self, key: &str, from: u64) -> bool {
        let mark = self.leaving.read().get(&slot(key)).copied();
        mark.is_some_and(|(id, asked)| id == from && asked.elapsed() < MIGRATING_FOR)
    }

    /// The data server at an address.
    pub(super) fn server(&self, address: &Address) -> Arc<Server> {
        let mut known = self.known.lock();
        let server = known.entry(address.clone()).or_insert_with(|| {
            let seed = self.seeds.iter().find(|seed| seed.address == *address);
            seed.filter(|_| self.topology == Topology::Direct)
                .cloned()
                .unwrap_or_else(|| Server::new(address.clone(), &self.dialer, &self.pooling))
        });
        Arc::clone(server)
    }
}
