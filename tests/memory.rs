//! What sending costs the allocator.

#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kurier::{Compression, Header, Producer, Record, Topic};
use kurier_mock::MockCluster;

struct Counting;

static CALLS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static ALONE: Mutex<()> = Mutex::new(());

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, Relaxed);
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn start(
    settings: impl FnOnce(kurier::Builder) -> kurier::Builder,
) -> (MockCluster, Producer, Topic) {
    let cluster = MockCluster::builder()
        .brokers(3)
        .discard_records(true)
        .start()
        .unwrap();
    cluster.create_topic("t", 12).unwrap();
    let producer = settings(Producer::builder(cluster.bootstrap()))
        .build()
        .unwrap();
    let topic = producer.topic("t").unwrap();
    topic.send_blocking(Record::new("warm-up")).unwrap();
    producer.flush_blocking().unwrap();
    (cluster, producer, topic)
}

/// The count is the whole process's, so it takes in the I/O thread and the brokers.
#[test]
fn there_is_no_allocation_for_each_record() {
    const RECORDS: usize = 200_000;
    let _alone = ALONE.lock();
    let headers = [Header::new("source", "test")];
    for (keyed, codec) in [
        (false, Compression::None),
        (true, Compression::None),
        (true, Compression::Lz4),
    ] {
        // With a long linger the number of batches does not depend on the machine's speed.
        let (_cluster, producer, topic) = start(|b| b.compression(codec).set("linger.ms", "30000"));
        let mut receipts = Vec::with_capacity(RECORDS);
        let before = CALLS.load(Relaxed);
        for n in 0..RECORDS {
            let key = n.to_be_bytes();
            let record =
                Record::from_parts(keyed.then_some(&key), Some(&[7; 100])).headers(&headers);
            receipts.push(topic.send_blocking(record).unwrap());
        }
        producer.flush_blocking().unwrap();
        assert!(
            receipts
                .iter()
                .all(|receipt| matches!(receipt.outcome(), Some(Ok(_))))
        );
        let calls = CALLS.load(Relaxed) - before;
        println!("keyed {keyed}, {codec}: {calls} allocations for {RECORDS} records");
        assert!(calls < RECORDS / 25);
    }
}

#[test]
fn a_million_held_receipts_leave_the_budget_free() {
    const RECORDS: usize = 1_000_000;
    let _alone = ALONE.lock();
    let (_cluster, producer, topic) = start(|b| b.buffer_memory(4 << 20));
    let mut receipts = Vec::with_capacity(RECORDS);
    let before = LIVE_BYTES.load(Relaxed);
    receipts.extend((0..RECORDS).map(|_| topic.send_blocking(Record::new(&[7; 100])).unwrap()));
    producer.flush_blocking().unwrap();
    assert_eq!(producer.buffered_bytes(), 0);
    let held = LIVE_BYTES.load(Relaxed).saturating_sub(before);
    assert!(
        held < 10 << 20,
        "{held} bytes are live, for 100 MB of records"
    );
    assert!(
        receipts
            .iter()
            .all(|receipt| matches!(receipt.outcome(), Some(Ok(_))))
    );
}
