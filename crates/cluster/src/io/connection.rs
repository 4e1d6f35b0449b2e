use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use kurier_protocol::frame::{Frame, split_frame};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use crate::types::{Error, ErrorKind, Stage};

/// How many pieces one vectored write takes.
const PIECES_PER_WRITE: usize = 128;
const MIN_READ_ROOM: usize = 4096;

/// A byte stream to a broker: TCP, or a layer such as TLS over it.
pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {
    /// The socket at the bottom.
    fn tcp(&mut self) -> &mut TcpStream;
}

impl Stream for TcpStream {
    fn tcp(&mut self) -> &mut TcpStream {
        self
    }
}

#[cfg(feature = "tls")]
impl Stream for tokio_rustls::client::TlsStream<TcpStream> {
    fn tcp(&mut self) -> &mut TcpStream {
        self.get_mut().0
    }
}

/// Writes and reads frames, each direction at its own pace.
pub(super) struct Connection {
    stream: Box<dyn Stream>,
    outgoing: VecDeque<Frame>,
    incoming: BytesMut,
    /// Whether a layer such as TLS has bytes that it has yet to give to the system.
    pub(super) holds_bytes: bool,
}

impl Connection {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            outgoing: VecDeque::new(),
            incoming: BytesMut::new(),
            holds_bytes: false,
        }
    }

    /// A Tokio socket belongs to the runtime that made it, so a duplicate of it takes its place.
    /// The broker sees the same connection.
    pub(super) fn move_to_current_runtime(&mut self) -> Result<(), Error> {
        let tcp = self.stream.tcp();
        let duplicate = SockRef::from(&*tcp).try_clone().map_err(broken)?;
        duplicate.set_nonblocking(true).map_err(broken)?;
        *tcp = TcpStream::from_std(duplicate.into()).map_err(broken)?;
        Ok(())
    }

    pub(super) fn enqueue(&mut self, frame: Frame) {
        self.outgoing.push_back(frame);
    }

    /// The frames that have not wholly left, and so cannot have reached the broker.
    pub(super) fn unwritten(&self) -> usize {
        self.outgoing.len()
    }

    /// Writes until nothing is queued or the stream is full.
    pub(super) fn poll_write(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let written = self.poll_write_frames(cx);
        let flushed = Pin::new(&mut self.stream).poll_flush(cx).map_err(broken);
        self.holds_bytes = !matches!(flushed, Poll::Ready(Ok(())));
        ready!(written)?;
        flushed
    }

    fn poll_write_frames(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while !self.outgoing.is_empty() {
            let mut slices = [IoSlice::new(&[]); PIECES_PER_WRITE];
            let pieces = self.outgoing.iter().flat_map(|frame| &frame.pieces);
            let mut used = 0;
            for (slice, piece) in slices.iter_mut().zip(pieces) {
                *slice = IoSlice::new(piece);
                used += 1;
            }
            let write = Pin::new(&mut self.stream).poll_write_vectored(cx, &slices[..used]);
            match ready!(write).map_err(broken)? {
                0 => return Poll::Ready(Err(broken(io::ErrorKind::WriteZero.into()))),
                written => self.consume(written),
            }
        }
        Poll::Ready(Ok(()))
    }

    fn consume(&mut self, mut written: usize) {
        while let Some(frame) = self.outgoing.front_mut() {
            while let Some(piece) = frame.pieces.front_mut() {
                if written < piece.len() {
                    return piece.advance(written);
                }
                written -= piece.len();
                frame.pieces.pop_front();
            }
            self.outgoing.pop_front();
        }
    }

    /// The next frame. The buffer grows with the bytes that arrive, never by a stated length.
    pub(super) fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        loop {
            if let Some(frame) = split_frame(&mut self.incoming)? {
                return Poll::Ready(Ok(frame));
            }
            self.incoming.reserve(MIN_READ_ROOM);
            let read = pin!(self.stream.read_buf(&mut self.incoming));
            if ready!(read.poll(cx)).map_err(broken)? == 0 {
                let closed = Error::new(ErrorKind::Connection, "the peer closed the connection");
                return Poll::Ready(Err(closed.at(Stage::Tcp)));
            }
        }
    }
}

fn broken(error: io::Error) -> Error {
    #[cfg(feature = "tls")]
    if let Some(explained) = crate::security::explain_tls(&error) {
        return explained;
    }
    Error::new(
        ErrorKind::Connection,
        format!("the connection broke: {error}"),
    )
    .at(Stage::Tcp)
}
