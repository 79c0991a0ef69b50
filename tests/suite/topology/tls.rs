use fixture::{Deployment, Setup, Topology};
use leasehold::Tls;

use crate::restrictions::use_everything;
use crate::support::*;

#[test]
fn client_certificates_work_on_every_topology() -> Result<()> {
    let certificates = fixture::Tls::generate().require_client_certificate();
    let anonymous = Tls::new().ca(certificates.ca_pem());
    let known = anonymous.clone().client_certificate(
        certificates.client_cert_pem(),
        certificates.client_key_pem(),
    );
    let setup = Setup {
        failure_timeout: PATIENCE,
        ..Setup::with_tls(&certificates)
    };
    for topology in [
        Topology::Single,
        Topology::Sentinel,
        Topology::Cluster,
        Topology::Shards,
    ] {
        let deployment = Deployment::launch(topology, &setup);
        use_everything(&Client::builder(deployment.url()).tls(known.clone()))?;
        error(
            Client::builder(deployment.url())
                .tls(anonymous.clone())
                .build(),
        );
    }
    Ok(())
}

#[test]
fn an_unknown_authority_or_a_wrong_host_is_refused() -> Result<()> {
    let certificates = fixture::Tls::for_wrong_host();
    let server = Server::start_tls(&certificates);
    let connect = |tls| Client::builder(server.url()).tls(tls).build();
    let trusting = Tls::new().ca(certificates.ca_pem());
    fails(Client::connect(server.url()), Denied, "certificate");
    fails(connect(trusting.clone()), Denied, "not valid for name");
    fails(
        connect(Tls::new().ca("/etc/ca.pem")),
        Invalid,
        "not its path",
    );
    connect(trusting.server_name("wrong.invalid")).map(drop)
}
