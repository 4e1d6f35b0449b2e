//! What a program gets without asking for it, on the embedded cluster.

use std::time::Duration;

use kurier_mock::{ErrorCode, Fault, MockCluster, RequestKind};
use kurier_rdkafka::ClientConfig;
use kurier_rdkafka::admin::AdminClient;
use kurier_rdkafka::error::{KafkaError, KafkaResult, RDKafkaError, RDKafkaErrorCode};
use kurier_rdkafka::producer::{BaseProducer, BaseRecord, Producer};

const TIMEOUT: Duration = Duration::from_secs(30);
const TRANSACTIONAL: (&str, &str) = ("transactional.id", "billing");

fn cluster() -> MockCluster {
    let cluster = MockCluster::start(1).unwrap();
    cluster.create_topic("t", 1).unwrap();
    cluster
}

fn config(cluster: &MockCluster, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", cluster.bootstrap());
    for &(key, value) in settings {
        config.set(key, value);
    }
    config
}

fn producer(cluster: &MockCluster, settings: &[(&str, &str)]) -> BaseProducer {
    config(cluster, settings).create().unwrap()
}

fn send(producer: &BaseProducer) {
    let record = BaseRecord::<(), str>::to("t").payload("x");
    producer.send(record).unwrap();
    producer.flush(TIMEOUT).unwrap();
}

fn idempotence_setting(config: &ClientConfig) -> String {
    let native = config.create_native_config().unwrap();
    native.get("enable.idempotence").unwrap()
}

#[test]
fn a_lost_reply_doubles_no_record() {
    let compatible: [&[_]; 3] = [&[], &[("max.in.flight", "100")], &[("retries", "3")]];
    for settings in compatible {
        let cluster = cluster();
        cluster.inject(Fault::lose_reply());
        send(&producer(&cluster, settings));
        assert_eq!(cluster.requests(RequestKind::Produce), 2);
        assert_eq!(cluster.records("t").unwrap().len(), 1, "{settings:?}");
        assert_eq!(idempotence_setting(&config(&cluster, settings)), "true");
    }
}

#[test]
fn a_setting_that_rules_idempotence_out_turns_it_off() {
    for setting in [
        ("enable.idempotence", "false"),
        ("acks", "1"),
        ("retries", "0"),
    ] {
        let cluster = cluster();
        let settings = [setting, ("max.in.flight", "100")];
        send(&producer(&cluster, &settings));
        assert_eq!(cluster.records("t").unwrap().len(), 1, "{setting:?}");
        assert_eq!(cluster.requests(RequestKind::InitProducerId), 0);
        assert_eq!(idempotence_setting(&config(&cluster, &settings)), "false");
    }
}

#[test]
fn a_cluster_that_gives_no_producer_id_still_takes_records() {
    let cluster = cluster();
    let refusal = Fault::error(ErrorCode::CLUSTER_AUTHORIZATION_FAILED);
    cluster.inject(refusal.request(RequestKind::InitProducerId).forever());
    send(&producer(&cluster, &[]));
    assert_eq!(cluster.records("t").unwrap().len(), 1);
}

#[test]
fn an_admin_client_starts_no_producer() {
    let cluster = cluster();
    let admin: AdminClient<_> = config(&cluster, &[("enable.idempotence", "true")])
        .create()
        .unwrap();
    admin.inner().fetch_metadata(None, TIMEOUT).unwrap();
    assert_eq!(cluster.requests(RequestKind::InitProducerId), 0);
    assert_eq!(cluster.connections(), 1);
}

#[test]
fn the_high_watermark_follows_the_isolation_level() {
    let cluster = cluster();
    send(&producer(&cluster, &[]));
    let open = producer(&cluster, &[TRANSACTIONAL]);
    open.init_transactions(TIMEOUT).unwrap();
    open.begin_transaction().unwrap();
    send(&open);

    let watermarks = |settings: &[_]| {
        let asker = producer(&cluster, settings);
        asker.client().fetch_watermarks("t", 0, TIMEOUT).unwrap()
    };
    assert_eq!(watermarks(&[]), (0, 1));
    assert_eq!(
        watermarks(&[("isolation.level", "read_uncommitted")]),
        (0, 2)
    );
}

fn transaction_error(result: KafkaResult<()>) -> RDKafkaError {
    match result {
        Err(KafkaError::Transaction(error)) => error,
        other => panic!("{other:?}"),
    }
}

/// A producer whose commit has failed, because its id had expired when `first_refused` came.
fn expired(cluster: &MockCluster, first_refused: RequestKind) -> BaseProducer {
    let producer = producer(cluster, &[TRANSACTIONAL]);
    producer.init_transactions(TIMEOUT).unwrap();
    // The second refusal is for the abort.
    for request in [first_refused, RequestKind::EndTxn] {
        cluster.inject(Fault::error(ErrorCode::INVALID_PRODUCER_ID_MAPPING).request(request));
    }
    producer.begin_transaction().unwrap();
    send(&producer);
    let error = transaction_error(producer.commit_transaction(TIMEOUT));
    assert!(error.txn_requires_abort(), "{error}");
    assert_eq!(error.code(), RDKafkaErrorCode::InvalidProducerIdMapping);
    producer
}

#[test]
fn an_expired_transactional_id_costs_one_transaction() {
    for (has_kip_890, first_refused) in [
        (false, RequestKind::AddPartitionsToTxn),
        (false, RequestKind::EndTxn),
        (true, RequestKind::Produce),
        (true, RequestKind::EndTxn),
    ] {
        println!("{has_kip_890} {first_refused:?}");
        let cluster = cluster();
        cluster.offer_transactions_v2(has_kip_890);
        let producer = expired(&cluster, first_refused);
        if first_refused == RequestKind::EndTxn {
            // A coordinator forgets no id that has an open transaction, so this one lets it end.
            cluster.clear_faults();
        }
        producer.abort_transaction(TIMEOUT).unwrap();
        assert_eq!(cluster.pending_faults(), 0);

        producer.begin_transaction().unwrap();
        send(&producer);
        producer.commit_transaction(TIMEOUT).unwrap();
        assert_eq!(cluster.committed_records("t").unwrap().len(), 1);
    }
}

#[test]
fn an_expired_transactional_id_is_not_taken_back_from_a_newer_producer() {
    let cluster = cluster();
    let old = expired(&cluster, RequestKind::Produce);
    let new = producer(&cluster, &[TRANSACTIONAL]);
    new.init_transactions(TIMEOUT).unwrap();

    let error = transaction_error(old.abort_transaction(TIMEOUT));
    assert!(error.is_fatal(), "{error}");
    assert_eq!(error.code(), RDKafkaErrorCode::Fenced);
    new.begin_transaction().unwrap();
    send(&new);
    new.commit_transaction(TIMEOUT).unwrap();
}
