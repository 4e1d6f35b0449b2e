//! The settings of the built-in logins. They exist in every build, so that a missing Cargo feature
//! gets an error that names it.

use std::path::PathBuf;

use crate::Secret;

/// How to get tokens from an OIDC provider.
#[derive(Clone, Debug, Default)]
pub struct OidcSettings {
    /// The token endpoint, or a `file:` URL of a file that holds the token. A URL can hold a password.
    pub endpoint: Secret,
    /// The client's id.
    pub client_id: String,
    /// The client's secret.
    pub client_secret: Secret,
    /// The scopes to ask for, with spaces between them.
    pub scope: String,
    /// Whether the id and the secret are URL-encoded in the Authorization header. RFC 6749 asks for
    /// that, but neither Java nor librdkafka does it by default.
    pub encodes_header: bool,
    /// A file that holds a signed JWT, which is presented in place of the secret.
    pub assertion_file: Option<PathBuf>,
    /// What the assertion stands for.
    pub grant: Grant,
}

/// An OAuth grant type.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Grant {
    /// The client asks on its own behalf, with its secret or an assertion.
    #[default]
    ClientCredentials,
    /// The assertion itself is the grant.
    JwtBearer,
}

impl Grant {
    /// The value of `grant_type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClientCredentials => "client_credentials",
            Self::JwtBearer => "urn:ietf:params:oauth:grant-type:jwt-bearer",
        }
    }
}

/// Which AWS identity to use. Each field is a JAAS option of Amazon's login module.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct AwsSettings {
    /// `awsProfileName`
    pub profile: Option<String>,
    /// `awsRoleArn`
    pub role_arn: Option<String>,
    /// `awsRoleSessionName`
    pub role_session_name: Option<String>,
    /// `awsRoleExternalId`
    pub role_external_id: Option<String>,
    /// `awsStsRegion`
    pub sts_region: Option<String>,
    /// `awsRoleAccessKeyId`, of the keys that assume the role.
    pub role_access_key_id: Option<String>,
    /// `awsRoleSecretAccessKey`
    pub role_secret_access_key: Option<Secret>,
    /// `awsRoleSessionToken`
    pub role_session_token: Option<Secret>,
}
