//! AWS's credential chain, from Apache's reqsign: the environment, profiles, web identity, and
//! container and instance roles.

use std::time::SystemTime;

use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, Credential, DefaultCredentialProvider, RequestSigner,
    StaticCredentialProvider,
};
use reqsign_core::{Context, ProvideCredential, ProvideCredentialChain, Signer};

use super::{Keys, LIFE_OF_LASTING_KEYS, region_from_environment};
use crate::reqsign::Host;
use crate::{AwsSettings, FetchFailure, Http};

/// The keys of the identity that `settings` choose.
pub async fn keys_from_chain(settings: &AwsSettings, http: &Http) -> Result<Keys, FetchFailure> {
    let host = Host::new(http);
    let context = host.context();
    let own = own_identity(settings);
    let found = match &settings.role_arn {
        Some(role) => {
            let role = assumed_role(role, own, settings, &context);
            role.provide_credential(&context).await
        }
        None => own.provide_credential(&context).await,
    };
    let credential = host.outcome(
        found,
        "AWS keys",
        "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or give this machine a role",
    )?;
    let expiry = credential.expires_in.map(|time| time.as_system_time());
    Ok(Keys {
        id: credential.access_key_id,
        secret: credential.secret_access_key.into(),
        session_token: credential.session_token.map(Into::into),
        expires_at: expiry.unwrap_or_else(|| SystemTime::now() + LIFE_OF_LASTING_KEYS),
    })
}

fn own_identity(settings: &AwsSettings) -> DefaultCredentialProvider {
    let given_keys =
        (settings.role_access_key_id.as_ref()).zip(settings.role_secret_access_key.as_ref());
    if let Some((id, secret)) = given_keys {
        let mut keys = StaticCredentialProvider::new(id, secret.expose());
        if let Some(token) = &settings.role_session_token {
            keys = keys.with_session_token(token.expose());
        }
        return DefaultCredentialProvider::with_chain(ProvideCredentialChain::new().push(keys));
    }
    let chain = DefaultCredentialProvider::builder();
    match &settings.profile {
        // A mistyped profile must not log in as the machine, or as whoever the environment names.
        Some(profile) => chain
            .no_env()
            .no_web_identity()
            .no_ecs()
            .no_imds()
            .with_profile(profile)
            .build(),
        None => chain.build(),
    }
}

fn assumed_role(
    role_arn: &str,
    own: DefaultCredentialProvider,
    settings: &AwsSettings,
    context: &Context,
) -> impl ProvideCredential<Credential = Credential> + use<> {
    let region = settings.sts_region.clone().or_else(region_from_environment);
    let region = region.filter(|region| region != "aws-global");
    // Requests to the global STS endpoint are signed for this region.
    let signing_region = region.as_deref().unwrap_or("us-east-1");
    let signer = Signer::new(
        context.clone(),
        own,
        RequestSigner::new("sts", signing_region),
    );
    let session = settings.role_session_name.as_deref().unwrap_or("kurier");
    let mut role = AssumeRoleCredentialProvider::new(role_arn.to_owned(), signer)
        .with_role_session_name(session.to_owned());
    if let Some(region) = region {
        role = role.with_region(region).with_regional_sts_endpoint();
    }
    if let Some(id) = &settings.role_external_id {
        role = role.with_external_id(id.clone());
    }
    role
}
