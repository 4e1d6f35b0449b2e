//! Sending requests, and decoding their responses.

use bytes::Bytes;
use kurier_protocol::frame::{self, Frame, RequestHeader};
use kurier_protocol::messages::ProduceRequest;
use kurier_protocol::{Api, UnsupportedApi};

use super::{Cluster, OnReply};
use crate::machine::link::{Request, Timeout};
use crate::machine::{
    Answer, Event, NoAnswer, Peer, ProduceReply, ProduceSend, Reply, RequestOptions,
};
use crate::types::{Backoff, BrokerId, Error, ErrorKind, Time};

/// Any broker can answer a request for [`Peer::AnyBroker`] at once, so a silent one is soon given
/// up for another. The time grows with each round in which none answered.
const ANY_BROKER_TIMEOUT: Backoff = Backoff::millis(3000, 60_000);

impl<T: 'static> Cluster<T> {
    /// Sends a request to a peer that [`Cluster::reach`] has just accepted. Whatever happens, one
    /// [`Event::Reply`] follows, with what `on_reply` makes of the reply.
    pub fn send<A: Api + 'static>(
        &mut self,
        peer: Peer,
        request: &A,
        options: RequestOptions,
        now: Time,
        on_reply: impl FnOnce(Reply<A::Response>) -> T + Send + 'static,
    ) {
        self.send_then(peer, request, options, now, |cluster, reply, _| {
            cluster.events.push_back(Event::Reply(on_reply(reply)));
        });
    }

    /// [`Cluster::send`] for Produce, whose frame `encode` writes so that no batch is copied.
    pub fn send_produce(
        &mut self,
        produce: ProduceSend,
        now: Time,
        encode: impl FnOnce(RequestHeader<'_>) -> Frame,
        on_reply: impl FnOnce(ProduceReply) -> T + Send + 'static,
    ) {
        let peer = Peer::Broker(produce.broker);
        let version = produce.version;
        let context: OnReply<T> = Box::new(move |cluster, reply, now| {
            let decode = |frame| cluster.decode::<ProduceRequest>(peer, &frame, version, now);
            let reply = reply.and_then(|frame| frame.map(decode).transpose());
            cluster.events.push_back(Event::Reply(on_reply(reply)));
        });
        let request = Request {
            context,
            api: ProduceRequest::NAME,
            expects_response: produce.expects_response,
            timeout: Timeout::Configured(self.config.request_timeout),
            records: produce.records,
        };
        self.dispatch(peer, request, version, now, |header| Ok(encode(header)));
    }

    /// For each broker, the records of the Produce requests that have not wholly left.
    pub fn unwritten_records(&self) -> impl Iterator<Item = (BrokerId, u64)> {
        self.links.iter().filter_map(|(peer, link)| match *peer {
            Peer::Broker(id) => Some((id, link.unwritten_records())),
            _ => None,
        })
    }

    /// The highest version of a request that a connected peer shares with kurier.
    pub fn version<A: Api>(&self, peer: Peer) -> Result<i16, UnsupportedApi> {
        self.version_within::<A>(peer, &RequestOptions::default())
    }

    fn version_within<A: Api>(
        &self,
        peer: Peer,
        options: &RequestOptions,
    ) -> Result<i16, UnsupportedApi> {
        let none = Default::default();
        let offered = self.versions(peer).unwrap_or(&none);
        offered.highest_within::<A>(options.versions.clone())
    }

    /// [`Cluster::send`], for a reply that the cluster takes in by itself.
    pub(super) fn send_then<A: Api + 'static>(
        &mut self,
        peer: Peer,
        message: &A,
        options: RequestOptions,
        now: Time,
        then: impl FnOnce(&mut Self, Reply<A::Response>, Time) + Send + 'static,
    ) {
        let shared_version = self.version_within::<A>(peer, &options);
        let version = *shared_version.as_ref().unwrap_or(&0);
        let context: OnReply<T> = Box::new(move |cluster, reply, now| {
            let reply = reply.and_then(|frame| {
                cluster.decode::<A>(peer, &frame.unwrap_or_default(), version, now)
            });
            then(cluster, reply, now);
        });
        let request = Request {
            context,
            api: A::NAME,
            expects_response: true,
            timeout: self.timeout(peer, &options),
            records: 0,
        };
        self.dispatch(peer, request, version, now, |header| {
            shared_version?;
            Ok(frame::encode_request(header, message)?)
        });
    }

    fn timeout(&mut self, peer: Peer, options: &RequestOptions) -> Timeout {
        if let Some(chosen) = options.timeout {
            return Timeout::Configured(chosen);
        }
        if peer == Peer::AnyBroker {
            let round = self.failures_in_a_row(peer).saturating_add(1);
            let short = ANY_BROKER_TIMEOUT.after(round, &mut self.random);
            if short < self.config.request_timeout {
                return Timeout::Short(short);
            }
        }
        Timeout::Configured(self.config.request_timeout)
    }

    fn dispatch(
        &mut self,
        peer: Peer,
        request: Request<OnReply<T>>,
        version: i16,
        now: Time,
        encode: impl FnOnce(RequestHeader<'_>) -> Result<Frame, Error>,
    ) {
        let error = match self.links.get_mut(&peer) {
            Some(link) if link.is_up() => {
                match encode(link.next_header(version, &self.config.client_id)) {
                    Ok(frame) => return link.send(request, frame, now, &mut self.outbox),
                    Err(error) => link.address.blame(error),
                }
            }
            _ => Error::new(ErrorKind::Connection, "not connected"),
        };
        let reply = NoAnswer {
            error,
            was_sent: false,
        };
        self.outbox.replies.push_back((request.context, Err(reply)));
    }

    /// Decodes a response, and obeys its throttle time. One that cannot be read ends the connection.
    fn decode<A: Api>(
        &mut self,
        peer: Peer,
        frame: &Bytes,
        version: i16,
        now: Time,
    ) -> Reply<A::Response> {
        let response = frame::decode_response::<A>(frame, version).map_err(|error| NoAnswer {
            error: self.reject(peer, Error::from(error).within(A::NAME), now),
            was_sent: true,
        })?;
        if let Some(link) = self.links.get_mut(&peer) {
            // Any broker's answer can be well formed and useless, so only metadata vouches for it.
            if link.is_up() && peer != Peer::AnyBroker {
                link.mark_healthy();
            }
            let millis = A::throttle_time_ms(&response);
            if millis > 0 {
                tracing::debug!(to = %link.address, millis, "throttled");
                link.throttle(millis, now, &self.outbox);
            }
        }
        Ok(Answer { response, version })
    }
}
