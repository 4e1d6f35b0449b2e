//! The keys that say where tokens for OAUTHBEARER come from.

use kurier_auth::Grant;

use super::security::{set_roots_file, set_text};
use crate::config::{BadValue, ClientConfig, Setting, Value, jaas};
use crate::security::{SaslSettings, TokenMethod};
use crate::settings;

pub(super) const TOKENS: &[Setting<ClientConfig>] = settings! { ClientConfig:
    "sasl.oauthbearer.method" = "default",
        "Where tokens come from: `oidc`, `aws_msk_iam` or `google`. With `default` they come from \
         OIDC if a token endpoint is set. The builder's `token_source` wins over all of these.",
        |config, value| config.security.sasl.token_method = value.choice([
            ("default", None),
            ("oidc", Some(TokenMethod::Oidc)),
            ("aws_msk_iam", Some(TokenMethod::AwsMskIam)),
            ("google", Some(TokenMethod::Google)),
        ])?;

    "java:sasl.login.callback.handler.class" | "java:sasl.client.callback.handler.class" = "",
        "Java's way to choose where tokens come from. Kafka's `OAuthBearerLoginCallbackHandler`, \
         Amazon's `IAMClientCallbackHandler` and `IAMOAuthBearerLoginCallbackHandler`, and Google's \
         `GcpLoginCallbackHandler` are known.",
        |config, value| set_handler(&mut config.security.sasl, value)?;

    "sasl.oauthbearer.token.endpoint.url" = "",
        "The OIDC provider's token endpoint, or a `file:` URL of a file that holds a JWT.",
        |config, value| config.security.sasl.oidc.endpoint = value.text().into();

    "librdkafka:sasl.oauthbearer.client.id" | "sasl.oauthbearer.client.credentials.client.id" = "",
        "The client's id at the OIDC provider.",
        |config, value| config.security.sasl.oidc.client_id = value.text().into();

    "librdkafka:sasl.oauthbearer.client.secret" | "sasl.oauthbearer.client.credentials.client.secret" = "",
        "The client's secret at the OIDC provider.",
        |config, value| config.security.sasl.oidc.client_secret = value.secret().unwrap_or_default();

    "sasl.oauthbearer.scope" = "",
        "The scopes to ask for, with spaces between them.",
        |config, value| config.security.sasl.oidc.scope = value.text().into();

    "librdkafka:sasl.oauthbearer.extensions" = "",
        "Pairs that are sent beside each token, as in `logicalCluster=lkc-1,identityPoolId=pool-1`.",
        |config, value| set_extensions(&mut config.security.sasl, value)?;

    "java:sasl.oauthbearer.header.urlencode" = "false",
        "With `true`, the client's id and secret are URL-encoded for the provider.",
        |config, value| config.security.sasl.oidc.encodes_header = value.flag()?;

    "sasl.oauthbearer.assertion.file" = "",
        "A file that holds a signed JWT, which is presented in place of the secret. It is read again \
         for each token.",
        |config, value| config.security.sasl.oidc.assertion_file =
            (!value.text().is_empty()).then(|| value.text().into());

    "librdkafka:sasl.oauthbearer.grant.type" = "client_credentials",
        "`client_credentials`, or `urn:ietf:params:oauth:grant-type:jwt-bearer` for an assertion that \
         is itself the grant.",
        |config, value| config.security.sasl.oidc.grant =
            value.choice([Grant::ClientCredentials, Grant::JwtBearer].map(|grant| (grant.name(), grant)))?;

    "java:sasl.oauthbearer.jwt.retriever.class" = "",
        "Java's way to choose the grant. Kafka's own retrievers are known.",
        |config, value| config.security.sasl.oidc.grant = grant_of_retriever(value)?;

    "librdkafka:https.ca.location" = "",
        "The CAs to trust for the token endpoint, in place of the system's. The brokers' CAs do not apply \
         there.",
        |config, value| set_roots_file(&mut config.security.sasl.https, value);

    "librdkafka:https.ca.pem" = "",
        "The same CAs, as PEM text.",
        |config, value| set_text(&mut config.security.sasl.https.roots, value);

    "java:sasl.login.refresh.*" | "java:sasl.login.retry.*" | "java:sasl.login.connect.timeout.ms"
        | "java:sasl.login.read.timeout.ms" | "sasl.oauthbearer.sub.claim.name"
        | "java:sasl.oauthbearer.scope.claim.name" | "java:sasl.oauthbearer.clock.skew.seconds"
        | "java:sasl.oauthbearer.expected.*" | "java:sasl.oauthbearer.jwks.*" = "",
        "These are accepted because files often have them. kurier has its own timing for tokens, and \
         leaves their claims for the broker to check.",
        |_, _value| {};
};

fn class_name(value: Value<'_>) -> &str {
    value.text().rsplit('.').next().unwrap_or_default()
}

fn set_handler(sasl: &mut SaslSettings, value: Value<'_>) -> Result<(), BadValue> {
    sasl.token_method = Some(match class_name(value) {
        // The second is the one that Java uses anyway, beside a login handler.
        "" | "OAuthBearerSaslClientCallbackHandler" => return Ok(()),
        "OAuthBearerLoginCallbackHandler" => TokenMethod::Oidc,
        "IAMClientCallbackHandler" | "IAMOAuthBearerLoginCallbackHandler" => TokenMethod::AwsMskIam,
        "GcpLoginCallbackHandler" => TokenMethod::Google,
        _ => {
            return Err(BadValue::expected(
                "one of Kafka's, Amazon's or Google's handlers; kurier cannot load a Java class, so \
                 fetch other tokens in Builder::token_source",
            ));
        }
    });
    Ok(())
}

fn grant_of_retriever(value: Value<'_>) -> Result<Grant, BadValue> {
    match class_name(value) {
        "" | "DefaultJwtRetriever" | "ClientCredentialsJwtRetriever" | "FileJwtRetriever" => {
            Ok(Grant::ClientCredentials)
        }
        "JwtBearerJwtRetriever" => Ok(Grant::JwtBearer),
        _ => Err(BadValue::expected(
            "one of Kafka's own retrievers; fetch other tokens in Builder::token_source",
        )),
    }
}

fn set_extensions(sasl: &mut SaslSettings, value: Value<'_>) -> Result<(), BadValue> {
    sasl.extensions.clear();
    for pair in value.items() {
        let malformed = || BadValue::expected("NAME=VALUE pairs, with commas between them");
        let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
        jaas::set_extension(sasl, name.trim(), value.trim())?;
    }
    Ok(())
}
