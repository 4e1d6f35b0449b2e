//! Judging a broker's certificate.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

use super::explain::webpki_error;
use crate::security::TlsSettings;

#[derive(Debug)]
pub(super) struct Verifier {
    roots: RootCertStore,
    /// The certificates that the user gave. If a broker presents one of them, it needs no issuer.
    given: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
    any_name: bool,
    /// With this the certificate is not even parsed, so that one which rustls cannot read, such as
    /// X.509 version 1, is accepted too. Its signature of the handshake then goes unchecked. That
    /// loses nothing, because a peer that may show any certificate can sign with any key.
    any_certificate: bool,
}

impl Verifier {
    /// `given` holds the CAs to trust. With `None`, the system's are trusted.
    pub(super) fn new(
        settings: &TlsSettings,
        given: Option<Vec<CertificateDer<'static>>>,
        provider: &CryptoProvider,
    ) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        let system = || rustls_native_certs::load_native_certs().certs;
        roots.add_parsable_certificates(given.clone().unwrap_or_else(system));
        if roots.is_empty() && !settings.any_certificate {
            let why = match given {
                Some(_) => "ssl.ca.location or ssl.truststore.location holds no certificate",
                None => "the system has no root certificates; install them, or set ssl.ca.location",
            };
            return Err(why.to_owned());
        }
        Ok(Self {
            roots,
            given: given.unwrap_or_default(),
            algorithms: provider.signature_verification_algorithms,
            any_name: settings.any_name,
            any_certificate: settings.any_certificate,
        })
    }

    /// Whether `error` is only that the certificate has no trusted issuer, although the user trusts
    /// that very certificate. rustls finds these errors after it has checked the dates, so an
    /// expired certificate is still refused.
    fn is_trusted_itself(&self, certificate: &CertificateDer<'_>, error: &Error) -> bool {
        let lacks_issuer = *error == rustls::CertificateError::UnknownIssuer.into()
            || webpki_error(error) == Some(&webpki::Error::CaUsedAsEndEntity);
        lacks_issuer && self.given.contains(certificate)
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.any_certificate {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(own)?;
        let algorithms = self.algorithms.all;
        let chain = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            issuers,
            now,
            algorithms,
        );
        if let Err(error) = chain
            && !self.is_trusted_itself(own, &error)
        {
            return Err(error);
        }
        if !self.any_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.any_certificate {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if self.any_certificate {
            return Ok(HandshakeSignatureValid::assertion());
        }
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
