//! The embedded cluster's coordinator keeps Kafka's rules. Its model runs here on a clock that the
//! tests set.

use bytes::Bytes;
use kurier::ErrorCode;
use kurier_mock::model::{Answer, Model, TopicConfig};
use kurier_protocol::Api;
use kurier_protocol::frame::decode_response;
use kurier_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kurier_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kurier_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    JoinGroupRequest, JoinGroupResponse, OffsetCommitRequest, SyncGroupRequest,
};
use kurier_protocol::wire_topic_name;

use super::wire::{frame, group_id, join_request, joining_heartbeat, sync_request};

/// The name of both the group and its topic.
const NAME: &str = "g";

struct Coordinator {
    model: Model,
    now_millis: i64,
}

impl Coordinator {
    fn new() -> Self {
        let mut model = Model::new([("a".to_owned(), 1), ("b".to_owned(), 2)]);
        model.create_topic(NAME, 2, TopicConfig::default()).unwrap();
        Self {
            model,
            now_millis: 0,
        }
    }

    fn send_at<A: Api>(&mut self, request: &A, version: i16) -> Answer {
        let frame = Bytes::from(frame(request, version)).slice(4..);
        self.model
            .handle(self.model.coordinator, &frame, self.now_millis, false)
    }

    fn send<A: Api>(&mut self, request: &A) -> Answer {
        self.send_at(request, *A::VERSIONS.end())
    }

    /// The response, unless the request is still held.
    fn response<A: Api>(&mut self, answer: &Answer) -> Option<A::Response> {
        let answer = match answer {
            Answer::Held { ticket, .. } => &self.model.resume(*ticket, self.now_millis),
            answer => answer,
        };
        let Answer::Reply { frame, .. } = answer else {
            assert!(matches!(answer, Answer::Held { .. }), "{answer:?}");
            return None;
        };
        Some(decode_response::<A>(&frame.slice(4..), *A::VERSIONS.end()).unwrap())
    }

    fn call<A: Api>(&mut self, request: &A) -> A::Response {
        let answer = self.send(request);
        self.response::<A>(&answer).expect("the request is held")
    }

    /// A join that has been given its member id.
    fn new_member(&mut self, assignors: &[&'static str]) -> JoinGroupRequest {
        let request = join_request(NAME, assignors, &Bytes::new())
            .with_session_timeout_ms(10_000)
            .with_rebalance_timeout_ms(30_000);
        let response = self.call(&request);
        assert_eq!(
            ErrorCode::new(response.error_code),
            ErrorCode::MEMBER_ID_REQUIRED
        );
        request.with_member_id(response.member_id)
    }

    /// Makes a stable group of one.
    fn first_member(
        &mut self,
        assignors: &[&'static str],
    ) -> (JoinGroupRequest, JoinGroupResponse) {
        let request = self.new_member(assignors);
        let joined = self.call(&request);
        assert_eq!(
            self.call(&sync_request(NAME, &joined, "all".into()))
                .assignment,
            "all"
        );
        (request, joined)
    }

    fn heartbeat(&mut self, joined: &JoinGroupResponse) -> ErrorCode {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id(NAME))
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id);
        ErrorCode::new(self.call(&request).error_code)
    }

    fn commit(&mut self, member_id: &str, generation: i32, metadata: &str) -> ErrorCode {
        let partition = OffsetCommitRequestPartition::default()
            .with_committed_offset(7)
            .with_committed_metadata(Some(metadata.to_owned().into()));
        let topic = OffsetCommitRequestTopic::default()
            .with_name(wire_topic_name(NAME))
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(NAME))
            .with_member_id(member_id.to_owned().into())
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic]);
        ErrorCode::new(self.call(&request).topics[0].partitions[0].error_code)
    }
}

#[test]
fn joins_are_held_until_all_are_in_and_the_members_vote_for_the_assignor() {
    let mut coordinator = Coordinator::new();
    let (first, joined) = coordinator.first_member(&["a", "b", "c"]);
    assert_eq!(joined.protocol_name.as_deref(), Some("a"));
    let others = [&["c", "b", "a"][..], &["b", "a"]].map(|assignors| {
        let request = coordinator.new_member(assignors);
        coordinator.send(&request)
    });
    assert!(
        coordinator
            .response::<JoinGroupRequest>(&others[0])
            .is_none()
    );
    assert_eq!(
        coordinator.heartbeat(&joined),
        ErrorCode::REBALANCE_IN_PROGRESS
    );

    let leader = coordinator.call(&first);
    assert_eq!(
        (leader.protocol_name.as_deref(), leader.members.len()),
        (Some("b"), 3)
    );
    let follower = coordinator
        .response::<JoinGroupRequest>(&others[0])
        .unwrap();
    assert!(follower.members.is_empty() && follower.leader == leader.member_id);
    let sync = coordinator.send(&sync_request(NAME, &follower, "ignored".into()));
    assert!(coordinator.response::<SyncGroupRequest>(&sync).is_none());
    coordinator.call(&sync_request(NAME, &leader, "all".into()));
    assert!(
        coordinator
            .response::<SyncGroupRequest>(&sync)
            .unwrap()
            .assignment
            .is_empty()
    );
    assert_eq!(
        coordinator.heartbeat(&joined),
        ErrorCode::ILLEGAL_GENERATION
    );
}

#[test]
fn a_member_is_removed_when_its_session_or_the_rebalance_timeout_ends() {
    for (is_alive, removed_at) in [(false, 10_000), (true, 30_000)] {
        let mut coordinator = Coordinator::new();
        let (_, stuck) = coordinator.first_member(&["a"]);
        let request = coordinator.new_member(&["a"]);
        let held = coordinator.send(&request);
        while coordinator.now_millis < removed_at {
            assert!(coordinator.response::<JoinGroupRequest>(&held).is_none());
            if is_alive {
                coordinator.heartbeat(&stuck);
            }
            coordinator.now_millis += 1000;
        }
        let joined = coordinator.response::<JoinGroupRequest>(&held).unwrap();
        assert_eq!(
            (&joined.leader, joined.members.len()),
            (&request.member_id, 1)
        );
        assert_eq!(coordinator.heartbeat(&stuck), ErrorCode::UNKNOWN_MEMBER_ID);
    }
}

#[test]
fn a_commit_needs_the_present_generation_and_metadata_that_fits() {
    let mut coordinator = Coordinator::new();
    assert_eq!(
        coordinator.commit("made up", 1, ""),
        ErrorCode::GROUP_ID_NOT_FOUND
    );
    let longest = "é".repeat(4096);
    assert_eq!(coordinator.commit("", -1, &longest), ErrorCode::NONE);
    assert_eq!(
        coordinator.commit("", -1, &"x".repeat(4097)),
        ErrorCode::OFFSET_METADATA_TOO_LARGE
    );
    assert_eq!(coordinator.model.group_offsets(NAME)[0].metadata, longest);

    let (first, joined) = coordinator.first_member(&["a"]);
    let id = joined.member_id.as_str();
    assert_eq!(coordinator.commit("", -1, ""), ErrorCode::UNKNOWN_MEMBER_ID);
    let second = coordinator.new_member(&["a"]);
    coordinator.send(&second);
    assert_eq!(coordinator.commit(id, 1, ""), ErrorCode::NONE);
    coordinator.call(&first);
    assert_eq!(coordinator.commit(id, 1, ""), ErrorCode::ILLEGAL_GENERATION);
    assert_eq!(
        coordinator.commit(id, 2, ""),
        ErrorCode::REBALANCE_IN_PROGRESS
    );
}

#[test]
fn a_new_coordinator_knows_only_the_last_rebalance_that_ended() {
    let mut coordinator = Coordinator::new();
    let (_, joined) = coordinator.first_member(&["a"]);
    let request = coordinator.new_member(&["a"]);
    let held = coordinator.send(&request);
    coordinator.model.coordinator = 2;
    let refused = coordinator.response::<JoinGroupRequest>(&held).unwrap();
    assert_eq!(
        ErrorCode::new(refused.error_code),
        ErrorCode::NOT_COORDINATOR
    );
    assert_eq!(coordinator.heartbeat(&joined), ErrorCode::NONE);
    assert_eq!(
        coordinator.model.group_members(NAME),
        [joined.member_id.as_str()]
    );
}

/// What a member that has acted on this response says next.
fn acknowledgement(response: &ConsumerGroupHeartbeatResponse) -> ConsumerGroupHeartbeatRequest {
    let assigned = response
        .assignment
        .iter()
        .flat_map(|each| &each.topic_partitions);
    let owned = assigned.map(|topic| {
        TopicPartitions::default()
            .with_topic_id(topic.topic_id)
            .with_partitions(topic.partitions.clone())
    });
    joining_heartbeat(NAME, "")
        .with_member_id(response.member_id.clone().unwrap())
        .with_member_epoch(response.member_epoch)
        .with_topic_partitions(Some(owned.collect()))
}

fn partition_count(response: &ConsumerGroupHeartbeatResponse) -> usize {
    let topics = &response.assignment.as_ref().unwrap().topic_partitions;
    topics.iter().map(|topic| topic.partitions.len()).sum()
}

#[test]
fn a_partition_moves_and_its_owners_epoch_rises_only_after_the_revocation_is_acknowledged() {
    let mut coordinator = Coordinator::new();
    let alone = coordinator.call(&joining_heartbeat(NAME, "first"));
    let second = coordinator.call(&joining_heartbeat(NAME, "second"));
    let revoking = coordinator.call(&acknowledgement(&alone));
    assert_eq!([&alone, &second, &revoking].map(partition_count), [2, 0, 1]);
    assert_eq!(revoking.member_epoch, alone.member_epoch);
    assert_eq!(
        partition_count(&coordinator.call(&acknowledgement(&second))),
        0
    );

    let settled = coordinator.call(&acknowledgement(&revoking));
    assert_eq!(settled.member_epoch, second.member_epoch);
    assert_eq!(
        partition_count(&coordinator.call(&acknowledgement(&second))),
        1
    );
    assert_eq!(
        coordinator.commit("first", alone.member_epoch, ""),
        ErrorCode::STALE_MEMBER_EPOCH
    );
    // The previous epoch passes only from a member that owns nothing amiss.
    assert_eq!(coordinator.call(&acknowledgement(&revoking)).error_code, 0);
    let fenced = coordinator.call(&acknowledgement(&alone));
    assert_eq!(
        ErrorCode::new(fenced.error_code),
        ErrorCode::FENCED_MEMBER_EPOCH
    );

    coordinator.now_millis = 45_000;
    let expired = coordinator.call(&acknowledgement(&settled));
    assert_eq!(
        ErrorCode::new(expired.error_code),
        ErrorCode::UNKNOWN_MEMBER_ID
    );
}

#[test]
fn the_broker_matches_a_pattern_against_whole_names() {
    let mut coordinator = Coordinator::new();
    coordinator
        .model
        .create_topic("g2", 5, TopicConfig::default())
        .unwrap();
    let mut subscribe = |pattern: &'static str| {
        let request = joining_heartbeat(NAME, "only").with_subscribed_topic_names(None);
        coordinator.call(&request.with_subscribed_topic_regex(Some(pattern.into())))
    };
    assert_eq!(partition_count(&subscribe("g")), 2);
    assert_eq!(partition_count(&subscribe("g.?")), 7);
    assert_eq!(subscribe("g[").error_code, 128);
}

#[test]
fn at_version_0_the_broker_makes_the_member_id() {
    let mut coordinator = Coordinator::new();
    let request = joining_heartbeat(NAME, "");
    assert_eq!(
        ErrorCode::new(coordinator.call(&request).error_code),
        ErrorCode::INVALID_REQUEST
    );
    // The two versions' responses are laid out alike.
    let answer = coordinator.send_at(&request, 0);
    let joined = coordinator
        .response::<ConsumerGroupHeartbeatRequest>(&answer)
        .unwrap();
    assert_eq!(
        coordinator.model.group_members(NAME),
        [joined.member_id.as_deref().unwrap()]
    );
}
