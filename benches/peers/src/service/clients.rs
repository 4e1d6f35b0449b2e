//! The Rust services. Each has its client's defaults, but for linger, idempotence and checksums.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use kurier::{Receipt, Record};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message};

use super::pacing::{LINGER_MS, Plan, Run, Usage};

pub fn with_kurier(plan: &Plan) -> Result<Usage> {
    let run = Run::start(plan);
    let consumer = kurier::Consumer::builder(&plan.bootstrap).group(&plan.topic);
    let consumer = consumer.subscribe([&plan.topic]).build()?;
    std::thread::spawn(move || {
        while let Some(message) = consumer.recv_blocking().unwrap() {
            run.note_received(message.value());
            message.done();
        }
    });
    let producer = kurier::Producer::builder(&plan.bootstrap);
    let producer = producer.linger(Duration::from_millis(LINGER_MS)).build()?;
    let topic = producer.topic(&plan.topic)?;
    let reap = |receipts: &mut VecDeque<Receipt>| {
        while let Some(Ok(_)) = receipts.front().and_then(Receipt::outcome) {
            run.note_acknowledged();
            receipts.pop_front();
        }
    };
    let send = |receipts: &mut VecDeque<Receipt>, key: &[u8], value: &[u8]| {
        receipts.push_back(topic.try_send(Record::new(value).key(key))?);
        reap(receipts);
        Ok(())
    };
    run.pace(VecDeque::new(), send, reap)
}

struct Counting(&'static Run);

impl ClientContext for Counting {}

impl ProducerContext for Counting {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if result.is_ok() {
            self.0.note_acknowledged();
        }
    }
}

pub fn with_rdkafka(plan: &Plan) -> Result<Usage> {
    let run = Run::start(plan);
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &plan.bootstrap)
        .set("group.id", &plan.topic)
        .set("auto.offset.reset", "earliest")
        .set("check.crcs", "true")
        .create()?;
    consumer.subscribe(&[&plan.topic])?;
    std::thread::spawn(move || {
        for message in consumer.iter() {
            run.note_received(message.unwrap().payload());
        }
    });
    // Polling from the sender's thread spares the wake-ups of a `ThreadedProducer`.
    let producer: BaseProducer<_> = ClientConfig::new()
        .set("bootstrap.servers", &plan.bootstrap)
        .set("enable.idempotence", "true")
        .set("linger.ms", LINGER_MS.to_string())
        .create_with_context(Counting(run))?;
    let send = |producer: &mut BaseProducer<_>, key: &[u8], value: &[u8]| {
        let record = BaseRecord::to(&plan.topic).key(key).payload(value);
        producer.send(record).map_err(|(error, _)| error)?;
        producer.poll(Duration::ZERO);
        Ok(())
    };
    run.pace(producer, send, |producer| {
        producer.poll(Duration::from_millis(100))
    })
}
