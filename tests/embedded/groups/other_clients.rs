//! Groups that kurier shares with another client, played by hand, and brokers of other releases.

use bytes::Bytes;
use kurier::ErrorCode;
use kurier_mock::RequestKind;
use kurier_protocol::consumer_protocol::{PartitionsByTopic, decode_assignment, encode_assignment};
use kurier_tests::{Fixture, assert_mentions, await_partitions, owned_partitions, wait_until};

use super::wire::{OtherClient, join_request, subscription};
use super::{group_members, member};
use crate::backend;
use crate::scenarios::groups::hands_over_cleanly_on;

/// What kurier, as the leader, assigns to a member that joins with these bytes. The leader is
/// static, so its share comes first.
fn assignment_from_kurier(test: &Fixture, partitions: usize, subscription: &Bytes) -> Bytes {
    let leader = member(test).instance_id("leader").build().unwrap();
    await_partitions(&leader, partitions);
    let mut follower = OtherClient::connect(test);
    let joined = follower.join(&mut join_request(&test.name, &["range"], subscription));
    assert_ne!(joined.leader, joined.member_id);
    follower.sync(&joined)
}

#[test]
fn a_leader_reads_a_subscription_of_a_later_version_and_passes_over_its_new_fields() {
    let test = backend().topic(2);
    let later = [&[0, 9], &subscription(&test.name)[2..], b"fields to come"].concat();
    let assignment = assignment_from_kurier(&test, 2, &later.into());
    let expected = PartitionsByTopic::from([(test.name.clone(), [1].into())]);
    assert_eq!(decode_assignment(&assignment).unwrap(), expected);
}

#[test]
fn a_leader_gives_a_well_formed_assignment_to_a_member_that_gets_no_partition() {
    let test = backend().topic(1);
    let assignment = assignment_from_kurier(&test, 1, &subscription(&test.name));
    assert!(!assignment.is_empty());
    assert_eq!(assignment, encode_assignment(&PartitionsByTopic::new()));
}

#[test]
fn a_member_that_is_assigned_no_bytes_owns_nothing_and_stays() {
    let test = backend().topic(1);
    let mut leader = OtherClient::connect(&test);
    let mut request = join_request(&test.name, &["range"], &subscription(&test.name));
    leader.join(&mut request);
    let consumer = member(&test).build().unwrap();
    wait_until("the join is held", || group_members(&test).len() == 2);
    let joined = leader.call(&request);
    leader.sync(&joined);

    wait_until("the member has synced", || consumer.member().is_some());
    let heartbeats = test.mock().requests(RequestKind::Heartbeat) + 3;
    wait_until("the member goes on", || {
        test.mock().requests(RequestKind::Heartbeat) >= heartbeats
    });
    assert_eq!(
        consumer.member().unwrap().generation(),
        joined.generation_id
    );
    assert!(owned_partitions(&consumer).is_empty());
    leader.remove(&joined.member_id);
    await_partitions(&consumer, 1);
}

#[test]
fn with_no_assignor_in_common_the_error_names_ours_and_the_setting() {
    let test = backend().topic(1);
    let mut request = join_request(&test.name, &["custom"], &subscription(&test.name));
    OtherClient::connect(&test).join(&mut request);
    let error = member(&test).build().unwrap().recv_blocking().unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
    assert_mentions(
        error,
        &[
            "range",
            "cooperative-sticky",
            "partition.assignment.strategy",
        ],
    );
}

#[test]
fn members_hand_over_cleanly_with_the_requests_of_kafka_2_1() {
    use RequestKind::*;
    let test = backend().topic(6);
    for (kind, versions) in [
        (JoinGroup, 2..=3),
        (SyncGroup, 1..=2),
        (Heartbeat, 1..=2),
        (LeaveGroup, 1..=2),
        (OffsetCommit, 2..=6),
        (OffsetFetch, 2..=5),
        (Fetch, 4..=10),
    ] {
        test.mock().offer_versions(kind, versions);
    }
    hands_over_cleanly_on(&test, |builder| builder);
}
