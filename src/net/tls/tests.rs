//! Handshakes in memory, with a server that may show a certificate whose key it lacks.

use std::io;

use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    AlertDescription, Connection, ServerConfig, ServerConnection, SupportedProtocolVersion,
};

use super::*;

fn client(url: &str, tls: Tls) -> TlsClient {
    let endpoint = Endpoint::parse(url).unwrap();
    TlsClient::for_endpoint(&endpoint, Some(tls))
        .unwrap()
        .unwrap()
}

fn session(tls: Tls) -> Connection {
    let address = Address::tcp("localhost", 1);
    (*client("rediss://localhost", tls).session(&address).unwrap()).into()
}

fn receive(connection: &mut Connection, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        connection.read_tls(&mut bytes)?;
        connection.process_new_packets().map_err(io::Error::other)?;
    }
    Ok(())
}

fn pass(from: &mut Connection, to: &mut Connection) -> io::Result<()> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes)?;
    }
    receive(to, &bytes)
}

/// The server shows `certificate`, and signs with a key that is not the certificate's.
fn meet_impostor(
    tls: Tls,
    certificate: &str,
    version: &'static SupportedProtocolVersion,
) -> io::Error {
    let provider = crypto_provider();
    let key = PrivateKeyDer::from_pem_slice(fixture::Tls::generate().client_key_pem().as_bytes())
        .unwrap();
    let key = provider.key_provider.load_private_key(key).unwrap();
    let chain = certificates("server", certificate.as_bytes()).unwrap();
    let config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[version])
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(
            chain, key,
        ))));
    let mut server = ServerConnection::new(config.into()).unwrap().into();
    let mut client = session(tls);
    pass(&mut client, &mut server).unwrap();
    pass(&mut server, &mut client).unwrap_err()
}

#[track_caller]
fn assert_explained(error: &io::Error, words: &str) {
    let explanation = explain(error).unwrap();
    assert!(explanation.contains(words), "{explanation}");
}

#[test]
fn a_server_must_always_have_its_certificates_key() {
    for certificates in [
        fixture::Tls::self_signed(&["localhost"]),
        fixture::Tls::version_1(),
    ] {
        let pem = certificates.ca_pem();
        for tls in [Tls::new().ca(pem), Tls::new().insecure()] {
            for version in [&TLS12, &TLS13] {
                let error = meet_impostor(tls.clone(), pem, version);
                assert!(is_refusal(&error));
                assert_explained(&error, "wrong signature");
            }
        }
    }
}

#[test]
fn faults_of_a_certificate_are_explained() {
    let dated = |from, until| fixture::Tls::self_signed_between(&["localhost"], from, until);
    let authority = fixture::Tls::generate();
    for (certificates, supplied, words) in [
        (dated(2000, 3000), false, "give that very certificate"),
        (fixture::Tls::version_1(), false, "X.509 version 1"),
        (dated(2000, 2001), true, "expired at 2001-01-01T00:00:00Z"),
        (dated(2999, 3000), true, "not valid yet, until 2999"),
        (
            fixture::Tls::self_signed(&["other"]),
            true,
            "Tls::server_name",
        ),
    ] {
        let ca = if supplied { &certificates } else { &authority }.ca_pem();
        assert_explained(
            &meet_impostor(Tls::new().ca(ca), certificates.ca_pem(), &TLS13),
            words,
        );
    }
    let stranger = Tls::new().ca(dated(2000, 3000).ca_pem());
    let error = meet_impostor(stranger, authority.client_cert_pem(), &TLS13);
    assert_explained(&error, "authority that is not trusted");
}

#[test]
fn a_plain_server_is_explained_and_refuses_nothing() {
    let error = receive(
        &mut session(Tls::new().insecure()),
        b"-ERR unknown command\r\n",
    )
    .unwrap_err();
    assert!(!is_refusal(&error));
    assert_explained(&error, "does not speak TLS");
}

#[test]
fn only_alerts_about_certificates_are_refusals() {
    use AlertDescription::*;

    let received = |alert| io::Error::other(rustls::Error::AlertReceived(alert));
    for alert in [
        CertificateRequired,
        UnknownCA,
        BadCertificate,
        CertificateExpired,
    ] {
        assert!(is_refusal(&received(alert)));
        assert_explained(&received(alert), "client certificate");
    }
    for alert in [
        InternalError,
        BadRecordMac,
        DecodeError,
        UnexpectedMessage,
        UserCanceled,
    ] {
        assert!(!is_refusal(&received(alert)));
        assert_eq!(explain(&received(alert)), None);
    }
}

#[test]
fn any_opt_out_counts_as_unverified() {
    assert!(!client("rediss://a?ssl_cert_reqs=required", Tls::new()).is_unverified());
    assert!(client("rediss://a", Tls::new().insecure()).is_unverified());
    assert!(client("rediss://a#insecure", Tls::new()).is_unverified());
    assert!(client("rediss://a?verifyPeer=CA", Tls::new()).is_unverified());
}
