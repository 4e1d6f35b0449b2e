//! What rdkafka cannot be the judge of: callbacks that misbehave, and what is left behind.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use kurier_rdkafka::error::{KafkaError, RDKafkaErrorCode};
use kurier_rdkafka::mocking::MockCluster;
use kurier_rdkafka::producer::*;
use kurier_rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};
use kurier_rdkafka::util::Timeout;
use kurier_rdkafka::{ClientConfig, ClientContext, Message, Statistics};

const PATIENCE: Duration = Duration::from_secs(30);

type Callback = dyn Fn(&DeliveryResult<'_>, Arc<u32>) + Send + Sync;

struct Calling(Box<Callback>);

impl ClientContext for Calling {}

impl ProducerContext for Calling {
    type DeliveryOpaque = Arc<u32>;

    fn delivery(&self, result: &DeliveryResult<'_>, opaque: Arc<u32>) {
        (self.0)(result, opaque);
    }
}

fn calling(callback: impl Fn(&DeliveryResult<'_>, Arc<u32>) + Send + Sync + 'static) -> Calling {
    Calling(Box::new(callback))
}

fn config() -> ClientConfig {
    ClientConfig::new()
        .set("test.mock.num.brokers", "1")
        .clone()
}

fn record(topic: &str, number: impl Into<Arc<u32>>) -> BaseRecord<'_, (), str, Arc<u32>> {
    BaseRecord::with_opaque_to(topic, number.into())
        .partition(0)
        .payload("x")
}

#[test]
fn a_callback_that_panics_costs_no_other_record_its_report() {
    let (tell, told) = mpsc::channel();
    let context = || {
        let tell = tell.clone();
        calling(move |_, number| {
            if *number == 1 {
                panic!("broken")
            } else {
                tell.send(*number).unwrap()
            }
        })
    };
    let threaded: ThreadedProducer<_> = config().create_with_context(context()).unwrap();
    for round in [[0, 1, 2], [1, 1, 3]] {
        round
            .into_iter()
            .for_each(|number| threaded.send(record("t", number)).unwrap());
    }
    assert_eq!(
        [0; 3].map(|_| told.recv_timeout(PATIENCE).unwrap()),
        [0, 2, 3]
    );

    let base: BaseProducer<_> = config().create_with_context(context()).unwrap();
    (0..3).for_each(|number| base.send(record("t", number)).unwrap());
    assert!(catch_unwind(AssertUnwindSafe(|| base.flush(PATIENCE))).is_err());
    base.flush(PATIENCE).unwrap();
    assert_eq!(told.try_iter().collect::<Vec<_>>(), [0, 2]);
}

#[test]
fn a_callback_can_flush_send_and_drop_its_own_producer_without_hanging() {
    let (own, (tell, told)) = (
        Arc::new(Mutex::new(None::<ThreadedProducer<Calling>>)),
        mpsc::channel(),
    );
    let shared = own.clone();
    let context = calling(move |result, number| {
        let Some(producer) = shared.lock().unwrap().take() else {
            return tell
                .send((
                    *number,
                    result.as_ref().err().map(|(error, _)| error.clone()),
                ))
                .unwrap();
        };
        tell.send((*number, producer.flush(Timeout::Never).err()))
            .unwrap();
        producer
            .client()
            .mock_cluster()
            .unwrap()
            .broker_down(1)
            .unwrap();
        producer.send(record("other", 2)).unwrap();
    });
    let producer: ThreadedProducer<_> = config().create_with_context(context).unwrap();
    own.lock()
        .unwrap()
        .insert(producer)
        .send(record("t", 1))
        .unwrap();
    let [first, second] = [0; 2].map(|_| told.recv_timeout(PATIENCE).unwrap());
    assert_eq!(
        first,
        (
            1,
            Some(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut))
        )
    );
    assert_eq!(
        second,
        (
            2,
            Some(KafkaError::MessageProduction(RDKafkaErrorCode::PurgeQueue))
        )
    );
}

#[test]
fn every_opaque_value_comes_back_once_through_splits_refusals_and_many_topics() {
    let (counted, (tell, told)) = (Arc::new(7), mpsc::channel());
    let context = calling(move |result, _| {
        tell.send(result.as_ref().unwrap().topic().to_owned())
            .unwrap()
    });
    let producer: BaseProducer<_> = config()
        .set("linger.ms", "50")
        .create_with_context(context)
        .unwrap();
    let too_large = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE];
    producer
        .client()
        .mock_cluster()
        .unwrap()
        .request_errors(RDKafkaApiKey::Produce, &too_large);
    let mut topics: Vec<_> = (0..40).flat_map(|n| vec![format!("t{n}"); 10]).collect();
    topics
        .iter()
        .for_each(|topic| producer.send(record(topic, counted.clone())).unwrap());
    drop(
        producer
            .send(record("two words", counted.clone()))
            .unwrap_err(),
    );
    producer.flush(PATIENCE).unwrap();

    let mut reported: Vec<_> = told.try_iter().collect();
    reported.sort();
    topics.sort();
    assert_eq!((reported, Arc::strong_count(&counted)), (topics, 1));
}

#[test]
fn a_failure_under_the_gapless_guarantee_is_fatal() {
    let mut config = config();
    config
        .set("enable.idempotence", "true")
        .set("enable.gapless.guarantee", "true");
    let producer: BaseProducer<_> = config.create_with_context(calling(|_, _| {})).unwrap();
    let refusal = [RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_RECORD];
    producer
        .client()
        .mock_cluster()
        .unwrap()
        .request_errors(RDKafkaApiKey::Produce, &refusal);
    assert_eq!(producer.client().fatal_error(), None);
    producer.send(record("t", 0)).unwrap();
    producer.flush(PATIENCE).unwrap();
    assert_eq!(
        producer.client().fatal_error().unwrap().0,
        RDKafkaErrorCode::GaplessGuarantee
    );
    let refused = producer.send(record("t", 1)).unwrap_err().0;
    assert_eq!(
        refused,
        KafkaError::MessageProduction(RDKafkaErrorCode::Fatal)
    );
}

#[test]
fn what_is_not_offered_is_refused_by_name_and_secrets_stay_out() {
    let refusal = |settings: &[(&str, &str)]| {
        let config: ClientConfig = settings
            .iter()
            .map(|&(k, v)| (k.to_owned(), v.to_owned()))
            .collect();
        let text = format!("{:?}", config.create::<BaseProducer>().unwrap_err());
        assert!(!format!("{text} {config:?}").contains("hunter2"), "{text}");
        text
    };
    let (sasl, bearer) = (
        ("security.protocol", "sasl_ssl"),
        ("sasl.mechanism", "OAUTHBEARER"),
    );
    assert!(refusal(&[sasl]).contains("Kerberos"));
    config()
        .set("sasl.oauthbearer.assertion.algorithm", "ES256")
        .create::<BaseProducer>()
        .unwrap();
    let (oidc, secret) = (
        ("sasl.oauthbearer.method", "oidc"),
        ("sasl.oauthbearer.client.secret", "hunter2"),
    );
    assert!(refusal(&[sasl, bearer, oidc, secret]).contains("sasl.oauthbearer.token.endpoint.url"));
    assert!(refusal(&[sasl, bearer, secret]).contains("sasl.oauthbearer.method"));
    assert!(
        refusal(&[("security.protocol", "ssl"), ("ssl.crl.location", "a")])
            .contains("ssl.crl.location")
    );
    assert!(refusal(&[("security.protocol", "ssl"), ("ssl.key.pem", "hunter2")]).contains("key"));
    assert!(refusal(&[("sasl.jaas.config", "password=hunter2")]).contains("sasl.jaas.config"));
}

#[test]
fn a_dropped_producer_lets_go_of_its_context() {
    let (cluster, alive) = (MockCluster::new(1).unwrap(), Arc::new(()));
    for _ in 0..50 {
        let held = alive.clone();
        let mut config = ClientConfig::new();
        config
            .set("bootstrap.servers", cluster.bootstrap_servers())
            .set("statistics.interval.ms", "1");
        let producer: ThreadedProducer<_> = config
            .create_with_context(calling(move |_, _| _ = &held))
            .unwrap();
        producer.send(record("t", 0)).unwrap();
    }
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn statistics_time_a_batchs_wait_in_microseconds() {
    struct Watching(mpsc::Sender<i64>);

    impl ClientContext for Watching {
        fn stats(&self, statistics: Statistics) {
            let waits = statistics
                .brokers
                .into_values()
                .filter_map(|broker| broker.int_latency);
            waits
                .filter(|wait| wait.cnt > 0)
                .for_each(|wait| _ = self.0.send(wait.avg));
        }
    }
    let ((tell, told), mut config) = (mpsc::channel(), config());
    config
        .set("statistics.interval.ms", "20")
        .set("linger.ms", "200");
    let producer: FutureProducer<_> = config.create_with_context(Watching(tell)).unwrap();
    drop(
        producer
            .send_result(FutureRecord::<(), str>::to("t").payload("x"))
            .unwrap(),
    );
    assert!((200_000..30_000_000).contains(&told.recv_timeout(PATIENCE).unwrap()));
}

#[test]
fn questions_outlive_the_bootstrap_server_and_a_denied_topic_comes_back_unasked() {
    let cluster = MockCluster::new(2).unwrap();
    let first = cluster
        .bootstrap_servers()
        .split(',')
        .next()
        .unwrap()
        .to_owned();
    let producer: BaseProducer<_> = ClientConfig::new()
        .set("bootstrap.servers", first)
        .create_with_context(calling(|_, _| {}))
        .unwrap();
    cluster
        .topic_error(
            "t",
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        )
        .unwrap();
    producer.send(record("t", 0)).unwrap();
    producer.flush(PATIENCE).unwrap();
    let denied = KafkaError::MessageProduction(RDKafkaErrorCode::TopicAuthorizationFailed);
    assert_eq!(producer.send(record("t", 0)).unwrap_err().0, denied);

    cluster.broker_down(1).unwrap();
    cluster
        .topic_error("t", RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR)
        .unwrap();
    let was_created = |_| {
        producer.poll(Duration::from_millis(20));
        !producer
            .client()
            .fetch_metadata(None, PATIENCE)
            .unwrap()
            .topics()
            .is_empty()
    };
    assert!((0..1000).any(was_created));
}
