//! TLS and SASL: what was asked for, and what is made of it.

mod sasl;
#[cfg(feature = "tls")]
mod tls;
mod tls_settings;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

pub use sasl::{FetchingToken, SaslMechanism, SaslSettings, Token, TokenSource};
pub(crate) use sasl::{Login, SaslChannel};
#[cfg(feature = "tls")]
pub(crate) use tls::{Tls, explain_tls};
pub use tls_settings::{Material, TlsSettings};

use crate::types::{Error, ErrorKind, SecurityProtocol};

/// Text that is never printed.
#[derive(Clone, Default, Eq, PartialEq)]
pub struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// The security settings and, once they have been prepared, what they came to. Clones share
/// certificates and tokens.
#[derive(Clone, Default)]
pub struct Security {
    /// `None` if it was not stated.
    pub protocol: Option<SecurityProtocol>,
    /// What prefixes such as `SSL://` in `bootstrap.servers` promise.
    pub promised: Vec<SecurityProtocol>,
    /// `ssl.*`
    pub tls: TlsSettings,
    /// `sasl.*`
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
        self.login
            .iter()
            .for_each(|login| login.replace_credentials(user, password));
    }

    fn check_is_meant(&self) -> Result<(), String> {
        let protocol = self.protocol();
        if self.promised.iter().any(|&promised| promised != protocol) {
            return Err("a prefix in bootstrap.servers differs from security.protocol".to_owned());
        }
        let unused = [
            (
                self.sasl.is_set() && !protocol.has_sasl(),
                "SASL",
                "sasl_ssl",
            ),
            (self.tls.is_set() && !protocol.has_tls(), "TLS", "ssl"),
        ];
        for (_, layer, fix) in unused.into_iter().filter(|&(unused, ..)| unused) {
            if self.protocol.is_none() {
                return Err(format!(
                    "{layer} settings are given, and security.protocol is not; set it, to {fix} for \
                     example"
                ));
            }
            tracing::warn!("{layer} settings are given, and security.protocol turns {layer} off");
        }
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

impl Security {
    /// Checks the settings, reads their files, and starts fetching tokens, each within
    /// `token_timeout`.
    pub(crate) fn prepare(&mut self, token_timeout: Duration) -> Result<(), Error> {
        let invalid = |why| Error::new(ErrorKind::Config, why);
        self.check_is_meant().map_err(invalid)?;
        if self.protocol().has_tls() {
            #[cfg(not(feature = "tls"))]
            return Err(invalid(
                "this security.protocol needs kurier's `tls` Cargo feature".into(),
            ));
            #[cfg(feature = "tls")]
            {
                let connector = Tls::new(self.tls.clone()).map_err(invalid)?;
                self.connector = Some(Arc::new(connector));
            }
        }
        if self.protocol().has_sasl() {
            self.login = Some(Arc::new(Login::new(&self.sasl, token_timeout)?));
        }
        Ok(())
    }
}
