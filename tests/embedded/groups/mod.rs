//! Ways in which group consumers have failed their users, and the embedded cluster's coordinator.

mod broker_side;
mod closing;
mod commits;
mod coordinator_moves;
mod coordinator_rules;
mod fetching;
mod fixed_ids;
mod other_clients;
mod rebalances;
mod resets;
mod wire;

use kurier::{Assignor, Consumer, ConsumerBuilder, GroupProtocol};
use kurier_tests::{Fixture, PATIENCE, Proxy, Treatment, take, wait_until};

/// A member that soon tries again after a failure.
fn member(test: &Fixture) -> ConsumerBuilder {
    test.member()
        .set("heartbeat.interval.ms", "30")
        .set("retry.backoff.ms", "20")
        .set("retry.backoff.max.ms", "100")
        .set("reconnect.backoff.ms", "20")
        .set("reconnect.backoff.max.ms", "100")
        .set("fetch.max.wait.ms", "100")
}

fn cooperative_member(test: &Fixture) -> ConsumerBuilder {
    member(test).assignors([Assignor::CooperativeSticky])
}

const PROTOCOLS: [GroupProtocol; 2] = [GroupProtocol::Classic, GroupProtocol::Consumer];

/// What the test's group has stored for a partition of the test's topic.
fn stored(test: &Fixture, partition: u32) -> Option<i64> {
    test.mock().group_offset(&test.name, &test.name, partition)
}

/// Has a member handle the first `count` records of a topic of one partition, and close.
fn store_offset(test: &Fixture, count: usize) {
    let consumer = member(test).build().unwrap();
    for message in take(&consumer, count) {
        message.done();
    }
    consumer.close_blocking(PATIENCE).unwrap();
    assert_eq!(stored(test, 0), Some(count as i64));
}

fn group_members(test: &Fixture) -> Vec<String> {
    test.mock().model().group_members(&test.name)
}

/// To the brokers, a client behind this proxy is now as good as dead.
fn cut_off(proxy: &Proxy) {
    proxy.tamper(|_| Treatment::CutAfter(0));
    proxy.cut_all();
}

/// Waits until the member has fetched, from each of its partitions, all that there is.
fn await_end(consumer: &Consumer, end: i64) {
    wait_until("the end of the log is known", || {
        let lag = consumer.lag();
        !lag.is_empty()
            && lag
                .iter()
                .all(|each| each.position().is_some() && each.end() == Some(end))
    });
}
