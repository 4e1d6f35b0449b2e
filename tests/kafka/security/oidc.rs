//! Logging in by OIDC, with Kafka's own validator and a token endpoint on loopback.

use std::io::Write;
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use kurier::rustls_0_23::pki_types::pem::PemObject;
use kurier::rustls_0_23::pki_types::{CertificateDer, PrivateKeyDer};
use kurier::rustls_0_23::{ServerConfig, SignatureScheme};
use kurier::{Builder, ConsumerBuilder, ErrorKind, Record, Token};
use kurier_rdkafka::ClientConfig;
use kurier_rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};
use kurier_tests::{
    HttpRequest, PATIENCE, Server, assert_mentions, block_on, millis, read_http_request, take,
};
use serde_json::json;
use tempfile::NamedTempFile;

use super::Listener::Oidc;
use super::{PASSWORD, file, topic};
use crate::programs::{java, kurier, output};

/// How each token starts.
const TOKEN_START: &str = "eyJhbGciOiJSUzI1NiIs";

fn signed_token(expires_in_seconds: i64) -> String {
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs() as i64;
    let claims = json!({"iss": "kurier-tests", "aud": "kafka", "sub": "orders", "iat": now - 60, "exp": now + expires_in_seconds});
    let parts = [
        r#"{"alg":"RS256","kid":"issuer"}"#.to_owned(),
        claims.to_string(),
    ];
    let signed = parts
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
        .join(".");
    let key = PrivateKeyDer::from_pem_file(file("issuer.key")).unwrap();
    let key = rustls_graviola::default_provider()
        .key_provider
        .load_private_key(key)
        .unwrap();
    let signer = key
        .choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256])
        .unwrap();
    format!(
        "{signed}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(signer.sign(signed.as_bytes()).unwrap())
    )
}

struct Provider {
    server: Server,
    tokens_given: Arc<AtomicU32>,
    is_hanging: Arc<AtomicBool>,
}

impl Provider {
    /// It serves HTTPS, and its tokens last this many seconds.
    fn start(life: i64) -> Self {
        let chain = vec![CertificateDer::from_pem_file(file("broker.crt")).unwrap()];
        let tls = ServerConfig::builder_with_provider(rustls_graviola::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                chain,
                PrivateKeyDer::from_pem_file(file("broker.key")).unwrap(),
            );
        let tokens_given = Arc::<AtomicU32>::default();
        let is_hanging = Arc::<AtomicBool>::default();
        let (given, hangs) = (tokens_given.clone(), is_hanging.clone());
        let server = Server::http(Some(tls.unwrap().into()), move |request: &HttpRequest| {
            if hangs.load(SeqCst) {
                std::thread::sleep(PATIENCE);
            }
            let form: Vec<(String, String)> = form_urlencoded::parse(request.body.as_bytes())
                .into_owned()
                .collect();
            assert_eq!(
                json!(form),
                json!([
                    ["grant_type", "client_credentials"],
                    ["scope", "kafka api://orders/.default"]
                ])
            );
            let login =
                BASE64_STANDARD.decode(request.header("authorization").replace("Basic ", ""));
            let login = String::from_utf8(login.unwrap()).unwrap();
            if login != format!("orders:{PASSWORD}") {
                // Some providers repeat what they were sent.
                return (
                    401,
                    json!({"error": "invalid_client", "error_description": login}).to_string(),
                );
            }
            given.fetch_add(1, SeqCst);
            (
                200,
                json!({"access_token": signed_token(life), "token_type": "Bearer"}).to_string(),
            )
        });
        Self {
            server,
            tokens_given,
            is_hanging,
        }
    }

    fn url(&self) -> String {
        format!("https://{}/oauth2/token", self.server.address)
    }

    /// As Confluent Cloud documents it.
    fn java_file(&self) -> String {
        format!(
            "bootstrap.servers={}
security.protocol=SASL_SSL
ssl.truststore.location=@trust.JKS
ssl.truststore.password=open-sesame
sasl.mechanism=OAUTHBEARER
sasl.oauthbearer.token.endpoint.url={}
sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
sasl.login.connect.timeout.ms=15000
sasl.jaas.config= \\
  org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \\
    clientId='orders' scope='kafka api://orders/.default' clientSecret='{PASSWORD}' \\
    extension_logicalCluster='lkc-1' extension_identityPoolId='pool-1' \\
    ssl.truststore.location='@ca.crt' ssl.truststore.type='PEM';
",
            Oidc.address(),
            self.url()
        )
        .replace('@', &file(""))
    }

    fn librdkafka_file(&self) -> String {
        format!(
            "bootstrap.servers={}
security.protocol=SASL_SSL
ssl.ca.location=@ca.crt
https.ca.location=@ca.crt
sasl.mechanisms=OAUTHBEARER
sasl.oauthbearer.method=oidc
sasl.oauthbearer.token.endpoint.url={}
sasl.oauthbearer.client.id=orders
sasl.oauthbearer.client.secret={PASSWORD}
sasl.oauthbearer.scope=kafka api://orders/.default
sasl.oauthbearer.extensions=logicalCluster=lkc-1,identityPoolId=pool-1
",
            Oidc.address(),
            self.url()
        )
        .replace('@', &file(""))
    }
}

fn saved(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

fn outlasts_three_tokens(is_java: bool) {
    const LIFE: Duration = Duration::from_secs(5);
    let test = topic(3);
    let provider = Provider::start(LIFE.as_secs() as i64);
    let (builder, consumer) = if is_java {
        let file = saved(&provider.java_file());
        (
            Builder::default().java_properties(&file),
            ConsumerBuilder::default().java_properties(&file),
        )
    } else {
        let file = saved(&provider.librdkafka_file());
        (
            Builder::default().librdkafka_properties(&file),
            ConsumerBuilder::default().librdkafka_properties(&file),
        )
    };
    let shown = format!("{builder:?} {consumer:?}");
    assert!(!shown.contains(PASSWORD), "{shown}");
    let admin = builder.clone().build_client().unwrap();
    let orders = builder.build().unwrap().topic(&test.name).unwrap();
    let consumer = consumer
        .group(&test.name)
        .subscribe([&test.name])
        .build()
        .unwrap();

    let started = Instant::now();
    let mut sent = 0_u64;
    while started.elapsed() < LIFE * 3 + millis(500) {
        sent += 1;
        orders
            .send_blocking(Record::new(&sent.to_be_bytes()))
            .unwrap()
            .wait()
            .unwrap();
        let message = take(&consumer, 1).remove(0);
        assert_eq!(message.value().unwrap(), sent.to_be_bytes());
        message.done();
        admin.describe_topic(&test.name).wait().unwrap();
        std::thread::sleep(millis(50));
    }
    block_on(consumer.commit()).unwrap();
    let stored = admin.group_offsets(&test.name).wait().unwrap();
    assert_eq!(
        stored.into_values().map(Result::unwrap).sum::<i64>(),
        sent as i64
    );
    assert_eq!(consumer.metrics().partitions_lost(), 0);
    let given = provider.tokens_given.load(SeqCst);
    assert!(
        (3 * 4..=3 * 10).contains(&given),
        "three clients were given {given} tokens"
    );
}

#[test]
fn a_producer_a_group_and_an_admin_outlast_three_tokens_with_either_file() {
    std::thread::scope(|scope| {
        scope.spawn(|| outlasts_three_tokens(true));
        outlasts_three_tokens(false);
    });
}

#[test]
fn javas_own_tool_and_the_drop_in_take_the_same_files() {
    let test = topic(1);
    let provider = Provider::start(600);
    let java_file = saved(&provider.java_file());
    let mut tool = java();
    tool.arg(format!(
        "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={}",
        provider.url()
    ));
    tool.args([
        "org.apache.kafka.tools.TopicCommand",
        "--list",
        "--bootstrap-server",
        &Oidc.address(),
        "--command-config",
    ]);
    assert_mentions(
        String::from_utf8(output(tool.arg(java_file.path()), &[])).unwrap(),
        &[&test.name],
    );

    let secrets = saved(&format!("secret={PASSWORD}"));
    let lines = provider.librdkafka_file();
    let pairs = lines.lines().filter_map(|line| line.split_once('='));
    let mut config: ClientConfig = pairs
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .collect();
    config.set("config.providers", "file");
    config.set(
        "config.providers.file.class",
        "org.apache.kafka.common.config.provider.FileConfigProvider",
    );
    config.set(
        "sasl.oauthbearer.client.secret",
        format!("${{file:{}:secret}}", secrets.path().display()),
    );
    let producer: BaseProducer = config.create().unwrap();
    producer
        .send(BaseRecord::<(), _>::to(&test.name).payload("x"))
        .unwrap();
    producer.flush(PATIENCE).unwrap();
    assert_eq!(test.values(), ["x"]);
}

#[test]
fn an_endpoint_that_hangs_stalls_nothing_while_the_token_is_valid() {
    const LIFE: Duration = Duration::from_secs(15);
    let test = topic(1);
    let provider = Provider::start(LIFE.as_secs() as i64);
    let started = Instant::now();
    let builder = Builder::default().java_properties(saved(&provider.java_file()));
    let orders = builder.build().unwrap().topic(&test.name).unwrap();
    orders.ready().wait().unwrap();
    provider.is_hanging.store(true, SeqCst);
    // The refresh begins before 12 s have passed, and Kafka demands a new login every 2 s.
    while started.elapsed() < LIFE - millis(2200) {
        orders
            .send_blocking(Record::new("x"))
            .unwrap()
            .wait()
            .unwrap();
        std::thread::sleep(millis(50));
    }
    assert_eq!(provider.tokens_given.load(SeqCst), 1);
}

#[test]
fn each_failure_names_its_cause_and_no_secret_is_logged() {
    let test = topic(1);
    let provider = Provider::start(600);
    let check = |settings: String, variables: &[(&str, &str)], phrases: &[&str]| {
        let file = saved(&settings);
        let mut command = kurier(&format!(
            "-vvv check -t {} -F {}",
            test.name,
            file.path().display()
        ));
        let ran = command.envs(variables.iter().copied()).output().unwrap();
        let said = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
        assert_eq!(ran.status.success(), phrases.is_empty(), "{said}");
        assert_mentions(&said, phrases);
        let login = BASE64_STANDARD.encode(format!("orders:{PASSWORD}"));
        assert!(
            ![PASSWORD, TOKEN_START, &login[..24]]
                .iter()
                .any(|secret| said.contains(secret)),
            "{said}"
        );
    };
    let good = provider.librdkafka_file();
    check(good.clone(), &[], &[]);
    let wrong = good.replace(PASSWORD, &format!("{PASSWORD}!"));
    check(
        wrong.clone(),
        &[],
        &[
            "401",
            "invalid_client",
            "check the client id, the client secret",
        ],
    );
    let dead = Provider::start(600).librdkafka_file();
    check(
        dead,
        &[],
        &["the token endpoint 127.0.0.1:", "cannot connect"],
    );
    let stale = Provider::start(-30);
    check(stale.librdkafka_file(), &[], &["had already expired"]);
    check(
        good.replace("https.ca.location", "# "),
        &[],
        &["set https.ca.location"],
    );

    let proxied = Arc::new(AtomicBool::new(false));
    let was_used = proxied.clone();
    let proxy = Server::start(move |mut client| {
        let request = read_http_request(&client)?;
        let target = TcpStream::connect(request.line.split(' ').nth(1).unwrap())?;
        was_used.store(true, SeqCst);
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        kurier_tests::splice(&client, &target);
        Ok(())
    });
    check(
        good.clone(),
        &[
            ("HTTPS_PROXY", &format!("http://{}", proxy.address)),
            ("NO_PROXY", "example.com"),
        ],
        &[],
    );
    assert!(proxied.load(SeqCst));

    // A wrong secret fails the records at once, and Kafka itself refuses a token that has expired.
    let refusal = |builder: Builder| {
        let orders = builder
            .delivery_timeout(PATIENCE * 10)
            .build()
            .unwrap()
            .topic(&test.name)
            .unwrap();
        kurier_tests::failure(orders.send_blocking(Record::new("x")).unwrap())
            .cause()
            .clone()
    };
    assert_eq!(
        refusal(Builder::default().librdkafka_properties(saved(&wrong))).kind(),
        ErrorKind::Authentication
    );
    let expired =
        || async { Ok::<_, String>(Token::new(signed_token(-30), SystemTime::now() + PATIENCE)) };
    let builder = Builder::default()
        .librdkafka_properties(saved(&good))
        .token_source(expired);
    assert_mentions(refusal(builder), &["the token was refused", "expired"]);
}
