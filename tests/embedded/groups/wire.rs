//! Requests made by hand, for the parts that other clients play, and a record of those that kurier makes.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use bytes::{Bytes, BytesMut};
use kurier_protocol::consumer_protocol::Subscription;
use kurier_protocol::frame::{
    IncomingRequest, RequestHeader, decode_response, encode_request, split_frame,
};
use kurier_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kurier_protocol::messages::leave_group_request::MemberIdentity;
use kurier_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kurier_protocol::messages::{
    ConsumerGroupHeartbeatRequest, GroupId, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    SyncGroupRequest,
};
use kurier_protocol::{Api, Decodable, StrBytes, wire_topic_name};
use kurier_tests::{Fixture, PATIENCE, Proxy, Treatment};

pub fn group_id(name: &str) -> GroupId {
    StrBytes::from(name.to_owned()).into()
}

/// A request's frame, with its length.
pub fn frame<A: Api>(request: &A, version: i16) -> Vec<u8> {
    let header = RequestHeader {
        version,
        correlation_id: 1,
        client_id: "other",
    };
    encode_request(header, request).unwrap().to_vec()
}

pub fn subscription(topic: &str) -> Bytes {
    let topics = [topic.to_owned()].into();
    Subscription {
        topics,
        ..Subscription::default()
    }
    .encode()
}

pub fn join_request(
    group: &str,
    assignors: &[&'static str],
    subscription: &Bytes,
) -> JoinGroupRequest {
    let protocols = assignors.iter().map(|&name| {
        JoinGroupRequestProtocol::default()
            .with_name(name.into())
            .with_metadata(subscription.clone())
    });
    JoinGroupRequest::default()
        .with_group_id(group_id(group))
        .with_session_timeout_ms(300_000)
        .with_rebalance_timeout_ms(300_000)
        .with_protocol_type("consumer".into())
        .with_protocols(protocols.collect())
}

/// As the leader's, it gives `own` to its sender and nothing to the others.
pub fn sync_request(group: &str, joined: &JoinGroupResponse, own: Bytes) -> SyncGroupRequest {
    let assignment = SyncGroupRequestAssignment::default()
        .with_member_id(joined.member_id.clone())
        .with_assignment(own);
    SyncGroupRequest::default()
        .with_group_id(group_id(group))
        .with_generation_id(joined.generation_id)
        .with_member_id(joined.member_id.clone())
        .with_assignments(vec![assignment])
}

/// The heartbeat with which a member of KIP-848 joins the group that is named as its topic.
pub fn joining_heartbeat(name: &str, member_id: &'static str) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group_id(name))
        .with_member_id(member_id.into())
        .with_rebalance_timeout_ms(300_000)
        .with_subscribed_topic_names(Some(vec![wire_topic_name(name)]))
        .with_topic_partitions(Some(Vec::new()))
}

/// Another client's connection to broker 1, which is the coordinator.
pub struct OtherClient {
    stream: TcpStream,
    group: String,
}

impl OtherClient {
    pub fn connect(test: &Fixture) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", test.mock().port(1).unwrap())).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self {
            stream,
            group: test.name.clone(),
        }
    }

    pub fn call<A: Api>(&mut self, request: &A) -> A::Response {
        let version = *A::VERSIONS.end();
        self.stream.write_all(&frame(request, version)).unwrap();
        let mut len = [0; 4];
        self.stream.read_exact(&mut len).unwrap();
        let mut response = vec![0; u32::from_be_bytes(len) as usize];
        self.stream.read_exact(&mut response).unwrap();
        decode_response::<A>(&response.into(), version).unwrap()
    }

    /// Joins as a new member. `request` is left with the member's id, for joining again.
    pub fn join(&mut self, request: &mut JoinGroupRequest) -> JoinGroupResponse {
        request.member_id = self.call(request).member_id;
        let joined = self.call(request);
        assert_eq!(joined.error_code, 0);
        joined
    }

    /// Returns the member's assignment. A leader gives every member one of no bytes.
    pub fn sync(&mut self, joined: &JoinGroupResponse) -> Bytes {
        let synced = self.call(&sync_request(&self.group, joined, Bytes::new()));
        assert_eq!(synced.error_code, 0);
        synced.assignment
    }

    /// Does at once what the end of a member's session would.
    pub fn remove(&mut self, member_id: &str) {
        let member = MemberIdentity::default().with_member_id(member_id.to_owned().into());
        let request = LeaveGroupRequest::default().with_group_id(group_id(&self.group));
        let left = self.call(&request.with_members(vec![member]));
        assert_eq!(left.members[0].error_code, 0);
    }
}

/// Calls `visit` for each request, before the proxy passes it on.
pub fn on_each_request(proxy: &Proxy, mut visit: impl FnMut(IncomingRequest) + Send + 'static) {
    let mut received = HashMap::<u64, BytesMut>::new();
    proxy.tamper(move |chunk| {
        if chunk.to_broker {
            let received = received.entry(chunk.connection).or_default();
            received.extend_from_slice(&chunk.bytes);
            while let Some(frame) = split_frame(received).unwrap() {
                visit(IncomingRequest::parse(&frame).unwrap());
            }
        }
        Treatment::Pass
    });
}

/// The requests that have passed through a proxy.
pub struct Requests(Arc<Mutex<Vec<IncomingRequest>>>);

impl Requests {
    pub fn through(proxy: &Proxy) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let list = seen.clone();
        on_each_request(proxy, move |request| list.lock().unwrap().push(request));
        Self(seen)
    }

    pub fn of_kind<A: Api + Decodable>(&self) -> Vec<A> {
        let seen = self.0.lock().unwrap();
        let of_kind = seen.iter().filter(|request| request.key == A::KEY);
        of_kind.map(|request| request.decode().unwrap()).collect()
    }
}
