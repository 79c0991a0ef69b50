//! What the builder says about connections, and the `Servers` made from it.

use std::sync::Arc;
use std::time::Duration;

use super::address::AddressMap;
use super::connections::{FAIR_TIME, Marker, Pooling};
use super::continuity::history::History;
use super::credentials::{CredentialSource, Credentials};
use super::handshake::{Dialer, Role};
use super::router::Router;
use super::server::Server;
use super::url::Topology;
use super::{Endpoint, Servers};
use crate::rt::Runtime;
use crate::{Error, Result};

const MAX_CONNECTIONS: u32 = 4096;

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) pool_size: u32,
    pub(crate) max_parked: u32,
    pub(crate) replica_acks: Option<u32>,
    pub(crate) accepts_eviction: bool,
    /// The server loses nothing when it restarts.
    pub(crate) is_durable: bool,
    pub(crate) marker: Option<Marker>,
    pub(crate) credentials: Option<CredentialSource>,
    pub(crate) sentinel_credentials: Option<Credentials>,
    /// Each announced address, and where it is reached.
    pub(crate) addresses: Vec<(String, String)>,
    #[cfg(feature = "tls")]
    pub(crate) tls: Option<super::tls::Tls>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            pool_size: 16,
            max_parked: 64,
            replica_acks: None,
            accepts_eviction: false,
            is_durable: false,
            marker: None,
            credentials: None,
            sentinel_credentials: None,
            addresses: Vec::new(),
            #[cfg(feature = "tls")]
            tls: None,
        }
    }
}

impl Servers {
    /// Checks the settings. Nothing is sent.
    pub(crate) fn new(
        endpoint: Endpoint,
        settings: Settings,
        timeout: Duration,
        runtime: &Arc<Runtime>,
    ) -> Result<Self> {
        for (what, value, least) in [
            ("pool_size", settings.pool_size, 1),
            ("max_waiting_connections", settings.max_parked, 0),
        ] {
            if !(least..=MAX_CONNECTIONS).contains(&value) {
                return Err(Error::invalid(format!(
                    "{what} is {value}, and must be from {least} to {MAX_CONNECTIONS}"
                )));
            }
        }
        #[cfg(feature = "tls")]
        let tls = super::tls::TlsClient::for_endpoint(&endpoint, settings.tls)?;
        #[cfg(feature = "tls")]
        let unverified = tls.as_ref().filter(|tls| tls.is_unverified()).map(|_| {
            "the server's certificate is not verified, so anyone on the network could pose as it"
        });
        #[cfg(feature = "tls")]
        unverified.inspect(|risk| runtime.reporter.warn(format_args!("{risk}")));
        #[cfg(not(feature = "tls"))]
        if endpoint.tls {
            let message = "a rediss URL needs leasehold's Cargo feature \"tls\"";
            return Err(Error::new(crate::ErrorKind::Unsupported, message));
        }

        let (addresses, mut identity) =
            (AddressMap::parse(&settings.addresses)?, endpoint.identity());
        // One URL leads to another store if its own nodes are mapped elsewhere.
        for node in endpoint.nodes.iter() {
            let reachable = Some(addresses.reachable(node)).filter(|it| it != node);
            identity.extend(reachable.map(|it| format!(" {node} at {it}")));
        }
        let history = History::new(
            matches!(endpoint.topology, Topology::Sentinel { .. }),
            settings.is_durable,
        );
        let dialer = |role, credentials| {
            Arc::new(Dialer {
                role,
                database: endpoint.database,
                credentials,
                addresses: addresses.clone(),
                #[cfg(feature = "tls")]
                tls: tls.clone(),
                runtime: Arc::clone(runtime),
                history: Arc::clone(&history),
            })
        };
        let credentials =
            (settings.credentials).or(endpoint.credentials.map(Credentials::into_source));
        let (seed_dialer, data_dialer) = if let Topology::Sentinel { .. } = endpoint.topology {
            let theirs = settings
                .sentinel_credentials
                .or(endpoint.sentinel_credentials);
            let theirs = theirs.map(Credentials::into_source);
            (
                dialer(Role::Sentinel, theirs),
                dialer(Role::Primary, credentials),
            )
        } else {
            let role = match endpoint.topology {
                Topology::Sharded | Topology::Quorum => Role::Shard,
                _ => Role::Data,
            };
            let dialer = dialer(role, credentials);
            (Arc::clone(&dialer), dialer)
        };
        let pooling = Arc::new(Pooling {
            runtime: Arc::clone(runtime),
            pool_size: settings.pool_size,
            max_parked: settings.max_parked,
            replica_acks: settings.replica_acks,
            accepts_eviction: settings.accepts_eviction,
            marker: settings.marker,
            timeout,
            fair_time: FAIR_TIME.min(timeout / 2),
        });
        let is_member = endpoint.topology == Topology::Quorum;
        let seed = |address| Server::new(address, &seed_dialer, &pooling);
        let seeds = endpoint.nodes.into_iter().map(seed).collect();
        let router = Router::new(endpoint.topology, seeds, data_dialer, pooling);
        super::monitor::start(&router);
        Ok(Self {
            router,
            runtime: Arc::clone(runtime),
            timeout,
            #[cfg(feature = "cli")]
            unverified,
            identity,
            is_member,
        })
    }
}
