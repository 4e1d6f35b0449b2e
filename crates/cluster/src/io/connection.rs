use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kurier_protocol::frame::{Frame, split_frame};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;

use super::large_frames::{LARGE_FRAME_LEN, LargeFrame, SpareBuffer};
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
    /// The frame that is being read, if it is large. `incoming` is then empty.
    large: Option<LargeFrame>,
    spare: SpareBuffer,
    /// Whether a layer such as TLS has bytes that it has yet to give to the system.
    pub(super) holds_bytes: bool,
}

impl Connection {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            outgoing: VecDeque::new(),
            incoming: BytesMut::new(),
            large: None,
            spare: SpareBuffer::default(),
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

    /// The next frame.
    pub(super) fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<Result<Bytes, Error>> {
        loop {
            if let Some(frame) = self.large.take_if(|frame| frame.is_whole()) {
                return Poll::Ready(Ok(frame.freeze()));
            }
            if let Some(frame) = &mut self.large {
                ready!(poll_read_into(&mut *self.stream, frame.room(), cx))?;
            } else if let Some(frame) = split_frame(&mut self.incoming)? {
                // A connection that has caught up needs no large buffer.
                drop(self.spare.take());
                return Poll::Ready(Ok(frame));
            } else if let Some((&prefix, start)) = self.incoming.split_first_chunk()
                && let len @ LARGE_FRAME_LEN.. = u32::from_be_bytes(prefix) as usize
            {
                let frame = self.large.insert(self.spare.start_frame(len));
                frame.room().put_slice(start);
                self.incoming.clear();
            } else {
                self.incoming.reserve(MIN_READ_ROOM);
                ready!(poll_read_into(&mut *self.stream, &mut self.incoming, cx))?;
            }
        }
    }
}

/// Reads at least one byte.
fn poll_read_into(
    mut stream: &mut dyn Stream,
    mut room: impl BufMut,
    cx: &mut Context<'_>,
) -> Poll<Result<(), Error>> {
    let read = pin!((&mut stream).read_buf(&mut room));
    if ready!(read.poll(cx)).map_err(broken)? == 0 {
        let closed = Error::new(ErrorKind::Connection, "the peer closed the connection");
        return Poll::Ready(Err(closed.at(Stage::Tcp)));
    }
    Poll::Ready(Ok(()))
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
