//! A connection that is used one request at a time.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kurier_protocol::frame::{self, RequestHeader};
use kurier_protocol::messages::{ApiVersionsRequest, MetadataRequest, MetadataResponse};
use kurier_protocol::{Api, ApiVersions, ErrorCode};
use tokio::time::{Instant, timeout};

use super::Connection;
use crate::config::ClientConfig;
use crate::machine::SHORTEST_RENEWAL_GAP;
use crate::security::SaslChannel;
use crate::state::metadata_request;
use crate::types::{Address, Error, ErrorKind, Stage};

/// A ready connection, used one request at a time or handed on to [`super::Sockets`].
pub struct Session {
    pub(crate) connection: Connection,
    /// What the broker speaks.
    pub versions: ApiVersions,
    /// Where it is.
    pub address: Address,
    config: Arc<ClientConfig>,
    last_correlation_id: i32,
    /// When the login was made, and for how long after that it may be used, if it has a limit.
    pub(super) login: Option<(Instant, Duration)>,
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}

impl Session {
    pub(super) fn new(connection: Connection, address: Address, config: Arc<ClientConfig>) -> Self {
        let versions = ApiVersions::default();
        Self {
            connection,
            versions,
            address,
            config,
            last_correlation_id: 0,
            login: None,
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
    pub(super) async fn log_in(&mut self, patience: Duration) -> Result<(), Error> {
        let Some(login) = self.config.security.login.clone() else {
            return Ok(());
        };
        let lifetime = timeout(patience, login.run(self))
            .await
            .unwrap_or_else(|_| {
                let message = format!("the login did not end in {patience:.1?}");
                Err(Error::new(ErrorKind::Connection, message).caused_by(login.trouble()))
            });
        let lifetime = lifetime.map_err(|error| self.address.blame(error).at(Stage::Sasl))?;
        tracing::debug!(?lifetime, "logged in");
        // Early enough for requests that are still on their way, and not in step with other clients.
        let usable = |lifetime: Duration| lifetime / 100 * fastrand::u32(82..=88);
        self.login = lifetime.map(|lifetime| (Instant::now(), usable(lifetime)));
        Ok(())
    }

    /// Asks about these topics, and creates none.
    pub async fn metadata(&mut self, topics: &[&str]) -> Result<MetadataResponse, Error> {
        self.metadata_of(Some(topics), false).await
    }

    /// Asks about these topics, or about all. `create` lets the broker make those that are missing.
    pub async fn metadata_of(
        &mut self,
        topics: Option<&[&str]>,
        create: bool,
    ) -> Result<MetadataResponse, Error> {
        let version = self.versions.highest::<MetadataRequest>()?;
        let mut request = metadata_request(topics.into_iter().flatten().copied(), create, version);
        request.topics = request.topics.filter(|_| topics.is_some());
        self.call(&request)
            .await
            .map_err(|error| error.at(Stage::Metadata))
    }

    /// Sends `request` at the highest shared version and waits for the response.
    pub async fn call<A: Api + Sync>(&mut self, request: &A) -> Result<A::Response, Error> {
        self.call_up_to(request, i16::MAX).await
    }

    /// [`Session::call`], at no version above `highest`.
    pub async fn call_up_to<A: Api>(
        &mut self,
        request: &A,
        highest: i16,
    ) -> Result<A::Response, Error> {
        let (config, patience) = (self.config.clone(), self.config.request_timeout);
        match self.login.filter(|&(at, usable)| at.elapsed() >= usable) {
            Some((at, _)) if at.elapsed() < SHORTEST_RENEWAL_GAP => {
                *self = Box::pin(super::dial(config, self.address.clone(), patience)).await?;
            }
            Some(_) => self.log_in(patience).await?,
            None => {}
        }
        let silent = |_| {
            let message = format!(
                "no answer to {} in {patience:?} (request.timeout.ms)",
                A::NAME
            );
            Err(Error::new(ErrorKind::TimedOut, message))
        };
        let ask = async {
            let version = self.versions.highest_within::<A>(0..=highest)?;
            let reply = self.exchange(request, version).await?;
            Ok(frame::decode_response::<A>(&reply, version)?)
        };
        let answer = timeout(patience, ask).await.unwrap_or_else(silent);
        answer.map_err(|error| self.address.blame(self.config.explain_closing(error)))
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
            return Err(Error::new(
                ErrorKind::Protocol,
                "the response is for another request",
            ));
        }
        Ok(reply)
    }
}

impl SaslChannel for Session {
    async fn ask<A: Api + Sync>(&mut self, request: &A) -> Result<A::Response, Error> {
        let version = self.versions.highest::<A>()?;
        Ok(frame::decode_response::<A>(
            &self.exchange(request, version).await?,
            version,
        )?)
    }
}
