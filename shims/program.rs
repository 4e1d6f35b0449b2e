//! Uses four versions of rdkafka at once. `cargo xtask shims` builds it with each one patched.

use std::collections::HashMap;
use std::time::Duration;

use rdkafka_0_38::consumer::{Consumer, StreamConsumer};
use rdkafka_0_39::Message;
use rdkafka_0_40::mocking::MockCluster;
use rdkafka_0_40::producer::FutureRecord;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("orders", 1, 1).unwrap();
    let mut config = rdkafka_0_39::ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap_servers());
    let record = |payload| FutureRecord::<str, str>::to("orders").payload(payload);

    let mut old_config = rdkafka_0_37::ClientConfig::new();
    old_config.set("bootstrap.servers", cluster.bootstrap_servers());
    let settings: &HashMap<String, String> = old_config.config_map();
    assert_eq!(settings["bootstrap.servers"], cluster.bootstrap_servers());
    let oldest: rdkafka_0_37::producer::FutureProducer = old_config.create().unwrap();
    let sent = oldest.send(record("first"), Duration::ZERO).await;
    assert_eq!(sent.unwrap(), (0, 0));
    let queued = oldest.send_result(record("second")).unwrap();
    assert_eq!(queued.await.unwrap().unwrap(), (0, 1));
    let newest: rdkafka_0_40::producer::FutureProducer = config.create().unwrap();
    let sent = newest.send(record("third"), Duration::ZERO).await;
    assert_eq!(sent.unwrap().offset, 2);

    config
        .set("group.id", "billing")
        .set("auto.offset.reset", "earliest");
    let consumer: StreamConsumer = config.create().unwrap();
    consumer.subscribe(&["orders"]).unwrap();
    for expected in ["first", "second", "third"] {
        let received = tokio::time::timeout(Duration::from_secs(30), consumer.recv()).await;
        assert_eq!(
            received.unwrap().unwrap().payload(),
            Some(expected.as_bytes())
        );
    }
}
