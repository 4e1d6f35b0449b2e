//! Opening a connection, stage by stage, so that an error can name the one that failed.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kurier_protocol::frame::{self, RequestHeader};
use kurier_protocol::messages::{ApiVersionsRequest, MetadataRequest, MetadataResponse};
use kurier_protocol::{Api, ApiVersions, ErrorCode};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::{Instant, timeout, timeout_at};

use super::Connection;
use crate::state::metadata_request;
use crate::{Address, ClientConfig, Error, ErrorKind, Stage};

/// Well inside the four minutes after which some load balancers forget a connection.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
/// Keeps a deadline inside what `Instant` can hold.
const LONGEST_SETUP: Duration = Duration::from_secs(86_400);

/// A ready connection, used one request at a time or handed on to [`super::Sockets`].
pub struct Session {
    pub(crate) connection: Connection,
    /// What the broker speaks.
    pub versions: ApiVersions,
    /// Where it is.
    pub address: Address,
    config: Arc<ClientConfig>,
    last_correlation_id: i32,
}

/// Connects within `patience`. A security layer wraps the stream after the TCP stage, and a login
/// follows the negotiation.
pub async fn dial(
    config: Arc<ClientConfig>,
    address: Address,
    patience: Duration,
) -> Result<Session, Error> {
    let deadline = Instant::now() + patience.min(LONGEST_SETUP);
    let found = resolve(&config, &address, deadline).await?;
    let stream = connect_any(&config, &address, &found, deadline).await?;
    let connection = Connection::new(Box::new(stream));
    let versions = ApiVersions::default();
    let mut session = Session { connection, versions, address, config, last_correlation_id: 0 };
    let negotiated = timeout_at(deadline, session.negotiate()).await.unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Connection, format!("no answer in {patience:.1?}")))
    });
    session.versions = negotiated.map_err(|error| {
        let error = error.within("connected, but could not agree on protocol versions");
        let advice = "check that this port is a Kafka listener and matches security.protocol";
        session.address.blame(error).at(Stage::ApiVersions).advising(advice)
    })?;
    Ok(session)
}

/// Connects to the first bootstrap server that answers.
pub async fn bootstrap(config: &Arc<ClientConfig>) -> Result<Session, Error> {
    let mut last = Error::new(ErrorKind::Config, "bootstrap.servers is empty");
    for address in &config.bootstrap {
        match dial(config.clone(), address.clone(), config.setup_timeout.base).await {
            Ok(session) => return Ok(session),
            Err(error) => last = error,
        }
    }
    Err(match config.bootstrap.len() {
        0 | 1 => last,
        count => last.within(format_args!("all {count} bootstrap servers failed; the last")),
    })
}

async fn resolve(
    config: &ClientConfig,
    address: &Address,
    deadline: Instant,
) -> Result<Vec<SocketAddr>, Error> {
    let reason =
        match timeout_at(deadline, config.resolver.resolve(&address.host, address.port)).await {
            Ok(Ok(found)) if !found.is_empty() => return Ok(found),
            Ok(Ok(_)) => "it has no address".to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the look-up timed out".to_owned(),
        };
    Err(address.unreachable(Stage::Dns, format_args!("cannot resolve the host name: {reason}")))
}

/// Tries every address, each with a share of the time, so that a silent one cannot use it all.
async fn connect_any(
    config: &ClientConfig,
    address: &Address,
    found: &[SocketAddr],
    deadline: Instant,
) -> Result<TcpStream, Error> {
    let mut failures = Vec::new();
    for (tried, &target) in found.iter().enumerate() {
        let share = deadline.duration_since(Instant::now()) / (found.len() - tried) as u32;
        let reason = match timeout(share, connect(config, target)).await {
            Ok(Ok(stream)) => return Ok(stream),
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer in {share:.1?}"),
        };
        failures.push(if found.len() > 1 { format!("{target}: {reason}") } else { reason });
    }
    Err(address.unreachable(Stage::Tcp, format_args!("cannot connect: {}", failures.join(", "))))
}

async fn connect(config: &ClientConfig, target: SocketAddr) -> io::Result<TcpStream> {
    let socket = if target.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    let options = SockRef::from(&socket);
    options.set_tcp_nodelay(true)?;
    options.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
    config.send_buffer.map(|bytes| options.set_send_buffer_size(bytes)).transpose()?;
    config.receive_buffer.map(|bytes| options.set_recv_buffer_size(bytes)).transpose()?;
    socket.connect(target).await
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("address", &self.address).finish_non_exhaustive()
    }
}

impl Session {
    async fn negotiate(&mut self) -> Result<ApiVersions, Error> {
        let request = ApiVersionsRequest::default()
            .with_client_software_name("kurier".into())
            .with_client_software_version(env!("CARGO_PKG_VERSION").into());
        let mut version = *ApiVersionsRequest::VERSIONS.end();
        loop {
            let reply = self.exchange(&request, version).await?;
            let response = frame::decode_api_versions(&reply, version)?;
            let versions = ApiVersions::new(&response);
            match ErrorCode::new(response.error_code) {
                ErrorCode::NONE => return Ok(versions),
                // From Kafka 2.4 the refusal names a range. The version falls each time round.
                ErrorCode::UNSUPPORTED_VERSION if version > 0 => {
                    version =
                        versions.highest_within::<ApiVersionsRequest>(0..=version - 1).unwrap_or(0);
                }
                code => return Err(Error::rejected("ApiVersions was refused", code, None)),
            }
        }
    }

    /// Asks about these topics, and creates none.
    pub async fn metadata(&mut self, topics: &[&str]) -> Result<MetadataResponse, Error> {
        let version = self.versions.highest::<MetadataRequest>()?;
        let request = metadata_request(topics.iter().copied(), false, version);
        self.call(&request).await.map_err(|error| error.at(Stage::Metadata))
    }

    /// Sends `request` at the highest shared version and waits for the response.
    pub async fn call<A: Api>(&mut self, request: &A) -> Result<A::Response, Error> {
        let patience = self.config.request_timeout;
        let call = async {
            let version = self.versions.highest::<A>()?;
            Ok(frame::decode_response::<A>(&self.exchange(request, version).await?, version)?)
        };
        let silent = |_| {
            let message = format!("no answer to {} in {patience:?} (request.timeout.ms)", A::NAME);
            Err(Error::new(ErrorKind::TimedOut, message))
        };
        let answer = timeout(patience, call).await.unwrap_or_else(silent);
        answer.map_err(|error| self.address.blame(error))
    }

    async fn exchange<A: Api>(&mut self, request: &A, version: i16) -> Result<Bytes, Error> {
        self.last_correlation_id = self.last_correlation_id.wrapping_add(1);
        let correlation_id = self.last_correlation_id;
        let header = RequestHeader { version, correlation_id, client_id: &self.config.client_id };
        self.connection.enqueue(frame::encode_request(header, request)?);
        poll_fn(|cx| self.connection.poll_write(cx)).await?;
        let reply = poll_fn(|cx| self.connection.poll_read(cx)).await?;
        if frame::correlation_id(&reply)? != correlation_id {
            return Err(Error::new(ErrorKind::Protocol, "the response is for another request"));
        }
        Ok(reply)
    }
}
