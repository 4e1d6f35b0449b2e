//! Brokers of other releases, and services that only speak Kafka's protocol.

use kurier::{Compression, ErrorCode};
use kurier_mock::{Fault, RequestKind};
use kurier_tests::{assert_mentions, millis};

use super::trial;
use crate::backend;

#[test]
fn the_highest_shared_version_is_used_and_none_names_both_ranges() {
    for offered in [0..=3, 9..=9, 11..=99] {
        let test = backend().topic(1);
        test.mock().offer_versions(RequestKind::Produce, offered);
        trial(&test, |b| b.compression(Compression::Lz4))
            .round_trip(0)
            .unwrap();
    }
    let test = backend().topic(1);
    test.mock().offer_versions(RequestKind::Produce, 20..=22);
    let mut run = trial(&test, |b| b);
    assert_mentions(run.round_trip(0).unwrap_err(), &["v3 to v13", "v20 to v22"]);
    assert_mentions(
        run.producer.ready().wait().unwrap_err(),
        &["v3 to v13", "v20 to v22"],
    );
}

#[test]
fn a_throttle_is_waited_out_without_a_timeout_or_a_new_connection() {
    let test = backend().topic(1);
    let mut run = trial(&test, |b| b.request_timeout(millis(1000)));
    run.round_trip(0).unwrap();
    let connections = test.mock().connections();
    test.mock().inject(Fault::throttle(millis(1500)));
    run.send(0, 10);
    run.settle().unwrap();
    assert_eq!(test.mock().connections(), connections);
    assert_eq!(run.judge(&test), [11, 0, 0]);
}

#[test]
fn a_policy_violation_is_retried_only_on_request() {
    for (retry, expected) in [("false", [0, 1, 0]), ("true", [1, 0, 0])] {
        let test = backend().topic(1);
        test.mock()
            .inject(Fault::error(ErrorCode::POLICY_VIOLATION).times(5));
        let mut run = trial(&test, |b| b.set("retry.policy.violation", retry));
        run.send(0, 1);
        assert_eq!(run.judge(&test), expected);
    }
}

#[test]
fn a_format_error_names_the_codec_and_its_setting() {
    let test = backend().topic(1);
    test.mock()
        .inject(Fault::error(ErrorCode::UNSUPPORTED_FOR_MESSAGE_FORMAT));
    let failure = trial(&test, |b| b.compression(Compression::Zstd))
        .round_trip(0)
        .unwrap_err();
    assert_mentions(failure, &["zstd", "compression.type=none"]);
}
