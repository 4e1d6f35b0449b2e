//! What is committed, when members die and commits cross rebalances.

use kurier::ErrorCode;
use kurier_mock::{Fault, RequestKind};
use kurier_tests::{PATIENCE, Proxy, await_partitions, millis, offsets, take, wait_until};

use super::wire::OtherClient;
use super::{cooperative_member, cut_off, group_members, member, stored};
use crate::backend;
use crate::scenarios::group_positions::first_of_two_owners;
use crate::scenarios::groups::hands_over_cleanly_on;

#[test]
fn a_killed_member_has_committed_only_the_records_that_it_finished() {
    let test = backend().topic(1);
    test.write_to_each(1, 500);
    let proxy = Proxy::start();
    let killed = member(&test).resolver(proxy.resolver());
    let killed = killed.commit_interval(millis(20)).build().unwrap();
    let in_hand = take(&killed, 500);
    for message in &in_hand[..10] {
        message.done();
    }
    wait_until("the finished records are committed", || {
        stored(&test, 0) >= Some(10)
    });
    std::thread::sleep(millis(200));
    cut_off(&proxy);
    OtherClient::connect(&test).remove(&group_members(&test)[0]);

    let next = member(&test).build().unwrap();
    assert_eq!(offsets(&take(&next, 490)), Vec::from_iter(10..500));
}

#[test]
fn a_handover_doubles_nothing_while_its_last_commit_is_slow() {
    for protocol in super::PROTOCOLS {
        let test = backend().topic(6);
        let slow = Fault::delay(millis(150)).request(RequestKind::OffsetCommit);
        test.mock().inject(slow.forever());
        hands_over_cleanly_on(&test, |builder| builder.protocol(protocol));
    }
}

#[test]
fn a_commit_made_before_the_stored_offset_is_known_does_not_move_the_group_back() {
    let test = backend().topic(1);
    let (first, _elsewhere) = first_of_two_owners(&test);
    assert_eq!(stored(&test, 0), Some(200));

    let slow = Fault::delay(millis(300)).request(RequestKind::OffsetFetch);
    test.mock().inject(slow.forever());
    first.subscribe([&test.name]).unwrap();
    wait_until("the partition is back", || {
        first.lag().iter().any(|each| each.topic() == test.name)
    });
    first.commit_blocking().unwrap();
    assert_eq!(stored(&test, 0), Some(200));
    assert_eq!(offsets(&take(&first, 1)), [200]);
}

#[test]
fn a_refused_commit_has_one_true_outcome_and_reading_goes_on() {
    for commits_by_itself in ["true", "false"] {
        for builder in [member, cooperative_member] {
            let test = backend().topic(1);
            test.write_to_each(1, 5);
            let consumer = builder(&test).set("enable.auto.commit", commits_by_itself);
            let consumer = consumer.commit_interval(PATIENCE).build().unwrap();
            let messages = take(&consumer, 5);
            consumer.commit_blocking().unwrap();
            for code in [
                ErrorCode::REBALANCE_IN_PROGRESS,
                ErrorCode::ILLEGAL_GENERATION,
            ] {
                test.mock()
                    .inject(Fault::error(code).request(RequestKind::OffsetCommit));
            }
            for message in messages {
                message.done();
            }
            let outcome = consumer.commit_blocking();
            let next = stored(&test, 0).unwrap();
            assert_eq!(
                outcome.is_ok(),
                next == 5,
                "{outcome:?} with offset {next} stored"
            );

            test.mock().clear_faults();
            test.write_to_each(1, 1);
            wait_until("reading goes on", || take(&consumer, 1)[0].offset() == 5);
        }
    }
}

#[test]
fn a_partition_whose_commit_is_denied_fails_the_call_and_the_others_are_stored() {
    let test = backend().topic(2);
    let denied =
        Fault::error(ErrorCode::TOPIC_AUTHORIZATION_FAILED).request(RequestKind::OffsetCommit);
    test.mock().inject(denied.partition(1).forever());
    test.write_to_each(2, 1);
    let consumer = member(&test).build().unwrap();
    await_partitions(&consumer, 2);
    for message in take(&consumer, 2) {
        message.done();
    }
    let error = consumer.commit_blocking().unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    wait_until("the other partition is stored", || {
        stored(&test, 0) == Some(1)
    });
    assert_eq!(stored(&test, 1), None);
}
