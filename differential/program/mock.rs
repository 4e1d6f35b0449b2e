//! The mock cluster, as tests script it.

use rdkafka::mocking::{MockCluster, MockCoordinator};
use rdkafka::producer::*;
use rdkafka::types::RDKafkaApiKey::Produce;
use rdkafka::types::RDKafkaRespErr::*;

use crate::support::*;

pub fn scripted() {
    let cluster = MockCluster::new(2).unwrap();
    let bootstrap = cluster.bootstrap_servers();
    let here = ("bootstrap.servers", &*bootstrap);
    see(
        "21 a topic, twice",
        [0; 2].map(|_| cluster.create_topic("t", 1, 1)),
    );
    let (producer, recorder) = warmed(&[here, ("message.timeout.ms", "3000")], "t");
    let describe = |name| {
        let all = producer
            .client()
            .fetch_metadata(Some(name), PATIENCE)
            .unwrap();
        (all.topics()[0].error(), all.topics()[0].partitions().len())
    };
    see("21 made on first use", describe("new"));
    let outcome = || {
        send(&producer, record("t", "x"));
        producer.flush(PATIENCE).unwrap();
        recorder.outcomes().pop()
    };
    for error in [
        RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE,
        RD_KAFKA_RESP_ERR_INVALID_PARTITIONS,
        RD_KAFKA_RESP_ERR_POLICY_VIOLATION,
        RD_KAFKA_RESP_ERR_INVALID_MSG,
        RD_KAFKA_RESP_ERR_INVALID_MSG_SIZE,
        RD_KAFKA_RESP_ERR_INVALID_RECORD,
        RD_KAFKA_RESP_ERR_INVALID_REQUIRED_ACKS,
        RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART,
        RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED,
        RD_KAFKA_RESP_ERR_UNSUPPORTED_FOR_MESSAGE_FORMAT,
        RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        RD_KAFKA_RESP_ERR_BROKER_NOT_AVAILABLE,
        RD_KAFKA_RESP_ERR_REQUEST_TIMED_OUT,
    ] {
        // A producer of its own, as librdkafka remembers some errors for a while.
        let (producer, recorder) = warmed(&[here], "t");
        cluster.request_errors(Produce, &[error]);
        let sent = (send(&producer, record("t", "x")), producer.flush(PATIENCE));
        see(
            &format!("21 answered with code {}", error as i32),
            (sent, recorder.outcomes()),
        );
    }
    cluster.request_errors(
        Produce,
        &[
            RD_KAFKA_RESP_ERR_NO_ERROR,
            RD_KAFKA_RESP_ERR_INVALID_RECORD,
            RD_KAFKA_RESP_ERR_INVALID_RECORD,
        ],
    );
    let two = [outcome(), outcome()];
    cluster.clear_request_errors(Produce);
    see("21 a queue of answers", (two, outcome()));
    cluster.request_errors(Produce, &[RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS; 50]);
    see("21 refused until the timeout", outcome());
    cluster.clear_request_errors(Produce);

    cluster
        .topic_error("new", RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
        .unwrap();
    see("21 a topic's error", describe("new").0);
    see(
        "21 a leader",
        [Some(2), Some(9)].map(|broker| cluster.partition_leader("t", 0, broker)),
    );
    see("21 after it moved", outcome());
    see(
        "21 brokers",
        (
            cluster.broker_rack(1, "r"),
            cluster.broker_down(9),
            cluster.coordinator(MockCoordinator::Transaction("t".into()), 2),
        ),
    );
    see("21 versions", cluster.apiversion(Produce, Some(0), Some(7)));

    let (producer, _) = warmed(&[("test.mock.num.brokers", "3")], "t");
    let own = producer
        .client()
        .mock_cluster()
        .map(|own| own.bootstrap_servers().split(',').count());
    see("21 a client's own", own);
}
