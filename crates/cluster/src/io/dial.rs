//! Opening a connection, stage by stage, so that an error can name the one that failed.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Connection, Session};
use crate::config::ClientConfig;
use crate::types::{Address, Error, ErrorKind, Stage};

/// Well inside the four minutes after which some load balancers forget a connection.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
/// What one bootstrap server gets before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);
/// Keeps a deadline inside what `Instant` can hold.
const LONGEST_SETUP: Duration = Duration::from_secs(86_400);

/// Connects, shakes hands, agrees on versions and logs in, all within `patience`.
pub async fn dial(
    config: Arc<ClientConfig>,
    address: Address,
    patience: Duration,
) -> Result<Session, Error> {
    let deadline = Instant::now() + patience.min(LONGEST_SETUP);
    let silent = || {
        Error::new(
            ErrorKind::Connection,
            format!("no answer in {patience:.1?}"),
        )
    };
    let found = resolve(&config, &address, deadline).await?;
    let stream = connect_any(&config, &address, &found, deadline).await?;
    let protected = timeout_at(deadline, protect(&config, &address.host, stream)).await;
    let connection = protected
        .unwrap_or_else(|_| Err(silent().within("the TLS handshake").at(Stage::Tls)))
        .map_err(|error| address.blame(error))?;
    let mut session = Session::new(connection, address, config);
    let negotiated = timeout_at(deadline, session.negotiate()).await;
    negotiated
        .unwrap_or_else(|_| Err(silent()))
        .map_err(|error| match error.kind() {
            // Under TLS 1.3, a broker refuses a client's certificate after the handshake.
            ErrorKind::Tls => session.address.blame(error),
            _ => {
                let error = error.within("connected, but could not agree on protocol versions");
                let advice =
                    "check that this port is a Kafka listener and matches security.protocol";
                session
                    .address
                    .blame(error)
                    .at(Stage::ApiVersions)
                    .advising(advice)
            }
        })?;
    session
        .log_in(deadline.duration_since(Instant::now()))
        .await?;
    Ok(session)
}

#[cfg_attr(not(feature = "tls"), allow(unused_variables))]
async fn protect(
    config: &ClientConfig,
    host: &str,
    stream: TcpStream,
) -> Result<Connection, Error> {
    #[cfg(feature = "tls")]
    if let Some(tls) = &config.security.connector {
        return Ok(Connection::new(Box::new(
            tls.clone().connect(host, stream).await?,
        )));
    }
    if config.security.protocol().has_tls() {
        return Err(Error::new(
            ErrorKind::Config,
            "TLS was asked for, and has not been set up",
        ));
    }
    Ok(Connection::new(Box::new(stream)))
}

/// Connects to the first that answers, of the bootstrap servers and then the brokers learned.
pub async fn bootstrap(config: &Arc<ClientConfig>) -> Result<Session, Error> {
    let mut last = Error::new(ErrorKind::Config, "bootstrap.servers is empty");
    let learned = config.learned().clone();
    let (mut untried, mut dials) = (
        config.bootstrap.iter().cloned().chain(learned),
        JoinSet::new(),
    );
    loop {
        if let Some(address) = untried.next() {
            dials.spawn(dial(config.clone(), address, config.setup_timeout.base));
        }
        match timeout(HEAD_START, dials.join_next()).await {
            Ok(Some(Ok(Ok(session)))) => return Ok(session),
            // A refusal says more than a server that is down.
            Ok(Some(Ok(Err(error)))) if error.is_security() || !last.is_security() => last = error,
            Ok(Some(Err(_))) => last = Error::new(ErrorKind::Connection, "connecting panicked"),
            Ok(None) => break,
            _ => {}
        }
    }
    Err(match config.bootstrap.len() {
        0 | 1 => last,
        count => last.within(format_args!(
            "all {count} bootstrap servers failed; one of them"
        )),
    })
}

async fn resolve(
    config: &ClientConfig,
    address: &Address,
    deadline: Instant,
) -> Result<Vec<SocketAddr>, Error> {
    let looking_up = async {
        match &config.resolver {
            Some(resolver) => resolver.resolve(&address.host, address.port).await,
            None => Ok(lookup_host((&*address.host, address.port)).await?.collect()),
        }
    };
    let reason = match timeout_at(deadline, looking_up).await {
        Ok(Ok(found)) if !found.is_empty() => return Ok(found),
        Ok(Ok(_)) => "it has no address".to_owned(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the look-up timed out".to_owned(),
    };
    Err(address.unreachable(
        Stage::Dns,
        format_args!("cannot resolve the host name: {reason}"),
    ))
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
        failures.push(if found.len() > 1 {
            format!("{target}: {reason}")
        } else {
            reason
        });
    }
    Err(address.unreachable(
        Stage::Tcp,
        format_args!("cannot connect: {}", failures.join(", ")),
    ))
}

async fn connect(config: &ClientConfig, target: SocketAddr) -> io::Result<TcpStream> {
    let socket = if target.is_ipv4() {
        TcpSocket::new_v4()
    } else {
        TcpSocket::new_v6()
    }?;
    let options = SockRef::from(&socket);
    options.set_tcp_nodelay(true)?;
    options.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
    config
        .send_buffer
        .map(|bytes| options.set_send_buffer_size(bytes))
        .transpose()?;
    config
        .receive_buffer
        .map(|bytes| options.set_recv_buffer_size(bytes))
        .transpose()?;
    socket.connect(target).await
}
