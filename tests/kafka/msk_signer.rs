//! MSK's IAM login, against Amazon's own Java library. Neither side contacts anything.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kurier_auth::aws::{Keys, Signer, region_of};

use crate::programs::output;

const HOST: &str = "b-1.orders.abc123.c2.kafka.eu-west-1.amazonaws.com";
const SECRET: &str = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY";

/// The fields of a payload or a token, less the one that names the library.
fn fields(text: &str) -> BTreeMap<String, String> {
    let mut fields: BTreeMap<_, _> = serde_json::from_str(text).unwrap_or_else(|_| {
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(text).unwrap()).unwrap();
        let (place, query) = url.split_once('?').unwrap();
        let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap());
        let pairs = pairs.chain([("place", place.trim_end_matches('/'))]);
        pairs
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect()
    });
    assert!(
        fields
            .remove("user-agent")
            .or(fields.remove("User-Agent"))
            .is_some()
    );
    fields
}

fn field<'a>(fields: &'a BTreeMap<String, String>, name: &str) -> &'a str {
    fields
        .get(name)
        .unwrap_or_else(|| &fields[&name.to_lowercase()])
}

#[test]
fn payloads_and_tokens_equal_those_of_amazons_library() {
    for session_token in [None, Some("IQo/b3+J pZ2=~*")] {
        let classpath = ["KURIER_MSK_CLASSPATH", "KURIER_KAFKA_CLASSPATH"]
            .map(|name| std::env::var(name).unwrap());
        let mut java = Command::new("java");
        java.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/java"));
        java.args(["-XX:TieredStopAtLevel=1", "-cp", &classpath.join(":")]);
        java.env_remove("AWS_ACCESS_KEY_ID")
            .env("AWS_EC2_METADATA_DISABLED", "true");
        java.args([
            "-Daws.region=eu-west-1",
            "-Daws.accessKeyId=AKIDEXAMPLE",
            &format!("-Daws.secretAccessKey={SECRET}"),
        ]);
        java.args(session_token.map(|token| format!("-Daws.sessionToken={token}")));
        let printed = String::from_utf8(output(java.args(["MskSigner.java", HOST]), &[])).unwrap();

        for is_payload in [true, false] {
            let of_kind = printed
                .lines()
                .filter(|line| line.starts_with('{') == is_payload);
            let theirs = of_kind
                .map(fields)
                .find(|each| field(each, "X-Amz-Expires") == "900")
                .unwrap();
            let date = field(&theirs, "X-Amz-Date");
            let date = format!(
                "{}-{}-{}:{}:{}",
                &date[..4],
                &date[4..6],
                &date[6..11],
                &date[11..13],
                &date[13..]
            );
            let now = humantime::parse_rfc3339(&date).unwrap();
            let keys = Keys {
                id: "AKIDEXAMPLE".to_owned(),
                secret: SECRET.into(),
                session_token: session_token.map(Into::into),
                expires_at: now + Duration::from_secs(3600),
            };
            let signer = Signer {
                keys: &keys,
                region: &region_of(HOST).unwrap(),
                now,
            };
            let message = signer.token().message();
            let token = message.split(['\x01', ' ']).nth(2).unwrap().to_owned();
            assert_eq!(
                fields(&if is_payload {
                    signer.payload(HOST)
                } else {
                    token
                }),
                theirs
            );
        }
    }
}
