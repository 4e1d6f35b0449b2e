//! How a request is sent, and the ways in which it can end.

use std::ops::RangeInclusive;
use std::time::Duration;

use kurier_protocol::messages::ProduceResponse;

use crate::types::{BrokerId, Error};

/// What a sender can choose about one request.
#[derive(Clone, Debug)]
pub struct RequestOptions {
    /// The request goes at the highest of these versions that both sides speak.
    pub versions: RangeInclusive<i16>,
    /// How long to wait for the answer. `None` is `request.timeout.ms`, or less for
    /// [`Peer::AnyBroker`](super::Peer::AnyBroker). A request that the broker holds on purpose,
    /// such as Fetch, needs more.
    pub timeout: Option<Duration>,
}

impl RequestOptions {
    /// Any version, with this timeout.
    pub fn with_timeout(timeout: Duration) -> Self {
        Self {
            timeout: Some(timeout),
            ..Self::default()
        }
    }

    /// One of these versions, with the usual timeout.
    pub fn with_versions(versions: RangeInclusive<i16>) -> Self {
        Self {
            versions,
            timeout: None,
        }
    }
}

impl Default for RequestOptions {
    fn default() -> Self {
        Self::with_versions(0..=i16::MAX)
    }
}

/// A decoded response. The cluster has already taken note of its throttle time.
#[derive(Debug)]
pub struct Answer<R> {
    /// The response.
    pub response: R,
    /// The version of the request and of the response.
    pub version: i16,
}

/// Why a request has no usable response.
#[derive(Clone, Debug)]
pub struct NoAnswer {
    /// The cause, with the broker's address.
    pub error: Error,
    /// False if the broker cannot have seen the request.
    pub was_sent: bool,
}

/// How a request ended.
pub type Reply<R> = Result<Answer<R>, NoAnswer>;

/// How a Produce request ended. Under `acks=0` it is `Ok(None)` once the request has left.
pub type ProduceReply = Result<Option<Answer<ProduceResponse>>, NoAnswer>;

/// What the cluster must know of a Produce request, whose frame the producer writes by hand.
#[derive(Clone, Copy, Debug)]
pub struct ProduceSend {
    /// The leader of the request's partitions.
    pub broker: BrokerId,
    /// The version of the frame.
    pub version: i16,
    /// False under `acks=0`.
    pub expects_response: bool,
    /// How many records the request carries, for statistics.
    pub records: u64,
}
