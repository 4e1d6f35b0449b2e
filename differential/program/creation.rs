//! Settings, defaults, and where a producer can be made and used.

use futures::executor::block_on;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use rdkafka::producer::*;

use crate::support::*;

pub fn lazy_create() {
    let create = |settings: Settings| config(settings).create::<BaseProducer>().map(drop);
    see("02 unreachable", create(&[NOWHERE]));
    see(
        "02 no brokers",
        ClientConfig::new().create::<FutureProducer>().map(drop),
    );
    for bad in [
        ("no.such.key", "1"),
        ("buffer.memory", "1"),
        ("Linger.ms", "1"),
        ("linger.ms", "soon"),
        ("linger.ms", "-1"),
        ("retries", ""),
        ("message.max.bytes", "10"),
        ("acks", "most"),
        ("enable.idempotence", "yes"),
        ("compression.type", "brotli"),
        ("security.protocol", "tls"),
        ("partitioner", "sticky"),
        ("client.id", "a\0b"),
    ] {
        see(
            &format!("02 refusal of {bad:?}"),
            create(&[bad]).map_err(|error| match error {
                KafkaError::ClientConfig(how, why, key, value) => {
                    format!("{how:?} {why} {key} {value}")
                }
                other => other.to_string(),
            }),
        );
    }
    see(
        "02 a mistyped secret",
        create(&[("sasl.pasword", "hunter2")]),
    );

    let idempotent = ("enable.idempotence", "true");
    for contradiction in [
        [idempotent, ("acks", "1")],
        [idempotent, ("max.in.flight", "6")],
        [idempotent, ("retries", "0")],
        [("transactional.id", "t"), ("enable.idempotence", "false")],
        [("transactional.id", "t"), ("message.timeout.ms", "60001")],
        [("message.timeout.ms", "10"), ("linger.ms", "20")],
        [
            ("enable.gapless.guarantee", "true"),
            ("enable.idempotence", "false"),
        ],
        [
            ("security.protocol", "ssl"),
            ("ssl.ca.location", "/no/such/file"),
        ],
        [
            ("security.protocol", "sasl_ssl"),
            ("sasl.mechanism", "PLAIN"),
        ],
    ] {
        let refused = matches!(create(&contradiction), Err(KafkaError::ClientCreation(_)));
        see(&format!("02 contradiction {contradiction:?}"), refused);
    }
    see(
        "02 the words for a contradiction",
        create(&[idempotent, ("acks", "1")]),
    );

    let topic = topic(1, &[]);
    let odd: &[Settings] = &[
        &[
            ("ssl.ca.location", "probe"),
            ("batch.size", "1"),
            ("security.protocol", "PLAINTEXT"),
        ],
        &[
            ("queue.buffering.max.messages", "0"),
            ("queue.buffering.max.kbytes", "2147483647"),
        ],
        &[
            idempotent,
            ("retries", "5"),
            ("topic.request.required.acks", "ALL"),
        ],
        &[
            ("sasl.mechanism", "GSSAPI"),
            ("sasl.username", ""),
            ("sasl.kerberos.service.name", "k"),
        ],
        &[
            ("linger.ms", " 0.5"),
            ("socket.timeout.ms", "5000ms"),
            ("socket.keepalive.enable", "T"),
        ],
        &[
            ("message.timeout.ms", "0"),
            ("debug", "broker,topic"),
            ("compression.codec", "LZ4"),
        ],
        &[
            ("sasl.oauthbearer.config", "unused"),
            ("client.software.name", "x"),
        ],
    ];
    let with_path = format!("PLAINTEXT://{}/", listener(0));
    see(
        "02 an address with a path",
        warmed(&[("bootstrap.servers", &with_path)], &topic)
            .0
            .in_flight_count(),
    );
    for settings in odd {
        see(
            &format!("02 sends with {settings:?}"),
            warmed(settings, &topic).0.in_flight_count(),
        );
    }
    for unused in [("group.id", "g"), ("sasl.mechanism", "PLAIN")] {
        let (producer, recorder) = base(&[unused]);
        producer.poll(millis(200));
        see(
            &format!("02 a warning for {unused:?}"),
            recorder.heard(|heard| heard.logs.clone()),
        );
    }
    let producer: BaseProducer = config(&[]).create().unwrap();
    see(
        "02 it can cross catch_unwind",
        std::panic::catch_unwind(|| producer.in_flight_count()).is_ok(),
    );
}

pub fn no_runtime() {
    let topic = topic(1, &[]);
    let record = || FutureRecord::<(), str>::to(&topic).payload("x");
    let producer: FutureProducer = config(&[]).create().unwrap();
    see(
        "03 on a plain thread",
        block_on(producer.send(record(), None))
            .map(|at| at.offset)
            .ok(),
    );

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    runtime.block_on(async {
        let producer: FutureProducer = config(&[("transactional.id", &new_name())])
            .create()
            .unwrap();
        let known = producer
            .client()
            .fetch_metadata(Some(&topic), PATIENCE)
            .is_ok();
        let begun = (
            producer.init_transactions(PATIENCE),
            producer.begin_transaction(),
        );
        let queued = producer.send_result(record()).unwrap();
        let committed = producer.commit_transaction(PATIENCE);
        see(
            "03 blocking in a task",
            (known, begun, committed, queued.await.unwrap().is_ok()),
        );
    });
}

pub fn defaults() {
    let native = ClientConfig::new()
        .set("acks", "all")
        .set("linger.ms", "7")
        .create_native_config()
        .unwrap();
    let keys = "enable.idempotence acks queue.buffering.max.ms batch.size batch.num.messages retries \
                client.id message.timeout.ms queue.buffering.max.messages queue.buffering.max.kbytes \
                message.max.bytes security.protocol compression.codec socket.timeout.ms no.such.key";
    keys.split_whitespace()
        .for_each(|key| see(&format!("12 {key}"), native.get(key)));

    let gapless = config(&[("enable.gapless.guarantee", "true")]);
    see(
        "12 the gapless guarantee alone",
        gapless.create::<BaseProducer>().is_ok(),
    );

    let created = new_name();
    let (producer, recorder) = base(&[("acks", "1")]);
    send(&producer, record(&created, "x"));
    see(
        "12 acks=1, to a new topic",
        (producer.flush(PATIENCE), recorder.outcomes()),
    );

    let mut config = ClientConfig::new();
    config
        .set("sasl.password", "hunter2")
        .set("a", "b")
        .set("c", "d")
        .remove("c");
    see(
        "12 the settings as a map",
        (config.config_map(), config.get("sasl.password")),
    );
    see("12 the settings in Debug", config);
}
