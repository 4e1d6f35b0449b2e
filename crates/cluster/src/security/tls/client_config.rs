//! Makes a rustls config from the `ssl.*` settings and the files that they name.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys, version};

use super::store::{self, Purpose, Store};
use super::verifier::Verifier;
use crate::security::{Material, Secret, TlsSettings};

/// The bytes of each file or text that the settings name.
#[derive(PartialEq)]
pub(super) struct Files {
    roots: Option<File>,
    keystore: Option<File>,
    certificate: Option<File>,
    key: Option<File>,
}

#[derive(PartialEq)]
struct File {
    /// The setting that an error about this file names.
    setting: &'static str,
    bytes: Vec<u8>,
}

impl File {
    fn read(material: Option<&Material>, setting: &'static str) -> Result<Option<Self>, String> {
        let Some(material) = material else {
            return Ok(None);
        };
        let bytes = store::read(material).map_err(|why| format!("{setting}: {why}"))?;
        Ok(Some(Self { setting, bytes }))
    }

    fn open(&self, password: Option<&str>, purpose: Purpose<'_>) -> Result<Store, String> {
        Store::parse(&self.bytes, password, purpose)
            .map_err(|why| format!("{}: {why}", self.setting))
    }
}

impl Files {
    pub(super) fn read(settings: &TlsSettings) -> Result<Self, String> {
        Ok(Self {
            roots: File::read(
                settings.roots.as_ref(),
                "ssl.ca.location or ssl.truststore.location",
            )?,
            keystore: File::read(settings.keystore.as_ref(), "ssl.keystore.location")?,
            certificate: File::read(settings.certificate.as_ref(), "ssl.certificate.location")?,
            key: File::read(settings.key.as_ref(), "ssl.key.location")?,
        })
    }
}

pub(super) fn build(settings: &TlsSettings, files: &Files) -> Result<Arc<ClientConfig>, String> {
    let identity = identity(settings, files)?;
    let provider = Arc::new(provider(&settings.cipher_suites)?);
    let mut versions = Vec::new();
    if !settings.without_tls13 {
        versions.push(&version::TLS13);
    }
    if !settings.without_tls12 {
        versions.push(&version::TLS12);
    }
    let mut roots = None;
    if let Some(file) = &files.roots {
        let password = settings.roots_password.as_ref().map(Secret::expose);
        roots = Some(file.open(password, Purpose::Trust)?.trusted);
    }
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions)
        .map_err(|_| "ssl.enabled.protocols and ssl.cipher.suites leave no cipher to use")?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(settings, roots, &provider)?));
    let config = match identity {
        Some(store) => {
            let key = SingleCertAndKey::from(certified_key(store, &provider)?);
            builder.with_client_cert_resolver(Arc::new(key))
        }
        None => builder.with_no_client_auth(),
    };
    Ok(Arc::new(config))
}

/// The client's own certificates and private key, if it has any.
fn identity(settings: &TlsSettings, files: &Files) -> Result<Option<Store>, String> {
    let key_password = settings.key_password.as_ref().map(Secret::expose);
    match (&files.keystore, &files.certificate, &files.key) {
        (None, None, None) => Ok(None),
        (Some(keystore), None, None) => {
            let password = settings.keystore_password.as_ref().map(Secret::expose);
            // As in Java, a key with no password of its own has the store's.
            let key_password = key_password.or(password);
            keystore
                .open(password, Purpose::Identity { key_password })
                .map(Some)
        }
        (None, Some(certificate), Some(key)) => {
            let purpose = Purpose::Identity { key_password };
            let mut store = certificate.open(None, purpose)?;
            store.keys = key.open(None, purpose)?.keys;
            Ok(Some(store))
        }
        _ => Err("give ssl.keystore.location, or else a certificate and its key".to_owned()),
    }
}

fn certified_key(mut store: Store, provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    if store.keys.len() != 1 || store.chain.is_empty() {
        return Err(
            "a client certificate needs exactly one private key, and its certificate".into(),
        );
    }
    let key = provider.key_provider.load_private_key(store.keys.remove(0)).map_err(|_| {
        "the client's key must be RSA of 2,048 bits or more, P-256, P-384 or Ed25519; issue a new one"
    })?;
    let certified = CertifiedKey::new(store.chain, key);
    // Any other fault in the certificate, such as X.509 version 1, is for the broker to judge.
    if certified.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        return Err("the client's key does not belong to the first of its certificates".to_owned());
    }
    Ok(certified)
}

fn provider(cipher_suites: &[String]) -> Result<CryptoProvider, String> {
    let mut provider = built_in_provider().ok_or(
        "kurier's own TLS ciphers need x86-64 (Broadwell or later) or ARMv8 with its crypto \
         extensions; on this CPU, give the builder a rustls config with another provider",
    )?;
    if !cipher_suites.is_empty() {
        provider.cipher_suites.retain(|suite| {
            let rustls_name = suite.suite().as_str().unwrap_or_default();
            let iana_name = rustls_name.replace("TLS13_", "TLS_");
            cipher_suites
                .iter()
                .any(|allowed| allowed.eq_ignore_ascii_case(&iana_name))
        });
    }
    Ok(provider)
}

/// Returns `None` on a CPU that lacks the provider's instructions, where the provider would panic.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn built_in_provider() -> Option<CryptoProvider> {
    graviola::util::is_cpu_supported().then(rustls_graviola::default_provider)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn built_in_provider() -> Option<CryptoProvider> {
    None
}
