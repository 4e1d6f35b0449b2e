//! Tokens for Google's Managed Service for Apache Kafka, from Application Default Credentials.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use hyper::Request;
use reqsign_core::{Context, Error, ProvideCredential, Result};
use reqsign_google::{
    Credential, DefaultCredentialProvider, EnvCredentialProvider,
    ServiceAccountTokenCredentialProvider, VmMetadataCredentialProvider,
};
use serde_json::json;

use crate::reqsign::Host;
use crate::{FetchingToken, Http, Token, TokenSource};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// Google's own login handler reads this variable too.
const PRINCIPAL: &str = "GOOGLE_MANAGED_KAFKA_AUTH_PRINCIPAL";

/// A source of tokens for Google's managed Kafka.
#[derive(Debug)]
pub struct Google(pub Http);

impl TokenSource for Google {
    fn token(&self) -> FetchingToken<'_> {
        Box::pin(async {
            let host = Host::new(&self.0);
            let found = kafka_token(&host.context()).await;
            let advice = "set GOOGLE_APPLICATION_CREDENTIALS";
            Ok(host.outcome(found, "Google credentials", advice)?)
        })
    }
}

/// The token looks like a JWT, and has an access token where the signature would be.
async fn kafka_token(context: &Context) -> Result<Option<Token>> {
    let Some(credential) = access_token(context).await? else {
        return Ok(None);
    };
    let Some(principal) = context.env_var(PRINCIPAL).or(credential.signer_email) else {
        return Err(Error::config_invalid(format!(
            "they do not name their account; set {PRINCIPAL} to its email address"
        )));
    };
    let access = credential.token.unwrap_or_default();
    let Some(expires_at) = access.expires_at else {
        return Err(Error::unexpected("the access token came with no expiry"));
    };
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let header = json!({"typ": "JWT", "alg": "GOOG_OAUTH2_TOKEN"});
    let claims = json!({
        "exp": expires_at.as_second(),
        "iat": now.unwrap_or_default().as_secs(),
        "iss": "Google",
        "scope": "kafka",
        "sub": principal,
    });
    let parts = [header.to_string(), claims.to_string(), access.access_token];
    let text = parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".");
    Ok(Some(Token::new(text, expires_at.as_system_time())))
}

async fn access_token(context: &Context) -> Result<Option<Credential>> {
    // A file that was named and does not work must not log in as the machine.
    let from_file = if context.env_var("GOOGLE_APPLICATION_CREDENTIALS").is_some() {
        let named = EnvCredentialProvider::new().with_scope(SCOPE);
        named.provide_credential(context).await?
    } else {
        let of_gcloud = DefaultCredentialProvider::builder()
            .no_vm_metadata()
            .build();
        match of_gcloud.provide_credential(context).await? {
            None => return access_token_of_machine(context).await,
            found => found,
        }
    };
    match from_file {
        Some(Credential {
            service_account: Some(account),
            token: None,
            ..
        }) => {
            let exchange = ServiceAccountTokenCredentialProvider::new(account).with_scope(SCOPE);
            exchange.provide_credential(context).await
        }
        other => Ok(other),
    }
}

async fn access_token_of_machine(context: &Context) -> Result<Option<Credential>> {
    let machine = VmMetadataCredentialProvider::new().with_scope(SCOPE);
    let Some(mut credential) = machine.provide_credential(context).await? else {
        return Ok(None);
    };
    let server = context.env_var("GCE_METADATA_HOST");
    let server = server.as_deref().unwrap_or("metadata.google.internal");
    let url = format!("http://{server}/computeMetadata/v1/instance/service-accounts/default/email");
    let request = Request::get(url).header("Metadata-Flavor", "Google");
    let response = context
        .http_send_as_string(request.body(Bytes::new())?)
        .await?;
    if !response.status().is_success() {
        return Err(Error::unexpected(
            "the metadata server did not name the account",
        ));
    }
    credential.signer_email = Some(response.body().trim().to_owned());
    Ok(Some(credential))
}
