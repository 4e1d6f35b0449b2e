use kurier::{Builder, Error, KeyHash, Producer};
use kurier_tests::{assert_mentions, log_of, millis};

fn load(java: bool, text: impl AsRef<[u8]>, builder: Builder) -> Builder {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    if java {
        builder.java_properties(&file)
    } else {
        builder.librdkafka_properties(&file)
    }
}

fn build(java: bool, text: impl AsRef<[u8]>) -> Result<Producer, Error> {
    load(java, text, Builder::new("127.0.0.1:1")).build()
}

#[test]
fn each_clients_file_keeps_its_key_hash_and_its_meanings() {
    let text = "request.timeout.ms=1234\ngroup.id=readers\n";
    let (java, kcat) = (build(true, text).unwrap(), build(false, text).unwrap());
    assert_eq!(
        (java.key_hash(), java.config().client.request_timeout),
        (KeyHash::Murmur2, millis(1234))
    );
    assert_eq!(
        (kcat.key_hash(), kcat.config().client.replication_timeout),
        (KeyHash::Crc32, Some(millis(1234)))
    );
    assert_eq!(
        build(false, "topic.partitioner=murmur2_random")
            .unwrap()
            .key_hash(),
        KeyHash::Murmur2
    );
    let stated = load(
        false,
        "",
        Builder::new("127.0.0.1:1").key_hash(KeyHash::Fnv1a),
    );
    assert_eq!(stated.build().unwrap().key_hash(), KeyHash::Fnv1a);
    let any_name = |java| {
        build(java, "ssl.endpoint.identification.algorithm=")
            .unwrap()
            .config()
            .client
            .security
            .tls
            .any_name
    };
    assert!(any_name(true) && !any_name(false));
    let both = load(true, "", load(false, "", Builder::new("127.0.0.1:1")));
    assert_mentions(both.build().unwrap_err(), &["partitioner.key.hash"]);
}

#[test]
fn a_properties_file_is_read_as_people_save_it() {
    let text = b"\xef\xbb\xbf! made by hand \\\r\n\r\n  Linger.MS : 7  \r\nclient.id  Zo\xeb\\u00e9\\ud83d\\ude00\\\r\n    \\:x\rbatch.size=99";
    let producer = build(true, text).unwrap();
    let config = producer.config();
    assert_eq!(
        (config.linger, &*config.client.client_id, config.batch_size),
        (millis(7), "Zoëé😀:x", 99)
    );
    assert_eq!(
        build(false, "# a\r\n client.id = a\\b=c \r\n")
            .unwrap()
            .config()
            .client
            .client_id,
        "a\\b=c"
    );
}

#[test]
fn what_cannot_be_honoured_is_refused_by_line_and_no_secret_is_repeated() {
    let jaas = |module: &str| format!("sasl.jaas.config=org.apache.kafka.common.security.{module}");
    for (java, text, cause) in [
        (
            true,
            "\npartitioner=murmur2".into(),
            "line 2: partitioner is a key of librdkafka",
        ),
        (false, "key.serializer=x".into(), "--command-config"),
        (
            true,
            "partitioner.class=com.acme.Own".into(),
            "keys will move",
        ),
        (
            true,
            "ssl.truststore.locaton=hunter2".into(),
            "did you mean \"ssl.truststore.location\"",
        ),
        (true, "sasl.mechanism=GSSAPI".into(), "Kerberos"),
        (
            false,
            "sasl.oauthbearer.client.secret=hunter2".into(),
            "security.protocol is not",
        ),
        (
            false,
            "sasl.oauthbearer.assertion.private.key.pem=hunter2".into(),
            "token_source",
        ),
        (false, "ssl.crl.location=x".into(), "not supported"),
        (
            false,
            "sasl.username=a\nsasl.password=hunter2".into(),
            "security.protocol is not",
        ),
        (
            false,
            "security.protocol=SASL_PLAINTEXT".into(),
            "set sasl.mechanism",
        ),
        (
            false,
            "security.protocol=ssl\nssl.ca.pem=hunter2".into(),
            "not PEM",
        ),
        (
            false,
            "security.protocol=ssl\nssl.ca.location=-----BEGIN hunter2".into(),
            "takes a path",
        ),
        (
            false,
            "security.protocol=ssl\nssl.ca.location=absent\nssl.ca.pem=".into(),
            "cannot read",
        ),
        (
            false,
            "bootstrap.servers=SASL_SSL://a:1".into(),
            "differs from security.protocol",
        ),
        (
            true,
            jaas("plain.PlainLoginModule required password=\"hunter2;"),
            "a login module",
        ),
        (
            true,
            jaas("plain.PlainLoginModule required\nhunter2\";"),
            "line 2: it is not a setting",
        ),
        (
            true,
            jaas("auth.Krb5LoginModule required keyTab=\"hunter2\";"),
            "Kerberos",
        ),
    ] {
        let refusal = build(java, &text).unwrap_err().to_string();
        assert!(
            refusal.contains(cause) && !refusal.contains("hunter2"),
            "{text}: {refusal}"
        );
    }
}

#[test]
fn a_java_file_is_iso_8859_1_and_a_librdkafka_file_is_utf_8() {
    let client_id =
        |java, text: &[u8]| build(java, text).unwrap().config().client.client_id.clone();
    assert_eq!(client_id(true, b"# f\xfcr alle\nclient.id=Zo\xeb"), "Zoë");
    // The second byte is a no-break space in ISO-8859-1, which Java does not trim.
    assert_eq!(client_id(true, "client.id=à".as_bytes()), "Ã\u{a0}");
    assert_eq!(
        client_id(false, b"# f\xfcr alle\nclient.id=Zo\xc3\xab"),
        "Zoë"
    );
    assert_mentions(
        build(false, b"\nclient.id=Zo\xeb").unwrap_err(),
        &["line 2", "UTF-8"],
    );

    let utf_16: Vec<_> = "\u{feff}acks=1"
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for java in [true, false] {
        assert_mentions(build(java, &utf_16).unwrap_err(), &["UTF-16"]);
    }
}

#[test]
fn a_java_files_application_keys_are_ignored_with_one_warning() {
    let keys = [
        "application.id",
        "input.topic.name",
        "zookeeper.connect",
        "poll.timeout.ms",
        "app.id",
        "retry.count",
        "log4j.rootLogger",
        "spring.datasource.password",
    ];
    let mut text: String = keys.map(|key| format!("{key}=hunter2\n")).concat();
    text += "topic=hunter2\nMIIEvQIBADANhunter2=\nlinger.ms=7\n";
    let log = log_of(|| assert_eq!(build(true, &text).unwrap().config().linger, millis(7)));
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("WARN")).collect();
    assert_eq!(warnings.len(), 1, "{log}");
    assert_mentions(warnings[0], &keys);
    assert_mentions(warnings[0], &["line 10"]);
    assert!(!log.contains("hunter2"), "{log}");

    // An application may have these too, although librdkafka has them and Java does not.
    build(true, "debug=true\nlog.level=INFO").unwrap();
    // librdkafka itself refuses a key that it does not know, and so does `set`.
    build(false, "application.id=billing").unwrap_err();
    Builder::new("a")
        .set("application.id", "billing")
        .build()
        .unwrap_err();
}

#[test]
fn a_near_miss_or_an_unknown_security_key_is_refused_in_a_java_file() {
    for (key, words) in [
        ("ack", "\"acks\""),
        ("lingr.ms", "\"linger.ms\""),
        ("linger", "\"linger.ms\""),
        ("compression", "\"compression."),
        ("bootstrapServers", "\"bootstrap.servers\""),
        ("BOOTSTRAP_SERVERS", "\"bootstrap.servers\""),
        ("enable.idempotent", "\"enable.idempotence\""),
        ("transaction.id", "\"transactional.id\""),
        ("max.in.flight.requests", "\"max.in.flight"),
        ("secuirty.protocol", "\"security.protocol\""),
        ("ssl.client.auth", "unknown setting"),
        ("sasl.enabled.mechanisms", "unknown setting"),
        ("Security.inter.broker.protocol", "unknown setting"),
    ] {
        let refusal = build(true, format!("{key}=1")).unwrap_err();
        assert_mentions(refusal, &["line 1", key, words]);
    }
    let indented = build(true, "\u{a0}\u{a0}security.protocol=SSL").unwrap_err();
    assert_mentions(indented, &["security.protocol", "no-break spaces"]);
    let cut_short = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required\n\
                     username=\"alice\" password=\"hunter2\";";
    assert_mentions(
        build(true, cut_short).unwrap_err(),
        &["line 2", "goes on with \\"],
    );
}
