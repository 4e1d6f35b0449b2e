use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use kurier::{Builder, ErrorKind, Reader, Record, SaslMechanism, Token};
use kurier_checker::Promise;
use kurier_tests::{Fixture, PATIENCE, Trial, assert_mentions, logged, millis};

use super::Listener::{Plain, Sasl, SaslSsl};
use super::{PASSWORD, assert_delivers, assert_fails, topic};
use crate::programs::{java, output};

const KAFKAS_MECHANISMS: [SaslMechanism; 4] = [
    SaslMechanism::Plain,
    SaslMechanism::ScramSha256,
    SaslMechanism::ScramSha512,
    SaslMechanism::OAuthBearer,
];
const OVER_TLS: &str = "security.protocol=sasl_ssl ssl.ca.location=@ca.crt";
/// The first part of each of our tokens.
const UNSIGNED: &str = "eyJhbGciOiJub25lIn0";

/// An unsigned JWT, which the test broker takes.
fn token(subject: &str, life: Duration) -> Result<Token, &'static str> {
    let expires_at = SystemTime::now() + life;
    let seconds = expires_at.duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let claims = BASE64.encode(format!(r#"{{"sub":"{subject}","exp":{seconds:.3}}}"#));
    Ok(Token::new(format!("{UNSIGNED}.{claims}."), expires_at).extension("logicalCluster", "a"))
}

fn as_alice(mechanism: SaslMechanism) -> Builder {
    match mechanism {
        SaslMechanism::OAuthBearer => SaslSsl
            .builder(OVER_TLS)
            .token_source(|| async { token("alice", PATIENCE) }),
        _ => SaslSsl.builder(OVER_TLS).sasl(mechanism, "alice", PASSWORD),
    }
}

/// Pipelines records until `enough` holds for the leader's connections. None may fail.
fn load_until(
    test: &Fixture,
    builder: Builder,
    enough: impl Fn(&kurier::BrokerMetrics) -> bool,
) -> kurier::BrokerMetrics {
    let producer = builder
        .linger(millis(0))
        .delivery_timeout(PATIENCE)
        .build()
        .unwrap();
    let orders = producer.topic(&test.name).unwrap();
    let (mut trial, started) = (
        Trial::new((producer.clone(), orders), Promise::OnceInOrder),
        Instant::now(),
    );
    loop {
        trial.send(None, 20);
        trial.reap();
        std::thread::sleep(millis(5));
        assert!(started.elapsed() < PATIENCE, "{:?}", producer.metrics());
        if let Some(leader) = producer
            .metrics()
            .brokers()
            .iter()
            .find(|b| b.id().is_some() && enough(b))
        {
            assert_eq!(trial.judge(test)[1..], [0, 0]);
            return leader.clone();
        }
    }
}

#[test]
fn each_mechanism_carries_a_load_across_five_reauthentications() {
    std::thread::scope(|scope| {
        for mechanism in KAFKAS_MECHANISMS {
            scope.spawn(move || {
                load_until(&topic(3), as_alice(mechanism), |b| {
                    b.reauthentications() >= 6
                })
            });
        }
    });
    assert_delivers(
        &topic(1),
        Sasl.builder("security.protocol=sasl_plaintext").sasl(
            SaslMechanism::Plain,
            "alice",
            PASSWORD,
        ),
    );
}

#[test]
fn sessions_of_a_second_and_a_principal_that_changes_fail_no_record() {
    let brief = SaslSsl
        .builder(OVER_TLS)
        .token_source(|| async { token("alice", millis(1000)) });
    load_until(&topic(3), brief, |broker| broker.connects() >= 5);
    let changing = || async { token(&format!("session-{}", fastrand::u32(..)), millis(2000)) };
    let leader = load_until(
        &topic(3),
        SaslSsl.builder(OVER_TLS).token_source(changing),
        |b| b.connects() >= 4,
    );
    assert!(leader.requests() > 4);
}

#[test]
fn an_idle_producer_outlives_its_tokens_and_a_source_that_fails_hangs_and_panics() {
    let (test, calls) = (topic(1), Arc::new(AtomicU32::new(0)));
    let counter = calls.clone();
    let source = move || {
        let call = counter.fetch_add(1, Relaxed);
        async move {
            match call {
                1 => Err("the identity provider is down"),
                2 => std::future::pending().await,
                3 => panic!("on purpose"),
                _ => token("alice", millis(2000)),
            }
        }
    };
    let builder = SaslSsl
        .builder(OVER_TLS)
        .set("socket.connection.setup.timeout.ms", "2000")
        .token_source(source);
    let producer = builder.build().unwrap();
    let orders = producer.topic(&test.name).unwrap();
    let mut reader = Reader::builder(&producer.client().unwrap(), &test.name).open();
    for calls_by_now in [1, 6] {
        kurier_tests::wait_until("it has refreshed by itself", || {
            calls.load(Relaxed) >= calls_by_now
        });
        orders
            .send_blocking(Record::new("x"))
            .unwrap()
            .wait()
            .unwrap();
        reader.recv_blocking().unwrap().unwrap();
    }
}

#[test]
fn a_wrong_login_or_a_denied_topic_fails_promptly_with_the_cause() {
    let test = topic(1);
    let login = |mechanism, password| {
        format!("sasl.mechanism={mechanism} sasl.username=alice sasl.password={password}")
    };
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let wrong = format!("{OVER_TLS} {}", login(mechanism, "wrong"));
        assert_fails(
            &test,
            (SaslSsl, &wrong),
            ErrorKind::Authentication,
            "check the credentials",
        );
    }
    let unoffered = format!(
        "security.protocol=sasl_plaintext {}",
        login("SCRAM-SHA-256", PASSWORD)
    );
    assert_fails(
        &test,
        (Sasl, &unoffered),
        ErrorKind::Authentication,
        "\"PLAIN\"",
    );
    let needless = format!(
        "security.protocol=sasl_plaintext {}",
        login("PLAIN", PASSWORD)
    );
    assert_fails(
        &test,
        (Plain, &needless),
        ErrorKind::Authentication,
        "expects no login",
    );

    let refusal = |builder: Builder| builder.build().unwrap().ready().wait().unwrap_err();
    assert_mentions(refusal(Sasl.builder("")), &["wants a login"]);
    let forged = || async { Ok::<_, String>(Token::new("a.b.c", SystemTime::now() + PATIENCE)) };
    assert_mentions(
        refusal(SaslSsl.builder(OVER_TLS).token_source(forged)),
        &["token was refused"],
    );
    let down = || async { Err::<Token, _>("the identity provider is down") };
    assert_mentions(
        refusal(SaslSsl.builder(OVER_TLS).token_source(down)),
        &["provider is down"],
    );

    let mut acl = java();
    acl.args([
        "org.apache.kafka.tools.AclCommand",
        "--bootstrap-server",
        &Plain.address(),
        "--add",
    ]);
    output(
        acl.args([
            "--deny-principal",
            "User:alice",
            "--operation",
            "Write",
            "--topic",
            &test.name,
        ]),
        &[],
    );
    let denied = format!("{OVER_TLS} {}", login("PLAIN", PASSWORD));
    assert_fails(
        &test,
        (SaslSsl, &denied),
        ErrorKind::Rejected,
        "TOPIC_AUTHORIZATION_FAILED",
    );
}

#[test]
fn no_secret_reaches_debug_output_or_the_most_detailed_log() {
    let test = topic(1);
    for mechanism in KAFKAS_MECHANISMS {
        let stores = [
            ("ssl.keystore.location", super::file("client.p12")),
            ("ssl.keystore.password", PASSWORD.into()),
        ];
        let builder = stores
            .iter()
            .fold(as_alice(mechanism), |b, (key, value)| b.set(key, value));
        let mut shown = format!("{builder:?} {:?}", token("alice", PATIENCE));
        let producer = builder.clone().build().unwrap();
        shown += &format!(
            "{producer:?} {:?} {:?}",
            producer.client(),
            producer.metrics()
        );
        shown += &logged(
            &test,
            |_| builder,
            async |orders| _ = orders.send(Record::new("x")).await.unwrap(),
        );
        assert!(
            shown.contains("logged in") && !shown.contains(PASSWORD) && !shown.contains(UNSIGNED),
            "{shown}"
        );
    }
}
