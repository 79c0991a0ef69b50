use std::fs;
use std::path::Path;

use fixture::{Deployment, Setup, Topology};
use leasehold::Tls;

use crate::restrictions::use_everything;
use crate::support::*;

#[test]
#[ignore = "slow: run scripts/test --all"]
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
fn a_quorum_locks_over_tls() -> Result<()> {
    let setup = Setup::with_tls(&fixture::Tls::generate());
    let quorum = Deployment::launch(Topology::Quorum, &setup);
    assert!(quorum.url().starts_with("rediss-quorum://"));
    let builder = super::builder(&quorum).request_timeout(PATIENCE);
    let guard = builder.clone().build()?.mutex("a").lock()?;
    let waiter = waiter(&builder.build()?.mutex("a")).blocked();
    guard.unlock().and(waiter.join()).map(drop)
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

fn connect(server: &Server, tls: Tls) -> Result<Client> {
    let builder = Client::builder(server.url()).request_timeout(PATIENCE);
    builder.tls(tls).build()
}

fn connect_with(server: &Server, suffix: &str) -> Result<Client> {
    let builder = Client::builder(format!("{}{suffix}", server.url()));
    builder.request_timeout(PATIENCE).build()
}

fn start(certificates: &fixture::Tls, args: &[&str]) -> Server {
    Server::launch(&Setup {
        tls: Some(certificates.clone()),
        ..Setup::with_args(args)
    })
}

const VERSIONS: [&str; 2] = ["TLSv1.2", "TLSv1.3"];

#[test]
fn a_supplied_self_signed_certificate_is_trusted_and_no_other() -> Result<()> {
    let certificates = fixture::Tls::self_signed(&["127.0.0.1"]);
    let server = Server::start_tls(&certificates);
    let trusting = Tls::new().ca(certificates.ca_pem());
    drop(connect(&server, trusting.clone())?.mutex("a").lock()?);

    let twin = fixture::Tls::self_signed(&["127.0.0.1"]);
    let bundle = format!("{}{}", twin.ca_pem(), certificates.ca_pem());
    connect(&server, Tls::new().ca(bundle))?;
    fails(
        connect(&server, Tls::new().ca(twin.ca_pem())),
        Denied,
        "certificate",
    );
    fails(connect(&server, Tls::new()), Denied, "certificate");
    // The common name counts only where there is no alternative name.
    fails(
        connect(&server, trusting.server_name("localhost")),
        Denied,
        "not valid for name",
    );
    Ok(())
}

#[test]
fn a_supplied_certificate_is_refused_outside_its_dates() {
    for (from, until, words) in [(2000, 2001, "expired"), (2999, 3000, "not valid yet")] {
        let certificates = fixture::Tls::self_signed_between(&["127.0.0.1"], from, until);
        let server = Server::start_tls(&certificates);
        fails(
            connect(&server, Tls::new().ca(certificates.ca_pem())),
            Denied,
            words,
        );
    }
}

#[test]
fn a_supplied_certificate_without_alternative_names_goes_by_its_common_name() -> Result<()> {
    for certificates in [fixture::Tls::self_signed(&[]), fixture::Tls::version_1()] {
        for version in VERSIONS {
            let server = start(&certificates, &["--tls-protocols", version]);
            let trusting = Tls::new().ca(certificates.ca_pem());
            connect(&server, trusting.clone().server_name("LocalHost"))?;
            fails(connect(&server, trusting), Denied, "not valid for name");
        }
    }
    Ok(())
}

#[test]
fn verification_is_skipped_only_on_request() -> Result<()> {
    let expired = fixture::Tls::self_signed_between(&["wrong.invalid"], 2000, 2001);
    for certificates in [expired, fixture::Tls::version_1()] {
        let server = Server::start_tls(&certificates);
        drop(connect(&server, Tls::new().insecure())?.mutex("a").lock()?);
        for suffix in [
            "/#insecure",
            "?ssl_cert_reqs=none",
            "?ssl_cert_reqs=CERT_NONE",
            "?skip_verify=true",
            "?verifyPeer=NONE",
        ] {
            connect_with(&server, suffix)?;
        }
        for suffix in [
            "",
            "?ssl_cert_reqs=required",
            "?ssl_cert_reqs=optional",
            "?skip_verify=false",
            "?verifyPeer=FULL",
            "?verifyPeer=CA",
            "?ssl_check_hostname=false",
        ] {
            fails(connect_with(&server, suffix), Denied, "certificate");
        }
    }
    Ok(())
}

#[test]
fn a_url_and_a_builder_that_disagree_on_verification_are_refused() {
    let trusting = Tls::new().ca(fixture::Tls::generate().ca_pem());
    for (url, tls) in [
        ("rediss://host#insecure", trusting),
        (
            "rediss://host?ssl_cert_reqs=required",
            Tls::new().insecure(),
        ),
    ] {
        fails(
            Client::builder(url).tls(tls).lazy().build(),
            Invalid,
            "remove one",
        );
    }
}

#[test]
fn a_url_can_name_certificate_files() -> Result<()> {
    let certificates = fixture::Tls::for_wrong_host().require_client_certificate();
    let server = Server::start_tls(&certificates);
    let file = |name: &str, contents: &str| {
        let name = format!("{}-{name}.pem", server.port());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::write(&path, contents).unwrap();
        url::form_urlencoded::byte_serialize(path.to_str().unwrap().as_bytes()).collect::<String>()
    };
    let (chain, key) = (
        certificates.client_cert_pem(),
        certificates.client_key_pem(),
    );
    let ca = format!("?ssl_ca_certs={}", file("ca", certificates.ca_pem()));
    let apart = format!(
        "{ca}&ssl_certfile={}&ssl_keyfile={}",
        file("chain", chain),
        file("key", key)
    );
    let together = format!(
        "{ca}&ssl_certfile={}",
        file("both", &format!("{key}{chain}"))
    );

    fails(connect_with(&server, &apart), Denied, "not valid for name");
    connect_with(&server, &format!("{apart}&ssl_check_hostname=False"))?;
    connect_with(&server, &format!("{apart}&sslHost=wrong.invalid"))?;
    connect_with(&server, &format!("{together}&verifyPeer=CA"))?;
    fails(
        connect_with(&server, &format!("{ca}.missing")),
        Invalid,
        "ssl_ca_certs",
    );
    let huge = format!("?ssl_ca_certs={}", file("huge", &" ".repeat((4 << 20) + 1)));
    fails(connect_with(&server, &huge), Invalid, "4 MiB");
    Ok(())
}

#[test]
fn a_waiter_reconnects_to_a_server_that_resumes_no_sessions() -> Result<()> {
    let certificates = fixture::Tls::generate().require_client_certificate();
    let tls = Tls::new().ca(certificates.ca_pem()).client_certificate(
        certificates.client_cert_pem(),
        certificates.client_key_pem(),
    );
    for version in VERSIONS {
        let server = start(
            &certificates,
            &["--tls-session-caching", "no", "--tls-protocols", version],
        );
        let holder = Client::connect(server.unix_url())?;
        let guard = holder.mutex("a").lease(secs(600)).lock()?;
        let waiter = waiter(&connect(&server, tls.clone())?.mutex("a"));
        await_blocked(&server, 1);
        let address = format!("127.0.0.1:{}", server.port());
        server.query::<()>(&["CLIENT", "KILL", "LADDR", &address]);
        await_blocked(&server, 1);
        drop(guard);
        waiter.join()?;
    }
    Ok(())
}

#[test]
fn a_missing_or_foreign_client_certificate_is_denied() {
    let certificates = fixture::Tls::generate().require_client_certificate();
    let anonymous = Tls::new().ca(certificates.ca_pem());
    let other = fixture::Tls::generate();
    let foreign = anonymous
        .clone()
        .client_certificate(other.client_cert_pem(), other.client_key_pem());
    for version in VERSIONS {
        let server = start(&certificates, &["--tls-protocols", version]);
        // The server's hang-up races with the client's writes.
        for _ in 0..20 {
            fails(connect(&server, anonymous.clone()), Denied, "TLS");
            fails(connect(&server, foreign.clone()), Denied, "TLS");
        }
    }
}

#[test]
fn a_connection_string_can_refuse_tls_1_2() -> Result<()> {
    let certificates = fixture::Tls::generate();
    let server = Server::launch(&Setup {
        tls: Some(certificates.clone()),
        ..Setup::with_args(&["--tls-protocols", "TLSv1.2"])
    });
    let connect = |versions| {
        let text = format!(
            "127.0.0.1:{},ssl=True,sslProtocols={versions}",
            server.port()
        );
        let tls = Tls::new().ca(certificates.ca_pem());
        Client::builder(text).tls(tls).build()
    };
    fails(connect("Tls13"), Unavailable, "no TLS version");
    connect("Tls12|Tls13").map(drop)
}
