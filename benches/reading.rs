//! 100-byte records through a reader, from brokers in this process.

use divan::Bencher;
use divan::counter::ItemsCount;
use kurier::{Compression, Producer, Reader, Record};
use kurier_mock::MockCluster;

const RECORDS: usize = 500_000;

fn main() {
    divan::main();
}

fn read_to_the_end(bencher: Bencher, partitions: u32, codec: Compression) {
    let cluster = MockCluster::start(3).unwrap();
    cluster.create_topic("bench", partitions).unwrap();
    let producer = Producer::builder(cluster.bootstrap())
        .compression(codec)
        .build()
        .unwrap();
    let topic = producer.topic("bench").unwrap();
    for number in 0..RECORDS {
        let key = format!("order-{number:010}");
        topic
            .send_blocking(Record::new(&[b'x'; 100]).key(&key))
            .unwrap();
    }
    producer.flush_blocking().unwrap();
    let client = producer.client().unwrap();
    bencher.counter(ItemsCount::new(RECORDS)).bench_local(|| {
        let mut reader = Reader::builder(&client, "bench").stop_at_end(true).open();
        let mut read = 0;
        while let Some(message) = reader.recv_blocking().unwrap() {
            divan::black_box(message.value());
            read += 1;
        }
        assert_eq!(read, RECORDS);
    });
}

#[divan::bench(args = [12, 1000], sample_count = 10, sample_size = 1)]
fn plain(bencher: Bencher, partitions: u32) {
    read_to_the_end(bencher, partitions, Compression::None);
}

#[divan::bench(sample_count = 10, sample_size = 1)]
fn lz4(bencher: Bencher) {
    read_to_the_end(bencher, 12, Compression::Lz4);
}
