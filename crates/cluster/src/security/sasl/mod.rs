//! Logging in, on a new connection or again on an old one.

#[cfg(feature = "scram")]
mod scram;
mod token;
mod token_cache;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use kurier_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kurier_protocol::{Api, ErrorCode};

pub use token::{FetchingToken, Token, TokenSource};

use super::secret::Secret;
use crate::types::{Error, ErrorKind};
use token_cache::TokenCache;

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
}

impl SaslMechanism {
    /// Every mechanism.
    #[doc(hidden)]
    pub const ALL: [Self; 4] = [
        Self::Plain,
        Self::ScramSha256,
        Self::ScramSha512,
        Self::OAuthBearer,
    ];

    /// The name in the `sasl.mechanism` setting.
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
            Self::OAuthBearer => "OAUTHBEARER",
        }
    }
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

    pub(super) fn is_set(&self) -> bool {
        self.mechanism.is_some()
            || self.user != Secret::default()
            || self.password != Secret::default()
    }
}

/// A connection on which a login can exchange its messages.
pub(crate) trait SaslChannel: Send {
    /// Sends a request at the highest shared version, and waits for its response.
    fn ask<A: Api + Sync>(
        &mut self,
        request: &A,
    ) -> impl Future<Output = Result<A::Response, Error>> + Send;
}

/// What a client needs in order to log in. All its connections share one.
pub(crate) struct Login {
    mechanism: SaslMechanism,
    settings: Mutex<SaslSettings>,
    tokens: Option<TokenCache>,
}

/// One answer from the broker.
struct SaslReply {
    bytes: Bytes,
    /// How long the session lasts, or `None` if it never ends.
    lifetime: Option<Duration>,
}

impl Login {
    pub(super) fn new(settings: &SaslSettings, token_timeout: Duration) -> Result<Self, Error> {
        let refuse = |why: &str| Err(Error::new(ErrorKind::Config, why));
        let Some(mechanism) = settings.mechanism else {
            return refuse(
                "set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER; Kafka's \
                 default is Kerberos (GSSAPI), which kurier does not offer",
            );
        };
        let unusable =
            |secret: &Secret| secret.expose().is_empty() || secret.expose().contains('\0');
        let tokens = match (mechanism, &settings.token_source) {
            (SaslMechanism::OAuthBearer, Some(source)) => Some(TokenCache::start(
                source.clone(),
                token_timeout,
                settings.token_source_logs_errors,
            )?),
            (SaslMechanism::OAuthBearer, None) => {
                return refuse("OAUTHBEARER needs tokens; give the builder a token_source");
            }
            (_, Some(_)) => return refuse("a token source needs sasl.mechanism=OAUTHBEARER"),
            _ if unusable(&settings.user) || unusable(&settings.password) => {
                return refuse("set sasl.username and sasl.password, or sasl.jaas.config");
            }
            _ if mechanism != SaslMechanism::Plain && !cfg!(feature = "scram") => {
                return refuse("SCRAM needs kurier's `scram` Cargo feature");
            }
            _ => None,
        };
        Ok(Self {
            mechanism,
            settings: Mutex::new(settings.clone()),
            tokens,
        })
    }

    pub(super) fn replace_credentials(&self, user: &str, password: &str) {
        let mut settings = self.settings.lock().unwrap_or_else(PoisonError::into_inner);
        settings.user = user.into();
        settings.password = password.into();
    }

    /// The token source's last error, which may be why a login ran out of time.
    pub(crate) fn last_error(&self) -> Option<Error> {
        self.tokens.as_ref()?.last_error()
    }

    /// Logs in, and returns how long the broker lets the login last, if it sets a limit.
    pub(crate) async fn run(
        &self,
        channel: &mut impl SaslChannel,
    ) -> Result<Option<Duration>, Error> {
        let settings = self
            .settings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        self.handshake(channel).await?;
        let last = match (&self.tokens, self.mechanism) {
            (Some(tokens), _) => present_token(tokens, channel).await,
            #[cfg(feature = "scram")]
            (_, SaslMechanism::ScramSha256) => scram::run::<sha2::Sha256>(settings, channel).await,
            #[cfg(feature = "scram")]
            (_, SaslMechanism::ScramSha512) => scram::run::<sha2::Sha512>(settings, channel).await,
            _ => {
                let user = settings.user.expose();
                let password = settings.password.expose();
                exchange(channel, format!("\0{user}\0{password}")).await
            }
        };
        Ok(last?.lifetime)
    }

    /// Tells the broker which mechanism follows.
    async fn handshake(&self, channel: &mut impl SaslChannel) -> Result<(), Error> {
        let name = self.mechanism.name();
        let answer = channel
            .ask(&SaslHandshakeRequest::default().with_mechanism(name.into()))
            .await?;
        let offered: Vec<_> = answer.mechanisms.iter().map(|each| each.as_str()).collect();
        let offered = offered.join(", ");
        let code = ErrorCode::new(answer.error_code);
        match code {
            ErrorCode::NONE => Ok(()),
            ErrorCode::UNSUPPORTED_SASL_MECHANISM => {
                let what = format_args!("the broker does not offer {name}");
                Err(Error::rejected(what, code, Some(&offered))
                    .advising("set sasl.mechanism to one of those"))
            }
            _ => Err(Error::rejected("the broker expects no login", code, None)
                .advising("check that this port is a SASL listener")),
        }
    }
}

/// Sends one message of the login, and returns the broker's reply.
async fn exchange(channel: &mut impl SaslChannel, message: String) -> Result<SaslReply, Error> {
    let answer = channel
        .ask(&SaslAuthenticateRequest::default().with_auth_bytes(message.into()))
        .await?;
    let lifetime = u64::try_from(answer.session_lifetime_ms)
        .ok()
        .filter(|&millis| millis > 0);
    match ErrorCode::new(answer.error_code) {
        ErrorCode::NONE => Ok(SaslReply {
            bytes: answer.auth_bytes,
            lifetime: lifetime.map(Duration::from_millis),
        }),
        code => Err(Error::rejected(
            "the login was refused",
            code,
            answer.error_message.as_deref(),
        )),
    }
}

async fn present_token(
    tokens: &TokenCache,
    channel: &mut impl SaslChannel,
) -> Result<SaslReply, Error> {
    let reply = exchange(channel, tokens.current().await?.message()).await?;
    if reply.bytes.is_empty() {
        return Ok(reply);
    }
    // A reply that is not empty is a refusal. RFC 7628 has the client acknowledge it with one byte.
    tokens.report_refused();
    let _ = exchange(channel, "\x01".to_owned()).await;
    let words = String::from_utf8_lossy(&reply.bytes);
    Err(Error::rejected(
        "the token was refused",
        ErrorCode::SASL_AUTHENTICATION_FAILED,
        Some(&words),
    ))
}
