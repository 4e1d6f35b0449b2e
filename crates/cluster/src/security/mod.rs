//! TLS and SASL: what was asked for, and what is made of it.

mod sasl;
#[cfg(feature = "tls")]
mod tls;
mod tls_settings;

use std::fmt;
use std::sync::Arc;

pub(crate) use sasl::Login;
pub use sasl::{FetchingToken, SaslMechanism, SaslSettings, Token, TokenSource};
#[cfg(feature = "tls")]
pub(crate) use tls::{Tls, explain_tls};
pub use tls_settings::{Material, TlsSettings};

use crate::{ClientConfig, Error, ErrorKind};

/// How connections are protected (`security.protocol`).
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum SecurityProtocol {
    /// No encryption and no login.
    #[default]
    Plaintext,
    /// TLS, with a client certificate if one is given.
    Ssl,
    /// A SASL login, with no encryption.
    SaslPlaintext,
    /// A SASL login over TLS.
    SaslSsl,
}

impl SecurityProtocol {
    /// Every protocol, by its name in Kafka's settings.
    #[doc(hidden)]
    pub const NAMED: [(&str, Self); 4] = [
        ("plaintext", Self::Plaintext),
        ("ssl", Self::Ssl),
        ("sasl_plaintext", Self::SaslPlaintext),
        ("sasl_ssl", Self::SaslSsl),
    ];

    pub(crate) fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub(crate) fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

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

/// The security settings and, once [`ClientConfig::secure`] has run, what they came to. Clones share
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

impl ClientConfig {
    /// Checks the security settings, reads their files, and starts fetching tokens.
    pub fn secure(&mut self) -> Result<(), Error> {
        let (security, wrong) = (&mut self.security, |why| Error::new(ErrorKind::Config, why));
        security.check_is_meant().map_err(wrong)?;
        if security.protocol().has_tls() {
            #[cfg(not(feature = "tls"))]
            return Err(wrong(
                "this security.protocol needs kurier's `tls` Cargo feature".into(),
            ));
            #[cfg(feature = "tls")]
            security
                .connector
                .replace(Arc::new(Tls::new(security.tls.clone()).map_err(wrong)?));
        }
        if security.protocol().has_sasl() {
            security.login = Some(Arc::new(Login::new(
                &security.sasl,
                self.setup_timeout.base,
            )?));
        }
        Ok(())
    }
}
