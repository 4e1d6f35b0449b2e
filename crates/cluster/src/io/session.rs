//! A connection during its handshake, when it carries one request at a time.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kurier_protocol::frame::{self, RequestHeader};
use kurier_protocol::messages::ApiVersionsRequest;
use kurier_protocol::{Api, ApiVersions, ErrorCode};

use super::connection::Connection;
use crate::config::ClientConfig;
use crate::security::SaslChannel;
use crate::types::{Address, Error, ErrorKind, Stage};

/// A connection, and what its handshake has found. The sockets use it once that is over.
pub(super) struct Session {
    pub(super) connection: Connection,
    pub(super) versions: ApiVersions,
    /// For how long the latest login may be used, if the broker set a limit.
    pub(super) login_lasts: Option<Duration>,
    address: Address,
    config: Arc<ClientConfig>,
    last_correlation_id: i32,
}

impl Session {
    pub(super) fn new(connection: Connection, address: Address, config: Arc<ClientConfig>) -> Self {
        Self {
            connection,
            versions: ApiVersions::default(),
            login_lasts: None,
            address,
            config,
            last_correlation_id: 0,
        }
    }

    pub(super) async fn negotiate(&mut self) -> Result<(), Error> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("kurier".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let mut version = *ApiVersionsRequest::VERSIONS.end();
        loop {
            let reply = self.exchange(&request, version).await?;
            let response = frame::decode_api_versions(&reply, version)?;
            self.versions = ApiVersions::new(&response);
            match ErrorCode::new(response.error_code) {
                ErrorCode::NONE => return Ok(()),
                // From Kafka 2.4 the refusal names a range. The version falls each time round.
                ErrorCode::UNSUPPORTED_VERSION if version > 0 => {
                    let older = self
                        .versions
                        .highest_within::<ApiVersionsRequest>(0..=version - 1);
                    version = older.unwrap_or(0);
                }
                code => return Err(Error::rejected("ApiVersions was refused", code, None)),
            }
        }
    }

    /// Logs in, if the settings ask for it. Nothing else may be under way on the connection.
    pub(super) async fn log_in(&mut self, timeout: Duration) -> Result<(), Error> {
        let Some(login) = self.config.security.login.clone() else {
            return Ok(());
        };
        let host = self.address.host.clone();
        let lifetime = match tokio::time::timeout(timeout, login.run(&host, self)).await {
            Ok(outcome) => outcome,
            Err(_) => {
                let message = format!("the login did not end in {timeout:.1?}");
                Err(Error::new(ErrorKind::Connection, message).caused_by(login.last_error()))
            }
        };
        let lifetime = lifetime.map_err(|error| self.address.blame(error).at(Stage::Sasl))?;
        tracing::debug!(?lifetime, "logged in");
        // The renewal comes early enough for requests that are still on their way, and at random,
        // so that clients do not all renew together.
        self.login_lasts = lifetime.map(|lifetime| lifetime / 100 * fastrand::u32(82..=88));
        Ok(())
    }

    async fn exchange<A: Api>(&mut self, request: &A, version: i16) -> Result<Bytes, Error> {
        self.last_correlation_id = self.last_correlation_id.wrapping_add(1);
        let correlation_id = self.last_correlation_id;
        let header = RequestHeader {
            version,
            correlation_id,
            client_id: &self.config.client_id,
        };
        self.connection
            .enqueue(frame::encode_request(header, request)?);
        poll_fn(|cx| self.connection.poll_write(cx)).await?;
        let reply = poll_fn(|cx| self.connection.poll_read(cx)).await?;
        if frame::correlation_id(&reply)? != correlation_id {
            let message = "the response is for another request";
            return Err(Error::new(ErrorKind::Protocol, message));
        }
        Ok(reply)
    }
}

impl SaslChannel for Session {
    async fn ask<A: Api + Sync>(&mut self, request: &A) -> Result<A::Response, Error> {
        let version = self.versions.highest::<A>()?;
        let reply = self.exchange(request, version).await?;
        Ok(frame::decode_response::<A>(&reply, version)?)
    }
}
