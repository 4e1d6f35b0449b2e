use std::time::Duration;

use kurier::{Acks, Builder, ErrorKind, KeyHash, Record};
use kurier_mock::MockCluster;
use kurier_tests::{assert_mentions, log_of};

fn refusal(settings: impl FnOnce(Builder) -> Builder) -> kurier::Error {
    let error = settings(Builder::new("127.0.0.1:1")).build().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config);
    error
}

#[test]
fn a_mistyped_or_contradictory_setting_is_named() {
    assert_mentions(
        refusal(|b| b.set("lingr.ms", "5")),
        &["lingr.ms", "did you mean \"linger.ms\""],
    );
    assert_mentions(
        refusal(|b| b.set("linger.ms", "5s")),
        &["linger.ms", "\"5s\"", "milliseconds"],
    );
    assert_mentions(
        refusal(|b| b.set("compression.type", "brotli")),
        &["brotli", "zstd"],
    );
    assert_mentions(
        refusal(|b| b.idempotence(true).acks(Acks::Leader)),
        &["idempotence", "acks=all"],
    );
    assert_mentions(
        refusal(|b| b.set("bootstrap.servers", " ")),
        &["bootstrap.servers"],
    );
}

#[test]
fn a_delivery_timeout_of_zero_means_for_ever_only_as_librdkafkas_key() {
    assert_mentions(
        refusal(|b| b.delivery_timeout(Duration::ZERO)),
        &["delivery.timeout.ms"],
    );
    let producer = Builder::new("127.0.0.1:1")
        .set("message.timeout.ms", "0")
        .build()
        .unwrap();
    assert_eq!(producer.config().delivery_timeout, Duration::MAX);
}

#[test]
fn a_client_is_not_held_to_the_producers_rules() {
    let cluster = MockCluster::start(1).unwrap();
    let builder = Builder::new(cluster.bootstrap())
        .set("max.in.flight.requests.per.connection", "10")
        .set("transactional.id", "billing")
        .acks(Acks::Leader);
    builder.clone().build().unwrap_err();
    assert_eq!(
        builder
            .build_client()
            .unwrap()
            .brokers()
            .wait()
            .unwrap()
            .len(),
        1
    );

    assert_mentions(
        Builder::new("").build_client().unwrap_err(),
        &["bootstrap.servers"],
    );
    let no_protocol = Builder::new("a").set("sasl.username", "alice");
    assert_mentions(
        no_protocol.build_client().unwrap_err(),
        &["security.protocol"],
    );
}

#[test]
fn a_key_that_asks_for_tls_never_leads_to_plaintext_by_default() {
    for (key, value) in [
        ("ssl.ca.location", "probe"),
        ("ssl.truststore.password", "open-sesame"),
        ("ssl.cipher.suites", "TLS_AES_256_GCM_SHA384"),
        ("ssl.enabled.protocols", "TLSv1.3"),
        ("enable.ssl.certificate.verification", "false"),
    ] {
        assert_mentions(
            refusal(|b| b.set(key, value)),
            &["security.protocol is not"],
        );
    }
}

#[test]
fn with_librdkafkas_names_a_keyed_record_is_refused_until_the_hash_is_stated() {
    let cluster = MockCluster::start(1).unwrap();
    cluster.create_topic("orders", 12).unwrap();
    let keyed = Record::new("PAID").key("order-1001");
    let partition_of = |builder: Builder| {
        let orders = builder.build().unwrap().topic("orders").unwrap();
        orders
            .send_blocking(keyed)
            .unwrap()
            .wait()
            .unwrap()
            .partition()
    };
    let by = |hash: KeyHash| hash.partition(keyed.key_bytes(), 12).unwrap();
    assert_ne!(by(KeyHash::Crc32), by(KeyHash::Murmur2));

    for (key, value) in [
        ("message.timeout.ms", "30000"),
        ("queue.buffering.max.ms", "60000"),
        ("compression.codec", "lz4"),
        ("socket.keepalive.enable", "true"),
    ] {
        let ported = Builder::new(cluster.bootstrap()).set(key, value);
        let orders = ported.clone().build().unwrap().topic("orders").unwrap();
        // The hash does not matter to these. They also leave a batch open for the next record.
        orders.ready().wait().unwrap();
        orders.send_blocking(Record::new("no key")).unwrap();
        orders
            .send_blocking(keyed.partition(by(KeyHash::Murmur2)))
            .unwrap();
        let refused = orders.send_blocking(keyed).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Config);
        assert_mentions(refused, &[key, "partitioner.key.hash", "crc32", "murmur2"]);

        for hash in [KeyHash::Crc32, KeyHash::Murmur2] {
            let stated = ported.clone().key_hash(hash).linger(Duration::ZERO);
            assert_eq!(partition_of(stated), by(hash));
        }
    }

    // These keys have no other name, so they do not show where a program comes from.
    let own = Builder::new(cluster.bootstrap()).set("batch.num.messages", "10");
    let log = log_of(|| assert_eq!(partition_of(own), by(KeyHash::Murmur2)));
    assert_mentions(log, &["WARN", "batch.num.messages", "partitioner.key.hash"]);
}

/// Run with `KURIER_REWRITE_DOCS=1` to bring the page up to date.
#[test]
fn the_configuration_pages_are_the_tables_of_keys() {
    use kurier_cluster::config::{markdown, own_markdown};
    let pages = [
        (
            "configuration.md",
            markdown::<kurier_producer::internal::Config>(),
        ),
        (
            "consumer-configuration.md",
            own_markdown::<kurier_consumer::internal::ConsumerConfig>(),
        ),
    ];
    for (name, tables) in pages {
        let path = format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR"));
        let mut page = std::fs::read_to_string(&path).unwrap();
        let first_heading = tables.lines().nth(1).unwrap();
        let start = page.find(&format!("\n{first_heading}\n")).unwrap();
        if std::env::var_os("KURIER_REWRITE_DOCS").is_some() {
            page.replace_range(start.., &tables);
            std::fs::write(path, &page).unwrap();
        }
        assert_eq!(
            page[start..],
            tables,
            "KURIER_REWRITE_DOCS=1 updates the page"
        );
    }
}
