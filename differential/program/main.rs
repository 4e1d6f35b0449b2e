//! Uses rdkafka's API, and prints what it sees as `NN label<TAB>value`.
//!
//! `NN` numbers the behaviour that programs rely on, and a consumer's starts with `C`. A value holds
//! nothing that differs between two runs of the same crate.

mod cluster;
mod consuming;
mod creation;
mod mock;
mod observing;
mod queue;
mod records;
mod support;
mod transactions;

use std::sync::Mutex;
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
    // Most cases wait, and some of the producer's count on not being starved.
    run(CASES, 4);
    run(consuming::CASES, 10);
}

fn run(cases: &[fn()], threads: usize) {
    let remaining = Mutex::new(cases.iter());
    let next = || remaining.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(next).for_each(|case| case()));
        }
    });
}
