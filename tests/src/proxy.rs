//! A TCP proxy on loopback, for what goes wrong between a client and its brokers.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kurier::{Resolver, Resolving};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

/// What one read took from either side.
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub to_broker: bool,
    /// Connections are numbered from 1.
    pub connection: u64,
    /// How long this direction had been quiet.
    pub idle: Duration,
}

impl Chunk {
    /// The API key, if a request starts here.
    pub fn request_key(&self) -> Option<i16> {
        let &[0, _, _, _, high, low, ..] = &self.bytes[..] else {
            return None;
        };
        self.to_broker.then(|| i16::from_be_bytes([high, low]))
    }
}

pub enum Treatment {
    Pass,
    /// One byte to a packet.
    Dribble,
    /// Nothing more passes in this direction, and neither side is told.
    Swallow,
    /// This many bytes pass, and the connection is closed.
    CutAfter(usize),
}

type Tamper = Box<dyn FnMut(&mut Chunk) -> Treatment + Send>;

#[derive(Default)]
struct Shared {
    tamper: Mutex<Option<Tamper>>,
    /// By a broker's port, the port that leads to it.
    ports: Mutex<HashMap<u16, u16>>,
    connections: Mutex<u64>,
    cut: Notify,
}

pub struct Proxy {
    shared: Arc<Shared>,
    runtime: Runtime,
}

impl Proxy {
    pub fn start() -> Self {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        Self {
            shared: Arc::default(),
            runtime,
        }
    }

    /// Leads a client through the proxy, to every broker on 127.0.0.1.
    pub fn resolver(&self) -> impl Resolver + use<> {
        Detour(self.shared.clone(), self.runtime.handle().clone())
    }

    pub fn tamper(&self, tamper: impl FnMut(&mut Chunk) -> Treatment + Send + 'static) {
        *self.shared.tamper.lock().unwrap() = Some(Box::new(tamper));
    }

    pub fn stop_tampering(&self) {
        *self.shared.tamper.lock().unwrap() = None;
    }

    pub fn cut_all(&self) {
        self.shared.cut.notify_waiters();
    }

    pub fn connections(&self) -> u64 {
        *self.shared.connections.lock().unwrap()
    }
}

struct Detour(Arc<Shared>, Handle);

impl Resolver for Detour {
    fn resolve<'a>(&'a self, _: &'a str, target: u16) -> Resolving<'a> {
        let port = *self
            .0
            .ports
            .lock()
            .unwrap()
            .entry(target)
            .or_insert_with(|| {
                let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
                let port = listener.local_addr().unwrap().port();
                self.1.spawn(accept(self.0.clone(), listener, target));
                port
            });
        Box::pin(async move { Ok(vec![SocketAddr::from((Ipv4Addr::LOCALHOST, port))]) })
    }
}

async fn accept(shared: Arc<Shared>, listener: std::net::TcpListener, to: u16) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    loop {
        tokio::spawn(relay(shared.clone(), listener.accept().await?.0, to));
    }
}

async fn relay(shared: Arc<Shared>, mut client: TcpStream, to: u16) -> io::Result<()> {
    let number = {
        let mut connections = shared.connections.lock().unwrap();
        *connections += 1;
        *connections
    };
    let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, to)).await?;
    client.set_nodelay(true).and(broker.set_nodelay(true))?;
    let ((from_client, to_client), (from_broker, to_broker)) = (client.split(), broker.split());
    tokio::select! {
        () = shared.cut.notified() => Ok(()),
        ended = pump(&shared, (number, true), from_client, to_broker) => ended,
        ended = pump(&shared, (number, false), from_broker, to_client) => ended,
    }
}

async fn pump(
    shared: &Shared,
    (connection, to_broker): (u64, bool),
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
) -> io::Result<()> {
    loop {
        let (mut bytes, since) = (Vec::with_capacity(64 << 10), Instant::now());
        if from.read_buf(&mut bytes).await? == 0 {
            return Ok(());
        }
        let mut chunk = Chunk {
            bytes,
            to_broker,
            connection,
            idle: since.elapsed(),
        };
        let treatment = shared
            .tamper
            .lock()
            .unwrap()
            .as_mut()
            .map(|tamper| tamper(&mut chunk));
        match treatment.unwrap_or(Treatment::Pass) {
            Treatment::Pass => to.write_all(&chunk.bytes).await?,
            Treatment::Dribble => {
                for byte in chunk.bytes {
                    to.write_u8(byte).await?;
                    std::thread::yield_now();
                }
            }
            Treatment::Swallow => {
                return tokio::io::copy(&mut from, &mut tokio::io::sink())
                    .await
                    .map(drop);
            }
            Treatment::CutAfter(len) => {
                return to
                    .write_all(&chunk.bytes[..len.min(chunk.bytes.len())])
                    .await;
            }
        }
    }
}
