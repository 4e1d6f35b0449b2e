//! What a client proves itself with, and where its settings say to get that.

use std::sync::Arc;
use std::time::Duration;

use kurier_auth::{Secret, Token, TokenSource};

use super::cache::{Cache, Source};
use super::settings::{SaslMechanism, SaslSettings, TokenMethod};
use crate::types::{Error, ErrorKind};

pub(super) enum Proof {
    Password,
    Tokens(Cache<Token>),
    #[cfg(feature = "aws")]
    AwsKeys(Cache<kurier_auth::aws::Keys>),
}

impl Proof {
    /// Checks the settings, and starts fetching tokens or keys. Each fetch may take `timeout`.
    pub(super) fn start(
        mechanism: SaslMechanism,
        settings: &SaslSettings,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let tokens = match (mechanism, &settings.token_source, settings.method()) {
            (SaslMechanism::OAuthBearer, Some(source), _) => source.clone(),
            (_, Some(_), _) => {
                return Err(invalid("a token source needs sasl.mechanism=OAUTHBEARER"));
            }
            (SaslMechanism::AwsMskIam, ..)
            | (SaslMechanism::OAuthBearer, _, Some(TokenMethod::AwsMskIam)) => {
                return aws_keys(settings, timeout);
            }
            (SaslMechanism::OAuthBearer, _, Some(TokenMethod::Oidc)) => oidc(settings)?,
            (SaslMechanism::OAuthBearer, _, Some(TokenMethod::Google)) => google(settings)?,
            (SaslMechanism::OAuthBearer, _, None) => {
                return Err(invalid(
                    "OAUTHBEARER needs tokens; set sasl.oauthbearer.token.endpoint.url or \
                     sasl.oauthbearer.method, or give the builder a token_source",
                ));
            }
            _ => return password(mechanism, settings),
        };
        let source = Source {
            fetch: Arc::new(move || {
                let tokens = tokens.clone();
                Box::pin(async move { tokens.token().await })
            }),
            timeout,
            logs_errors: settings.token_source_logs_errors,
        };
        Ok(Self::Tokens(Cache::start(source)?))
    }

    pub(super) fn last_error(&self) -> Option<Error> {
        match self {
            Self::Password => None,
            Self::Tokens(cache) => cache.last_error(),
            #[cfg(feature = "aws")]
            Self::AwsKeys(cache) => cache.last_error(),
        }
    }

    pub(super) fn report_refused(&self) {
        match self {
            Self::Password => {}
            Self::Tokens(cache) => cache.report_refused(),
            #[cfg(feature = "aws")]
            Self::AwsKeys(cache) => cache.report_refused(),
        }
    }
}

fn invalid(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, why)
}

fn needs_feature(what: &str, feature: &str) -> Error {
    invalid(format!("{what} needs kurier's `{feature}` Cargo feature"))
}

fn password(mechanism: SaslMechanism, settings: &SaslSettings) -> Result<Proof, Error> {
    let is_unusable =
        |secret: &Secret| secret.expose().is_empty() || secret.expose().contains('\0');
    if is_unusable(&settings.user) || is_unusable(&settings.password) {
        return Err(invalid(
            "set sasl.username and sasl.password, or sasl.jaas.config",
        ));
    }
    if mechanism != SaslMechanism::Plain && !cfg!(feature = "scram") {
        return Err(needs_feature("SCRAM", "scram"));
    }
    Ok(Proof::Password)
}

#[cfg(feature = "https")]
fn http(settings: &SaslSettings) -> kurier_auth::Http {
    let tls = crate::security::Tls::config_for_https(&settings.https);
    kurier_auth::Http::new(tls.map_err(|why| {
        format!("TLS for the token endpoint (https.ca.*, or ssl.* in sasl.jaas.config): {why}")
    }))
}

#[cfg(feature = "oidc")]
fn oidc(settings: &SaslSettings) -> Result<Arc<dyn TokenSource>, Error> {
    let mut oidc = settings.oidc.clone();
    let of_jaas = settings.oidc_of_jaas.clone();
    if oidc.client_id.is_empty() {
        oidc.client_id = of_jaas.client_id;
    }
    if oidc.client_secret == Secret::default() {
        oidc.client_secret = of_jaas.client_secret;
    }
    if oidc.scope.is_empty() {
        oidc.scope = of_jaas.scope;
    }
    let source = kurier_auth::oidc::Oidc::new(oidc, http(settings)).map_err(invalid)?;
    Ok(Arc::new(source))
}

#[cfg(not(feature = "oidc"))]
fn oidc(_: &SaslSettings) -> Result<Arc<dyn TokenSource>, Error> {
    Err(needs_feature("OIDC", "oidc"))
}

#[cfg(feature = "google")]
fn google(settings: &SaslSettings) -> Result<Arc<dyn TokenSource>, Error> {
    Ok(Arc::new(kurier_auth::google::Google(http(settings))))
}

#[cfg(not(feature = "google"))]
fn google(_: &SaslSettings) -> Result<Arc<dyn TokenSource>, Error> {
    Err(needs_feature("Google's login", "google"))
}

#[cfg(feature = "aws")]
fn aws_keys(settings: &SaslSettings, timeout: Duration) -> Result<Proof, Error> {
    let source = Source {
        fetch: find_aws_keys(settings)?,
        timeout,
        logs_errors: false,
    };
    Ok(Proof::AwsKeys(Cache::start(source)?))
}

#[cfg(not(feature = "aws"))]
fn aws_keys(_: &SaslSettings, _: Duration) -> Result<Proof, Error> {
    Err(needs_feature("Amazon's login", "aws"))
}

#[cfg(feature = "aws")]
type FetchKeys = super::cache::Fetch<kurier_auth::aws::Keys>;

#[cfg(feature = "aws-credentials")]
fn find_aws_keys(settings: &SaslSettings) -> Result<FetchKeys, Error> {
    let identity = settings.aws.clone();
    let http = http(settings);
    Ok(Arc::new(move || {
        let (identity, http) = (identity.clone(), http.clone());
        Box::pin(async move { Ok(kurier_auth::aws::keys_from_chain(&identity, &http).await?) })
    }))
}

#[cfg(all(feature = "aws", not(feature = "aws-credentials")))]
fn find_aws_keys(settings: &SaslSettings) -> Result<FetchKeys, Error> {
    if settings.aws != kurier_auth::AwsSettings::default() {
        return Err(needs_feature("an AWS profile or role", "aws-credentials"));
    }
    Ok(Arc::new(|| {
        Box::pin(async { Ok(kurier_auth::aws::keys_from_environment()?) })
    }))
}
