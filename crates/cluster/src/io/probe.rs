//! Trying one address once, apart from any client's connections.

use std::sync::Arc;

use kurier_protocol::ApiVersions;

use super::dial::dial;
use crate::config::ClientConfig;
use crate::types::{Address, Error, Stage};

/// How far a connection to one address got.
#[derive(Debug)]
pub struct Probe {
    /// The stages that succeeded, in order.
    pub passed: Vec<Stage>,
    /// What the broker speaks, or the failure of the next stage.
    pub result: Result<ApiVersions, Error>,
}

/// Goes through every stage of opening a connection, and then closes it.
pub async fn probe(config: Arc<ClientConfig>, address: Address) -> Probe {
    let protocol = config.security.protocol();
    let mut passed = vec![Stage::Dns, Stage::Tcp];
    if protocol.has_tls() {
        passed.push(Stage::Tls);
    }
    passed.push(Stage::ApiVersions);
    if protocol.has_sasl() {
        passed.push(Stage::Sasl);
    }
    let timeout = config.setup_timeout.base;
    let dialed = dial(config, address, 0, timeout).await;
    if let Err(error) = &dialed
        && let Some(failed) = passed
            .iter()
            .position(|&stage| Some(stage) == error.stage())
    {
        passed.truncate(failed);
    }
    Probe {
        passed,
        result: dialed.map(|session| session.versions),
    }
}
