//! TLS settings, turned into a rustls configuration.

mod faults;
#[cfg(test)]
mod tests;
mod verifier;

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use self::verifier::{Checks, Verifier};
use super::Endpoint;
use super::address::Address;
use super::url::TlsOptions;
use crate::{Error, ErrorKind, Result};

pub(super) use faults::explain;
pub(super) use faults::is_refusal;

const LARGEST_FILE: u64 = 4 << 20;

/// Whom to trust and who to be on a `rediss://` connection. Needs the feature `tls`.
///
/// The default trusts the system's roots and shows no client certificate. What is set here
/// replaces a file or a server name that the URL gives.
#[derive(Clone, Default)]
pub struct Tls {
    ca: Option<Vec<u8>>,
    identity: Option<(Vec<u8>, Vec<u8>)>,
    server_name: Option<String>,
    insecure: bool,
}

impl Tls {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Trusts these PEM certificates in place of the system's roots.
    ///
    /// A server may also show one of these very certificates, such as a self-signed one. Its dates
    /// and its name are still checked.
    #[must_use]
    pub fn ca(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.ca = Some(pem.into());
        self
    }

    /// Shows this PEM certificate chain to servers, proved by this PEM private key.
    #[must_use]
    pub fn client_certificate(
        mut self,
        chain: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.identity = Some((chain.into(), key.into()));
        self
    }

    /// Expects this name in every server's certificate, in place of the host that is dialled. It is
    /// for a Sentinel or Cluster that announces IP addresses, and for a tunnel. The name is also
    /// sent in the handshake (SNI).
    #[must_use]
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.server_name = Some(name.into());
        self
    }

    /// Accepts any certificate, whatever [`ca`](Self::ca) says. Traffic is still encrypted, but
    /// anyone on the network path can pose as the server, read the password and grant locks.
    ///
    /// Prefer to give the server's certificate to [`ca`](Self::ca).
    #[must_use]
    pub fn insecure(mut self) -> Self {
        self.insecure = true;
        self
    }

    fn checks(&self, url: &TlsOptions) -> Result<Checks> {
        let url_verifies = url.check_chain == Some(true) || url.check_name == Some(true);
        let url_opts_out = url.check_chain == Some(false);
        match (self.insecure, url_opts_out) {
            (true, _) if url_verifies => Err(Error::invalid(
                "the URL asks for TLS verification, and the insecure setting turns it off; remove one",
            )),
            (false, true) if self.ca.is_some() => Err(Error::invalid(
                "the URL turns TLS verification off, and a CA is set for it; remove one",
            )),
            (true, _) | (_, true) => Ok(Checks::Nothing),
            _ if url.check_name == Some(false) => Ok(Checks::Chain),
            _ => Ok(Checks::ChainAndName),
        }
    }

    /// Takes from the URL what the builder left unset.
    fn fill(&mut self, url: &TlsOptions) -> Result<()> {
        if let (None, Some(path)) = (&self.ca, &url.ca_file) {
            self.ca = Some(read("ssl_ca_certs", path)?);
        }
        if let (None, Some(path)) = (&self.identity, &url.certificate_file) {
            let chain = read("ssl_certfile", path)?;
            let key = match &url.key_file {
                Some(path) => read("ssl_keyfile", path)?,
                None => chain.clone(),
            };
            self.identity = Some((chain, key));
        }
        self.server_name = self.server_name.take().or_else(|| url.server_name.clone());
        Ok(())
    }

    fn compile(mut self, url: &TlsOptions) -> Result<TlsClient> {
        let checks = self.checks(url)?;
        self.fill(url)?;
        let mut roots = RootCertStore::empty();
        let trusted = match &self.ca {
            Some(pem) => {
                let supplied = certificates("CA", pem)?;
                for certificate in &supplied {
                    roots
                        .add(certificate.clone())
                        .map_err(|cause| unusable("CA certificate", cause))?;
                }
                supplied
            }
            None if checks == Checks::Nothing => Vec::new(),
            None => {
                let system = rustls_native_certs::load_native_certs().certs;
                roots.add_parsable_certificates(system.iter().cloned());
                system
            }
        };
        let provider = crypto_provider();
        let verifier = Verifier {
            checks,
            roots,
            trusted,
            algorithms: provider.signature_verification_algorithms,
        };
        let versions = match url.refuses_1_2 {
            true => &[&rustls::version::TLS13],
            false => rustls::DEFAULT_VERSIONS,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .map_err(|cause| unusable("crypto provider", cause))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match &self.identity {
            Some((chain, key)) => {
                // The parser's own error could quote a line of the key.
                let key = PrivateKeyDer::from_pem_slice(key)
                    .map_err(|_| Error::invalid("the TLS client key is not a PEM private key"))?;
                builder
                    .with_client_auth_cert(certificates("client", chain)?, key)
                    .map_err(|cause| unusable("client certificate", cause))?
            }
            None => builder.with_no_client_auth(),
        };
        // A Redis that asks for client certificates and has `tls-session-caching no` hands out
        // tickets, and then aborts every handshake that shows one.
        config.resumption = Resumption::disabled();
        Ok(TlsClient {
            checks,
            config: config.into(),
            server_name: self.server_name.as_deref().map(server_name).transpose()?,
        })
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(super) struct TlsClient {
    checks: Checks,
    config: Arc<ClientConfig>,
    server_name: Option<ServerName<'static>>,
}

impl TlsClient {
    /// The configuration for a URL and the builder's settings. `None` if the URL asks for no TLS.
    pub(super) fn for_endpoint(endpoint: &Endpoint, tls: Option<Tls>) -> Result<Option<Self>> {
        match (endpoint.tls, tls) {
            (true, tls) => tls
                .unwrap_or_default()
                .compile(&endpoint.tls_options)
                .map(Some),
            (false, None) => Ok(None),
            (false, Some(_)) => Err(Error::invalid(
                "TLS settings need a URL that starts with rediss",
            )),
        }
    }

    /// Whether the user has turned off the check of the certificate, or of the name in it.
    pub(super) fn is_unverified(&self) -> bool {
        self.checks != Checks::ChainAndName
    }

    /// The handshake happens with the first request.
    pub(super) fn session(&self, address: &Address) -> Result<Box<ClientConnection>> {
        let name = match (&self.server_name, address) {
            (Some(name), _) => name.clone(),
            (None, Address::Tcp { host, .. }) => server_name(host)?,
            (None, Address::Unix(_)) => return Err(Error::invalid("TLS needs a TCP address")),
        };
        ClientConnection::new(Arc::clone(&self.config), name)
            .map(Box::new)
            .map_err(|cause| unusable("configuration", cause))
    }
}

/// The process's own choice if it has installed one. Otherwise ring, so that none has to be.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, which Redis does not require"
)]
fn crypto_provider() -> Arc<CryptoProvider> {
    let installed = CryptoProvider::get_default().cloned();
    installed.unwrap_or_else(|| rustls::crypto::ring::default_provider().into())
}

/// The path is part of the URL, so no message shows it.
fn read(parameter: &str, path: &str) -> Result<Vec<u8>> {
    let mut contents = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut contents))
        .map_err(|cause| unusable(&format!("file in {parameter}"), cause))?;
    if contents.len() as u64 > LARGEST_FILE {
        return Err(Error::invalid(format!(
            "the TLS file in {parameter} is over the limit of 4 MiB"
        )));
    }
    Ok(contents)
}

fn certificates(whose: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_slice_iter(pem)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| {
            Error::invalid(format!(
                "the TLS {whose} certificate is not PEM; pass the file's contents, not its path"
            ))
        })
}

fn server_name(name: &str) -> Result<ServerName<'static>> {
    ServerName::try_from(name.to_owned()).map_err(|cause| unusable("server name", cause))
}

fn unusable(what: &str, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::caused(
        ErrorKind::Invalid,
        format_args!("the TLS {what} is unusable"),
        cause,
    )
}
