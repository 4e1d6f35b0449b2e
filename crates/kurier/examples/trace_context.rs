//! Carries a W3C trace context in a record's headers, where other Kafka clients look for it.
//!
//! `cargo run -p kurier --example trace_context`

use std::error::Error;

use kurier::{Header, Producer, Reader, Record};
use kurier_mock::MockCluster;

/// In a real program, this comes from the current span of your tracing library.
#[derive(Debug, PartialEq)]
struct TraceContext {
    trace: u128,
    span: u64,
    sampled: bool,
}

impl TraceContext {
    fn traceparent(&self) -> String {
        format!(
            "00-{:032x}-{:016x}-{:02x}",
            self.trace,
            self.span,
            u8::from(self.sampled)
        )
    }

    fn of(record: &Record<'_>) -> Option<Self> {
        let header = record
            .header_iter()
            .find(|header| header.name() == "traceparent")?;
        let fields: Vec<_> = str::from_utf8(header.value()?).ok()?.split('-').collect();
        let ["00", trace, span, flags] = fields[..] else {
            return None;
        };
        Some(Self {
            trace: u128::from_str_radix(trace, 16).ok()?,
            span: u64::from_str_radix(span, 16).ok()?,
            sampled: u8::from_str_radix(flags, 16).ok()? & 1 == 1,
        })
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let cluster = MockCluster::builder().auto_create_topics(1).start()?;
    let producer = Producer::builder(cluster.bootstrap()).build()?;
    let sent = TraceContext {
        trace: 0x5eed << 100 | 1001,
        span: 42,
        sampled: true,
    };
    let traceparent = sent.traceparent();
    let headers = [Header::new("traceparent", &traceparent)];
    producer
        .topic("orders")?
        .send_blocking(Record::new("PAID").headers(&headers))?
        .wait()?;

    let mut reader = Reader::builder(&producer.client()?, "orders").open();
    let message = reader.recv_blocking()?.ok_or("the topic is empty")?;
    assert_eq!(TraceContext::of(&message.record()), Some(sent));
    println!("the reader continues trace {traceparent}");
    Ok(())
}
