//! Logging in, on a new connection or again on an old one.

#[cfg(feature = "aws")]
mod amazon;
mod cache;
mod proof;
#[cfg(feature = "scram")]
mod scram;
mod settings;

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use kurier_auth::Token;
use kurier_protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use kurier_protocol::{Api, ErrorCode};

pub use settings::{SaslMechanism, SaslSettings, TokenMethod};

use crate::types::{Error, ErrorKind};
use proof::Proof;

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
    proof: Proof,
}

/// One answer from the broker.
struct SaslReply {
    bytes: Bytes,
    /// How long the session lasts, or `None` if it never ends.
    lifetime: Option<Duration>,
}

impl Login {
    pub(super) fn new(settings: &SaslSettings, token_timeout: Duration) -> Result<Self, Error> {
        let Some(mechanism) = settings.mechanism else {
            let why = "set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512, OAUTHBEARER or \
                       AWS_MSK_IAM; Kafka's default is Kerberos (GSSAPI), which kurier does not offer";
            return Err(Error::new(ErrorKind::Config, why));
        };
        Ok(Self {
            mechanism,
            settings: Mutex::new(settings.clone()),
            proof: Proof::start(mechanism, settings, token_timeout)?,
        })
    }

    pub(super) fn replace_credentials(&self, user: &str, password: &str) {
        let mut settings = self.settings.lock().unwrap_or_else(PoisonError::into_inner);
        settings.user = user.into();
        settings.password = password.into();
    }

    /// Why there is no token or key, which may be why a login ran out of time.
    pub(crate) fn last_error(&self) -> Option<Error> {
        self.proof.last_error()
    }

    /// Logs in to the broker at `host`, and returns how long the broker lets the login last, if it
    /// sets a limit.
    pub(crate) async fn run(
        &self,
        #[cfg_attr(not(feature = "aws"), expect(unused_variables))] host: &str,
        channel: &mut impl SaslChannel,
    ) -> Result<Option<Duration>, Error> {
        let settings = self
            .settings
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        self.handshake(channel).await?;
        let last = match (&self.proof, self.mechanism) {
            (Proof::Tokens(tokens), _) => {
                let mut token = tokens.current().await?;
                for (name, value) in settings.extensions {
                    token = token.extension(name, value);
                }
                present_token(&token, channel).await
            }
            #[cfg(feature = "aws")]
            (Proof::AwsKeys(keys), mechanism) => {
                amazon::run(&keys.current().await?, mechanism, host, channel).await
            }
            #[cfg(feature = "scram")]
            (_, SaslMechanism::ScramSha256) => scram::run::<sha2::Sha256>(settings, channel).await,
            #[cfg(feature = "scram")]
            (_, SaslMechanism::ScramSha512) => scram::run::<sha2::Sha512>(settings, channel).await,
            (Proof::Password, _) => {
                let user = settings.user.expose();
                let password = settings.password.expose();
                exchange(channel, format!("\0{user}\0{password}")).await
            }
        };
        if last.as_ref().is_err_and(Error::is_security) {
            self.proof.report_refused();
        }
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

async fn present_token(token: &Token, channel: &mut impl SaslChannel) -> Result<SaslReply, Error> {
    let reply = exchange(channel, token.message()).await?;
    if reply.bytes.is_empty() {
        return Ok(reply);
    }
    // A reply that is not empty is a refusal. RFC 7628 has the client acknowledge it with one byte.
    let _ = exchange(channel, "\x01".to_owned()).await;
    let words = String::from_utf8_lossy(&reply.bytes);
    Err(Error::rejected(
        "the token was refused",
        ErrorCode::SASL_AUTHENTICATION_FAILED,
        Some(&words),
    )
    .advising("the broker's log says why, such as that it has expired or is for another audience"))
}
