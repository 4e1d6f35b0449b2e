//! The decisions about connections and metadata, as a state machine: it takes inputs and the time,
//! gives actions and events, and draws its randomness from a seed.

mod client_core;
mod cluster;
mod link;
mod request;
mod search;
mod stats;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kurier_protocol::ApiVersions;
use kurier_protocol::frame::Frame;

pub use client_core::{ClientCore, Job};
pub use cluster::Cluster;
pub use request::{Answer, NoAnswer, ProduceReply, ProduceSend, Reply, RequestOptions};
pub use stats::{LinkBoard, LinkStats};

use crate::state::{CoordinatorKey, TopicInfo};
use crate::types::{Address, BrokerId, Error, Time};

/// The other end of a connection. A broker answers a connection's requests in order, so requests
/// that must not wait for each other go to peers of different kinds.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Peer {
    /// Whichever broker or bootstrap server answers, for requests such as Metadata.
    AnyBroker,
    /// A broker as the leader of its partitions, for Produce, Fetch and ListOffsets.
    Broker(BrokerId),
    /// A broker as the coordinator of groups and transactions.
    Coordinator(BrokerId),
    /// A broker as the controller, for requests that change the cluster.
    Controller(BrokerId),
}

impl Peer {
    /// The broker's id, unless the peer is [`Peer::AnyBroker`].
    pub fn broker(self) -> Option<BrokerId> {
        match self {
            Self::AnyBroker => None,
            Self::Broker(id) | Self::Coordinator(id) | Self::Controller(id) => Some(id),
        }
    }
}

/// One connection of one [`Cluster`]. A reconnection gets a new id, so that late inputs can be
/// told apart.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct ConnectionId {
    peer: Peer,
    serial: u64,
}

/// What the sockets must do.
#[derive(Debug)]
pub enum Action {
    /// Connect, negotiate and log in, and answer with [`Input::Connected`] or [`Input::Failed`].
    Connect {
        /// The new connection.
        id: ConnectionId,
        /// Where it leads.
        address: Address,
        /// How many of the host's IP addresses to pass over at first. It grows with each failure,
        /// so that an address that connects and then fails cannot shut the others out.
        rotation: usize,
        /// How long all of that may take.
        timeout: Duration,
    },
    /// Write a frame after those before it.
    Write {
        /// The connection.
        id: ConnectionId,
        /// The request.
        frame: Frame,
    },
    /// Log in again on a connection with nothing in flight, and answer as to `Connect`.
    LogInAgain {
        /// The connection.
        id: ConnectionId,
        /// How long the login may take.
        timeout: Duration,
    },
    /// Drop the connection and all that it has not written.
    Close {
        /// The connection.
        id: ConnectionId,
    },
}

/// What happened on a socket.
#[derive(Debug)]
pub enum Input {
    /// The connection is ready for requests.
    Connected(ApiVersions),
    /// The login must be renewed before any request that starts later than this from now.
    LoginLasts(Duration),
    /// This many more frames have wholly left. It must be reported before the cluster next runs:
    /// a frame not counted here is taken never to have reached the broker.
    Written(usize),
    /// Whether some of the frames that have left are still in TLS's buffer, which a close discards.
    Holding(bool),
    /// A frame arrived.
    Received(Bytes),
    /// The connection could not be opened, or has ended.
    Failed(Error),
}

/// What the client that owns the cluster must act on.
#[derive(Debug)]
pub enum Event<T> {
    /// A request has ended, and its sender's function has made this of the reply.
    Reply(T),
    /// A broker was asked about a watched topic, and the cache holds what it said.
    Topic {
        /// The topic.
        name: Arc<str>,
        /// When the request was sent.
        asked_at: Time,
        /// Why the broker could not describe the topic.
        error: Option<Error>,
    },
    /// A broker has listed every topic, as [`Cluster::watch_all`] asked.
    AllTopics(Vec<TopicInfo>),
    /// A look-up of a coordinator failed. It is repeated while the coordinator is wanted.
    NoCoordinator {
        /// The coordinator.
        key: CoordinatorKey,
        /// Why it was not found.
        error: Error,
    },
    /// An attempt to connect failed. For [`Peer::AnyBroker`], every address has been tried.
    Unreachable {
        /// The peer.
        peer: Peer,
        /// The failure that says the most.
        error: Error,
    },
    /// TLS or the login has failed with settings that have never worked, so waiting will not help.
    Refused {
        /// The peer.
        peer: Peer,
        /// The failure.
        error: Error,
    },
}
