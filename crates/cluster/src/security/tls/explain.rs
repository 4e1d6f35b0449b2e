//! What a TLS failure means, and how to mend it.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Defect, Error as Tls};

use crate::types::{Error, ErrorKind, Stage};

/// Returns `None` if the error did not come from TLS.
pub(crate) fn explain_tls(error: &io::Error) -> Option<Error> {
    let error: &Tls = error.get_ref()?.downcast_ref()?;
    let message = match (error, webpki_error(error)) {
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            "the broker's certificate is X.509 version 1; issue it again with a subjectAltName, which \
             makes it version 3"
                .to_owned()
        }
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            "the broker's certificate is marked as a CA's; put that very certificate in \
             ssl.ca.location, or issue it again with CA:FALSE"
                .to_owned()
        }
        (Tls::InvalidCertificate(defect), _) => format!("the broker's certificate {}", of_certificate(defect)),
        (Tls::AlertReceived(alert), _) => format!("the broker refused TLS ({alert:?}); {}", of_alert(*alert)),
        (Tls::InvalidMessage(_), _) => {
            "the peer does not speak TLS; check the port and security.protocol".to_owned()
        }
        (Tls::PeerIncompatible(why), _) => format!("the broker's TLS is too old ({why:?}); {NEEDS}"),
        _ => return None,
    };
    Some(Error::new(ErrorKind::Tls, message).at(Stage::Tls))
}

const NEEDS: &str = "kurier needs TLS 1.2 or 1.3 with ECDHE and AES-GCM or ChaCha20, and a broker's \
                     key of RSA (2,048 bits or more), P-256, P-384 or Ed25519, and not P-521";

pub(super) fn webpki_error(error: &Tls) -> Option<&webpki::Error> {
    let Tls::InvalidCertificate(Defect::Other(other)) = error else {
        return None;
    };
    other.0.downcast_ref()
}

fn of_certificate(defect: &Defect) -> String {
    match defect {
        Defect::UnknownIssuer => "is from an unknown CA; give that CA in ssl.ca.location or \
                                  ssl.truststore.location"
            .to_owned(),
        Defect::NotValidForNameContext {
            expected,
            presented,
        } if presented.is_empty() => format!(
            "has no subjectAltName, and a name in the CN alone is not accepted; issue it again with \
             one for {}",
            expected.to_str()
        ),
        Defect::NotValidForNameContext {
            expected,
            presented,
        } => format!(
            "is not for the host name {}, but for {}; connect by one of those, or issue it again",
            expected.to_str(),
            presented[..presented.len().min(10)]
                .join(", ")
                .replace(char::is_control, "?"),
        ),
        Defect::ExpiredContext { time, not_after } => {
            let hours = time.as_secs().saturating_sub(not_after.as_secs()) / 3600;
            format!(
                "or an issuer's expired {hours} hours ago; renew it, or check this machine's clock"
            )
        }
        Defect::NotValidYetContext { .. } => {
            "is not valid yet; check this machine's clock".to_owned()
        }
        Defect::InvalidPurposeContext { .. } => {
            "is not for servers; add serverAuth to its extendedKeyUsage".to_owned()
        }
        Defect::UnsupportedSignatureAlgorithmContext { .. }
        | Defect::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            "is signed with SHA-1, P-521 or another algorithm that is not accepted; sign it with \
             SHA-256 and RSA, P-256 or P-384"
                .to_owned()
        }
        Defect::BadSignature => {
            "has a signature that does not hold: its CA is not the one of that \
                                 name in the trust store, or an RSA key has under 2,048 bits"
                .to_owned()
        }
        other => format!("is not accepted: {other}"),
    }
}

fn of_alert(alert: Alert) -> String {
    let client = "it may want a client certificate that it trusts (ssl.keystore.location, or \
                  ssl.certificate.location and ssl.key.location)";
    match alert {
        Alert::HandshakeFailure => format!("{NEEDS}; or {client}"),
        Alert::ProtocolVersion | Alert::InsufficientSecurity => NEEDS.to_owned(),
        Alert::CertificateExpired => "the client's certificate has expired".to_owned(),
        _ => client.to_owned(),
    }
}
