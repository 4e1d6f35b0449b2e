//! Bearer tokens for OAUTHBEARER, and where they come from.

use std::fmt;
use std::pin::Pin;
use std::time::{Duration, SystemTime};

use crate::security::Secret;

/// What a [`TokenSource`] returns. The error's text is logged, so it must hold no secret.
pub type FetchingToken<'a> = Pin<
    Box<dyn Future<Output = Result<Token, Box<dyn std::error::Error + Send + Sync>>> + Send + 'a>,
>;

/// Gives the tokens for OAUTHBEARER. A closure that returns an async block implements this trait.
///
/// The source has a thread and a Tokio runtime of its own. It is called at the start, when four fifths of a token's
/// life have passed, and after a broker refuses one. A call that fails, panics or outlasts
/// `socket.connection.setup.timeout.ms` is made again, while the old token stays in use until it
/// expires.
pub trait TokenSource: Send + Sync + 'static {
    /// A fresh token.
    fn token(&self) -> FetchingToken<'_>;
}

impl<F, Fetching, E> TokenSource for F
where
    F: Fn() -> Fetching + Send + Sync + 'static,
    Fetching: Future<Output = Result<Token, E>> + Send + 'static,
    E: Into<Box<dyn std::error::Error + Send + Sync>>,
{
    fn token(&self) -> FetchingToken<'_> {
        let fetching = self();
        Box::pin(async { fetching.await.map_err(Into::into) })
    }
}

/// A bearer token, and when it expires.
#[derive(Clone)]
pub struct Token {
    value: Secret,
    expires_at: SystemTime,
    extensions: Vec<(String, String)>,
}

impl Token {
    /// A token with this text, which must not include the word `Bearer`.
    pub fn new(value: impl Into<String>, expires_at: SystemTime) -> Self {
        Self {
            value: value.into().into(),
            expires_at,
            extensions: Vec::new(),
        }
    }

    /// Adds a pair that the service wants beside the token, such as `logicalCluster`.
    #[must_use]
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }

    pub(super) fn life_left(&self) -> Option<Duration> {
        self.expires_at.duration_since(SystemTime::now()).ok()
    }

    /// Refuses a token that has expired, or whose text could pass for a separator in the login message.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let value = self.value.expose();
        let is_legal = |(name, value): &(String, String)| {
            let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
            is_word && name != "auth" && !value.contains(char::is_control)
        };
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err("the token is empty, or holds white space or a character that is not ASCII")
        } else if !self.extensions.iter().all(is_legal) {
            Err("an extension's name must be letters and not `auth`, and its value plain text")
        } else if self.life_left().is_none() {
            Err("the token had already expired")
        } else {
            Ok(())
        }
    }

    /// The login message of RFC 7628.
    pub(super) fn message(&self) -> String {
        let pairs = self
            .extensions
            .iter()
            .map(|(name, value)| format!("{name}={value}\x01"));
        format!(
            "n,,\x01auth=Bearer {}\x01{}\x01",
            self.value.expose(),
            pairs.collect::<String>()
        )
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}
