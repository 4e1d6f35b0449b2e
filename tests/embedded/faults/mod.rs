//! Ways in which clients have failed their users, over real sockets.

mod admin;
mod compatibility;
mod diagnosis;
mod doubt;
mod outages;
mod reading;
mod sockets;
mod stopping;
mod topology;

use kurier::Builder;
use kurier_checker::Promise;
use kurier_mock::RequestKind;
use kurier_tests::{Fixture, Trial, wait_until};

/// Short waits, and a batch for each record.
fn brisk(builder: Builder) -> Builder {
    [
        ("linger.ms", "0"),
        ("batch.num.messages", "1"),
        ("retry.backoff.ms", "5"),
        ("retry.backoff.max.ms", "50"),
        ("reconnect.backoff.ms", "5"),
        ("reconnect.backoff.max.ms", "50"),
    ]
    .into_iter()
    .fold(builder, |builder, (key, value)| builder.set(key, value))
}

fn trial(test: &Fixture, settings: impl FnOnce(Builder) -> Builder) -> Trial {
    promising(Promise::OnceInOrder, test, settings)
}

fn promising(promise: Promise, test: &Fixture, settings: impl FnOnce(Builder) -> Builder) -> Trial {
    Trial::new(
        test.informed_producer(|builder| settings(brisk(builder))),
        promise,
    )
}

fn await_requests(test: &Fixture, kind: RequestKind, more: u64) {
    let wanted = test.mock().requests(kind) + more;
    wait_until("the requests have come", || {
        test.mock().requests(kind) >= wanted
    });
}

fn await_faults(test: &Fixture) {
    wait_until("the faults have struck", || {
        test.mock().pending_faults() == 0
    });
}
