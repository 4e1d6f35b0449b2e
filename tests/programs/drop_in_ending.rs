//! Sends numbered records through rdkafka's API, and ends in one of several ways.
//!
//! Usage: `drop_in_ending BOOTSTRAP TOPIC RECORDS PRODUCER PLACE ENDING [KEY=VALUE]…`
//!
//! Each delivery callback prints a line: `delivered`, or `failed`.

use std::any::Any;
use std::error::Error;

use kurier_rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, FutureProducer, FutureRecord, Partitioner, Producer,
    ProducerContext, ThreadedProducer,
};
use kurier_rdkafka::{ClientConfig, ClientContext};

/// A context with a partitioner, which the queued records still need after the drop.
struct Printing;

impl ClientContext for Printing {}

impl ProducerContext<Self> for Printing {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(_) => println!("delivered"),
            Err(_) => println!("failed"),
        }
    }

    fn get_custom_partitioner(&self) -> Option<&Self> {
        Some(self)
    }
}

impl Partitioner for Printing {
    fn partition(&self, _: &str, key: Option<&[u8]>, count: i32, _: impl Fn(i32) -> bool) -> i32 {
        key.map_or(0, |key| key.len() as i32 % count)
    }
}

/// Sends the records, and returns the producer.
fn send(
    kind: &str,
    config: &ClientConfig,
    topic: &str,
    records: u32,
    flushes: bool,
) -> Box<dyn Any> {
    let numbers = (0..records).map(|number| number.to_string());
    macro_rules! send_with {
        ($producer:expr, $send:ident, $record:ident) => {{
            let producer = $producer.unwrap();
            for number in numbers {
                let record = $record::to(topic).key(&number).payload(&number);
                assert!(producer.$send(record).is_ok());
            }
            if flushes {
                producer.flush(None).unwrap();
            }
            Box::new(producer)
        }};
    }
    match kind {
        "base" => send_with!(config.create::<BaseProducer>(), send, BaseRecord),
        "base-with-callback" => {
            let made = config.create_with_context::<_, BaseProducer<_, Printing>>(Printing);
            send_with!(made, send, BaseRecord)
        }
        "threaded" => {
            let made = config.create_with_context::<_, ThreadedProducer<_, Printing>>(Printing);
            send_with!(made, send, BaseRecord)
        }
        "future" => send_with!(config.create::<FutureProducer>(), send_result, FutureRecord),
        other => panic!("no such producer: {other}"),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [
        bootstrap,
        topic,
        records,
        kind,
        place,
        ending,
        settings @ ..,
    ] = &arguments[..]
    else {
        return Err("too few arguments".into());
    };
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", bootstrap);
    for setting in settings {
        let (key, value) = setting.split_once('=').ok_or("a setting has no value")?;
        config.set(key, value);
    }
    let program = || {
        let producer = send(kind, &config, topic, records.parse()?, ending == "flush");
        match ending.as_str() {
            "return" | "flush" => {}
            "error" => return Err("something went wrong".into()),
            "panic" => panic!("something went wrong"),
            "leak" => std::mem::forget(producer),
            "exit" => std::process::exit(3),
            other => panic!("no such ending: {other}"),
        }
        Ok(())
    };
    match place.as_str() {
        "thread" => program(),
        "tokio" => {
            let runtime = tokio::runtime::Builder::new_current_thread().build()?;
            runtime.block_on(async { program() })
        }
        other => panic!("no such place: {other}"),
    }
}
