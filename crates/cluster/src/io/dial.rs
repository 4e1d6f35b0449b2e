//! Opening a connection, stage by stage, so that an error can name the stage that failed.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::{Instant, sleep, timeout_at};

use super::connection::Connection;
use super::session::Session;
use crate::config::ClientConfig;
use crate::types::{Address, Error, ErrorKind, Stage};

/// Well inside the four minutes after which some load balancers forget a connection.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
/// What one IP address gets before the host's next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);
/// Keeps a deadline inside what `Instant` can hold.
const LONGEST_SETUP: Duration = Duration::from_secs(86_400);

/// Connects, shakes hands, agrees on versions and logs in, all within `timeout`. The host's IP
/// addresses are tried in order, from the one at `rotation`.
pub(super) async fn dial(
    config: Arc<ClientConfig>,
    address: Address,
    rotation: usize,
    timeout: Duration,
) -> Result<Session, Error> {
    let dialer = Dialer {
        config,
        address,
        timeout,
        deadline: Instant::now() + timeout.min(LONGEST_SETUP),
    };
    let mut targets = dialer.resolve().await?;
    let first = rotation % targets.len();
    targets.rotate_left(first);
    let mut session = dialer.open_any(&targets).await?;
    let time_left = dialer.deadline.duration_since(Instant::now());
    session.log_in(time_left).await?;
    Ok(session)
}

struct Dialer {
    config: Arc<ClientConfig>,
    address: Address,
    timeout: Duration,
    deadline: Instant,
}

/// How far one IP address got.
enum Failure {
    /// TCP did not connect, for this reason.
    Connect(SocketAddr, String),
    /// The peer accepted the connection, and then failed TLS or ApiVersions.
    Handshake(Error),
}

impl Dialer {
    /// The host's IP addresses, of which there is at least one.
    async fn resolve(&self) -> Result<Vec<SocketAddr>, Error> {
        let Address { host, port, .. } = &self.address;
        let looking_up = async {
            match &self.config.resolver {
                Some(resolver) => resolver.resolve(host, *port).await,
                None => Ok(lookup_host((&**host, *port)).await?.collect()),
            }
        };
        let reason = match timeout_at(self.deadline, looking_up).await {
            Ok(Ok(found)) if !found.is_empty() => return Ok(found),
            Ok(Ok(_)) => "it has no address".to_owned(),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the look-up timed out".to_owned(),
        };
        let reason = format_args!("cannot resolve the host name: {reason}");
        Err(self.address.unreachable(Stage::Dns, reason))
    }

    /// The first target to answer ApiVersions. The next target starts when one fails, or has had
    /// its head start, so one that accepts TCP and then hangs cannot use up the time.
    async fn open_any(&self, targets: &[SocketAddr]) -> Result<Session, Error> {
        let mut untried = targets.iter();
        let mut attempts = Vec::new();
        let mut failures = Vec::new();
        while failures.len() < targets.len() {
            if let Some(&target) = untried.next() {
                attempts.push(Box::pin(self.open(target)));
            }
            let first_to_end = poll_fn(|cx| {
                for (index, attempt) in attempts.iter_mut().enumerate() {
                    if let Poll::Ready(result) = attempt.as_mut().poll(cx) {
                        return Poll::Ready((index, result));
                    }
                }
                Poll::Pending
            });
            let (index, result) = tokio::select! {
                biased;
                ended = first_to_end => ended,
                () = sleep(HEAD_START), if untried.len() > 0 => continue,
            };
            drop(attempts.remove(index));
            match result {
                Ok(session) => return Ok(session),
                Err(failure) => failures.push(failure),
            }
        }
        Err(self.summarize(failures))
    }

    /// The failure that got furthest says the most.
    fn summarize(&self, failures: Vec<Failure>) -> Error {
        let has_several = failures.len() > 1;
        let mut reasons = Vec::new();
        let mut handshakes = Vec::new();
        for failure in failures {
            match failure {
                Failure::Connect(target, why) if has_several => {
                    reasons.push(format!("{target}: {why}"));
                }
                Failure::Connect(_, why) => reasons.push(why),
                Failure::Handshake(error) => handshakes.push(error),
            }
        }
        let furthest = handshakes.into_iter().max_by_key(Error::is_security);
        furthest.unwrap_or_else(|| {
            let reason = format!("cannot connect: {}", reasons.join(", "));
            self.address.unreachable(Stage::Tcp, reason)
        })
    }

    async fn open(&self, target: SocketAddr) -> Result<Session, Failure> {
        let stream = match timeout_at(self.deadline, self.connect(target)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) => return Err(Failure::Connect(target, error.to_string())),
            Err(_) => return Err(Failure::Connect(target, self.silence().to_string())),
        };
        let handshake = self.shake_hands(stream).await;
        handshake.map_err(Failure::Handshake)
    }

    async fn connect(&self, target: SocketAddr) -> io::Result<TcpStream> {
        let socket = match target {
            SocketAddr::V4(_) => TcpSocket::new_v4()?,
            SocketAddr::V6(_) => TcpSocket::new_v6()?,
        };
        let options = SockRef::from(&socket);
        options.set_tcp_nodelay(true)?;
        options.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
        if let Some(bytes) = self.config.send_buffer {
            options.set_send_buffer_size(bytes)?;
        }
        if let Some(bytes) = self.config.receive_buffer {
            options.set_recv_buffer_size(bytes)?;
        }
        socket.connect(target).await
    }

    async fn shake_hands(&self, stream: TcpStream) -> Result<Session, Error> {
        let connection = match timeout_at(self.deadline, self.protect(stream)).await {
            Ok(protected) => protected,
            Err(_) => Err(self.silence().within("the TLS handshake").at(Stage::Tls)),
        };
        let connection = connection.map_err(|error| self.address.blame(error))?;
        let mut session = Session::new(connection, self.address.clone(), self.config.clone());
        let error = match timeout_at(self.deadline, session.negotiate()).await {
            Ok(Ok(())) => return Ok(session),
            Ok(Err(error)) => error,
            Err(_) => self.silence(),
        };
        // Under TLS 1.3, a broker refuses a client's certificate after the handshake.
        if error.kind() == ErrorKind::Tls {
            return Err(self.address.blame(error));
        }
        let error = error
            .within("connected, but could not agree on protocol versions")
            .at(Stage::ApiVersions)
            .advising("check that this port is a Kafka listener and matches security.protocol");
        Err(self.address.blame(error))
    }

    async fn protect(&self, stream: TcpStream) -> Result<Connection, Error> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.config.security.connector {
            let stream = tls.clone().connect(&self.address.host, stream).await?;
            return Ok(Connection::new(Box::new(stream)));
        }
        if self.config.security.protocol().has_tls() {
            let message = "TLS was asked for, and has not been set up";
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(Connection::new(Box::new(stream)))
    }

    fn silence(&self) -> Error {
        let message = format!("no answer in {:.1?}", self.timeout);
        Error::new(ErrorKind::Connection, message)
    }
}
