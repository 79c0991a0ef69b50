//! The servers, and the two ways to them. Each way is a proxy for every node.
//!
//! Most workers take the way on which the faults strike. The others are *spared*, and so take over
//! from those that are cut off.

use fixture::{Deployment, Proxy, Server, Setup, Shards, Topology};

use crate::Target;
use crate::history::ms;

/// Every key of a run fits in half of this.
pub const MEMORY_LIMIT: usize = 48 << 20;

pub struct Stage {
    pub target: Target,
    pub deployment: Deployment,
    /// The spared workers' proxies, in the order of [`nodes`](Self::nodes).
    detour: Vec<Proxy>,
}

impl Stage {
    pub fn launch(target: Target) -> Self {
        let (durable, limit) = (
            ["--appendonly", "yes", "--appendfsync", "no"],
            MEMORY_LIMIT.to_string(),
        );
        // Under this policy, locks are the first to go.
        let evicting = ["--maxmemory", &limit, "--maxmemory-policy", "volatile-ttl"];
        let (topology, args) = match target {
            Target::Single => (Topology::Single, durable.to_vec()),
            Target::Tls => (Topology::Tls, durable.to_vec()),
            Target::Shards => (Topology::Shards, durable.to_vec()),
            Target::Quorum | Target::QuorumOfFive => (Topology::Quorum, durable.to_vec()),
            Target::Evicting => (Topology::Single, evicting.to_vec()),
            Target::Sentinel | Target::SentinelAcks => (Topology::Sentinel, Vec::new()),
            Target::Cluster | Target::ClusterAcks => (Topology::Cluster, Vec::new()),
        };
        let setup = Setup {
            proxied: true,
            // A busy machine must not cause failovers that the history knows nothing of.
            failure_timeout: ms(2000),
            ..Setup::with_args(&args)
        };
        let mut stage = Self {
            target,
            deployment: match target {
                Target::QuorumOfFive => Deployment::Quorum(Shards::launch_many(5, &setup)),
                _ => Deployment::launch(topology, &setup),
            },
            detour: Vec::new(),
        };
        // Every client of shards or of a quorum must use the same addresses.
        if target != Target::Shards && !target.is_quorum() {
            stage.detour = Vec::from_iter(stage.nodes().map(|node| Proxy::start(node.port())));
        }
        for proxy in stage.detour.iter().filter(|_| target.has_replicas()) {
            for (node, way) in stage.nodes().zip(&stage.detour) {
                proxy.announce(node.port(), way.port());
            }
        }
        stage
    }

    pub fn can_spare(&self) -> bool {
        !self.detour.is_empty()
    }

    pub fn url(&self, is_spared: bool) -> String {
        let ways = self.nodes().zip(&self.detour).filter(|_| is_spared);
        ways.fold(self.deployment.url(), |url, (node, way)| {
            let [usual, other] = [node.proxy(), way].map(|it| format!(":{}", it.port()));
            url.replace(&usual, &other)
        })
    }

    pub fn sentinels(&self) -> &[Server] {
        match &self.deployment {
            Deployment::Sentinel(sentinel) => sentinel.sentinels(),
            _ => &[],
        }
    }

    /// The data nodes, and then any sentinels.
    pub fn nodes(&self) -> impl Iterator<Item = &Server> {
        self.deployment.servers().iter().chain(self.sentinels())
    }

    /// The spared workers' proxy for a node.
    pub fn detour_to(&self, node: &Server) -> &Proxy {
        &self.detour[self.nodes().position(|it| it == node).unwrap()]
    }

    /// Every proxy of either way.
    pub fn proxies(&self) -> impl Iterator<Item = &Proxy> {
        self.nodes().map(Server::proxy).chain(&self.detour)
    }

    /// The primary of a key. Of shards that all lack it, any one.
    pub fn server_of(&self, key: &str) -> &Server {
        (self.deployment.server_of(key)).unwrap_or(&self.deployment.servers()[0])
    }
}
