//! Members that are slow, frozen or waiting for a topic, and groups that must settle.

use std::collections::BTreeSet;
use std::sync::Mutex;

use kurier::{Consumer, ErrorCode, ErrorKind, NoticeKind};
use kurier_mock::{Fault, RequestKind};
use kurier_protocol::consumer_protocol::Subscription;
use kurier_protocol::messages::JoinGroupRequest;
use kurier_tests::{
    PATIENCE, Proxy, assert_mentions, await_notice, await_partitions, millis, offsets,
    owned_partitions, take, wait_until,
};

use super::wire::Requests;
use super::{PROTOCOLS, cooperative_member, cut_off, group_members, member, stored};
use crate::backend;

#[test]
fn a_record_that_takes_longer_than_the_session_causes_no_rebalance() {
    let session = millis(4000);
    let tests = PROTOCOLS.map(|protocol| {
        let test = backend().topic(1);
        test.mock().set_group_timing(millis(30), session);
        test.write_to_each(1, 1);
        let consumer = member(&test)
            .protocol(protocol)
            .set("session.timeout.ms", "4000");
        let consumer = consumer.build().unwrap();
        let message = take(&consumer, 1).remove(0);
        let identity = consumer.member().unwrap();
        (test, consumer, message, identity)
    });
    std::thread::sleep(session + millis(500));
    for (test, consumer, message, identity) in tests {
        message.done();
        consumer.commit_blocking().unwrap();
        assert_eq!(stored(&test, 0), Some(1));
        assert_eq!(consumer.member(), Some(identity));
    }
}

#[test]
fn a_record_that_takes_longer_than_the_poll_limit_loses_the_partitions_and_the_limit_is_named() {
    for protocol in PROTOCOLS {
        let test = backend().topic(1);
        test.write_to_each(1, 2);
        let consumer = member(&test)
            .protocol(protocol)
            .set("max.poll.interval.ms", "700");
        let consumer = consumer.build().unwrap();
        let slow = take(&consumer, 1).remove(0);
        assert_mentions(
            await_notice(&consumer, NoticeKind::Lost),
            &["max.poll.interval.ms", "700ms"],
        );
        wait_until("the member has left", || group_members(&test).is_empty());
        assert!(!slow.is_current());
        assert!(consumer.metrics().partitions_lost() > 0);
        assert_eq!(offsets(&take(&consumer, 1)), [0]);
    }
}

#[test]
fn a_missing_topic_is_reported_and_awaited_without_spinning_and_read_once_it_is_there() {
    for protocol in PROTOCOLS {
        let test = backend().topic(1);
        let consumer = test
            .member()
            .protocol(protocol)
            .subscribe(["later"])
            .build()
            .unwrap();
        assert_mentions(
            await_notice(&consumer, NoticeKind::TopicUnavailable),
            &["later"],
        );
        wait_until("the member has joined", || consumer.member().is_some());
        let lookups = test.mock().requests(RequestKind::Metadata);
        let joins = test.mock().requests(RequestKind::JoinGroup);
        let started = std::time::Instant::now();
        std::thread::sleep(millis(500));
        let lookups = test.mock().requests(RequestKind::Metadata) - lookups;
        assert!(
            u128::from(lookups) <= 2 + started.elapsed().as_millis() / 100,
            "{lookups}"
        );
        assert_eq!(test.mock().requests(RequestKind::JoinGroup), joins);

        test.named_topic("later", 1).write_to_each(1, 1);
        assert_eq!(take(&consumer, 1)[0].topic(), "later");
    }
}

/// Handles records until the consumer closes, and commits after each.
fn commit_each(consumer: &Consumer, handled: &Mutex<BTreeSet<(u32, i64)>>) {
    while let Some(message) = consumer.recv_blocking().unwrap() {
        let place = (message.partition(), message.offset());
        let is_new = handled.lock().unwrap().insert(place);
        assert!(is_new, "{place:?} came twice");
        message.done();
        if let Err(error) = consumer.commit_blocking() {
            assert_eq!(error.kind(), ErrorKind::Closed, "{error}");
        }
    }
}

/// Closes its consumers if the test fails, so that their threads end.
struct Closing<'a>(&'a [Consumer]);

impl Drop for Closing<'_> {
    fn drop(&mut self) {
        for consumer in self.0 {
            let _ = consumer.close_blocking(PATIENCE);
        }
    }
}

#[test]
fn commits_that_cross_cooperative_rebalances_cost_only_the_partitions_that_move() {
    const ROUNDS: u64 = 20;
    let test = backend().topic(12);
    let start = || cooperative_member(&test).build().unwrap();
    let members = [start(), start(), start()];
    let await_shares = |share| {
        wait_until("the group has settled", || {
            members
                .iter()
                .all(|each| owned_partitions(each).len() == share)
        });
    };
    let revoked = || {
        members
            .iter()
            .map(|each| each.metrics().partitions_revoked())
            .sum::<u64>()
    };
    await_shares(4);
    let revoked_before = revoked();
    let handled = Mutex::new(BTreeSet::new());
    std::thread::scope(|scope| {
        let _closing = Closing(&members);
        for consumer in &members {
            scope.spawn(|| commit_each(consumer, &handled));
        }
        for _ in 0..ROUNDS {
            // This is what a commit gets that arrives between a generation's joins and its syncs.
            for fault in [
                Fault::error(ErrorCode::REBALANCE_IN_PROGRESS),
                Fault::delay(millis(50)),
                Fault::lose_reply(),
            ] {
                test.mock().inject(fault.request(RequestKind::OffsetCommit));
            }
            let fourth = start();
            test.write_to_each(12, 2);
            await_partitions(&fourth, 3);
            await_shares(3);
            fourth.close_blocking(PATIENCE).unwrap();
            await_shares(4);
        }
        wait_until("every record is committed", || {
            (0..12).all(|partition| stored(&test, partition) == Some(2 * ROUNDS as i64))
        });
        assert_eq!(revoked() - revoked_before, 3 * ROUNDS);
        assert!(
            members
                .iter()
                .all(|each| each.metrics().partitions_lost() == 0)
        );
    });
    assert_eq!(handled.into_inner().unwrap().len() as u64, 12 * 2 * ROUNDS);
}

#[test]
fn a_member_that_was_cut_off_past_its_session_claims_none_of_its_old_partitions() {
    let test = backend().topic(4);
    let proxy = Proxy::start();
    let frozen = cooperative_member(&test).resolver(proxy.resolver());
    let frozen = frozen.set("session.timeout.ms", "1500").build().unwrap();
    await_partitions(&frozen, 4);
    cut_off(&proxy);
    let other = cooperative_member(&test).build().unwrap();
    await_partitions(&other, 4);
    await_notice(&frozen, NoticeKind::Lost);

    let requests = Requests::through(&proxy);
    await_partitions(&frozen, 2);
    let regained = owned_partitions(&frozen);
    assert!(
        owned_partitions(&other)
            .iter()
            .all(|each| !regained.contains(each))
    );
    let first_join = requests.of_kind::<JoinGroupRequest>().remove(0);
    let claims = Subscription::decode(&first_join.protocols[0].metadata).unwrap();
    assert!(
        claims.owned.is_empty() && claims.generation.is_none(),
        "{claims:?}"
    );
}
