//! TLS on rustls, with certificates that are read again for each new connection.

mod explain;
#[cfg(feature = "keystores")]
mod jks;
mod store;
mod verifier;

use std::sync::{Arc, Mutex, PoisonError};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, InconsistentKeys, version};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub(crate) use explain::explain_tls;

use super::{Secret, TlsSettings};
use crate::types::{Error, ErrorKind, Stage};
use store::Store;
use verifier::Verifier;

/// The bytes of the roots, the key store, the certificate and the key.
type Files = [Option<Vec<u8>>; 4];

const SETTINGS: [&str; 4] = [
    "ssl.ca.location or ssl.truststore.location",
    "ssl.keystore.location",
    "ssl.certificate.location",
    "ssl.key.location",
];

pub(crate) struct Tls {
    settings: TlsSettings,
    state: Mutex<State>,
}

struct State {
    /// As last read, good or not.
    files: Result<Files, String>,
    /// From the last files that were good.
    config: Arc<ClientConfig>,
}

impl Tls {
    pub(super) fn new(settings: TlsSettings) -> Result<Self, String> {
        let files = read(&settings)?;
        let TlsSettings {
            any_name,
            any_certificate,
            without_tls12,
            without_tls13,
            ..
        } = settings;
        let tuned = any_name || any_certificate || without_tls12 || without_tls13;
        let config = match &settings.custom {
            None => configure(&settings, &files)?,
            Some(_) if files != Files::default() || tuned || !settings.cipher_suites.is_empty() => {
                return Err("a rustls config replaces the ssl.* settings; remove them".to_owned());
            }
            Some(custom) => custom.clone(),
        };
        if any_certificate {
            tracing::warn!(
                "brokers' certificates are not verified, so anyone can pose as a broker"
            );
        } else if any_name {
            tracing::warn!(
                "brokers' host names are not verified (ssl.endpoint.identification.algorithm), so \
                 anyone with a certificate from a trusted CA can pose as a broker"
            );
        }
        Ok(Self {
            settings,
            state: Mutex::new(State {
                files: Ok(files),
                config,
            }),
        })
    }

    pub(crate) async fn connect(
        self: Arc<Self>,
        host: &str,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, Error> {
        let refused = |message: &str| Error::new(ErrorKind::Tls, message).at(Stage::Tls);
        let name = ServerName::try_from(host.trim_end_matches('.').to_owned())
            .map_err(|_| refused("a certificate cannot have this host name"))?;
        let config = tokio::task::spawn_blocking(move || self.current()).await;
        let config = config.map_err(|_| refused("reading the certificates was cut short"))?;
        TlsConnector::from(config).connect(name, stream).await.map_err(|error| {
            explain_tls(&error).unwrap_or_else(|| {
                let message = format!(
                    "the TLS handshake was cut off: {error}; check that this port is a TLS listener, \
                     and whether it wants a client certificate"
                );
                Error::new(ErrorKind::Connection, message).at(Stage::Tls)
            })
        })
    }

    fn current(&self) -> Arc<ClientConfig> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let files = read(&self.settings);
        if files != state.files {
            match files
                .clone()
                .and_then(|files| configure(&self.settings, &files))
            {
                Ok(config) => state.config = config,
                Err(why) => {
                    tracing::warn!(why, "TLS files changed; the last good ones stay in use")
                }
            }
            state.files = files;
        }
        state.config.clone()
    }
}

fn read(settings: &TlsSettings) -> Result<Files, String> {
    let mut files = Files::default();
    for ((bytes, material), setting) in files.iter_mut().zip(settings.materials()).zip(SETTINGS) {
        *bytes = material
            .map(store::read)
            .transpose()
            .map_err(|why| format!("{setting}: {why}"))?;
    }
    Ok(files)
}

fn configure(settings: &TlsSettings, files: &Files) -> Result<Arc<ClientConfig>, String> {
    let TlsSettings {
        roots_password,
        keystore_password,
        key_password,
        ..
    } = settings;
    let open = |at: usize, password: &Option<Secret>| {
        let [password, of_key] = [password, key_password].map(|p| p.as_ref().map(Secret::expose));
        // A trust store's keys are not wanted, and may have a password that was not given.
        let of_key = (at > 0).then_some(of_key.or(password));
        let store = files[at]
            .as_ref()
            .map(|bytes| Store::parse(bytes, password, of_key));
        store
            .transpose()
            .map_err(|why| format!("{}: {why}", SETTINGS[at]))
    };
    let identity = match (
        open(1, keystore_password)?,
        open(2, &None)?,
        open(3, &None)?,
    ) {
        (None, None, None) => None,
        (Some(store), None, None) => Some(store),
        (None, Some(chain), Some(key)) => Some(Store {
            keys: key.keys,
            ..chain
        }),
        _ => {
            return Err("give ssl.keystore.location, or else a certificate and its key".to_owned());
        }
    };

    let provider = Arc::new(provider(&settings.cipher_suites)?);
    let versions = [
        (settings.without_tls13, &version::TLS13),
        (settings.without_tls12, &version::TLS12),
    ];
    let versions: Vec<_> = versions
        .iter()
        .filter(|(out, _)| !out)
        .map(|&(_, v)| v)
        .collect();
    let roots = open(0, roots_password)?.map(|store| store.trusted);
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&versions)
        .map_err(|_| "ssl.enabled.protocols and ssl.cipher.suites leave no cipher to use")?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(settings, roots, &provider)?));
    Ok(Arc::new(
        match identity
            .map(|store| certified(store, &provider))
            .transpose()?
        {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        },
    ))
}

fn certified(
    Store {
        chain, mut keys, ..
    }: Store,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, String> {
    let (Some(key), [], [_, ..]) = (keys.pop(), &keys[..], &chain[..]) else {
        return Err(
            "a client certificate needs exactly one private key, and its certificate".into(),
        );
    };
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        "the client's key must be RSA of 2,048 bits or more, P-256, P-384 or Ed25519; issue a new one"
    })?;
    let certified = CertifiedKey::new(chain, key);
    // Any other fault, such as X.509 version 1, is for the broker to judge.
    match certified.keys_match() {
        Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err("the client's key does not belong to the first of its certificates".to_owned())
        }
        _ => Ok(certified),
    }
}

fn provider(cipher_suites: &[String]) -> Result<CryptoProvider, String> {
    let mut provider = built_in_provider().ok_or(
        "kurier's own TLS ciphers need x86-64 (Broadwell or later) or ARMv8 with its crypto \
         extensions; on this CPU, give the builder a rustls config with another provider",
    )?;
    provider.cipher_suites.retain(|suite| {
        let name = suite
            .suite()
            .as_str()
            .unwrap_or_default()
            .replace("TLS13_", "TLS_");
        cipher_suites.is_empty()
            || cipher_suites
                .iter()
                .any(|each| each.eq_ignore_ascii_case(&name))
    });
    Ok(provider)
}

/// On a CPU that lacks its instructions, the provider would panic.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
fn built_in_provider() -> Option<CryptoProvider> {
    graviola::util::is_cpu_supported().then(rustls_graviola::default_provider)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn built_in_provider() -> Option<CryptoProvider> {
    None
}
