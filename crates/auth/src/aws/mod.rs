//! Amazon MSK's IAM login: finding keys, and signing with them.

#[cfg(feature = "aws-credentials")]
mod chain;
mod signing;

use std::time::{Duration, SystemTime};

#[cfg(feature = "aws-credentials")]
pub use chain::keys_from_chain;
pub use signing::Signer;

use crate::{FetchFailure, Secret};

/// Keys with no expiry are read again within this time, since someone may have replaced them.
const LIFE_OF_LASTING_KEYS: Duration = Duration::from_secs(3600);

/// An access key, which may be a temporary one.
#[derive(Clone, Debug)]
pub struct Keys {
    /// The access key's id.
    pub id: String,
    /// The secret access key.
    pub secret: Secret,
    /// The session token of a temporary key.
    pub session_token: Option<Secret>,
    /// When the key can no longer be used.
    pub expires_at: SystemTime,
}

/// The keys in `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_SESSION_TOKEN`.
pub fn keys_from_environment() -> Result<Keys, FetchFailure> {
    let keys = variable("AWS_ACCESS_KEY_ID").zip(variable("AWS_SECRET_ACCESS_KEY"));
    let why = "no AWS keys were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or turn on \
               kurier's `aws-credentials` Cargo feature for profiles and roles";
    let (id, secret) = keys.ok_or_else(|| FetchFailure::Refused(why.to_owned()))?;
    Ok(Keys {
        id,
        secret: secret.into(),
        session_token: variable("AWS_SESSION_TOKEN").map(Secret::from),
        expires_at: SystemTime::now() + LIFE_OF_LASTING_KEYS,
    })
}

/// The region of the broker at `host`: the one in its name, or else the environment's.
pub fn region_of(host: &str) -> Result<String, String> {
    let region = region_in_name(host).or_else(region_from_environment);
    region.ok_or_else(|| format!("the name {host:?} does not tell its AWS region; set AWS_REGION"))
}

fn region_from_environment() -> Option<String> {
    variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"))
}

/// Brokers have names such as `b-1.orders.abc123.c2.kafka.eu-west-1.amazonaws.com`.
fn region_in_name(host: &str) -> Option<String> {
    let host = host.to_ascii_lowercase();
    let (before, _) = host.rsplit_once(".amazonaws.com")?;
    let label = before.rsplit('.').next()?;
    let is_region = label.contains('-') && label.ends_with(|c: char| c.is_ascii_digit());
    is_region.then(|| label.to_owned())
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[test]
fn the_region_comes_from_the_names_that_msk_gives() {
    for (host, region) in [
        ("b-1.a.b.c2.kafka.eu-west-1.amazonaws.com", "eu-west-1"),
        (
            "boot-a.c1.kafka-serverless.us-east-2.amazonaws.com",
            "us-east-2",
        ),
        ("b-2.a.b.c2.kafka.cn-north-1.amazonaws.com.cn", "cn-north-1"),
        ("B-1.A.KAFKA.US-GOV-WEST-1.AMAZONAWS.COM.", "us-gov-west-1"),
    ] {
        assert_eq!(region_in_name(host).as_deref(), Some(region));
    }
    assert_eq!(region_in_name("kafka-1.example.com"), None);
    assert_eq!(region_in_name("ec2-1-2-3-4.compute.amazonaws.com"), None);
}
