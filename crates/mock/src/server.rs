//! Serves the model over TCP.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use kurier_protocol::frame::split_frame;
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use crate::model::{Answer, Model, Ticket};

/// Replies that may be on their way before the broker stops reading.
const REPLY_QUEUE: usize = 1024;
const READ_BUFFER: usize = 256 << 10;
/// Keeps a deadline inside what `Instant` can hold.
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) model: Mutex<Model>,
    /// Wakes each Fetch that is waiting for records, and each request that a coordinator holds.
    pub(crate) changed: Notify,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Conditions {
    pub(crate) paused: bool,
    pub(crate) latency: Duration,
}

/// One broker's side of the network.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) id: i32,
    pub(crate) port: u16,
    pub(crate) conditions: watch::Sender<Conditions>,
    pub(crate) cut: Notify,
    pub(crate) connections: AtomicU64,
    pub(crate) shared: Arc<Shared>,
}

/// Takes a port. Until the socket listens, connections to it are refused.
pub(crate) fn bind(port: u16) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(cfg!(unix))?;
    socket.set_nonblocking(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
    Ok(socket)
}

impl Node {
    /// Ends only when it is aborted, and takes its connections with it.
    pub(crate) async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    self.connections.fetch_add(1, Relaxed);
                    connections.spawn(self.clone().serve(stream));
                }
                // Out of descriptors, most likely.
                Err(_) => sleep(Duration::from_millis(50)).await,
            }
            while connections.try_join_next().is_some() {}
        }
    }

    async fn serve(self: Arc<Self>, mut stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let (reader, writer) = stream.split();
        let (replies, queued) = mpsc::channel(REPLY_QUEUE);
        tokio::select! {
            biased;
            () = self.cut.notified() => {}
            _ = async { tokio::join!(biased; self.read(reader, replies), write(writer, queued)) } => {}
        }
    }

    /// Handles requests one at a time, in order, as Kafka does.
    async fn read(
        &self,
        mut reader: ReadHalf<'_>,
        replies: mpsc::Sender<(Option<Instant>, Bytes)>,
    ) -> Option<()> {
        let mut received = BytesMut::new();
        let mut conditions = self.conditions.subscribe();
        loop {
            let latency = conditions.wait_for(|now| !now.paused).await.ok()?.latency;
            let Some(request) = split_frame(&mut received).ok()? else {
                if received.capacity() - received.len() < READ_BUFFER / 4 {
                    received.reserve(READ_BUFFER);
                }
                reader
                    .read_buf(&mut received)
                    .await
                    .ok()
                    .filter(|&read| read > 0)?;
                continue;
            };
            let mut answer = self.answer(&request).await;
            if let Answer::Held { ticket, .. } = answer {
                let shared = &self.shared;
                answer = HeldRequest { shared, ticket }.answer().await;
            }
            match answer {
                Answer::Reply {
                    frame,
                    delay,
                    pause,
                } => {
                    rest(delay).await;
                    let due =
                        (!latency.is_zero()).then(|| Instant::now() + latency.min(LONGEST_WAIT));
                    replies.send((due, frame)).await.ok()?;
                    rest(pause).await;
                }
                Answer::Nothing | Answer::Wait(_) | Answer::Held { .. } => {}
                Answer::HangUp => return None,
                Answer::Stall => loop {
                    received.clear();
                    reader
                        .read_buf(&mut received)
                        .await
                        .ok()
                        .filter(|&read| read > 0)?;
                },
            }
        }
    }

    async fn answer(&self, request: &Bytes) -> Answer {
        let mut deadline = None;
        let mut overdue = false;
        loop {
            let changed = self.shared.changed.notified();
            let answer = lock(&self.shared.model).handle(self.id, request, now_millis(), overdue);
            let Answer::Wait(wait) = answer else {
                self.shared.changed.notify_waiters();
                return answer;
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + wait);
            overdue = timeout_at(deadline, changed).await.is_err();
        }
    }
}

/// A request that the coordinator holds. The model forgets it if the connection is cut.
struct HeldRequest<'a> {
    shared: &'a Shared,
    ticket: Ticket,
}

impl HeldRequest<'_> {
    async fn answer(&self) -> Answer {
        loop {
            let changed = self.shared.changed.notified();
            let answer = lock(&self.shared.model).resume(self.ticket, now_millis());
            let Answer::Held { wait, .. } = answer else {
                return answer;
            };
            let _ = timeout(wait, changed).await;
        }
    }
}

impl Drop for HeldRequest<'_> {
    fn drop(&mut self) {
        lock(&self.shared.model).abandon(self.ticket);
    }
}

fn now_millis() -> i64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    now.unwrap_or_default().as_millis() as i64
}

/// A timer, even of no length, would cost a millisecond.
async fn rest(time: Duration) {
    if !time.is_zero() {
        rest_until(Instant::now() + time.min(LONGEST_WAIT)).await;
    }
}

/// Tokio's timers run up to 2 ms late, so the last stretch is slept on a thread.
async fn rest_until(due: Instant) {
    const TIMER_ERROR: Duration = Duration::from_millis(2);
    if due - Instant::now() > TIMER_ERROR {
        sleep_until(due - TIMER_ERROR).await;
    }
    if Instant::now() < due {
        let due = due.into_std();
        let _ = spawn_blocking(move || std::thread::sleep(due - std::time::Instant::now())).await;
    }
}

async fn write(
    mut writer: WriteHalf<'_>,
    mut queued: mpsc::Receiver<(Option<Instant>, Bytes)>,
) -> io::Result<()> {
    while let Some((due, frame)) = queued.recv().await {
        if let Some(due) = due {
            rest_until(due).await;
        }
        writer.write_all(&frame).await?;
    }
    Ok(())
}
