//! The `kurier` program on Kafka.

use serde_json::Value;

use crate::backend;
use crate::programs::{java, kurier, output};

#[test]
fn kafkas_console_consumer_reads_the_sample_file_back() {
    let test = backend().topic(6);
    let (bootstrap, file) = (
        test.backend.bootstrap(),
        include_str!("../../examples/orders.txt"),
    );
    output(
        &mut kurier(&format!(
            "produce -b {bootstrap} -t {} -K : -l examples/orders.txt",
            test.name
        )),
        &[],
    );

    let mut consumer = java();
    consumer.args([
        "org.apache.kafka.tools.consumer.ConsoleConsumer",
        "--bootstrap-server",
        &bootstrap,
    ]);
    consumer.args([
        "--topic",
        &test.name,
        "--from-beginning",
        "--timeout-ms",
        "60000",
    ]);
    consumer.args([
        "--formatter-property",
        "print.key=true",
        "--formatter-property",
        "key.separator=:",
    ]);
    let printed = output(
        consumer.args(["--max-messages", &file.lines().count().to_string()]),
        &[],
    );
    let by_key = |text: &str| {
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        lines.sort_by_key(|line| line.split(':').next().map(str::to_owned));
        lines
    };
    assert_eq!(by_key(str::from_utf8(&printed).unwrap()), by_key(file));
}

/// It checks the counting, and leaves the comparison to a quiet machine.
#[test]
fn bench_counts_batches_from_the_brokers_log() {
    let flags = "--json --seconds 0.5 --partitions 4 --rate 2000 --partitioner round-robin";
    let printed = output(
        &mut kurier(&format!("bench -b {} {flags}", backend().bootstrap())),
        &[],
    );
    let run = &serde_json::from_slice::<Value>(&printed).unwrap()["results"][0];
    assert_eq!(
        run["records_by_partition"],
        serde_json::json!([250, 250, 250, 250])
    );
    assert!((4..=1000).contains(&run["batches"].as_u64().unwrap()));
}

#[test]
fn consume_from_an_offset_prints_the_partitions_that_are_long_enough_as_kcat_does() {
    let test = backend().topic(2);
    let bootstrap = test.backend.bootstrap();
    let flags = format!("-b {bootstrap} -t {}", test.name);
    output(&mut kurier(&format!("produce {flags} -p 0")), b"short\n");
    output(
        &mut kurier(&format!("produce {flags} -p 1")),
        b"a\nb\nc\nd\n",
    );
    let ours = output(&mut kurier(&format!("consume {flags} -o 2 -e")), &[]);
    assert_eq!(ours, b"c\nd\n");
    let mut kcat = crate::programs::kcat(&bootstrap, &test.name);
    assert_eq!(ours, output(kcat.args(["-C", "-o", "2", "-e"]), &[]));
}
