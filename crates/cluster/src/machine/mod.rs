//! The decisions about connections and metadata, as a state machine: it takes inputs and the time,
//! gives actions and events, and draws its randomness from a seed.

mod cluster;
mod link;
mod stats;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kurier_protocol::ApiVersions;
use kurier_protocol::frame::Frame;

pub use cluster::Cluster;
pub(crate) use link::SHORTEST_RENEWAL_GAP;
pub use stats::{LinkBoard, LinkStats};

use crate::types::{Address, Error, Time};

/// The other end of a connection.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Peer {
    /// Any broker, for requests that any can answer. It has a connection of its own, because a
    /// broker answers in order and Metadata would wait behind a stalled Produce.
    Control,
    /// The broker with this id.
    Broker(i32),
}

/// One connection. A reconnection gets a new id, so that late inputs can be told apart.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct ConnectionId {
    peer: Peer,
    serial: u64,
}

/// What the sockets must do.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Action {
    /// Connect and negotiate, and answer within `patience` with `Connected` or `Failed`.
    Connect {
        id: ConnectionId,
        address: Address,
        patience: Duration,
    },
    /// Write a frame after those before it.
    Write { id: ConnectionId, frame: Frame },
    /// Log in again on a connection with nothing in flight, and answer as to `Connect`.
    LogInAgain {
        id: ConnectionId,
        patience: Duration,
    },
    /// Drop the connection and all that it has not written.
    Close { id: ConnectionId },
}

/// What happened on a socket.
#[derive(Debug)]
pub enum Input {
    /// It is ready for requests.
    Connected(ApiVersions),
    /// Its login must be renewed before any request that starts later than this from now.
    LoginLasts(Duration),
    /// This many more frames have wholly left. It must be reported before the cluster next runs:
    /// a frame not counted here is taken never to have reached the broker.
    Written(usize),
    /// Whether some of the frames that have left are still in TLS's buffer, which a close discards.
    Holding(bool),
    /// A frame arrived.
    Received(Bytes),
    /// It could not be opened, or has ended.
    Failed(Error),
}

/// How a request ended.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Reply {
    /// The response's frame, to be decoded at `version`.
    Answer { frame: Bytes, version: i16 },
    /// The request expects no response, and has left.
    Written,
    /// The connection ended first. `sent` is false if the broker cannot have seen the request.
    Lost { error: Error, sent: bool },
}

/// What the cluster's user must act on.
#[derive(Debug)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Event<T> {
    /// The request that was sent with `context` has ended.
    Reply {
        peer: Peer,
        context: T,
        reply: Reply,
    },
    /// TLS or the login has failed with settings that have never worked, so waiting will not help.
    Refused { peer: Peer, error: Error },
    /// A broker was asked about a topic at `asked_at`; the cache holds what it said.
    Topic {
        name: Arc<str>,
        asked_at: Time,
        error: Option<Error>,
    },
}
