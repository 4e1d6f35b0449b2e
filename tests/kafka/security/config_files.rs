//! One file, for kurier and for the client that it was written for.

use std::collections::BTreeMap;
use std::process::Command;

use kurier::Builder;
use kurier_cluster::config::is_known_key;
use kurier_producer::internal::Config;

use super::Listener::SaslSsl;
use super::{file, topic};
use crate::programs::{java, kcat, kurier, output};

/// Both programs send the same keys, which must come to the same partitions.
fn assert_agree(settings: &str, flag: &str, theirs: impl FnOnce(&str, &str) -> Command) {
    let (test, saved) = (topic(12), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&saved, settings.replace('@', &file(""))).unwrap();
    let (path, lines) = (
        saved.path().to_str().unwrap(),
        (0..300).map(|n| format!("key-{n}:x\n")),
    );
    let lines: String = lines.collect();
    output(&mut theirs(path, &test.name), lines.as_bytes());
    output(
        &mut kurier(&format!("produce {flag} {path} -t {} -K :", test.name)),
        lines.as_bytes(),
    );
    let (log, mut places) = (test.read(), BTreeMap::<_, Vec<_>>::new());
    log.iter().for_each(|message| {
        places
            .entry(message.key())
            .or_default()
            .push(message.partition())
    });
    assert!(
        places.len() == 300
            && places
                .values()
                .all(|both| matches!(both[..], [a, b] if a == b))
    );
}

#[test]
fn a_client_properties_file_works_for_the_console_producer_and_for_kurier() {
    let settings = format!(
        "# Production\nbootstrap.servers={}\nsecurity.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512
sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\
    username=\"alice\" \\\n    password='open-sesame';
ssl.truststore.location=@trust.JKS\nssl.truststore.password=open-sesame
client.dns.lookup=use_all_dns_ips\nsession.timeout.ms=45000\nacks=all\n",
        SaslSsl.address()
    );
    assert_agree(&settings, "--command-config", |path, topic| {
        let mut console = java();
        console.args([
            "org.apache.kafka.tools.ConsoleProducer",
            "--bootstrap-server",
            &SaslSsl.address(),
        ]);
        console.args(["--topic", topic, "--command-config", path]);
        console.args([
            "--reader-property",
            "parse.key=true",
            "--reader-property",
            "key.separator=:",
        ]);
        console
    });
}

#[test]
fn a_kcat_file_works_for_kcat_and_for_kurier() {
    let settings = format!(
        "# Production\nmetadata.broker.list={}\nsecurity.protocol=sasl_ssl\nsasl.mechanisms=PLAIN
sasl.username=alice\nsasl.password=open-sesame\nssl.ca.location=@ca.crt\nqueue.buffering.max.ms=10
max.in.flight=1000\nssl.endpoint.identification.algorithm=none\n",
        SaslSsl.address()
    );
    assert_agree(&settings, "-F", |path, topic| {
        let mut command = kcat(&SaslSsl.address(), topic);
        command.args(["-P", "-K:", "-F", path]);
        command
    });
}

#[test]
fn every_producer_key_of_both_clients_is_in_the_table() {
    let of_java = String::from_utf8(output(java().arg("Settings.java"), &[])).unwrap();
    let of_kcat =
        String::from_utf8(output(Command::new("kcat").args(["-X", "list"]), &[])).unwrap();
    // Those that only a C program can set are left out.
    let rows = of_kcat
        .lines()
        .filter(|row| row.contains("*Type: ") && !row.contains("dedicated API"));
    let keys: Vec<_> = of_java
        .lines()
        .chain(rows.filter_map(|row| row.split(' ').next()))
        .collect();
    let unknown: Vec<_> = keys
        .iter()
        .filter(|key| !is_known_key::<Config>(key))
        .collect();
    assert!(
        keys.len() > 200 && unknown.is_empty(),
        "{unknown:?} of {}",
        keys.len()
    );
    assert!(Builder::new("a").set("made.up", "1").build().is_err());
}
