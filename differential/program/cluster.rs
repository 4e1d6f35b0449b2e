//! Questions to the cluster, logins, and changes to topics.

use std::error::Error;
use std::sync::Mutex;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use futures::executor::block_on;
use rdkafka::ClientContext;
use rdkafka::admin::{AdminOptions, NewPartitions, NewTopic, TopicReplication::*};
use rdkafka::client::OAuthToken;
use rdkafka::producer::*;
use rdkafka::util::current_time_millis;

use crate::support::*;

pub fn metadata() {
    let topic = topic(2, &[]);
    let (producer, _) = base(&[("allow.auto.create.topics", "false")]);
    let client = producer.client();
    let one = client.fetch_metadata(Some(&topic), PATIENCE).unwrap();
    see("15 brokers", one.brokers());
    see(
        "15 a topic",
        (
            one.topics().len(),
            one.topics()[0].name() == topic,
            one.topics()[0].error(),
        ),
    );
    let partitions = one.topics()[0].partitions().iter();
    see(
        "15 its partitions",
        partitions
            .map(|p| (p.id(), p.leader(), p.replicas(), p.isr(), p.error()))
            .collect::<Vec<_>>(),
    );
    let missing = client.fetch_metadata(Some("missing"), PATIENCE).unwrap();
    see(
        "15 a missing topic",
        (
            missing.topics()[0].error(),
            missing.topics()[0].partitions().len(),
        ),
    );
    let all = client.fetch_metadata(None, PATIENCE).unwrap();
    see(
        "15 all topics",
        all.topics().iter().any(|each| each.name() == topic),
    );
    see("15 the cluster's id", client.fetch_cluster_id(PATIENCE));

    (0..3).for_each(|_| _ = send(&producer, record(&topic, "x").partition(1)));
    producer.flush(PATIENCE).unwrap();
    see(
        "15 watermarks",
        [0, 1].map(|partition| client.fetch_watermarks(&topic, partition, PATIENCE)),
    );
    see(
        "15 watermarks of nothing",
        [&topic, "missing"].map(|name| client.fetch_watermarks(name, 2, millis(2000))),
    );

    let (producer, _) = base(&[NOWHERE]);
    let (fetched, waited) = timed(|| {
        producer
            .client()
            .fetch_metadata(None, millis(500))
            .map(drop)
    });
    see(
        "15 with no broker",
        (
            fetched,
            waited >= millis(450),
            producer.client().fetch_cluster_id(millis(100)),
        ),
    );
}

/// Gives unsigned tokens that last three seconds, and keeps what it was passed.
struct Tokens(Mutex<Vec<Option<String>>>);

impl ClientContext for Tokens {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, config: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        self.0.lock().unwrap().push(config.map(str::to_owned));
        let lifetime_ms = current_time_millis() + 3000;
        let claims = format!(r#"{{"sub":"alice","exp":{}}}"#, lifetime_ms / 1000 + 2);
        let token = format!(
            "{}.{}.",
            BASE64.encode(r#"{"alg":"none"}"#),
            BASE64.encode(claims)
        );
        Ok(OAuthToken {
            token,
            principal_name: String::new(),
            lifetime_ms,
        })
    }
}

impl ProducerContext for Tokens {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

pub fn logins() {
    let (topic, ca, server) = (
        topic(1, &[]),
        variable("KURIER_CERTIFICATES") + "/ca.crt",
        listener(5),
    );
    let secure = [
        ("bootstrap.servers", &*server),
        ("security.protocol", "SASL_SSL"),
        ("ssl.ca.location", &*ca),
    ];
    let with = |more: Settings<'static>| [&secure, more].concat();

    let bearer = with(&[
        ("sasl.mechanism", "OAUTHBEARER"),
        ("sasl.oauthbearer.config", "region=x"),
    ]);
    let producer: ThreadedProducer<_> = config(&bearer)
        .create_with_context(Tokens(Mutex::default()))
        .unwrap();
    for payload in ["first token", "a later one"] {
        producer
            .send(BaseRecord::<(), _>::to(&topic).payload(payload))
            .unwrap();
        producer.flush(PATIENCE).unwrap();
        assert!(eventually(|| producer.context().0.lock().unwrap().len() > 2));
    }
    see(
        "19 tokens",
        (&producer.context().0.lock().unwrap()[..2], payloads(&topic)),
    );
    see(
        "19 no source of tokens",
        config(&bearer).create::<BaseProducer>().is_ok(),
    );

    let wrong = with(&[
        ("sasl.mechanism", "SCRAM-SHA-512"),
        ("sasl.username", "alice"),
        ("sasl.password", "wrong"),
    ]);
    let (producer, recorder) = recorded::<ThreadedProducer<_>>(&wrong);
    producer.send(record(&topic, "x")).unwrap();
    assert!(eventually(|| recorder.errors().len() > 1));
    see(
        "19 a wrong password",
        (recorder.errors(), recorder.outcomes()),
    );
    let mended = producer
        .client()
        .sasl_set_credentials("alice", "open-sesame");
    see(
        "19 a new password",
        (mended, producer.flush(PATIENCE), recorder.outcomes()),
    );

    let (producer, recorder) = base(&[
        ("bootstrap.servers", &listener(2)),
        ("security.protocol", "ssl"),
        ("message.timeout.ms", "1500"),
    ]);
    send(&producer, record(&topic, "x"));
    see(
        "19 an unknown CA",
        (
            producer.flush(PATIENCE),
            recorder.outcomes(),
            recorder.errors(),
        ),
    );
}

pub fn admin() {
    let (admin, usual) = (crate::support::admin(&[]), AdminOptions::new());
    let names = [0; 4].map(|_| new_name());
    let codes = |results: Result<Vec<rdkafka::admin::TopicResult>, _>| {
        let index = |name: &str| names.iter().position(|each| each == name);
        results.map(|all| {
            all.iter()
                .map(|one| {
                    one.clone()
                        .map(|name| index(&name))
                        .map_err(|(name, code)| (index(&name), code))
                })
                .collect::<Vec<_>>()
        })
    };
    let create =
        |topics: &[NewTopic], options| codes(block_on(admin.create_topics(topics, options)));
    let partitions = |name: &str| {
        let all = admin.inner().fetch_metadata(None, PATIENCE).unwrap();
        all.topics()
            .iter()
            .find(|each| each.name() == name)
            .map(|topic| topic.partitions().len())
    };

    drop(admin.create_topics([&NewTopic::new(&names[0], 2, Fixed(1))], &usual));
    see(
        "20 sent when called",
        eventually(|| partitions(&names[0]) == Some(2)),
    );
    let several = [
        NewTopic::new(&names[0], 1, Fixed(1)),
        NewTopic::new(&names[1], 2, Variable(&[&[1], &[1]])).set("cleanup.policy", "compact"),
        NewTopic::new(&names[2], 1, Fixed(9)),
        NewTopic::new(&names[3], -1, Fixed(-1)).set("no.such.setting", "1"),
        NewTopic::new("two words", 1, Fixed(1)),
    ];
    see("20 each topic's result", create(&several, &usual));
    let dry_run = AdminOptions::new().validate_only(true);
    see(
        "20 validated only",
        (
            create(&[NewTopic::new(&names[2], 1, Fixed(1))], &dry_run),
            partitions(&names[2]),
        ),
    );
    let mismatched = create(&[NewTopic::new(&names[2], 2, Variable(&[&[1]]))], &usual);
    see(
        "20 a bad argument",
        matches!(
            mismatched,
            Err(rdkafka::error::KafkaError::AdminOpCreation(_))
        ),
    );

    let grown = [
        NewPartitions::new(&names[0], 3).assign(&[&[1]]),
        NewPartitions::new(&names[1], 1),
        NewPartitions::new(&names[2], 5),
    ];
    see(
        "20 growing",
        (
            codes(block_on(admin.create_partitions(&grown, &usual))),
            eventually(|| partitions(&names[0]) == Some(3)),
        ),
    );
    see(
        "20 deleting",
        codes(block_on(
            admin.delete_topics(&[&names[0], &names[2]], &usual),
        )),
    );

    let (nobody, brief) = (
        crate::support::admin(&[NOWHERE]),
        AdminOptions::new().request_timeout(Some(millis(300))),
    );
    see(
        "20 with no broker",
        block_on(nobody.delete_topics(&["t"], &brief)),
    );
}
