//! TLS on rustls, with certificates that are read again for each new connection.

mod client_config;
mod explain;
#[cfg(feature = "keystores")]
mod jks;
mod store;
mod verifier;

use std::sync::{Arc, Mutex, PoisonError};

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub(crate) use explain::explain_tls;

use super::tls_settings::TlsSettings;
use crate::types::{Error, ErrorKind, Stage};
use client_config::Files;

/// Opens TLS connections.
pub(crate) struct Tls {
    settings: TlsSettings,
    state: Mutex<State>,
}

struct State {
    /// The files as they were last read, whether or not they were good.
    files: Result<Files, String>,
    /// The config from the last files that were good.
    config: Arc<ClientConfig>,
}

impl Tls {
    pub(super) fn new(settings: TlsSettings) -> Result<Self, String> {
        let files = Files::read(&settings)?;
        let skips_checks = settings.any_name || settings.any_certificate;
        let config = match &settings.custom {
            None => client_config::build(&settings, &files)?,
            Some(_) if settings.has_material() || settings.limits_ciphers() || skips_checks => {
                return Err("a rustls config replaces the ssl.* settings; remove them".to_owned());
            }
            Some(custom) => custom.clone(),
        };
        if settings.any_certificate {
            tracing::warn!(
                "brokers' certificates are not verified, so anyone can pose as a broker"
            );
        } else if settings.any_name {
            tracing::warn!(
                "brokers' host names are not verified (ssl.endpoint.identification.algorithm), so \
                 anyone with a certificate from a trusted CA can pose as a broker"
            );
        }
        let state = State {
            files: Ok(files),
            config,
        };
        Ok(Self {
            settings,
            state: Mutex::new(state),
        })
    }

    /// The config for a service that is not a broker. Its files are read only once.
    #[cfg(feature = "https")]
    pub(super) fn config_for_https(settings: &TlsSettings) -> Result<Arc<ClientConfig>, String> {
        client_config::build(settings, &Files::read(settings)?)
    }

    /// Runs the handshake on `stream`, and checks that the peer is `host`.
    pub(crate) async fn connect(
        self: Arc<Self>,
        host: &str,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, Error> {
        let refused = |message: &str| Error::new(ErrorKind::Tls, message).at(Stage::Tls);
        let name = ServerName::try_from(host.trim_end_matches('.').to_owned())
            .map_err(|_| refused("a certificate cannot have this host name"))?;
        let config = tokio::task::spawn_blocking(move || self.current_config()).await;
        let config = config.map_err(|_| refused("reading the certificates was cut short"))?;
        let handshake = TlsConnector::from(config).connect(name, stream).await;
        handshake.map_err(|error| explain_tls(&error).unwrap_or_else(|| cut_off(&error)))
    }

    /// Reads the files again, and makes a new config if they have changed.
    fn current_config(&self) -> Arc<ClientConfig> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let files = Files::read(&self.settings);
        if files != state.files {
            let built = match &files {
                Ok(files) => client_config::build(&self.settings, files),
                Err(why) => Err(why.clone()),
            };
            match built {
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

/// The error for a handshake that the peer ended without a TLS alert.
fn cut_off(error: &std::io::Error) -> Error {
    let message = format!(
        "the TLS handshake was cut off: {error}; check that this port is a TLS listener, and whether \
         it wants a client certificate"
    );
    Error::new(ErrorKind::Connection, message).at(Stage::Tls)
}
