//! The two forms in which MSK takes a presigned `kafka-cluster:Connect` request (Signature Version 4).

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, KeyInit, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::Keys;
use crate::Token;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
const SIGNATURE_LIFE: Duration = Duration::from_secs(900);
const USER_AGENT: &str = concat!("kurier/", env!("CARGO_PKG_VERSION"));
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

type Query = Vec<(&'static str, String)>;

/// Signs a login.
#[derive(Clone, Copy, Debug)]
pub struct Signer<'a> {
    /// Who logs in.
    pub keys: &'a Keys,
    /// The cluster's region.
    pub region: &'a str,
    /// The time of signing.
    pub now: SystemTime,
}

impl Signer<'_> {
    /// The one message of the mechanism `AWS_MSK_IAM`, for the broker at `host`.
    pub fn payload(&self, host: &str) -> String {
        let mut fields = serde_json::Map::new();
        for (name, value) in self.signed_query(host) {
            fields.insert(name.to_ascii_lowercase(), value.into());
        }
        fields.insert("version".into(), "2020_10_22".into());
        fields.insert("host".into(), host.into());
        fields.insert("user-agent".into(), USER_AGENT.into());
        serde_json::Value::Object(fields).to_string()
    }

    /// The token for OAUTHBEARER, which is a presigned URL.
    pub fn token(&self) -> Token {
        let host = format!("kafka.{}.amazonaws.com", self.region);
        let mut query = self.signed_query(&host);
        query.push(("User-Agent", USER_AGENT.to_owned()));
        let url = format!("https://{host}/?{}", encoded(&query));
        let expires_at = self.keys.expires_at.min(self.now + SIGNATURE_LIFE);
        Token::new(URL_SAFE_NO_PAD.encode(url), expires_at)
    }

    fn signed_query(&self, host: &str) -> Query {
        let time = humantime::format_rfc3339_seconds(self.now.max(UNIX_EPOCH));
        let time = time.to_string().replace(['-', ':'], "");
        let day = &time[.."yyyyMMdd".len()];
        let scope_parts = [day, self.region, "kafka-cluster", "aws4_request"];
        let scope = scope_parts.join("/");

        // What is signed must be sorted by name.
        let mut query = vec![
            ("Action", "kafka-cluster:Connect".to_owned()),
            ("X-Amz-Algorithm", ALGORITHM.to_owned()),
            ("X-Amz-Credential", format!("{}/{scope}", self.keys.id)),
            ("X-Amz-Date", time.clone()),
            ("X-Amz-Expires", SIGNATURE_LIFE.as_secs().to_string()),
        ];
        if let Some(token) = &self.keys.session_token {
            query.push(("X-Amz-Security-Token", token.expose().to_owned()));
        }
        query.push(("X-Amz-SignedHeaders", "host".to_owned()));

        let body_hash = hash("");
        let request = format!(
            "GET\n/\n{}\nhost:{host}\n\nhost\n{body_hash}",
            encoded(&query)
        );
        let to_sign = format!("{ALGORITHM}\n{time}\n{scope}\n{}", hash(&request));
        let mut key = format!("AWS4{}", self.keys.secret.expose()).into_bytes();
        for part in scope_parts {
            key = hmac(&key, part);
        }
        query.push(("X-Amz-Signature", hex::encode(hmac(&key, &to_sign))));
        query
    }
}

fn encoded(query: &Query) -> String {
    let pair =
        |(name, value): &(_, String)| format!("{name}={}", utf8_percent_encode(value, ESCAPED));
    query.iter().map(pair).collect::<Vec<_>>().join("&")
}

fn hash(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn hmac(key: &[u8], text: &str) -> Vec<u8> {
    let hmac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    hmac.chain_update(text).finalize().into_bytes().to_vec()
}

/// The signatures are those that Amazon's botocore gives. The Kafka suite compares whole payloads
/// with those of Amazon's Java library.
#[test]
fn the_example_key_gives_amazons_signatures() {
    let now = humantime::parse_rfc3339("2015-08-30T12:36:00Z").unwrap();
    for (session_token, signature) in [
        (
            None,
            "c413a83bc64a339e31a5e5e9ed99d778ff843206b427540cafa5122c01e3e993",
        ),
        (
            Some("a/b+c="),
            "4a4d2297db60abc76f294cec6575fb7cddeb9ca25a248a3c8872e07ea0a896a9",
        ),
    ] {
        let keys = Keys {
            id: "AKIDEXAMPLE".to_owned(),
            secret: "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY".into(),
            session_token: session_token.map(Into::into),
            expires_at: now + Duration::from_secs(60),
        };
        let region = "us-east-1";
        let signer = Signer {
            keys: &keys,
            region,
            now,
        };
        let query = signer.signed_query("kafka.us-east-1.amazonaws.com");
        assert_eq!(query.last().unwrap().1, signature);
        assert_eq!(signer.token().expires_at(), keys.expires_at);
    }
}
