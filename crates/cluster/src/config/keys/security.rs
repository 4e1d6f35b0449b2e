//! The keys for TLS and SASL.

use crate::config::{BadValue, ClientConfig, Dialect, Setting, Value, jaas};
use crate::security::{Material, SaslMechanism, TlsSettings};
use crate::settings;
use crate::types::SecurityProtocol;

pub(super) const SECURITY: &[Setting<ClientConfig>] = settings! { ClientConfig:
    "security.protocol" = "",
        "One of `plaintext`, `ssl`, `sasl_plaintext` and `sasl_ssl`. If it is not set, connections are \
         plaintext, and a key below that asks for TLS or a login is an error.",
        |config, value| config.security.protocol = Some(value.choice(SecurityProtocol::NAMED)?);

    "librdkafka:ssl.ca.location" | "java:ssl.truststore.location" = "",
        "The CAs to trust in place of the system's, as a PEM, PKCS#12 or JKS file or a folder of PEM \
         files. The value `probe` means the system's CAs.",
        |config, value| set_roots_file(&mut config.security.tls, value);

    "librdkafka:ssl.ca.pem" | "java:ssl.truststore.certificates" = "",
        "The CAs to trust, as PEM text.",
        |config, value| set_text(&mut config.security.tls.roots, value);

    "java:ssl.truststore.password" = "",
        "The password of the trust store.",
        |config, value| config.security.tls.roots_password = value.secret();

    "ssl.keystore.location" = "",
        "One PEM, PKCS#12 or JKS file that holds the client's private key and its certificates.",
        |config, value| set_file(&mut config.security.tls.keystore, value);

    "ssl.keystore.password" = "",
        "The password of the key store.",
        |config, value| config.security.tls.keystore_password = value.secret();

    "java:ssl.keystore.type" | "java:ssl.truststore.type" = "",
        "`PEM`, `PKCS12` and `JKS` are accepted. Whichever is given, the file's first bytes decide how \
         it is read.",
        |_, value| value.choice(["PEM", "PKCS12", "JKS", ""].map(|name| (name, ())))?;

    "librdkafka:ssl.certificate.location" = "",
        "A PEM file that holds the client's certificate, followed by those of its issuers.",
        |config, value| set_file(&mut config.security.tls.certificate, value);

    "librdkafka:ssl.certificate.pem" | "java:ssl.keystore.certificate.chain" = "",
        "The client's certificates, as PEM text.",
        |config, value| set_text(&mut config.security.tls.certificate, value);

    "librdkafka:ssl.key.location" = "",
        "A PEM file that holds the client's private key.",
        |config, value| set_file(&mut config.security.tls.key, value);

    "librdkafka:ssl.key.pem" | "java:ssl.keystore.key" = "",
        "The client's private key, as PEM text.",
        |config, value| set_text(&mut config.security.tls.key, value);

    "ssl.key.password" = "",
        "The password of an encrypted private key.",
        |config, value| config.security.tls.key_password = value.secret();

    "ssl.endpoint.identification.algorithm" = "https",
        "With `none`, a trusted certificate is accepted for any host name. An empty value means the \
         same, as in Java, unless a librdkafka file has been loaded.",
        |config, value| config.security.tls.any_name = value.choice([
            ("https", false),
            ("none", true),
            ("", config.given.dialect == Dialect::Java),
        ])?;

    "librdkafka:enable.ssl.certificate.verification" = "true",
        "With `false`, any certificate is accepted, so anyone can pose as a broker.",
        |config, value| config.security.tls.any_certificate = !value.flag()?;

    "java:ssl.enabled.protocols" = "TLSv1.2,TLSv1.3",
        "The TLS versions to allow. Versions older than 1.2 are never used.",
        |config, value| set_versions(&mut config.security.tls, value);

    "java:ssl.protocol" = "TLSv1.3",
        "This is accepted because Java's files often have it. `ssl.enabled.protocols` decides which \
         versions are used.",
        |_, value| value.choice(["TLSv1.3", "TLSv1.2", "TLS", "SSL"].map(|name| (name, ())))?;

    "ssl.cipher.suites" = "",
        "The cipher suites to allow, by their IANA names. OpenSSL's cipher strings are refused.",
        |config, value| config.security.tls.cipher_suites = cipher_suites(value)?;

    "sasl.mechanism" | "librdkafka:sasl.mechanisms" = "",
        "One of `PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER` and `AWS_MSK_IAM`.",
        |config, value| config.security.sasl.mechanism = Some(mechanism(value)?);

    "librdkafka:sasl.username" = "",
        "The user's name, for PLAIN and SCRAM.",
        |config, value| config.security.sasl.user = value.text().into();

    "librdkafka:sasl.password" = "",
        "The user's password, for PLAIN and SCRAM.",
        |config, value| config.security.sasl.password = value.secret().unwrap_or_default();

    "sasl.jaas.config" = "",
        "Java's way to give a login: a login module with the options `username`, `password` and \
         `tokenauth`, or with those for OIDC and AWS in [Hosted Kafka](hosted.md).",
        |config, value| jaas::apply(value.text(), &mut config.security.sasl)?;
};

pub(super) fn set_roots_file(tls: &mut TlsSettings, value: Value<'_>) {
    tls.asks_for_system_roots = value.text() == "probe";
    if tls.asks_for_system_roots {
        tls.roots = None;
    } else {
        set_file(&mut tls.roots, value);
    }
}

/// An empty path undoes only an earlier path. If it undid PEM text too, an unused key could swap
/// the CAs that were given for the system's.
pub(super) fn set_file(material: &mut Option<Material>, value: Value<'_>) {
    if !value.text().is_empty() {
        *material = Some(Material::File(value.text().into()));
    } else if matches!(material, Some(Material::File(_))) {
        *material = None;
    }
}

/// Empty text undoes only earlier text, for the reason that [`set_file`] gives.
pub(super) fn set_text(material: &mut Option<Material>, value: Value<'_>) {
    if !value.text().is_empty() {
        *material = Some(Material::Text(value.text().into()));
    } else if matches!(material, Some(Material::Text(_))) {
        *material = None;
    }
}

fn set_versions(tls: &mut TlsSettings, value: Value<'_>) {
    let is_listed = |name| value.items().any(|item| item.eq_ignore_ascii_case(name));
    tls.without_tls12 = !is_listed("TLSv1.2");
    tls.without_tls13 = !is_listed("TLSv1.3");
}

fn cipher_suites(value: Value<'_>) -> Result<Vec<String>, BadValue> {
    let is_iana_name = |item: &str| item.starts_with("TLS_") && !item.contains(':');
    if !value.items().all(is_iana_name) {
        return Err(BadValue::expected(
            "IANA's names with commas between, such as TLS_AES_256_GCM_SHA384",
        ));
    }
    Ok(value.items().map(str::to_owned).collect())
}

fn mechanism(value: Value<'_>) -> Result<SaslMechanism, BadValue> {
    let choices = SaslMechanism::ALL.map(|mechanism| (mechanism.name(), mechanism));
    value.choice(choices).map_err(|_| {
        BadValue::Expected(format!(
            "one of {}; Kerberos (GSSAPI) is not offered",
            SaslMechanism::ALL.map(SaslMechanism::name).join(", ")
        ))
    })
}
