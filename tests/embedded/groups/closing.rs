//! A close ends by its deadline, wherever the member is.

use std::time::Instant;

use kurier::{CommitReport, Consumer, Error};
use kurier_mock::RequestKind;
use kurier_tests::{PATIENCE, assert_mentions, await_partitions, millis, take, wait_until};

use super::wire::{OtherClient, join_request, subscription};
use super::{PROTOCOLS, group_members, member, stored};
use crate::backend;

/// Closing must not take anything like the whole of a long timeout.
#[track_caller]
fn close_early(consumer: &Consumer) -> Result<CommitReport, Error> {
    let started = Instant::now();
    let outcome = consumer.close_blocking(PATIENCE);
    assert!(started.elapsed() < PATIENCE / 3);
    outcome
}

#[test]
fn a_member_that_was_never_asked_for_a_record_closes_and_leaves() {
    for protocol in PROTOCOLS {
        let test = backend().topic(1);
        test.write_to_each(1, 1);
        let start = |group| {
            member(&test)
                .protocol(protocol)
                .group(group)
                .build()
                .unwrap()
        };
        // A member id whose answer was never read would hold up the next join for a session.
        close_early(&start("other")).unwrap();
        let assigned = start(&test.name);
        await_partitions(&assigned, 1);
        close_early(&assigned).unwrap();
        assert!(group_members(&test).is_empty());
    }
}

#[test]
fn a_member_whose_join_or_sync_is_held_closes_and_leaves() {
    for holds_sync in [false, true] {
        let test = backend().topic(1);
        let mut leader = OtherClient::connect(&test);
        let mut request = join_request(&test.name, &["range"], &subscription(&test.name));
        let joined = leader.join(&mut request);
        leader.sync(&joined);
        let consumer = member(&test).build().unwrap();
        wait_until("the join is held", || group_members(&test).len() == 2);
        if holds_sync {
            leader.call(&request);
            wait_until("the sync is held", || {
                test.mock().requests(RequestKind::SyncGroup) == 2
            });
        }
        close_early(&consumer).unwrap();
        assert_eq!(group_members(&test), [joined.member_id.as_str()]);
    }
}

#[test]
fn a_close_with_no_broker_in_reach_ends_by_its_deadline_and_says_that_the_commit_is_missing() {
    for protocol in PROTOCOLS {
        for is_frozen in [false, true] {
            let test = backend().topic(1);
            test.write_to_each(1, 1);
            let consumer = member(&test).protocol(protocol).build().unwrap();
            let message = take(&consumer, 1).remove(0);
            consumer.commit_blocking().unwrap();
            for broker in 1..=3 {
                if is_frozen {
                    test.mock().pause_broker(broker).unwrap();
                } else {
                    test.mock().stop_broker(broker).unwrap();
                }
            }
            message.done();
            let started = Instant::now();
            let error = consumer.close_blocking(millis(200)).unwrap_err();
            // Any other timeout that could end it is 10 s or more.
            assert!(started.elapsed() < millis(9000));
            assert_mentions(error, &["without its last commit"]);
            assert_eq!(stored(&test, 0), Some(0));
        }
    }
}

#[test]
fn a_process_that_ends_without_closing_still_commits_what_is_done_and_leaves() {
    for ending in ["return", "exit"] {
        let test = backend().topic(1);
        test.write_to_each(1, 5);
        let mut program = std::process::Command::new(env!("CARGO_BIN_EXE_consumer_ending"));
        program.args([&test.backend.bootstrap(), &test.name, ending]);
        assert!(program.status().unwrap().success());
        let model = test.mock().model();
        assert_eq!(model.group_offset(&test.name, &test.name, 0), Some(3));
        assert_eq!(model.group_members(&test.name), [""; 0]);
    }
}
