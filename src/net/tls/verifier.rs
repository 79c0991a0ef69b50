//! Which server certificates are accepted.
//!
//! rustls takes neither an authority's certificate nor an X.509 version 1 one as a server's own, and
//! `openssl req -x509` makes just those. So a certificate that is itself trusted needs no chain here.

use std::net::IpAddr;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::oid::AssociatedOid;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::{Certificate, TbsCertificate};

/// What is checked of a certificate. The server must always prove that it has the certificate's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Checks {
    ChainAndName,
    Chain,
    Nothing,
}

#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) checks: Checks,
    pub(super) roots: RootCertStore,
    /// The certificates that `roots` was made from.
    pub(super) trusted: Vec<CertificateDer<'static>>,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn check_chain(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(shown)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        if self.checks == Checks::ChainAndName {
            verify_server_name(&parsed, name)?;
        }
        Ok(())
    }

    fn check_trusted(
        &self,
        shown: &CertificateDer<'_>,
        name: &ServerName<'_>,
        time: UnixTime,
    ) -> Result<(), Error> {
        let certificate = decode(shown)?;
        let fields = certificate.tbs_certificate();
        let validity = fields.validity();
        let [not_before, not_after] = [validity.not_before, validity.not_after]
            .map(|date| UnixTime::since_unix_epoch(date.to_unix_duration()));
        if time < not_before {
            return Err(CertificateError::NotValidYetContext { time, not_before }.into());
        }
        if time > not_after {
            return Err(CertificateError::ExpiredContext { time, not_after }.into());
        }
        let mut extensions = fields.extensions().into_iter().flatten();
        if self.checks != Checks::ChainAndName {
            Ok(())
        } else if extensions.any(|extension| extension.extn_id == SubjectAltName::OID) {
            verify_server_name(&ParsedCertificate::try_from(shown)?, name)
        } else {
            check_common_name(fields, name)
        }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.checks != Checks::Nothing {
            match self.check_chain(shown, intermediates, name, now) {
                Err(_) if self.trusted.contains(shown) => self.check_trusted(shown, name, now)?,
                outcome => outcome?,
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(shown).is_ok() {
            return crypto::verify_tls12_signature(message, shown, signed, &self.algorithms);
        }
        // rustls checks against a bare key only for TLS 1.3.
        let key = public_key(shown)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key)
            .map_err(|_| CertificateError::BadEncoding)?;
        (self.algorithms.mapping.iter())
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| {
                key.verify_signature(*algorithm, message, signed.signature())
                    .is_ok()
            })
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(shown).is_ok() {
            return crypto::verify_tls13_signature(message, shown, signed, &self.algorithms);
        }
        crypto::verify_tls13_signature_with_raw_key(
            message,
            &public_key(shown)?,
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn decode(certificate: &CertificateDer<'_>) -> Result<Certificate, CertificateError> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)
}

fn public_key(
    certificate: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    let key = decode(certificate)?
        .tbs_certificate()
        .subject_public_key_info()
        .to_der();
    key.map(Into::into)
        .map_err(|_| CertificateError::BadEncoding)
}

fn check_common_name(fields: &TbsCertificate, expected: &ServerName<'_>) -> Result<(), Error> {
    let common = fields
        .subject()
        .common_name()
        .ok()
        .flatten()
        .map(String::from);
    let matches = common.as_deref().is_some_and(|common| match expected {
        ServerName::IpAddress(address) => common.parse() == Ok(IpAddr::from(*address)),
        _ => common.eq_ignore_ascii_case(&expected.to_str()),
    });
    if matches {
        return Ok(());
    }
    Err(Error::from(CertificateError::NotValidForNameContext {
        expected: expected.to_owned(),
        presented: common
            .iter()
            .map(|common| format!("CommonName({common:?})"))
            .collect(),
    }))
}
