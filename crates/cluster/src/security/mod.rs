//! TLS and SASL: their settings, the TLS handshake, and the login.

mod sasl;
#[cfg(feature = "tls")]
mod tls;
mod tls_settings;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use kurier_auth::{FetchingToken, Secret, Token, TokenSource};
pub(crate) use sasl::{Login, SaslChannel};
pub use sasl::{SaslMechanism, SaslSettings, TokenMethod};
#[cfg(feature = "tls")]
pub(crate) use tls::{Tls, explain_tls};
pub use tls_settings::{Material, TlsSettings};

use crate::types::{Error, ErrorKind, SecurityProtocol};

/// The security settings, and the TLS connector and the login that are made from them when a client
/// is built. Clones share certificates and tokens.
#[derive(Clone, Default)]
pub struct Security {
    /// `security.protocol`, or `None` if it was not stated.
    pub protocol: Option<SecurityProtocol>,
    /// The protocols that prefixes such as `SSL://` in `bootstrap.servers` name.
    pub promised: Vec<SecurityProtocol>,
    /// The `ssl.*` settings.
    pub tls: TlsSettings,
    /// The `sasl.*` settings.
    pub sasl: SaslSettings,
    #[cfg(feature = "tls")]
    pub(crate) connector: Option<Arc<Tls>>,
    pub(crate) login: Option<Arc<Login>>,
}

impl Security {
    pub(crate) fn protocol(&self) -> SecurityProtocol {
        self.protocol.unwrap_or_default()
    }

    /// Gives later logins another user and password.
    pub fn replace_credentials(&self, user: &str, password: &str) {
        if let Some(login) = &self.login {
            login.replace_credentials(user, password);
        }
    }

    /// Checks the settings, reads their files, and starts fetching tokens. Each call of the token
    /// source may take `token_timeout`.
    pub(crate) fn prepare(&mut self, token_timeout: Duration) -> Result<(), Error> {
        let invalid = |why| Error::new(ErrorKind::Config, why);
        self.check_protocol().map_err(invalid)?;
        if self.protocol().has_tls() {
            self.prepare_tls().map_err(invalid)?;
        }
        if self.protocol().has_sasl() {
            self.login = Some(Arc::new(Login::new(&self.sasl, token_timeout)?));
        }
        Ok(())
    }

    #[cfg(feature = "tls")]
    fn prepare_tls(&mut self) -> Result<(), String> {
        self.connector = Some(Arc::new(Tls::new(self.tls.clone())?));
        Ok(())
    }

    #[cfg(not(feature = "tls"))]
    fn prepare_tls(&mut self) -> Result<(), String> {
        Err("this security.protocol needs kurier's `tls` Cargo feature".to_owned())
    }

    /// Fails if the other settings suggest that more protection is wanted than the protocol gives.
    fn check_protocol(&self) -> Result<(), String> {
        let protocol = self.protocol();
        if self.promised.iter().any(|&promised| promised != protocol) {
            return Err("a prefix in bootstrap.servers differs from security.protocol".to_owned());
        }
        if self.sasl.is_set() && !protocol.has_sasl() {
            self.report_unused("SASL", "sasl_ssl")?;
        }
        if self.tls.is_set() && !protocol.has_tls() {
            self.report_unused("TLS", "ssl")?;
        }
        Ok(())
    }

    /// Unused settings are an error only if no protocol is stated. Programs often keep the same
    /// settings everywhere, and switch between clusters by `security.protocol` alone.
    fn report_unused(&self, layer: &str, example: &str) -> Result<(), String> {
        if self.protocol.is_none() {
            return Err(format!(
                "{layer} settings are given, and security.protocol is not; set it, to {example} for \
                 example"
            ));
        }
        tracing::warn!("{layer} settings are given, and security.protocol turns {layer} off");
        Ok(())
    }
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Security")
            .field("protocol", &self.protocol())
            .finish_non_exhaustive()
    }
}
