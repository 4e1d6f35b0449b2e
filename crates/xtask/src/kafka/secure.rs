//! One node with a listener for each kind of security, ACLs, and the older transaction protocol.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Cluster, Layout};

const MODULES: &str = "org.apache.kafka.common.security";
/// Each listener's name and protocol. Their ports follow in this order, from the node's own plus 2.
/// The test suite has the same list.
const LISTENERS: [(&str, &str); 6] = [
    ("SSL", "SSL"),
    ("MUTUAL", "SSL"),
    ("SASL", "SASL_PLAINTEXT"),
    ("SASL_SSL", "SASL_SSL"),
    ("EXPIRED", "SSL"),
    ("OIDC", "SASL_SSL"),
];

/// The cluster, and the folder of its certificates.
pub fn start(version: &str) -> Result<(Cluster, PathBuf)> {
    let folder = crate::root().join("target/kafka/certificates");
    let _absent = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder)?;
    let mut script = Command::new("bash");
    let made = script
        .arg(crate::root().join("tests/certificates.sh"))
        .current_dir(&folder)
        .output();
    let made = made.context("cannot run bash")?;
    ensure!(
        made.status.success(),
        "no certificates: {}",
        String::from_utf8_lossy(&made.stderr)
    );

    let mut addresses = String::new();
    let mut protocols = String::new();
    for (offset, (name, protocol)) in (2..).zip(LISTENERS) {
        addresses += &format!(",{name}://127.0.0.1:{{port+{offset}}}");
        protocols += &format!(",{name}:{protocol}");
    }
    let files = folder.display();
    let mut layout = Layout::new("secure", 19300, 1, version);
    layout.settings.push(format!(
        "listeners=PLAINTEXT://127.0.0.1:{{port+0}},CONTROLLER://127.0.0.1:{{port+1}}{addresses}
        advertised.listeners=PLAINTEXT://127.0.0.1:{{port+0}}{addresses}
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT{protocols}
        ssl.keystore.type=PEM
        ssl.keystore.location={files}/broker.pem
        ssl.truststore.type=PEM
        ssl.truststore.location={files}/ca.crt
        listener.name.mutual.ssl.client.auth=required
        listener.name.expired.ssl.keystore.location={files}/expired.pem
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
        listener.name.sasl.sasl.enabled.mechanisms=PLAIN
        listener.name.oidc.sasl.enabled.mechanisms=OAUTHBEARER
        listener.name.oidc.oauthbearer.sasl.server.callback.handler.class={MODULES}.oauthbearer.OAuthBearerValidatorCallbackHandler
        listener.name.oidc.sasl.oauthbearer.jwks.endpoint.url=file:{files}/jwks.json
        listener.name.oidc.sasl.oauthbearer.expected.audience=kafka
        listener.name.oidc.sasl.oauthbearer.expected.issuer=kurier-tests
        listener.name.oidc.sasl.oauthbearer.clock.skew.seconds=0
        connections.max.reauth.ms=2000
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        allow.everyone.if.no.acl.found=true
        super.users=User:ANONYMOUS"
    ));
    let plain = "plain.PlainLoginModule required user_alice=\"open-sesame\"";
    let bearer =
        "oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\"";
    let scram = "scram.ScramLoginModule required";
    for (mechanism, module) in [
        ("sasl.plain", plain),
        ("sasl_ssl.plain", plain),
        ("sasl_ssl.scram-sha-256", scram),
        ("sasl_ssl.scram-sha-512", scram),
        ("sasl_ssl.oauthbearer", bearer),
        ("oidc.oauthbearer", bearer),
    ] {
        layout.settings.push(format!(
            "listener.name.{mechanism}.sasl.jaas.config={MODULES}.{module};"
        ));
    }
    layout.java_options.push(format!(
        "-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:{files}/jwks.json"
    ));
    for bits in [256, 512] {
        layout.format.push(format!(
            "--add-scram=SCRAM-SHA-{bits}=[name=alice,password=open-sesame]"
        ));
    }
    Ok((Cluster::start(layout.without_kip_890())?, folder))
}
