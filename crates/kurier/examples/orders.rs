//! Sends keyed order events and prints where each landed.
//!
//! `cargo run -p kurier --example orders [HOSTS]`. Without hosts it uses the embedded cluster.

use std::error::Error;
use std::time::Duration;

use kurier::{Header, Producer, Record};
use kurier_mock::MockCluster;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let embedded = MockCluster::builder().auto_create_topics(6).start()?;
    let bootstrap = std::env::args()
        .nth(1)
        .unwrap_or_else(|| embedded.bootstrap());

    let producer = Producer::builder(bootstrap).build()?;
    let orders = producer.topic("orders")?;
    let headers = [Header::new("source", "checkout")];

    // Send everything first: awaiting each receipt here would cost a round trip for each record.
    let mut sent = Vec::new();
    for status in ["CREATED", "PAID", "SHIPPED"] {
        for order in ["order-1001", "order-1002"] {
            let record = Record::new(status).key(order).headers(&headers);
            sent.push((order, status, orders.send(record).await?));
        }
    }
    for (order, status, receipt) in sent {
        let ack = receipt.await?;
        println!(
            "{order} {status}: partition {}, offset {:?}",
            ack.partition(),
            ack.offset()
        );
    }
    Ok(producer.close(Duration::from_secs(10)).await?)
}
