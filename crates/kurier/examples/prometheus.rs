//! Writes a producer's metrics in Prometheus's text format. Serve the text at `/metrics`.
//!
//! `cargo run -p kurier --example prometheus`

use std::error::Error;
use std::fmt::{self, Write};

use kurier::{BrokerMetrics, Distribution, Metrics, Producer, Record, RecordMetrics};
use kurier_mock::MockCluster;

/// A name, and how to read it.
type Series<T> = (&'static str, fn(&T) -> u64);

const BY_TOPIC: [Series<RecordMetrics>; 7] = [
    ("records_refused", RecordMetrics::records_refused),
    ("records_written", RecordMetrics::records_written),
    ("records_not_written", RecordMetrics::records_not_written),
    (
        "records_maybe_written",
        RecordMetrics::records_maybe_written,
    ),
    ("retries", RecordMetrics::retries),
    ("uncompressed_bytes", RecordMetrics::uncompressed_bytes),
    ("batch_bytes", |topic| topic.batch_bytes().sum()),
];

const BY_BROKER: [Series<BrokerMetrics>; 4] = [
    ("requests", BrokerMetrics::requests),
    ("batch_errors", BrokerMetrics::batch_errors),
    ("connection_errors", BrokerMetrics::connection_errors),
    ("throttled_milliseconds", |broker| {
        broker.throttled().as_millis() as u64
    }),
];

/// Kafka allows no character in a topic's name that a label would have to escape.
fn render(metrics: &Metrics, out: &mut String) -> fmt::Result {
    writeln!(
        out,
        "# TYPE kurier_buffered_bytes gauge\nkurier_buffered_bytes {}",
        metrics.buffered_bytes()
    )?;
    for (name, read) in BY_TOPIC {
        writeln!(out, "# TYPE kurier_{name}_total counter")?;
        for (topic, of) in metrics.topics() {
            writeln!(out, "kurier_{name}_total{{topic=\"{topic}\"}} {}", read(of))?;
        }
    }
    let brokers = || {
        metrics
            .brokers()
            .iter()
            .filter_map(|broker| Some((broker.id()?, broker)))
    };
    for (name, read) in BY_BROKER {
        writeln!(out, "# TYPE kurier_{name}_total counter")?;
        for (id, of) in brokers() {
            writeln!(out, "kurier_{name}_total{{broker=\"{id}\"}} {}", read(of))?;
        }
    }
    writeln!(out, "# TYPE kurier_round_trip_seconds summary")?;
    for (id, of) in brokers() {
        summary(out, id, of.round_trip_micros())?;
    }
    Ok(())
}

fn summary(out: &mut String, broker: i32, micros: &Distribution) -> fmt::Result {
    let name = "kurier_round_trip_seconds";
    let seconds = |micros: u64| micros as f64 / 1e6;
    for quantile in [0.5, 0.99] {
        let value = seconds(micros.percentile(quantile * 100.0));
        writeln!(
            out,
            "{name}{{broker=\"{broker}\",quantile=\"{quantile}\"}} {value}"
        )?;
    }
    writeln!(
        out,
        "{name}_sum{{broker=\"{broker}\"}} {}",
        seconds(micros.sum())
    )?;
    writeln!(
        out,
        "{name}_count{{broker=\"{broker}\"}} {}",
        micros.count()
    )
}

fn main() -> Result<(), Box<dyn Error>> {
    let cluster = MockCluster::builder().auto_create_topics(6).start()?;
    let producer = Producer::builder(cluster.bootstrap()).build()?;
    producer
        .topic("orders")?
        .send_blocking(Record::new("PAID").key("order-1001"))?;
    producer.flush_blocking()?;

    let mut text = String::new();
    render(&producer.metrics(), &mut text)?;
    print!("{text}");
    Ok(())
}
