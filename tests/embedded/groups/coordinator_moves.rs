//! Coordinators that move, restart, or take their time to load.

use std::time::Instant;

use kurier::{ErrorCode, GroupProtocol, NoticeKind, OffsetReset};
use kurier_mock::{Fault, RequestKind};
use kurier_tests::{Backend, Fixture, Proxy, millis, offsets, take, wait_until};

use super::wire::on_each_request;
use super::{PROTOCOLS, cooperative_member, member, store_offset, stored};
use crate::backend;

/// Moves the coordinator just before the next request of this kind reaches it. Every broker goes
/// on naming the old one.
fn move_coordinator_at(kind: RequestKind, test: &Fixture, proxy: &Proxy) {
    let Backend::Embedded(cluster) = test.backend.clone() else {
        unreachable!()
    };
    let mut is_armed = true;
    on_each_request(proxy, move |request| {
        if is_armed && request.key == kind as i16 {
            is_armed = false;
            let old = cluster.model().coordinator;
            for broker in cluster.model().brokers.values_mut() {
                broker.stale_coordinator = Some(old);
            }
            cluster.move_coordinator(old % 3 + 1).unwrap();
        }
    });
}

/// Lets the member be sent to the old coordinator a few times, and checks that it does not hurry.
fn announce_move_late(test: &Fixture) {
    let mock = test.mock();
    wait_until("the coordinator has moved", || {
        mock.model().brokers[&1].stale_coordinator.is_some()
    });
    let started = Instant::now();
    let lookups = mock.requests(RequestKind::FindCoordinator) + 6;
    wait_until("the member has looked again", || {
        mock.requests(RequestKind::FindCoordinator) >= lookups
    });
    assert!(started.elapsed() >= millis(20), "there was no backoff");
    for broker in mock.model().brokers.values_mut() {
        broker.stale_coordinator = None;
    }
}

#[test]
fn a_coordinator_that_moves_during_any_request_is_found_again_and_costs_no_partition() {
    use RequestKind::*;
    let cases = [
        (
            GroupProtocol::Classic,
            &[JoinGroup, SyncGroup, Heartbeat, OffsetCommit, OffsetFetch][..],
        ),
        (
            GroupProtocol::Consumer,
            &[ConsumerGroupHeartbeat, OffsetCommit, OffsetFetch],
        ),
    ];
    for (protocol, kinds) in cases {
        let test = backend().topic(1);
        let proxy = Proxy::start();
        let consumer = cooperative_member(&test)
            .protocol(protocol)
            .resolver(proxy.resolver());
        let consumer = consumer.set("enable.auto.commit", "false").build().unwrap();
        let mut topics = vec![test.name.clone()];
        for (offset, &kind) in (0..).zip(kinds) {
            test.write_to_each(1, 1);
            let message = take(&consumer, 1).remove(0);
            assert_eq!(message.offset(), offset);
            // A heartbeat could fall between a join and its sync. A new coordinator knows nothing
            // of that generation and refuses it, so the heartbeat's turn has no rebalance.
            if kind != Heartbeat {
                topics.push(test.named_topic(&format!("{kind:?}"), 1).name.clone());
            }
            move_coordinator_at(kind, &test, &proxy);
            std::thread::scope(|scope| {
                scope.spawn(|| announce_move_late(&test));
                consumer.subscribe(&topics).unwrap();
                wait_until("the new topic has its start", || {
                    let lag = consumer.lag();
                    lag.len() == topics.len() && lag.iter().all(|each| each.position().is_some())
                });
                message.done();
                consumer.commit_blocking().unwrap();
            });
            assert!(message.is_current(), "{kind:?}");
            assert_eq!(stored(&test, 0), Some(offset + 1), "{kind:?}");
        }
        let metrics = consumer.metrics();
        assert_eq!(
            (metrics.partitions_lost(), metrics.partitions_revoked()),
            (0, 0)
        );
    }
}

#[test]
fn a_coordinator_that_is_down_then_unavailable_then_loading_is_waited_out_with_no_reset() {
    use RequestKind::*;
    for protocol in PROTOCOLS {
        let test = backend().topic(1);
        let mock = test.mock();
        test.write_to_each(1, 10);
        store_offset(&test, 5);
        let joining = match protocol {
            GroupProtocol::Classic => JoinGroup,
            _ => ConsumerGroupHeartbeat,
        };
        for kind in [FindCoordinator, joining, OffsetFetch] {
            for code in [
                ErrorCode::COORDINATOR_NOT_AVAILABLE,
                ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
            ] {
                mock.inject(Fault::error(code).request(kind).times(2));
            }
        }
        for broker in 1..=3 {
            mock.stop_broker(broker).unwrap();
        }
        let consumer = member(&test)
            .protocol(protocol)
            .offset_reset(OffsetReset::Latest);
        let consumer = consumer.build().unwrap();
        std::thread::sleep(millis(200));
        for broker in 1..=3 {
            mock.start_broker(broker).unwrap();
        }
        assert_eq!(offsets(&take(&consumer, 5)), [5, 6, 7, 8, 9]);
        assert_eq!(mock.pending_faults(), 0);
        let notices = consumer.take_notices();
        assert!(
            notices
                .iter()
                .all(|each| each.kind() != NoticeKind::NoStoredOffset)
        );
    }
}
