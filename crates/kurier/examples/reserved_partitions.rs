//! A partitioner that gives chosen customers partitions of their own, so that nobody else's backlog
//! delays them.
//!
//! `cargo run -p kurier --example reserved_partitions`

use std::error::Error;

use kurier::{KeyHash, Partitioner, Producer, Record, TopicView};
use kurier_mock::MockCluster;

/// The first partitions belong to these customers, in order. Changing the list moves keys.
struct Reserved(&'static [&'static str]);

impl Partitioner for Reserved {
    fn partition(&self, record: &Record<'_>, topic: &TopicView<'_>) -> Option<u32> {
        let key = record.key_bytes().unwrap_or_default();
        if let Some(own) = self
            .0
            .iter()
            .position(|customer| customer.as_bytes() == key)
        {
            return Some(own as u32);
        }
        // In a topic with no others, this names a partition that does not exist, and the send fails.
        let reserved = self.0.len() as u32;
        let others = topic.partition_count().saturating_sub(reserved);
        Some(reserved + KeyHash::Murmur2.partition(Some(key), others).unwrap_or(0))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let cluster = MockCluster::start(1)?;
    cluster.create_topic("orders", 6)?;
    let reserved = Reserved(&["cust-big", "cust-gold"]);
    let producer = Producer::builder(cluster.bootstrap())
        .partitioner(reserved)
        .build()?;
    let orders = producer.topic("orders")?;
    for customer in ["cust-big", "cust-gold", "cust-1", "cust-2", "cust-3"] {
        let ack = orders
            .send_blocking(Record::new("PAID").key(customer))?
            .wait()?;
        println!("{customer}: partition {}", ack.partition());
    }
    Ok(())
}
