use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use kurier::{Builder, ErrorKind, SecurityProtocol, Stage};
use kurier_tests::{Names, assert_mentions};

use super::Listener::{Expired, Mutual, Plain, Ssl};
use super::{PASSWORD, assert_delivers, assert_fails, file, topic};

const TRUSTING: &str = "security.protocol=ssl ssl.ca.location=@ca.crt";

#[test]
fn each_kind_of_trust_store_and_each_version_works() {
    let test = topic(1);
    for settings in [
        "ssl.ca.location=@ca.crt ssl.enabled.protocols=TLSv1.2",
        "ssl.ca.location=@ca.crt ssl.cipher.suites=TLS_CHACHA20_POLY1305_SHA256",
        "ssl.truststore.location=@trust.JKS",
        "ssl.truststore.location=@trust.PKCS12 ssl.truststore.password=open-sesame",
        "ssl.truststore.location=@trust-openssl.p12 ssl.truststore.password=open-sesame",
        "enable.ssl.certificate.verification=false",
    ] {
        assert_delivers(
            &test,
            Ssl.builder(settings)
                .security_protocol(SecurityProtocol::Ssl),
        );
    }
}

#[test]
fn each_kind_of_key_store_works_for_mutual_tls() {
    let test = topic(1);
    for settings in [
        "ssl.keystore.location=@client.pem ssl.enabled.protocols=TLSv1.2",
        "ssl.certificate.location=@client-rsa.crt ssl.key.location=@client-rsa.key",
        "ssl.certificate.location=@client.crt ssl.key.location=@client-encrypted.key ssl.key.password=open-sesame",
        "ssl.keystore.location=@client.p12 ssl.keystore.password=open-sesame",
        "ssl.keystore.location=@client.jks ssl.keystore.password=open-sesame ssl.key.password=open-sesame-key",
        "ssl.keystore.location=@version-1.pem",
    ] {
        assert_delivers(&test, Mutual.builder(&format!("{TRUSTING} {settings}")));
    }
    // On one line, as a properties file gives it.
    let text = |name| fs::read_to_string(file(name)).unwrap().replace('\n', " ");
    let builder = Mutual
        .builder("security.protocol=ssl")
        .set("ssl.truststore.certificates", text("ca.crt"));
    let builder = builder.set("ssl.keystore.key", text("client.key"));
    assert_delivers(
        &test,
        builder.set("ssl.keystore.certificate.chain", text("client.crt")),
    );
}

#[test]
fn a_store_that_cannot_be_opened_fails_the_build() {
    for (settings, cause) in [
        (
            "ssl.keystore.location=@client.p12 ssl.keystore.password=wrong",
            "check its password",
        ),
        (
            "ssl.keystore.location=@client.jks ssl.keystore.password=wrong",
            "password is wrong",
        ),
        (
            "ssl.keystore.location=@client.jks ssl.keystore.password=open-sesame",
            "ssl.key.password",
        ),
        (
            "ssl.certificate.location=@client.crt ssl.key.location=@client-encrypted.key",
            "set ssl.key.password",
        ),
        (
            "ssl.certificate.location=@client.crt ssl.key.location=@client-legacy.key",
            "openssl pkcs8",
        ),
        (
            "ssl.certificate.location=@client.crt ssl.key.location=@stranger.key",
            "does not belong",
        ),
        ("ssl.certificate.location=@client.crt", "and its key"),
    ] {
        let refusal = Mutual
            .builder(&format!("{TRUSTING} {settings}"))
            .build()
            .unwrap_err()
            .to_string();
        assert!(
            refusal.contains(cause) && !refusal.contains(PASSWORD),
            "{settings}: {refusal}"
        );
    }
}

#[test]
fn a_broker_that_cannot_be_trusted_fails_promptly_with_the_cause() {
    let test = topic(1);
    assert_fails(
        &test,
        (Ssl, "security.protocol=ssl"),
        ErrorKind::Tls,
        "unknown CA",
    );
    assert_fails(&test, (Expired, TRUSTING), ErrorKind::Tls, "expired");
    let loopback = || Names(|_: &str, port| Some(vec![([127, 0, 0, 1], port).into()]));
    let named = |more| {
        Ssl.builder(&format!("{TRUSTING} {more}"))
            .set(
                "bootstrap.servers",
                Ssl.address().replace("127.0.0.1", "kafka.invalid"),
            )
            .resolver(loopback())
    };
    let orders = named("").build().unwrap().topic(&test.name).unwrap();
    let failed = kurier_tests::failure(orders.send_blocking(kurier::Record::new("x")).unwrap());
    assert_mentions(
        failed,
        &["not for the host name kafka.invalid", "localhost"],
    );
    assert_delivers(&test, named("ssl.endpoint.identification.algorithm="));

    let refusal = |builder: Builder| builder.build().unwrap().ready().wait().unwrap_err();
    assert_mentions(refusal(Mutual.builder(TRUSTING)), &["client certificate"]);
    assert_mentions(refusal(Plain.builder(TRUSTING)), &["TLS listener"]);
    assert_mentions(refusal(Ssl.builder("")), &["security.protocol"]);
}

#[test]
fn new_connections_take_renewed_files_and_keep_the_last_good_ones() {
    let store = tempfile::NamedTempFile::new().unwrap();
    let replace = |name, len: usize| {
        let bytes = fs::read(file(name)).unwrap();
        fs::write(&store, &bytes[..len.min(bytes.len())]).unwrap();
    };
    replace("stranger.pem", usize::MAX);
    let client = Mutual
        .builder(TRUSTING)
        .set("ssl.keystore.location", store.path().to_str().unwrap());
    let client = client.build_client().unwrap();
    client.brokers().wait().unwrap_err();
    for len in [usize::MAX, 400, 0] {
        replace("client.pem", len);
        client.brokers().wait().unwrap();
    }
}

#[test]
fn a_rustls_config_of_the_callers_own_takes_the_place_of_the_ssl_keys() {
    use kurier::rustls_0_23::pki_types::{CertificateDer, pem::PemObject};
    use kurier::rustls_0_23::{ClientConfig, RootCertStore};

    let trusting = |ca| {
        let mut roots = RootCertStore::empty();
        roots
            .add(CertificateDer::from_pem_file(file(ca)).unwrap())
            .unwrap();
        let config =
            ClientConfig::builder_with_provider(rustls_graviola::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots)
                .with_no_client_auth();
        Ssl.builder("").rustls_0_23(config.into())
    };
    let over_tls = |ca| trusting(ca).security_protocol(SecurityProtocol::Ssl);
    assert_delivers(&topic(1), over_tls("ca.crt"));

    let stranger = over_tls("self-signed.crt").build().unwrap();
    assert_mentions(stranger.ready().wait().unwrap_err(), &["unknown CA"]);
    let both = over_tls("ca.crt").set("ssl.ca.location", file("ca.crt"));
    assert_mentions(both.build().unwrap_err(), &["replaces the ssl.* settings"]);
    assert_mentions(
        trusting("ca.crt").build().unwrap_err(),
        &["security.protocol"],
    );
}

/// What `kurier check` says of OpenSSL's own server with this certificate. `settings` are separated
/// by spaces, and `@` stands for the folder of certificates.
fn check_against_openssl(certificate: &str, settings: &str) -> String {
    let mut server = Command::new("openssl");
    server.args([
        "s_server",
        "-accept",
        "127.0.0.1:0",
        "-cipher",
        "DEFAULT@SECLEVEL=0",
        "-cert",
        &file(certificate),
    ]);
    let mut server = server
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let address = lines
        .find_map(|line| Some(line.strip_prefix("ACCEPT ")?.to_owned()))
        .unwrap();
    let mut check = crate::programs::kurier(&format!(
        "check -b {address} -X security.protocol=ssl -X socket.connection.setup.timeout.ms=3000"
    ));
    for setting in settings.split(' ') {
        check.args(["-X", &setting.replace('@', &file(""))]);
    }
    let ran = check.output();
    server.kill().and_then(|()| server.wait()).unwrap();
    String::from_utf8(ran.unwrap().stdout).unwrap()
}

#[test]
fn a_certificate_that_openssl_serves_is_accepted_or_has_its_defect_named() {
    for (certificate, defect) in [
        ("version-1.pem", "X.509 version 1"),
        ("name-in-cn.pem", "no subjectAltName"),
        ("wrong-name.pem", "not for the host name 127.0.0.1"),
        ("p521.pem", "P-521"),
        ("sha1.pem", "SHA-1"),
        ("for-clients.pem", "serverAuth"),
        ("self-signed.pem", "marked as a CA's"),
    ] {
        assert_mentions(
            check_against_openssl(certificate, "ssl.ca.location=@ca.crt"),
            &[defect],
        );
    }
    // It gets past TLS, and then finds no Kafka.
    assert_mentions(
        check_against_openssl("self-signed.pem", "ssl.ca.location=@self-signed.crt"),
        &[&format!("TCP, {}", Stage::Tls)],
    );
}

#[test]
fn with_verification_off_a_version_1_certificate_is_accepted() {
    let checks = ["TLSv1.2", "TLSv1.3"].map(|version| {
        let settings =
            format!("enable.ssl.certificate.verification=false ssl.enabled.protocols={version}");
        std::thread::spawn(move || check_against_openssl("version-1.pem", &settings))
    });
    for check in checks {
        // It gets past TLS, and then finds no Kafka.
        assert_mentions(check.join().unwrap(), &[&format!("TCP, {}", Stage::Tls)]);
    }
}
