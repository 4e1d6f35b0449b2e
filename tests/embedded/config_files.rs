use kurier::{Builder, Error, KeyHash, Producer};
use kurier_tests::{assert_mentions, millis};

fn load(java: bool, text: &str, builder: Builder) -> Builder {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    if java {
        builder.java_properties(&file)
    } else {
        builder.librdkafka_properties(&file)
    }
}

fn build(java: bool, text: &str) -> Result<Producer, Error> {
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
    let text = "\u{feff}! made by hand \\\r\n\r\n  Linger.MS : 7  \r\nclient.id  Zoë\\u00e9\\ud83d\\ude00\\\r\n    \\:x\rbatch.size=99";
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
