//! What a client costs its process: memory, CPU, threads and sockets.

#![cfg(target_os = "linux")]

use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use cpu_time::ProcessTime;
use kurier::{Compression, Consumer, NewTopic, Producer, Record};
use kurier_mock::{Fault, MockCluster, RequestKind};
use kurier_tests::{millis, wait_until};

/// These figures are the whole process's, so each test runs again in one of its own. `brokers`
/// runs outside it, and `test` is given their address.
fn alone(brokers: impl FnOnce() -> MockCluster, test: impl FnOnce(&str)) {
    const BOOTSTRAP: &str = "KURIER_BOOTSTRAP";
    if let Ok(bootstrap) = env::var(BOOTSTRAP) {
        return test(&bootstrap);
    }
    let (mut again, brokers) = (Command::new(env::current_exe().unwrap()), brokers());
    again.args(["--exact", "--nocapture", thread::current().name().unwrap()]);
    let output = again.env(BOOTSTRAP, brokers.bootstrap()).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    print!("{err}");
    assert!(out.contains("1 passed"), "{out}");
}

fn status_kib(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

fn threads_and_sockets() -> [usize; 2] {
    ["task", "fd"].map(|of| fs::read_dir(format!("/proc/self/{of}")).unwrap().count())
}

/// With its `signal` feature, Tokio's first runtime opens a socket pair that the process keeps.
fn start_tokio_once() {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    drop(runtime.enable_all().build().unwrap());
}

fn cluster(partitions: u32) -> MockCluster {
    let cluster = MockCluster::builder()
        .brokers(3)
        .discard_records(true)
        .start()
        .unwrap();
    cluster.create_topic("t", partitions).unwrap();
    cluster
}

/// Callers push at stalled brokers through several delivery timeouts. With late metadata, all that
/// has waited for it is placed at once.
fn memory_is_bounded(partitions: u32, metadata_delay: u64, codec: Compression) {
    let stalled = || {
        let cluster = cluster(partitions);
        cluster.inject(
            Fault::delay(millis(metadata_delay))
                .request(RequestKind::Metadata)
                .times(2),
        );
        cluster.inject(Fault::delay(millis(600_000)).forever());
        cluster
    };
    alone(stalled, |bootstrap| {
        let (before, code_before) = (status_kib("VmRSS:"), status_kib("RssFile:"));
        let builder = Producer::builder(bootstrap)
            .compression(codec)
            .max_block(millis(100));
        let topic = builder
            .delivery_timeout(millis(2500))
            .build()
            .unwrap()
            .topic("t")
            .unwrap();
        let push = || {
            let (started, mut value) = (Instant::now(), [0; 400]);
            while started.elapsed() < Duration::from_secs(7) {
                fastrand::fill(&mut value[..200]);
                let key = fastrand::u32(..).to_be_bytes();
                let _ = topic.send_blocking(Record::new(&value).key(&key));
            }
        };
        thread::scope(|scope| (0..2).for_each(|_| drop(scope.spawn(push))));
        let grown = status_kib("VmHWM:") - before;
        // An unoptimised build pages in several times the code that a release does.
        let code = status_kib("RssFile:") - code_before;
        eprintln!(
            "{partitions} partitions, {codec}: resident memory grew by {grown} KiB, {code} of it code"
        );
        assert!((16 << 10..(32 + 4) << 10).contains(&(grown - code)));
    });
}

#[test]
fn memory_is_bounded_at_12_partitions() {
    memory_is_bounded(12, 0, Compression::None);
}

#[test]
fn memory_is_bounded_at_10_000_partitions() {
    memory_is_bounded(10_000, 0, Compression::None);
}

#[test]
fn memory_is_bounded_at_10_000_partitions_with_late_metadata_and_compression() {
    memory_is_bounded(10_000, 400, Compression::Lz4);
}

#[test]
fn an_idle_producer_and_one_in_an_outage_use_under_a_hundredth_of_a_core() {
    alone(
        || cluster(1),
        |_| {
            // These brokers have to be stopped from here. They do nothing while it measures.
            let cluster = cluster(32);
            let producer = Producer::builder(cluster.bootstrap()).build().unwrap();
            let topic = producer.topic("t").unwrap();
            let send = || (0..32).for_each(|p| drop(topic.try_send(Record::new("x").partition(p))));
            let measure = |what| {
                thread::sleep(millis(2000));
                let (cpu, started) = (ProcessTime::now(), Instant::now());
                thread::sleep(millis(3000));
                let share = cpu.elapsed().div_duration_f64(started.elapsed());
                eprintln!("{what}: {:.3}% of a core", 100.0 * share);
                assert!(share < 0.01);
            };
            send();
            producer.flush_blocking().unwrap();
            measure("idle");
            (1..=3).for_each(|broker| cluster.stop_broker(broker).unwrap());
            send();
            measure("in an outage");
        },
    );
}

#[test]
fn a_thousand_producers_leave_no_thread_or_socket() {
    alone(
        || cluster(3),
        |bootstrap| {
            start_tokio_once();
            let before = threads_and_sockets();
            for n in 0..1000 {
                let builder = Producer::builder(bootstrap).linger(millis(0));
                let producer = builder.on_failure(|_| {}).build().unwrap();
                let receipt = producer
                    .topic("t")
                    .unwrap()
                    .try_send(Record::new("x"))
                    .unwrap();
                match n % 4 {
                    0 => drop(producer.close_blocking(Duration::ZERO)),
                    1 => producer.ready().wait().unwrap(),
                    2 => drop(receipt.wait().unwrap()),
                    _ => {}
                }
            }
            wait_until("every thread and socket is gone", || {
                threads_and_sockets() == before
            });
        },
    );
}

#[test]
fn consumers_that_are_dropped_as_their_topic_is_deleted_block_nothing_and_leave_nothing() {
    alone(
        || cluster(1),
        |bootstrap| {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .unwrap();
            let before = threads_and_sockets();
            runtime.block_on(async {
                let client = Producer::builder(bootstrap).build_client().unwrap();
                for n in 0..200 {
                    let name = format!("topic-{n}");
                    client
                        .create_topic(NewTopic::new(&name).partitions(2))
                        .await
                        .unwrap();
                    let consumer = Consumer::builder(bootstrap).group(&name).subscribe([&name]);
                    let consumer = consumer.build().unwrap();
                    if n % 2 == 0 {
                        kurier_tests::await_partitions(&consumer, 2);
                    }
                    let (deleted, ()) =
                        tokio::join!(client.delete_topic(&name).into_future(), async {
                            drop(consumer)
                        });
                    deleted.unwrap();
                }
            });
            wait_until("every thread and socket is gone", || {
                threads_and_sockets() == before
            });
        },
    );
}
