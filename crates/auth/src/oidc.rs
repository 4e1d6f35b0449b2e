//! Tokens from an OIDC provider's token endpoint, asked for as in KIP-768 and KIP-1139.

use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use bytes::Bytes;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use hyper::{Request, Response, Uri};
use serde_json::Value;

use crate::FetchFailure::{self, Refused, Unavailable};
use crate::http::address_of;
use crate::{FetchingToken, Grant, Http, OidcSettings, Token, TokenSource};

const URL_KEY: &str = "sasl.oauthbearer.token.endpoint.url";
const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const MAX_FILE_BYTES: u64 = 1 << 20;
/// How much of a provider's explanation an error repeats.
const MAX_EXPLANATION: usize = 400;

/// A source of tokens from an OIDC provider.
#[allow(missing_debug_implementations, reason = "a URL can hold a secret")]
pub struct Oidc {
    endpoint: Endpoint,
    settings: OidcSettings,
    http: Http,
}

enum Endpoint {
    Url(Uri),
    /// A file that something else keeps a fresh token in.
    File(PathBuf),
}

impl Oidc {
    /// Checks the settings. It asks the provider nothing.
    pub fn new(settings: OidcSettings, http: Http) -> Result<Self, String> {
        let endpoint = Endpoint::parse(settings.endpoint.expose())?;
        if let Endpoint::Url(url) = &endpoint {
            check_credentials(&settings)?;
            if url.scheme_str() == Some("https") {
                http.tls()?;
            } else if !is_loopback(url) {
                tracing::warn!("{URL_KEY} is not https, so others can read the secret and tokens");
            }
        }
        Ok(Self {
            endpoint,
            settings,
            http,
        })
    }

    async fn fetch(&self) -> Result<Token, FetchFailure> {
        match &self.endpoint {
            Endpoint::File(path) => token_of(&read_jwt(path)?, None),
            Endpoint::Url(url) => {
                let response = self.http.send(self.request(url)?).await;
                let response =
                    response.map_err(|why| Unavailable(format!("the token endpoint {why}")))?;
                self.read_answer(url, &response)
            }
        }
    }

    fn request(&self, url: &Uri) -> Result<Request<Bytes>, FetchFailure> {
        let settings = &self.settings;
        let mut request = Request::post(url)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json");
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("grant_type", settings.grant.name());
        match (&settings.assertion_file, settings.grant) {
            (None, _) => request = request.header(AUTHORIZATION, self.basic_login()),
            (Some(path), Grant::JwtBearer) => {
                form.append_pair("assertion", &read_jwt(path)?);
            }
            (Some(path), Grant::ClientCredentials) => {
                form.append_pair("client_assertion_type", ASSERTION_TYPE);
                form.append_pair("client_assertion", &read_jwt(path)?);
                if !settings.client_id.is_empty() {
                    form.append_pair("client_id", &settings.client_id);
                }
            }
        }
        if !settings.scope.is_empty() {
            form.append_pair("scope", &self.scope());
        }
        let request = request.body(form.finish().into());
        request.map_err(|error| Refused(format!("the token request cannot be made: {error}")))
    }

    /// Java and librdkafka put the scope into the form as it stands, so people's files have both
    /// `a b` and `a%20b`. Decoding it first gives the provider what it gets from those clients, while
    /// an `&` in it can add no field.
    fn scope(&self) -> String {
        let scope = &self.settings.scope;
        if self.settings.encodes_header {
            return scope.clone();
        }
        let field = format!("scope={}", scope.replace('&', "%26"));
        let decoded = form_urlencoded::parse(field.as_bytes());
        decoded.map(|(_, value)| value).collect()
    }

    fn basic_login(&self) -> String {
        let settings = &self.settings;
        let parts = [&*settings.client_id, settings.client_secret.expose()].map(|part| {
            if settings.encodes_header {
                form_urlencoded::byte_serialize(part.as_bytes()).collect()
            } else {
                part.to_owned()
            }
        });
        format!("Basic {}", STANDARD.encode(parts.join(":")))
    }

    fn read_answer(&self, url: &Uri, response: &Response<Bytes>) -> Result<Token, FetchFailure> {
        let status = response.status();
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let said = format!("the token endpoint {} answered {status}", address_of(url));
        if status.is_success() {
            let text = answer["access_token"].as_str();
            let Some(text) = text.or(answer["id_token"].as_str()) else {
                return Err(Unavailable(format!(
                    "{said} with no access_token; check {URL_KEY}"
                )));
            };
            return token_of(text, seconds(&answer["expires_in"]));
        }
        let said = format!("{said}{}", self.explanation(&answer));
        Err(match status.as_u16() {
            408 | 425 | 429 | 500.. => Unavailable(said),
            400 | 401 | 403 => Refused(format!(
                "{said}; check the client id, the client secret and the scope"
            )),
            _ => Refused(format!("{said}; check {URL_KEY}")),
        })
    }

    /// The provider's own words. Some providers repeat what they were sent, so that is taken out.
    fn explanation(&self, answer: &Value) -> String {
        let fields = ["error", "error_description"].map(|name| answer[name].as_str());
        let mut words = fields.into_iter().flatten().collect::<Vec<_>>().join(": ");
        if words.is_empty() {
            return words;
        }
        let settings = &self.settings;
        let secret = settings.client_secret.expose();
        let assertion = settings.assertion_file.as_deref();
        let sent = [
            self.basic_login().replace("Basic ", ""),
            form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
            secret.to_owned(),
            assertion
                .and_then(|path| read_jwt(path).ok())
                .unwrap_or_default(),
        ];
        for text in sent.iter().filter(|text| !text.is_empty()) {
            words = words.replace(text, "(hidden)");
        }
        let shown: String = words.chars().take(MAX_EXPLANATION).collect();
        format!(" ({shown:?})")
    }
}

impl TokenSource for Oidc {
    fn token(&self) -> FetchingToken<'_> {
        Box::pin(async { Ok(self.fetch().await?) })
    }
}

impl Endpoint {
    fn parse(text: &str) -> Result<Self, String> {
        if text.is_empty() {
            return Err(format!("OIDC needs {URL_KEY}"));
        }
        if let Some(path) = text.strip_prefix("file:") {
            return Ok(Self::File(path.strip_prefix("//").unwrap_or(path).into()));
        }
        // Google's files for its local token server leave the scheme out.
        let has_scheme = text.contains("://");
        let url = if has_scheme {
            text.parse::<Uri>()
        } else {
            format!("http://{text}").parse()
        };
        let is_usable = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https")) && (has_scheme || is_loopback(url))
        };
        let url = url.ok().filter(is_usable).map(Self::Url);
        url.ok_or_else(|| format!("{URL_KEY} must start with https://, http:// or file:"))
    }
}

fn is_loopback(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn check_credentials(settings: &OidcSettings) -> Result<(), &'static str> {
    if settings.assertion_file.is_some() {
        return Ok(());
    }
    if settings.grant == Grant::JwtBearer {
        return Err("the jwt-bearer grant needs sasl.oauthbearer.assertion.file");
    }
    if settings.client_id.is_empty() || settings.client_secret.expose().is_empty() {
        return Err(
            "OIDC needs sasl.oauthbearer.client.id and sasl.oauthbearer.client.secret, or clientId \
             and clientSecret in sasl.jaas.config",
        );
    }
    Ok(())
}

fn read_jwt(path: &Path) -> Result<String, FetchFailure> {
    let mut text = String::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text))
        .map_err(|error| Unavailable(format!("cannot read {path:?}: {error}")))?;
    Ok(text.trim().to_owned())
}

/// The broker goes by the JWT's `exp`, so that wins. Only an opaque token needs `expires_in`.
fn token_of(text: &str, expires_in: Option<Duration>) -> Result<Token, FetchFailure> {
    let by_claim = claims(text).and_then(|claims| UNIX_EPOCH.checked_add(seconds(&claims["exp"])?));
    let expires_at = by_claim.or_else(|| SystemTime::now().checked_add(expires_in?));
    let why = "the token is not a JWT with an `exp` claim, and came with no expires_in";
    let expires_at = expires_at.ok_or_else(|| Refused(why.to_owned()))?;
    Ok(Token::new(text, expires_at))
}

/// A JWT's claims. Checking its signature is the broker's job.
fn claims(jwt: &str) -> Option<Value> {
    let payload = jwt.split('.').nth(1)?.trim_end_matches('=');
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(payload).ok()?).ok()
}

/// Google's times have a fraction, and Azure's are sometimes text.
fn seconds(value: &Value) -> Option<Duration> {
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
    Duration::try_from_secs_f64(number).ok()
}
