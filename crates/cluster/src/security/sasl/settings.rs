//! The `sasl.*` settings.

use std::sync::Arc;

use kurier_auth::{AwsSettings, OidcSettings, Secret, TokenSource};

use crate::security::TlsSettings;

/// How a client proves who it is (`sasl.mechanism`).
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// The password itself is sent, so use it over TLS.
    Plain,
    /// SCRAM with SHA-256, which sends a proof of the password and not the password itself.
    ScramSha256,
    /// SCRAM with SHA-512.
    ScramSha512,
    /// A token from a [`TokenSource`] is sent.
    OAuthBearer,
    /// Amazon MSK's own mechanism, which sends a request that is signed with AWS keys.
    AwsMskIam,
}

impl SaslMechanism {
    /// Every mechanism.
    #[doc(hidden)]
    pub const ALL: [Self; 5] = [
        Self::Plain,
        Self::ScramSha256,
        Self::ScramSha512,
        Self::OAuthBearer,
        Self::AwsMskIam,
    ];

    /// The name in the `sasl.mechanism` setting.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
            Self::AwsMskIam => "AWS_MSK_IAM",
        }
    }
}

/// A built-in way to get tokens for OAUTHBEARER.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum TokenMethod {
    /// From an OIDC provider.
    Oidc,
    /// By signing with AWS keys.
    AwsMskIam,
    /// From Google's Application Default Credentials.
    Google,
}

/// The `sasl.*` settings.
#[derive(Clone, Default)]
#[allow(missing_debug_implementations, reason = "nothing in it may be printed")]
pub struct SaslSettings {
    /// `sasl.mechanism`, which has no default.
    pub mechanism: Option<SaslMechanism>,
    /// The user's name, for PLAIN and SCRAM.
    pub user: Secret,
    /// The user's password, for PLAIN and SCRAM.
    pub password: Secret,
    /// Whether the user and password are those of a delegation token.
    pub delegation: bool,
    /// Where the tokens for OAUTHBEARER come from.
    pub token_source: Option<Arc<dyn TokenSource>>,
    /// Whether the source logs the errors that it returns, so that they must not be logged again.
    pub token_source_logs_errors: bool,
    /// Where the tokens come from if there is no token source.
    pub token_method: Option<TokenMethod>,
    /// The pairs that are sent beside each token.
    pub extensions: Vec<(String, String)>,
    /// The OIDC provider, and the client's credentials there.
    pub oidc: OidcSettings,
    /// The OIDC settings in `sasl.jaas.config`. As in Java, those with keys of their own win.
    pub oidc_of_jaas: OidcSettings,
    /// The AWS identity.
    pub aws: AwsSettings,
    /// TLS for the OIDC provider and the clouds' services. The brokers' CAs do not apply to those.
    pub https: TlsSettings,
}

impl SaslSettings {
    /// Logs in with PLAIN or SCRAM.
    pub fn use_password(&mut self, mechanism: SaslMechanism, user: String, password: String) {
        self.mechanism = Some(mechanism);
        self.user = user.into();
        self.password = password.into();
    }

    /// Logs in with OAUTHBEARER.
    pub fn use_tokens(&mut self, source: impl TokenSource) {
        self.mechanism = Some(SaslMechanism::OAuthBearer);
        self.token_source = Some(Arc::new(source));
    }

    /// The built-in way to get tokens that the settings ask for, if they ask for one.
    pub(super) fn method(&self) -> Option<TokenMethod> {
        let has_endpoint = self.oidc.endpoint != Secret::default();
        self.token_method
            .or(has_endpoint.then_some(TokenMethod::Oidc))
    }

    pub(in crate::security) fn is_set(&self) -> bool {
        self.mechanism.is_some()
            || self.method().is_some()
            || self.oidc.client_secret != Secret::default()
            || self.user != Secret::default()
            || self.password != Secret::default()
    }
}
