//! The `ssl.*` settings, which exist even in a build without TLS.

use std::path::PathBuf;

use kurier_auth::Secret;

/// Where certificates or a key are. As in Java, a file's first bytes decide how it is read.
#[derive(Clone, Debug)]
pub enum Material {
    /// A PEM, PKCS#12 or JKS file, or a folder of PEM files.
    File(PathBuf),
    /// PEM text.
    Text(Secret),
}

/// The `ssl.*` settings.
#[derive(Clone, Debug, Default)]
pub struct TlsSettings {
    /// The CAs to trust. With `None`, the system's are trusted.
    pub roots: Option<Material>,
    /// Whether the system's CAs were asked for by name, with `ssl.ca.location=probe`.
    pub asks_for_system_roots: bool,
    /// The password of the trust store.
    pub roots_password: Option<Secret>,
    /// The client's private key together with its certificates.
    pub keystore: Option<Material>,
    /// The password of the key store.
    pub keystore_password: Option<Secret>,
    /// The client's certificates, if there is no key store.
    pub certificate: Option<Material>,
    /// The client's private key, if there is no key store.
    pub key: Option<Material>,
    /// The password of the private key, whether or not it is in a key store.
    pub key_password: Option<Secret>,
    /// Whether to accept a trusted certificate for any host name.
    pub any_name: bool,
    /// Whether to accept any certificate.
    pub any_certificate: bool,
    /// Whether TLS 1.2 is ruled out.
    pub without_tls12: bool,
    /// Whether TLS 1.3 is ruled out.
    pub without_tls13: bool,
    /// The cipher suites to allow, by their IANA names. If there are none, all are allowed.
    pub cipher_suites: Vec<String>,
    /// The caller's own rustls config, which takes the place of every other setting here.
    #[cfg(feature = "tls")]
    pub custom: Option<std::sync::Arc<rustls::ClientConfig>>,
}

impl TlsSettings {
    /// Whether any certificates or keys are given.
    pub(super) fn has_material(&self) -> bool {
        let materials = [&self.roots, &self.keystore, &self.certificate, &self.key];
        materials.iter().any(|material| material.is_some())
    }

    /// Whether the versions or the cipher suites are narrowed.
    pub(super) fn limits_ciphers(&self) -> bool {
        self.without_tls12 || self.without_tls13 || !self.cipher_suites.is_empty()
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
        self.has_material()
            || passwords.iter().any(|password| password.is_some())
            || self.asks_for_system_roots
            || self.any_certificate
            || self.limits_ciphers()
    }
}
