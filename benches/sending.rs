//! 100-byte records through the producer, to brokers in this process that discard them.

use std::time::Duration;

use divan::Bencher;
use divan::counter::ItemsCount;
use kurier::{Builder, KeylessStrategy, Producer, Record, Topic};
use kurier_mock::MockCluster;

const PARTITIONS: u32 = 48;
const VALUE: [u8; 100] = [b'x'; 100];

fn main() {
    divan::main();
}

struct Setup {
    producer: Producer,
    topic: Topic,
    cluster: MockCluster,
}

impl Setup {
    fn new(configure: impl FnOnce(Builder) -> Builder) -> Self {
        let cluster = MockCluster::builder()
            .brokers(3)
            .discard_records(true)
            .start()
            .unwrap();
        cluster.create_topic("bench", PARTITIONS).unwrap();
        let producer = configure(Producer::builder(cluster.bootstrap()))
            .build()
            .unwrap();
        let topic = producer.topic("bench").unwrap();
        topic.send_blocking(Record::new(&VALUE)).unwrap();
        producer.flush_blocking().unwrap();
        Self {
            producer,
            topic,
            cluster,
        }
    }
}

/// The caller's share of a send. Batches leave between samples, untimed. `tracked` is keyed, with
/// the hot-key sketch on.
mod append {
    use super::*;

    const RECORDS: usize = 20_000;

    fn measure(bencher: Bencher, kind: &str, send: impl Fn(&Topic, &[Record<'_>])) {
        let (keyed, tracked) = (kind != "keyless", kind == "tracked");
        let setup = Setup::new(|b| b.linger(Duration::from_secs(1)).track_hot_keys(tracked));
        let keys: Vec<_> = (0..RECORDS).map(|n| format!("order-{n:010}")).collect();
        let record = |key| {
            if keyed {
                Record::new(&VALUE).key(key)
            } else {
                Record::new(&VALUE)
            }
        };
        let records: Vec<_> = keys.iter().map(record).collect();
        bencher
            .counter(ItemsCount::new(RECORDS))
            .with_inputs(|| setup.producer.flush_blocking().unwrap())
            .bench_local_values(|()| send(&setup.topic, &records));
    }

    #[divan::bench(args = ["keyless", "keyed", "tracked"], sample_size = 1)]
    fn try_send(bencher: Bencher, kind: &str) {
        measure(bencher, kind, |topic, records| {
            records
                .iter()
                .for_each(|&record| drop(topic.try_send(record).unwrap()));
        });
    }

    #[divan::bench(args = ["keyless", "keyed"], sample_size = 1)]
    fn send_all(bencher: Bencher, kind: &str) {
        measure(bencher, kind, |topic, records| {
            records
                .chunks(256)
                .for_each(|chunk| drop(topic.send_all_blocking(chunk).unwrap()));
        });
    }
}

/// A burst of 100 keyless records, until all are acknowledged: 48 batches, or one.
#[divan::bench(
    args = [KeylessStrategy::RoundRobin, KeylessStrategy::UniformSticky, KeylessStrategy::AdaptiveSticky],
    sample_count = 2000,
)]
fn round_robin_against_sticky(bencher: Bencher, strategy: KeylessStrategy) {
    let Setup {
        producer, topic, ..
    } = &Setup::new(|builder| builder.keyless(strategy));
    bencher.counter(ItemsCount::new(100_u32)).bench_local(|| {
        (0..100).for_each(|_| drop(topic.try_send(Record::new(&VALUE)).unwrap()));
        producer.flush_blocking().unwrap();
    });
}

/// Keyed records from the send to the acknowledgement, by `(topics, partitions of each, records)`.
#[divan::bench(
    args = [
        (1, 10, 100_000), (1, 10, 1_000_000), (1, 10, 10_000_000),
        (1, 100, 1_000_000), (1, 1000, 1_000_000), (1, 10_000, 1_000_000),
        (10, 10, 1_000_000), (100, 10, 1_000_000), (1000, 10, 1_000_000),
    ],
    sample_count = 5,
    sample_size = 1,
)]
fn scale(bencher: Bencher, (topics, partitions, records): (usize, u32, usize)) {
    let Setup {
        producer, cluster, ..
    } = &Setup::new(|builder| builder);
    let open = |number| {
        let name = format!("topic-{number}");
        cluster.create_topic(&name, partitions).unwrap();
        producer.topic(&name).unwrap()
    };
    let topics: Vec<_> = (0..topics).map(open).collect();
    let send = || {
        for (key, topic) in (0..records).zip(topics.iter().cycle()) {
            topic
                .send_blocking(Record::new(&VALUE).key(&key.to_be_bytes()))
                .unwrap();
        }
        producer.flush_blocking().unwrap();
    };
    send();
    bencher.counter(ItemsCount::new(records)).bench_local(send);
}
