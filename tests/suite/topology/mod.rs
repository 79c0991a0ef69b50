//! What is particular to each kind of deployment.

mod cluster;
mod failover;
mod nat;
mod replicas;
mod sentinel;
mod shard_lists;
mod shards;
#[cfg(feature = "tls")]
mod tls;

use fixture::Deployment;

use crate::support::*;

pub fn builder(deployment: &Deployment) -> ClientBuilder {
    let builder = Client::builder(deployment.url());
    #[cfg(feature = "tls")]
    if let Some(tls) = deployment.tls() {
        return builder.tls(leasehold::Tls::new().ca(tls.ca_pem()));
    }
    builder
}
