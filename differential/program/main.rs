//! Uses rdkafka's producer API, and prints what it sees as `NN label<TAB>value`.
//!
//! `NN` numbers the behaviour that programs rely on. A value holds nothing that differs between two
//! runs of the same crate.

mod cluster;
mod creation;
mod mock;
mod observing;
mod queue;
mod records;
mod support;
mod transactions;

use std::thread;

const CASES: &[fn()] = &[
    records::partitioning,
    records::custom_partitioner,
    creation::lazy_create,
    creation::no_runtime,
    queue::enqueue,
    queue::queue_full,
    queue::immediate_errors,
    records::reports,
    queue::polling,
    queue::flushing,
    queue::dropping,
    queue::expiry,
    creation::defaults,
    observing::statistics,
    observing::errors,
    cluster::metadata,
    observing::texts,
    records::fields,
    transactions::commits,
    transactions::fencing,
    transactions::watermarks,
    transactions::expiry,
    cluster::logins,
    cluster::admin,
    mock::scripted,
];

fn main() {
    observing::watch_the_log();
    // A few at a time: most of them wait, and some count on not being starved.
    for cases in CASES.chunks(4) {
        thread::scope(|scope| cases.iter().for_each(|case| drop(scope.spawn(case))));
    }
}
