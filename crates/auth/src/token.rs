//! Bearer tokens for OAUTHBEARER, and where they come from.

use std::fmt;
use std::pin::Pin;
use std::time::SystemTime;

use crate::Secret;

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

    #[doc(hidden)]
    pub fn expires_at(&self) -> SystemTime {
        self.expires_at
    }

    /// Refuses a token whose text could pass for a separator in the login message.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), &'static str> {
        let value = self.value.expose();
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(
                "the token is empty, or holds white space or a character that is not ASCII",
            );
        }
        let mut extensions = self.extensions.iter();
        extensions.try_for_each(|(name, value)| check_extension(name, value))
    }

    /// The login message of RFC 7628.
    #[doc(hidden)]
    pub fn message(&self) -> String {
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

/// Refuses an extension that RFC 7628 does not allow.
pub fn check_extension(name: &str, value: &str) -> Result<(), &'static str> {
    let is_word = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphabetic());
    if !is_word || name == "auth" || value.contains(char::is_control) {
        return Err("an extension's name must be letters and not `auth`, and its value plain text");
    }
    Ok(())
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Token")
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}
