//! What reaches the `log` crate: kurier's own warnings, and nothing that a callback is also told.

#![cfg(not(feature = "tracing"))]

use std::sync::Mutex;
use std::time::{Duration, Instant};

use kurier_rdkafka::client::OAuthToken;
use kurier_rdkafka::error::KafkaError;
use kurier_rdkafka::producer::{BaseProducer, DeliveryResult, ProducerContext};
use kurier_rdkafka::{ClientConfig, ClientContext};

/// Each line, after its target.
static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let line = format!("{} {}", record.target(), record.args());
        LINES.lock().unwrap().push(line);
    }

    fn flush(&self) {}
}

/// Notes errors beside the log lines, and has no token to give.
struct Context;

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn error(&self, _: KafkaError, reason: &str) {
        LINES.lock().unwrap().push(format!("callback {reason}"));
    }

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        Err("the vault is locked".into())
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, _: &DeliveryResult<'_>, (): ()) {}
}

fn count(words: &str) -> usize {
    let lines = LINES.lock().unwrap();
    lines.iter().filter(|line| line.contains(words)).count()
}

#[test]
fn kuriers_warnings_are_logged_unless_a_callback_gets_them() {
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    // The embedded cluster does not speak TLS, so each connection fails.
    let cluster = kurier_mock::MockCluster::start(1).unwrap();
    let producer: BaseProducer<Context> = ClientConfig::new()
        .set("bootstrap.servers", cluster.bootstrap())
        .set("group.id", "billing")
        .set("security.protocol", "sasl_ssl")
        .set("sasl.mechanisms", "OAUTHBEARER")
        .set("enable.ssl.certificate.verification", "false")
        .create_with_context(Context)
        .unwrap();
    let deadline = Instant::now() + Duration::from_secs(30);
    while count("the vault is locked") < 2 || count("librdkafka: FAIL") == 0 {
        assert!(Instant::now() < deadline, "{LINES:?}");
        producer.poll(Duration::from_millis(10));
    }

    assert_eq!(count("group.id is ignored"), 1, "{LINES:?}");
    assert_eq!(count("certificates are not verified"), 1, "{LINES:?}");
    // Every other line has come through a callback.
    assert_eq!(count("kurier_cluster::"), 1, "{LINES:?}");
}
