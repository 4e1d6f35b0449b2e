use std::time::Duration;

use kurier::{Acks, Builder, ErrorKind};
use kurier_tests::assert_mentions;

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

/// Run with `KURIER_REWRITE_DOCS=1` to bring the page up to date.
#[test]
fn the_configuration_page_is_the_table_of_keys() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
    let page = std::fs::read_to_string(path).unwrap();
    let tables = kurier_cluster::config::markdown::<kurier_producer::internal::Config>();
    let (introduction, _) = page.split_once("\n## Delivery").unwrap();
    if std::env::var_os("KURIER_REWRITE_DOCS").is_some() {
        return std::fs::write(path, format!("{introduction}{tables}")).unwrap();
    }
    assert_eq!(
        page[introduction.len()..],
        tables,
        "KURIER_REWRITE_DOCS=1 updates the page"
    );
}
