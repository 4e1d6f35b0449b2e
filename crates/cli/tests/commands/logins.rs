//! The clouds' client files, against a broker and services on loopback. Each run has an empty
//! environment in which every metadata address is a local server's.

use std::collections::BTreeMap;
use std::process::Command;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use kurier_mock::MockCluster;
use kurier_tests::{HttpRequest, Server, assert_mentions};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::login_gate::{self, Judge};
use crate::{Ran, cluster};

/// Every secret here has this in it.
const SECRET: &str = "s3cr3t";
const FAR_FUTURE: &str = "2099-01-01T00:00:00Z";

struct Hosted {
    cluster: MockCluster,
    gate: Server,
    services: Server,
    home: TempDir,
}

impl Hosted {
    fn new(judge: Judge, services: fn(&HttpRequest) -> (u16, String)) -> Self {
        let (cluster, _) = cluster();
        Self {
            gate: login_gate::start(&cluster, judge),
            cluster,
            services: Server::http(None, services),
            home: TempDir::new().unwrap(),
        }
    }

    /// In `text`, `~` stands for the home folder and `SERVICES` for the services' address.
    fn filled(&self, text: &str) -> String {
        let text = text.replace("SERVICES", &self.services.address.to_string());
        text.replace('~', self.home.path().to_str().unwrap())
    }

    fn save(&self, name: &str, text: &str) {
        let path = self.home.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, self.filled(text)).unwrap();
    }

    /// Sends one record, with the most detailed log.
    fn produce(&self, flag: &str, settings: &str, variables: &[(&str, &str)]) -> Ran {
        let bootstrap = self.gate.address;
        self.save(
            "client",
            &format!(
                "bootstrap.servers={bootstrap}\nsecurity.protocol=SASL_PLAINTEXT\n{settings}\n"
            ),
        );
        self.save("input", "x");
        let fixed = [
            ("HOME", "~"),
            ("AWS_REGION", "eu-west-1"),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://SERVICES"),
            ("AWS_ENDPOINT_URL_STS", "http://SERVICES/sts"),
            ("GCE_METADATA_HOST", "SERVICES"),
        ];
        let mut command = Command::new(env!("CARGO_BIN_EXE_kurier"));
        command.env_clear().current_dir(&self.home);
        command.envs(
            fixed
                .iter()
                .chain(variables)
                .map(|(name, value)| (name, self.filled(value))),
        );
        command.args(["-vvv", "produce", "-t", "t", "-l", "input", flag, "client"]);
        let ran = Ran::from(command.output().unwrap());
        assert!(
            !ran.err.contains(SECRET) && !ran.out.contains(SECRET),
            "{}",
            ran.err
        );
        ran
    }

    #[track_caller]
    fn assert_delivers(&self, flag: &str, settings: &str, variables: &[(&str, &str)]) {
        let before = self.cluster.records("t").unwrap().len();
        let ran = self.produce(flag, settings, variables);
        assert_eq!(ran.status, Some(0), "{}", ran.err);
        assert_eq!(self.cluster.records("t").unwrap().len(), before + 1);
    }

    #[track_caller]
    fn assert_fails(&self, settings: &str, variables: &[(&str, &str)], phrases: &[&str]) {
        let ran = self.produce(JAVA, settings, variables);
        assert_ne!(ran.status, Some(0));
        assert_mentions(ran.err.lines().last().unwrap(), phrases);
    }
}

const JAVA: &str = "--command-config";

fn no_services(_: &HttpRequest) -> (u16, String) {
    (404, String::new())
}

fn bearer_token(message: &str) -> &str {
    message
        .strip_prefix("n,,\x01auth=Bearer ")
        .unwrap()
        .split('\x01')
        .next()
        .unwrap()
}

fn decoded(part: &str) -> String {
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap()
}

/// Checks a signature as MSK does. The secret of key `ID` is `ID-s3cr3t`, and all keys but `LASTING`
/// need a session token.
fn judge_as_msk(mechanism: &str, message: &str) -> Result<&'static str, String> {
    const NAMES: [&str; 7] = [
        "Action",
        "X-Amz-Algorithm",
        "X-Amz-Credential",
        "X-Amz-Date",
        "X-Amz-Expires",
        "X-Amz-Security-Token",
        "X-Amz-SignedHeaders",
    ];
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'-')
        .remove(b'_')
        .remove(b'.')
        .remove(b'~');
    let (fields, reply): (BTreeMap<String, String>, _) = if mechanism == "AWS_MSK_IAM" {
        let fields: BTreeMap<String, String> = serde_json::from_str(message).unwrap();
        assert_eq!(
            (&*fields["host"], &*fields["version"]),
            ("127.0.0.1", "2020_10_22")
        );
        (fields, r#"{"version":"2020_10_22","request-id":"1"}"#)
    } else {
        let url = decoded(bearer_token(message));
        let query = url
            .strip_prefix("https://kafka.eu-west-1.amazonaws.com/?")
            .unwrap();
        let pairs = form_urlencoded::parse(query.as_bytes())
            .map(|(name, value)| (name.to_lowercase(), value.into_owned()));
        (
            pairs
                .chain([("host".into(), "kafka.eu-west-1.amazonaws.com".into())])
                .collect(),
            "",
        )
    };
    let (id, scope) = fields["x-amz-credential"].split_once('/').unwrap();
    assert!(scope.ends_with("/eu-west-1/kafka-cluster/aws4_request"));
    assert_eq!(fields.contains_key("x-amz-security-token"), id != "LASTING");
    let pairs = NAMES.iter().filter_map(|name| {
        Some(format!(
            "{name}={}",
            utf8_percent_encode(fields.get(&name.to_lowercase())?, ESCAPED)
        ))
    });
    let hash = |text: &str| hex::encode(Sha256::digest(text));
    let request = format!(
        "GET\n/\n{}\nhost:{}\n\nhost\n{}",
        Vec::from_iter(pairs).join("&"),
        fields["host"],
        hash("")
    );
    let to_sign = format!(
        "AWS4-HMAC-SHA256\n{}\n{scope}\n{}",
        fields["x-amz-date"],
        hash(&request)
    );
    let signature = scope.split('/').chain([&*to_sign]).fold(
        format!("AWS4{id}-{SECRET}").into_bytes(),
        |key, part| {
            Hmac::<Sha256>::new_from_slice(&key)
                .unwrap()
                .chain_update(part)
                .finalize()
                .into_bytes()
                .to_vec()
        },
    );
    if hex::encode(signature) != fields["x-amz-signature"] {
        return Err("Access denied".to_owned());
    }
    Ok(reply)
}

fn aws_services(request: &HttpRequest) -> (u16, String) {
    let keys = |id: &str| {
        let secret = format!("{id}-{SECRET}");
        let token = format!("a/{SECRET}+=");
        json!({"Code": "Success", "AccessKeyId": id, "SecretAccessKey": secret, "Token": token, "Expiration": FAR_FUTURE}).to_string()
    };
    let from_sts = |action: &str| {
        format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>ASIAASSUMEDROLEKEY00</AccessKeyId>\
             <SecretAccessKey>ASIAASSUMEDROLEKEY00-{SECRET}</SecretAccessKey><SessionToken>{SECRET}</SessionToken>\
             <Expiration>{FAR_FUTURE}</Expiration></Credentials></{action}Result></{action}Response>"
        )
    };
    let asked = format!("{} {}", request.line, request.body);
    let has = |text: &str| asked.contains(text);
    let body = match () {
        () if has("/latest/api/token") => "session".to_owned(),
        () if has("/security-credentials/node") => keys("INSTANCE"),
        () if has("/security-credentials") => "node".to_owned(),
        () if has("/container") => keys("CONTAINER"),
        () if has("AssumeRoleWithWebIdentity") && has("pod-s3cr3t") => {
            from_sts("AssumeRoleWithWebIdentity")
        }
        () if has("AssumeRole")
            && has("writer")
            && request.header("authorization").contains("LASTING/") =>
        {
            from_sts("AssumeRole")
        }
        () => return (403, String::new()),
    };
    (200, body)
}

const LASTING_KEYS: [(&str, &str); 2] = [
    ("AWS_ACCESS_KEY_ID", "LASTING"),
    ("AWS_SECRET_ACCESS_KEY", "LASTING-s3cr3t"),
];

fn msk_file(options: &str) -> String {
    format!(
        "sasl.mechanism=AWS_MSK_IAM
sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required {options};
sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler"
    )
}

#[test]
fn msk_accepts_both_mechanisms_from_both_kinds_of_file() {
    let msk = Hosted::new(judge_as_msk, no_services);
    let over_oauth = "sasl.mechanism=OAUTHBEARER
sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;
sasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler
sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";
    let temporary = [
        ("AWS_ACCESS_KEY_ID", "TEMPORARY"),
        ("AWS_SECRET_ACCESS_KEY", "TEMPORARY-s3cr3t"),
        ("AWS_SESSION_TOKEN", "a/s3cr3t+="),
    ];
    for keys in [&LASTING_KEYS[..], &temporary] {
        msk.assert_delivers(JAVA, &msk_file(""), keys);
        msk.assert_delivers(JAVA, over_oauth, keys);
        msk.assert_delivers("-F", "sasl.mechanisms=AWS_MSK_IAM", keys);
        msk.assert_delivers(
            "-F",
            "sasl.mechanisms=OAUTHBEARER\nsasl.oauthbearer.method=aws_msk_iam",
            keys,
        );
    }
    let wrong = [LASTING_KEYS[0], ("AWS_SECRET_ACCESS_KEY", "other-s3cr3t")];
    msk.assert_fails(&msk_file(""), &wrong, &["Access denied"]);
    msk.assert_fails(
        &msk_file(""),
        &[LASTING_KEYS[0], LASTING_KEYS[1], ("AWS_REGION", "")],
        &["set AWS_REGION"],
    );
    msk.assert_fails(
        &msk_file(""),
        &[("AWS_EC2_METADATA_DISABLED", "true")],
        &["no AWS keys were found"],
    );
}

#[test]
fn aws_keys_come_from_profiles_web_identity_containers_instances_and_roles() {
    let msk = Hosted::new(judge_as_msk, aws_services);
    // The instance's role would otherwise hide the failure of any other source.
    let no_instance = ("AWS_EC2_METADATA_DISABLED", "true");
    msk.assert_delivers(JAVA, &msk_file(""), &[]);
    msk.assert_delivers(
        JAVA,
        &msk_file(""),
        &[
            no_instance,
            (
                "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                "http://SERVICES/container",
            ),
        ],
    );

    msk.save("token", "pod-s3cr3t");
    let web_identity = [
        no_instance,
        ("AWS_WEB_IDENTITY_TOKEN_FILE", "~/token"),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/pod"),
    ];
    msk.assert_delivers(JAVA, &msk_file(""), &web_identity);

    msk.assert_delivers(
        JAVA,
        &msk_file(r#"awsRoleArn="arn:aws:iam::123456789012:role/writer""#),
        &LASTING_KEYS,
    );
    msk.assert_fails(
        &msk_file(r#"awsRoleArn="arn:aws:iam::123456789012:role/other""#),
        &LASTING_KEYS,
        &["403"],
    );

    msk.assert_fails(
        &msk_file(r#"awsProfileName="mistyped""#),
        &web_identity,
        &["AWS keys"],
    );
    msk.save(
        ".aws/credentials",
        "[orders]\naws_access_key_id=LASTING\naws_secret_access_key=LASTING-s3cr3t\n",
    );
    msk.assert_delivers(JAVA, &msk_file(r#"awsProfileName="orders""#), &[]);
    msk.assert_delivers(
        JAVA,
        &msk_file(""),
        &[no_instance, ("AWS_PROFILE", "orders")],
    );
    msk.assert_fails(
        &msk_file(r#"awsProfileName="mistyped""#),
        &LASTING_KEYS,
        &["AWS keys"],
    );
}

#[test]
fn googles_files_work_with_the_machines_account_and_with_the_local_token_server() {
    let judge: Judge = |_, message| {
        let parts: Vec<_> = bearer_token(message).split('.').map(decoded).collect();
        let [header, claims] =
            [0, 1].map(|index| serde_json::from_str::<Value>(&parts[index]).unwrap());
        assert_eq!(
            (&header["alg"], &claims["sub"]),
            (&json!("GOOG_OAUTH2_TOKEN"), &json!("app@example.com"))
        );
        assert_eq!(parts[2], SECRET);
        Ok("")
    };
    let google = Hosted::new(judge, |request| {
        if request.line.starts_with("POST / ") {
            let parts = [
                r#"{"alg":"GOOG_OAUTH2_TOKEN"}"#,
                r#"{"exp":4070908800.25,"sub":"app@example.com"}"#,
                SECRET,
            ];
            let token = parts
                .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part))
                .join(".");
            return (200, json!({"access_token": token}).to_string());
        }
        assert_eq!(request.header("metadata-flavor"), "Google");
        if request.line.contains("/email") {
            return (200, "app@example.com".to_owned());
        }
        (
            200,
            json!({"access_token": SECRET, "expires_in": 3600}).to_string(),
        )
    });
    let with_handler = "sasl.mechanism=OAUTHBEARER
sasl.login.callback.handler.class=com.google.cloud.hosted.kafka.auth.GcpLoginCallbackHandler
sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required;";
    google.assert_delivers(JAVA, with_handler, &[]);
    google.assert_fails(
        with_handler,
        &[("GOOGLE_APPLICATION_CREDENTIALS", "~/absent.json")],
        &["absent.json"],
    );
    let with_local_server = "sasl.mechanisms=OAUTHBEARER\nsasl.oauthbearer.method=oidc\nsasl.oauthbearer.token.endpoint.url=SERVICES
sasl.oauthbearer.client.id=unused\nsasl.oauthbearer.client.secret=unused";
    google.assert_delivers("-F", with_local_server, &[]);
}

const CONNECTION_STRING: &str =
    "Endpoint=sb://ns.servicebus.windows.net/;SharedAccessKeyName=send;SharedAccessKey=s3cr3t+/=";

fn judge_as_event_hubs(_: &str, message: &str) -> Result<&'static str, String> {
    let is_right = message == format!("\0$ConnectionString\0{CONNECTION_STRING}");
    is_right.then_some("").ok_or_else(|| "bad key".to_owned())
}

fn plain_login(password: &str) -> String {
    format!(
        "sasl.mechanism=PLAIN
sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required username=\"$ConnectionString\" password=\"{password}\";"
    )
}

#[test]
fn event_hubs_files_work_with_a_connection_string() {
    let hubs = Hosted::new(judge_as_event_hubs, no_services);
    let tuning =
        "metadata.max.age.ms=180000\nconnections.max.idle.ms=180000\nrequest.timeout.ms=60000";
    hubs.assert_delivers(
        JAVA,
        &format!("{}\n{tuning}", plain_login(CONNECTION_STRING)),
        &[],
    );
    let file = format!(
        "sasl.mechanism=PLAIN\nsasl.username=$ConnectionString\nsasl.password={CONNECTION_STRING}\nsocket.keepalive.enable=true\n{tuning}"
    );
    hubs.assert_delivers("-F", &file, &[]);
}

#[test]
fn config_providers_keep_secrets_out_of_the_file() {
    let hubs = Hosted::new(judge_as_event_hubs, no_services);
    hubs.save(
        "secrets/all.properties",
        &format!("\u{feff}# Production\r\nhubs = {CONNECTION_STRING}\r\n"),
    );
    hubs.save("secrets/hubs", &format!("{CONNECTION_STRING}\n"));
    let providers = "config.providers=env,file,dir
config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider
config.providers.env.param.allowlist.pattern=^KAFKA_.*
config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider
config.providers.file.param.allowed.paths=~/secrets
config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider";
    let file = |reference: &str| format!("{}\n{providers}", plain_login(reference));
    let variables = [
        ("KAFKA_Key", CONNECTION_STRING),
        ("OTHER", CONNECTION_STRING),
    ];
    for reference in [
        "${env:KAFKA_Key}",
        "${file:~/secrets/all.properties:hubs}",
        "${dir:~/secrets:hubs}",
    ] {
        hubs.assert_delivers(JAVA, &file(reference), &variables);
        let of_librdkafka = format!(
            "sasl.mechanism=PLAIN\nsasl.username=$ConnectionString\nsasl.password={reference}\n{providers}"
        );
        hubs.assert_delivers("-F", &of_librdkafka, &variables);
    }
    for (reference, cause) in [
        ("${env:KAFKA_ABSENT}", "is not set"),
        ("${env:OTHER}", "allowlist.pattern"),
        ("${file:~/secrets/all.properties:absent}", "no such key"),
        (
            "${file:~/secrets/../client:sasl.mechanism}",
            "allowed.paths",
        ),
        ("${dir:~/secrets:../client}", "name of a file"),
        ("${vault:hubs}", "bad key"),
    ] {
        hubs.assert_fails(&file(reference), &variables, &[cause]);
    }
    hubs.assert_fails(
        &format!("{}\nlinger.ms=${{env:KAFKA_Key}}", file("x")),
        &variables,
        &["linger.ms must be"],
    );
}
