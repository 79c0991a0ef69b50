//! What a failed handshake means, and what to do about it.

use std::io;

use rustls::pki_types::UnixTime;
use rustls::{AlertDescription as Alert, CertificateError, Error, InvalidMessage};
use x509_cert::der::DateTime;

const SUPPLY: &str = "give the certificate of its authority, or its own, as the CA (Tls::ca)";

/// Whether an I/O error is really a refused certificate, ours or theirs. Other faults may pass.
pub(in crate::net) fn is_refusal(error: &io::Error) -> bool {
    match cause(error) {
        Some(Error::InvalidCertificate(_)) => true,
        Some(Error::AlertReceived(alert)) => refusal(*alert).is_some(),
        _ => false,
    }
}

/// A refused certificate or a TLS mismatch in words, with the fix. Text from a server is escaped.
pub(in crate::net) fn explain(error: &io::Error) -> Option<String> {
    let words = match cause(error)? {
        Error::InvalidCertificate(fault) => {
            return Some(format!("the server's certificate {}", describe(fault)));
        }
        Error::InvalidMessage(
            InvalidMessage::InvalidContentType | InvalidMessage::UnknownProtocolVersion,
        ) => {
            "the server does not speak TLS on this port; use its TLS port, or redis:// for rediss://"
        }
        Error::PeerIncompatible(_)
        | Error::AlertReceived(Alert::ProtocolVersion | Alert::InsufficientSecurity) => {
            "the server shares no TLS version or cipher with this client; enable TLS 1.2 with ECDHE, or TLS 1.3"
        }
        Error::AlertReceived(Alert::UnrecognisedName) => {
            "the server does not know the name that was asked for; set its name (Tls::server_name)"
        }
        Error::AlertReceived(alert) => refusal(*alert)?,
        _ => return None,
    };
    Some(words.into())
}

fn cause(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

/// Why the server refused the client's certificate, if that is what the alert says.
fn refusal(alert: Alert) -> Option<&'static str> {
    Some(match alert {
        Alert::CertificateRequired | Alert::NoCertificate => {
            "the server requires a client certificate; give one (Tls::client_certificate)"
        }
        // TLS 1.2 has no alert of its own for a missing certificate.
        Alert::HandshakeFailure => {
            "the server requires a client certificate (Tls::client_certificate), or shares no cipher with this client"
        }
        Alert::CertificateExpired => "the client certificate has expired; renew it",
        Alert::CertificateRevoked => "the client certificate is revoked; get a new one",
        // OpenSSL sends `DecryptError` for a certificate from a namesake of its authority.
        Alert::UnknownCA
        | Alert::DecryptError
        | Alert::BadCertificate
        | Alert::UnsupportedCertificate
        | Alert::CertificateUnknown
        | Alert::AccessDenied => {
            "the server refused the client certificate; use a current one from an authority in its tls-ca-cert-file"
        }
        _ => return None,
    })
}

fn describe(fault: &CertificateError) -> String {
    use CertificateError as Fault;

    let detail = match fault {
        Fault::Other(other) => other.0.downcast_ref(),
        _ => None,
    };
    match (fault, detail) {
        (Fault::UnknownIssuer, _) => format!("is from an authority that is not trusted; {SUPPLY}"),
        (Fault::BadSignature, _) => format!("has a wrong signature, or is not for the server's key; {SUPPLY}"),
        (Fault::ExpiredContext { not_after, .. }, _) => {
            format!("expired at {}; renew it, or correct this machine's clock", date(*not_after))
        }
        (Fault::NotValidYetContext { not_before, .. }, _) => {
            format!("is not valid yet, until {}; check this machine's clock", date(*not_before))
        }
        (Fault::NotValidForNameContext { expected, presented }, _) => {
            let fix = if presented.is_empty() {
                "since it has no subjectAltName; reissue it with one".into()
            } else {
                let names = presented.join(", ").replace(char::is_control, "?");
                let names = &names[..names.floor_char_boundary(200)];
                format!("only for {names}; connect by such a name, or expect it (Tls::server_name)")
            };
            format!("is not valid for name {:?}, {fix}", expected.to_str())
        }
        (Fault::InvalidPurpose | Fault::InvalidPurposeContext { .. }, _) => {
            "is not meant for a server; reissue it with the extended key usage serverAuth".into()
        }
        (Fault::UnsupportedSignatureAlgorithmContext { .. } | Fault::UnsupportedSignatureAlgorithmForPublicKeyContext { .. }, _) => {
            "uses an unsupported algorithm; reissue it with SHA-256, and RSA-2048 or P-256".into()
        }
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "is self-signed or an authority's, and is not trusted; give that very certificate as the CA (Tls::ca)".into()
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "is X.509 version 1; reissue it with a subjectAltName, or give that very certificate as the CA (Tls::ca)".into()
        }
        _ => format!("cannot be used ({fault}); reissue it"),
    }
}

fn date(time: UnixTime) -> String {
    let date = DateTime::from_unix_duration(std::time::Duration::from_secs(time.as_secs()));
    date.map_or_else(|_| "an unknown time".into(), |date| date.to_string())
}
