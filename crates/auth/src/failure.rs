//! Why no token or keys could be had.

use std::fmt;

/// Why no token or keys could be had. The text holds no secret.
#[derive(Clone, Debug)]
pub enum FetchFailure {
    /// The settings or the credentials are wrong, so asking again is unlikely to help.
    Refused(String),
    /// The service could not be reached, or failed.
    Unavailable(String),
}

impl fmt::Display for FetchFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Refused(why) | Self::Unavailable(why)) = self;
        f.write_str(why)
    }
}

impl std::error::Error for FetchFailure {}
