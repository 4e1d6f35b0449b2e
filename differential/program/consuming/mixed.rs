use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use rdkafka::producer::Producer;

use super::member::{Handled, Service};
use super::support::*;

const PARTITIONS: i32 = 6;
const MEMBERS: usize = 3;

/// Members on rdkafka are replaced, oldest first, by members on the crate under test, and then those
/// by members on rdkafka. Records flow throughout, and each crate leads the other.
pub fn rolling_replacement(assignor: &str) {
    let (group, topic, servers) = (new_name(), topic(PARTITIONS, &[]), listener(0));
    let settings = [
        ("bootstrap.servers", servers.as_str()),
        ("group.id", &group),
        ("partition.assignment.strategy", assignor),
        ("auto.offset.reset", "earliest"),
        ("auto.commit.interval.ms", "200"),
        ("heartbeat.interval.ms", "100"),
    ];
    let handled = Handled::default();
    // A member is the function that gives its count, and goes when that is dropped.
    let start = |is_rdkafka: bool| -> Box<dyn Fn() -> usize> {
        if is_rdkafka {
            let service = witness::member::Service::start(&settings, &topic, handled.clone());
            Box::new(move || service.count())
        } else {
            let service = Service::start(&settings, &topic, handled.clone());
            Box::new(move || service.count())
        }
    };
    let is_over = Arc::new(AtomicBool::new(false));
    let writer = thread::spawn({
        let (topic, is_over) = (topic.clone(), is_over.clone());
        move || write_until(&topic, &is_over)
    });

    let mut members = VecDeque::from_iter((0..MEMBERS).map(|_| start(true)));
    for step in 0..2 * MEMBERS {
        members.pop_front();
        members.push_back(start(step >= MEMBERS));
        assert!(eventually(|| members[MEMBERS - 1]() >= 20));
        let counts = Vec::from_iter(members.iter().map(|count| count()));
        let all_work = || {
            members
                .iter()
                .zip(&counts)
                .all(|(count, &before)| count() > before)
        };
        assert!(
            eventually(all_work),
            "a member has no work, under {assignor}"
        );
    }
    is_over.store(true, SeqCst);
    let written = writer.join().unwrap();
    let distinct = || BTreeSet::from_iter(handled.lock().unwrap().iter().copied()).len();
    assert!(
        eventually(|| distinct() == written),
        "records were skipped, under {assignor}"
    );
    drop(members);
    let repeated = handled.lock().unwrap().len() - written;
    eprintln!(
        "{}, {assignor}: {written} records, of which {repeated} were handled again",
        env!("CARGO_PKG_NAME")
    );
    see(
        &format!("C23 {assignor}: records that were skipped"),
        written - distinct(),
    );
}

/// Returns how many records were written.
fn write_until(topic: &str, is_over: &AtomicBool) -> usize {
    let (producer, recorder) = base(&[("enable.idempotence", "true")]);
    while !is_over.load(SeqCst) {
        for partition in 0..PARTITIONS {
            assert_eq!(
                send(&producer, record(topic, "x").partition(partition)),
                None
            );
        }
        producer.poll(millis(20));
    }
    producer.flush(PATIENCE).unwrap();
    assert!(recorder.outcomes().iter().all(Option::is_none));
    recorder.count()
}
