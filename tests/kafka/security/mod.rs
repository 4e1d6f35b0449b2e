//! TLS, SASL, ACLs and the older transaction protocol, on a node of their own.

mod acls;
mod config_files;
mod kcat_lines;
mod oidc;
mod sasl;
mod tls;

use std::time::Instant;

use kurier::{Builder, Error, ErrorKind, Record};
use kurier_tests::{Backend, Fixture, PATIENCE, assert_mentions, failure};

use crate::programs::kurier;

const PASSWORD: &str = "open-sesame";

/// By the place of its port after the node's own.
#[derive(Clone, Copy)]
enum Listener {
    Plain = 0,
    Ssl = 2,
    Mutual = 3,
    Sasl = 4,
    SaslSsl = 5,
    Expired = 6,
    Oidc = 7,
}

impl Listener {
    fn address(self) -> String {
        let port: u16 = std::env::var("KURIER_SECURE_PORT")
            .unwrap()
            .parse()
            .unwrap();
        format!("127.0.0.1:{}", port + self as u16)
    }

    /// `settings` are separated by spaces, and `@` stands for the folder of certificates.
    fn builder(self, settings: &str) -> Builder {
        let pairs = settings
            .split_whitespace()
            .filter_map(|pair| pair.split_once('='));
        pairs.fold(Builder::new(self.address()), |b, (key, value)| {
            b.set(key, value.replace('@', &file("")))
        })
    }
}

fn file(name: &str) -> String {
    format!("{}/{name}", std::env::var("KURIER_CERTIFICATES").unwrap())
}

fn topic(partitions: u32) -> Fixture {
    let Backend::Kafka { version, .. } = Backend::kafka() else {
        unreachable!()
    };
    Backend::Kafka {
        bootstrap: Listener::Plain.address(),
        version,
    }
    .topic(partitions)
}

#[track_caller]
fn assert_delivers(test: &Fixture, builder: Builder) {
    let orders = builder
        .delivery_timeout(PATIENCE)
        .build()
        .unwrap()
        .topic(&test.name)
        .unwrap();
    orders.ready().wait().unwrap();
    orders
        .send_blocking(Record::new(&[7; 100_000]))
        .unwrap()
        .wait()
        .unwrap();
}

/// In `ready`, in a send with no delivery timeout to speak of, and in `kurier check`.
#[track_caller]
fn assert_fails(
    test: &Fixture,
    (listener, settings): (Listener, &str),
    kind: ErrorKind,
    cause: &str,
) {
    let check = |error: &Error| {
        assert_eq!(error.kind(), kind, "{error}");
        assert_mentions(error, &[cause]);
    };
    let (builder, started) = (
        listener.builder(settings).delivery_timeout(PATIENCE * 10),
        Instant::now(),
    );
    let orders = builder.build().unwrap().topic(&test.name).unwrap();
    check(&orders.ready().wait().unwrap_err());
    check(failure(orders.send_blocking(Record::new("x")).unwrap()).cause());

    let mut command = kurier(&format!("check -b {} -t {}", listener.address(), test.name));
    command.args(
        settings
            .split_whitespace()
            .map(|pair| format!("-X{}", pair.replace('@', &file("")))),
    );
    let ran = command.output().unwrap();
    assert!(ran.status.code() == Some(1) && started.elapsed() < PATIENCE);
    assert_mentions(String::from_utf8(ran.stdout).unwrap(), &["failed", cause]);
}

#[test]
fn a_late_commit_ends_no_other_transaction_under_the_older_protocol() {
    crate::scenarios::transactions::late_commit(&topic(2));
}
