//! What both loops need in order to start and to end.

use std::time::Duration;

use kurier_cluster::{Error, ErrorKind};
use tokio::runtime::Handle;

/// How long a loop that has ended gives its consumer to commit and to leave its group.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) fn require_tokio(what: &str) -> Result<(), Error> {
    if Handle::try_current().is_ok() {
        return Ok(());
    }
    let message = format!("{what} runs on Tokio; await it within a runtime");
    Err(Error::new(ErrorKind::System, message))
}
