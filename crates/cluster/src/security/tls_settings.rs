use std::path::PathBuf;

use super::Secret;

/// Where certificates or a key are. A file's form is told from its first bytes, as Java does.
#[derive(Clone, Debug)]
pub enum Material {
    /// PEM, PKCS#12 or JKS; or a folder of PEM files.
    File(PathBuf),
    /// PEM.
    Text(Secret),
}

/// The `ssl.*` settings.
#[derive(Clone, Debug, Default)]
pub struct TlsSettings {
    /// `None` is the system's.
    pub roots: Option<Material>,
    /// Whether the system's CAs were asked for by name, with `ssl.ca.location=probe`.
    pub asks_for_system_roots: bool,
    /// Of a trust store.
    pub roots_password: Option<Secret>,
    /// A key with its certificates.
    pub keystore: Option<Material>,
    /// Of that store.
    pub keystore_password: Option<Secret>,
    /// The client's certificates, in place of a store.
    pub certificate: Option<Material>,
    /// Their key.
    pub key: Option<Material>,
    /// Of the key, wherever it is.
    pub key_password: Option<Secret>,
    /// Accept a trusted certificate for any host name.
    pub any_name: bool,
    /// Accept any certificate.
    pub any_certificate: bool,
    /// Whether TLS 1.2 is ruled out.
    pub without_tls12: bool,
    /// Whether TLS 1.3 is.
    pub without_tls13: bool,
    /// IANA's names. With none, all are allowed.
    pub cipher_suites: Vec<String>,
    /// In place of all the others.
    #[cfg(feature = "tls")]
    pub custom: Option<std::sync::Arc<rustls::ClientConfig>>,
}

impl TlsSettings {
    pub(super) fn materials(&self) -> [Option<&Material>; 4] {
        [&self.roots, &self.keystore, &self.certificate, &self.key].map(Option::as_ref)
    }

    /// Whether any setting differs from its default in a way that only makes sense with TLS.
    ///
    /// `any_name` does not count. Many Java files for plaintext listeners have an empty
    /// `ssl.endpoint.identification.algorithm`.
    pub(super) fn is_set(&self) -> bool {
        #[cfg(feature = "tls")]
        if self.custom.is_some() {
            return true;
        }
        let passwords = [
            &self.roots_password,
            &self.keystore_password,
            &self.key_password,
        ];
        self.materials().iter().any(Option::is_some)
            || passwords.iter().any(|password| password.is_some())
            || self.asks_for_system_roots
            || self.any_certificate
            || self.without_tls12
            || self.without_tls13
            || !self.cipher_suites.is_empty()
    }
}
