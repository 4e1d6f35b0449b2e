//! Writes an order as Avro, and reads it back, through a Schema Registry.
//!
//! `cargo run -- localhost:9092 http://localhost:8081`

#[cfg(test)]
mod tests;

use std::error::Error;
use std::time::Duration;

use kurier::{Consumer, Producer, Record};
use schema_registry_converter::blocking::avro::{AvroDecoder, AvroEncoder};
use schema_registry_converter::blocking::schema_registry::SrSettings;
use schema_registry_converter::schema_registry_common::{
    SchemaType, SubjectNameStrategy, SuppliedSchema,
};
use serde::{Deserialize, Serialize};

const TOPIC: &str = "orders";
const SCHEMA: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "string"},
    {"name": "cents", "type": "long"}
]}"#;

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Order {
    id: String,
    cents: i64,
}

/// Registers the schema as `orders-value`, which is where Confluent's serializers look for it.
fn write(bootstrap: &str, registry: &str, order: &Order) -> Result<(), Box<dyn Error>> {
    let schema = SuppliedSchema::new(
        Some("Order".to_owned()),
        SchemaType::Avro,
        SCHEMA.to_owned(),
    );
    let is_key = false;
    let subject =
        SubjectNameStrategy::TopicNameStrategyWithSchema(TOPIC.to_owned(), is_key, schema);
    let encoder = AvroEncoder::new(SrSettings::new(registry.to_owned()));
    let value = encoder.encode_struct(order, &subject)?;

    let orders = Producer::builder(bootstrap).build()?.topic(TOPIC)?;
    orders
        .send_blocking(Record::new(&value).key(&order.id))?
        .wait()?;
    Ok(())
}

/// Each value names its schema, and the decoder asks the registry for each schema once.
fn read(bootstrap: &str, registry: &str) -> Result<Order, Box<dyn Error>> {
    let decoder = AvroDecoder::new(SrSettings::new(registry.to_owned()));
    let consumer = Consumer::builder(bootstrap)
        .group("avro-example")
        .subscribe([TOPIC])
        .build()?;
    let message = consumer.recv_blocking()?.ok_or("the consumer has closed")?;
    let order = apache_avro::from_value(&decoder.decode(message.value())?.value)?;
    message.done();
    consumer.close_blocking(Duration::from_secs(10))?;
    Ok(order)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [bootstrap, registry] = &arguments[..] else {
        return Err("give the brokers and the registry's URL".into());
    };
    let order = Order {
        id: "order-1001".to_owned(),
        cents: 1999,
    };
    write(bootstrap, registry, &order)?;
    println!("{:?}", read(bootstrap, registry)?);
    Ok(())
}
