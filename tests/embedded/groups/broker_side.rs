//! Groups whose broker assigns the partitions (KIP-848).

use std::task::{Context, Waker};
use std::time::Instant;

use kurier::{Consumer, ErrorCode, GroupProtocol, Message, OffsetReset};
use kurier_mock::{Fault, RequestKind};
use kurier_protocol::messages::ConsumerGroupHeartbeatRequest;
use kurier_tests::{
    Fixture, PATIENCE, assert_mentions, await_partitions, millis, offsets, owned_partitions, take,
    wait_until,
};

use super::wire::{OtherClient, joining_heartbeat};
use super::{member, store_offset, stored};
use crate::backend;

#[test]
fn a_stale_epoch_is_not_taken_for_there_being_no_stored_offset() {
    let test = backend().topic(1);
    test.write_to_each(1, 10);
    store_offset(&test, 5);
    let stale = Fault::error(ErrorCode::STALE_MEMBER_EPOCH).request(RequestKind::OffsetFetch);
    test.mock().inject(stale.times(5));
    let started = Instant::now();
    let consumer = member(&test).protocol(GroupProtocol::Consumer);
    let consumer = consumer.offset_reset(OffsetReset::Latest).build().unwrap();
    assert_eq!(offsets(&take(&consumer, 5)), [5, 6, 7, 8, 9]);
    assert_eq!(test.mock().pending_faults(), 0);
    assert!(started.elapsed() >= millis(200), "there was no backoff");
}

/// A member that takes what it is offered, and has nothing to give up.
struct Rival {
    client: OtherClient,
    heartbeat: ConsumerGroupHeartbeatRequest,
}

impl Rival {
    fn join(test: &Fixture) -> Self {
        let mut rival = Self {
            client: OtherClient::connect(test),
            heartbeat: joining_heartbeat(&test.name, "rival"),
        };
        rival.partitions();
        rival
    }

    fn partitions(&mut self) -> Vec<i32> {
        let response = self.client.call(&self.heartbeat);
        assert_eq!(response.error_code, 0);
        self.heartbeat.member_epoch = response.member_epoch;
        let topics = response
            .assignment
            .into_iter()
            .flat_map(|each| each.topic_partitions);
        topics.flat_map(|topic| topic.partitions).collect()
    }

    fn leave(mut self) {
        self.heartbeat.member_epoch = -1;
        self.partitions();
    }
}

#[test]
fn a_partition_that_goes_and_comes_during_its_revoke_is_let_go_only_when_its_stream_is() {
    for ends_with_rival in [true, false] {
        let test = backend().topic(2);
        let await_heartbeats = || {
            let count = || test.mock().requests(RequestKind::ConsumerGroupHeartbeat);
            let wanted = count() + 2;
            wait_until("the member has heard", || count() >= wanted);
        };
        let consumer = member(&test)
            .protocol(GroupProtocol::Consumer)
            .partition_streams(true);
        let consumer = consumer.revoke_timeout(PATIENCE).build().unwrap();
        let next_stream = || consumer.next_partition_blocking().unwrap().unwrap();
        let mut streams = [next_stream(), next_stream()];
        streams.sort_by_key(|stream| stream.partition());
        let [mut moving, kept] = streams;

        let mut rival = Rival::join(&test);
        assert!(moving.recv_blocking().unwrap().is_none());
        for _ in 0..2 {
            rival.leave();
            await_heartbeats();
            let offered = consumer.poll_next_partition(&mut Context::from_waker(Waker::noop()));
            assert!(offered.is_pending(), "a partition has two streams");
            rival = Rival::join(&test);
            await_heartbeats();
            assert!(rival.partitions().is_empty() && moving.is_owned());
        }
        if ends_with_rival {
            drop(moving);
            wait_until("the rival has the partition", || rival.partitions() == [0]);
            assert_eq!(owned_partitions(&consumer), [1]);
        } else {
            rival.leave();
            drop(moving);
            assert_eq!(next_stream().partition(), 0);
        }
        assert!(kept.is_owned());
    }
}

fn member_with_a_message(test: &Fixture) -> (Consumer, Message) {
    test.write_to_each(1, 1);
    let consumer = member(test)
        .protocol(GroupProtocol::Consumer)
        .build()
        .unwrap();
    let message = take(&consumer, 1).remove(0);
    (consumer, message)
}

#[test]
fn a_commit_under_a_stale_member_epoch_is_sent_again() {
    let test = backend().topic(1);
    let (consumer, message) = member_with_a_message(&test);
    let stale = Fault::error(ErrorCode::STALE_MEMBER_EPOCH).request(RequestKind::OffsetCommit);
    test.mock().inject(stale.times(3));
    message.done();
    consumer.commit_blocking().unwrap();
    assert_eq!(stored(&test, 0), Some(1));
    assert_eq!(test.mock().pending_faults(), 0);
    assert_eq!(consumer.metrics().partitions_lost(), 0);
}

#[test]
fn a_fenced_member_loses_its_partitions_and_joins_again() {
    let test = backend().topic(1);
    let (consumer, message) = member_with_a_message(&test);
    let fenced = Fault::error(ErrorCode::FENCED_MEMBER_EPOCH);
    test.mock()
        .inject(fenced.request(RequestKind::ConsumerGroupHeartbeat));
    assert_eq!(offsets(&take(&consumer, 1)), [0]);
    assert!(!message.is_current());
}

#[test]
fn a_cluster_with_only_the_preview_of_the_protocol_is_refused_with_advice() {
    let test = backend().topic(1);
    test.mock()
        .offer_versions(RequestKind::ConsumerGroupHeartbeat, 0..=0);
    let consumer = member(&test)
        .protocol(GroupProtocol::Consumer)
        .build()
        .unwrap();
    assert_mentions(
        consumer.recv_blocking().unwrap_err(),
        &["Kafka 4.0", "classic"],
    );
    await_partitions(&member(&test).build().unwrap(), 1);
}
