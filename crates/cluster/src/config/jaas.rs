//! Reads `sasl.jaas.config`. No error repeats a value from it, because it holds a password.

use std::str::Chars;

use super::value::BadValue;
use crate::security::{Material, SaslSettings};

const FORM: &str = "a login module, a flag and options, as in `org.apache.kafka.common.security.\
                    plain.PlainLoginModule required username=\"…\" password=\"…\";`";

#[derive(PartialEq)]
enum Token {
    Word(String),
    Equals,
    Semicolon,
}

/// Stores the login that `text` describes.
pub(super) fn apply(text: &str, sasl: &mut SaslSettings) -> Result<(), BadValue> {
    let malformed = || BadValue::expected(FORM);
    let tokens = tokens(text).ok_or_else(malformed)?;
    let entry = tokens.strip_suffix(&[Token::Semicolon]).unwrap_or(&tokens);
    if entry.is_empty() {
        return Ok(());
    }
    let [Token::Word(module), Token::Word(_flag), options @ ..] = entry else {
        return Err(malformed());
    };
    let module = module.rsplit('.').next().unwrap_or_default();
    let apply_option = match module {
        "PlainLoginModule" | "ScramLoginModule" => password_option,
        "OAuthBearerLoginModule" => bearer_option,
        "IAMLoginModule" => aws_option,
        _ if module.ends_with("LoginModule") => {
            return Err(BadValue::Expected(format!(
                "for PlainLoginModule, ScramLoginModule, OAuthBearerLoginModule or IAMLoginModule, \
                 and this is for {module}; Kerberos is not offered"
            )));
        }
        _ => return Err(malformed()),
    };
    for option in options.chunks(3) {
        let [Token::Word(name), Token::Equals, Token::Word(value)] = option else {
            return Err(malformed());
        };
        // This option is for Kerberos, and is often left in.
        if name != "serviceName" {
            apply_option(sasl, name, value)?;
        }
    }
    Ok(())
}

fn password_option(sasl: &mut SaslSettings, name: &str, value: &str) -> Result<(), BadValue> {
    match name {
        "username" => sasl.user = value.into(),
        "password" => sasl.password = value.into(),
        "tokenauth" => sasl.delegation = value.eq_ignore_ascii_case("true"),
        // A broker's own file also lists the users that it accepts.
        _ if name.starts_with("user_") => {}
        _ => return Err(no_options_but("username, password and tokenauth")),
    }
    Ok(())
}

fn bearer_option(sasl: &mut SaslSettings, name: &str, value: &str) -> Result<(), BadValue> {
    if let Some(extension) = name.strip_prefix("extension_") {
        return set_extension(sasl, extension, value);
    }
    let https = &mut sasl.https;
    let file = || Some(Material::File(value.into()));
    let text = || Some(Material::Text(value.into()));
    match name {
        "clientId" => sasl.oidc_of_jaas.client_id = value.into(),
        "clientSecret" => sasl.oidc_of_jaas.client_secret = value.into(),
        "scope" => sasl.oidc_of_jaas.scope = value.into(),
        "ssl.truststore.location" => https.roots = file(),
        "ssl.truststore.certificates" => https.roots = text(),
        "ssl.truststore.password" => https.roots_password = Some(value.into()),
        "ssl.keystore.location" => https.keystore = file(),
        "ssl.keystore.password" => https.keystore_password = Some(value.into()),
        "ssl.keystore.certificate.chain" => https.certificate = text(),
        "ssl.keystore.key" => https.key = text(),
        "ssl.key.password" => https.key_password = Some(value.into()),
        // A store's first bytes tell its type, and TLS is never older than 1.2.
        "ssl.truststore.type" | "ssl.keystore.type" | "ssl.protocol" => {}
        _ if name.starts_with("aws") => return aws_option(sasl, name, value),
        _ => {
            return Err(no_options_but(
                "clientId, clientSecret, scope, extension_*, and the ssl.* and aws* ones in \
                 docs/hosted.md",
            ));
        }
    }
    Ok(())
}

fn aws_option(sasl: &mut SaslSettings, name: &str, value: &str) -> Result<(), BadValue> {
    let aws = &mut sasl.aws;
    match name {
        "awsProfileName" => aws.profile = Some(value.into()),
        "awsRoleArn" => aws.role_arn = Some(value.into()),
        "awsRoleSessionName" => aws.role_session_name = Some(value.into()),
        "awsRoleExternalId" => aws.role_external_id = Some(value.into()),
        "awsRoleAccessKeyId" => aws.role_access_key_id = Some(value.into()),
        "awsRoleSecretAccessKey" => aws.role_secret_access_key = Some(value.into()),
        "awsRoleSessionToken" => aws.role_session_token = Some(value.into()),
        "awsStsRegion" => aws.sts_region = Some(value.into()),
        // These tune the logging and the retries of Amazon's library.
        "awsDebugCreds" | "awsMaxRetries" | "awsMaxBackOffTimeMs" => {}
        _ => return Err(no_options_but("the aws* ones in docs/hosted.md")),
    }
    Ok(())
}

/// The option that is not known goes unnamed, since a misplaced quote can make it part of a secret.
fn no_options_but(known: &str) -> BadValue {
    BadValue::Expected(format!("given no options but {known}"))
}

/// Adds an extension, in place of any that has the same name.
pub(super) fn set_extension(
    sasl: &mut SaslSettings,
    name: &str,
    value: &str,
) -> Result<(), BadValue> {
    kurier_auth::check_extension(name, value).map_err(|why| BadValue::Because(why.to_owned()))?;
    sasl.extensions.retain(|(earlier, _)| earlier != name);
    sasl.extensions.push((name.to_owned(), value.to_owned()));
    Ok(())
}

/// Returns `None` if a quote or a comment is never closed.
fn tokens(mut text: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let mut characters = text.chars();
        match characters.next() {
            None => return Some(tokens),
            Some('=') => tokens.push(Token::Equals),
            Some(';') => tokens.push(Token::Semicolon),
            Some('/') if text.starts_with("/*") => characters = text.split_once("*/")?.1.chars(),
            Some('/') if text.starts_with("//") => {
                let later_lines = text.split_once('\n').map_or("", |(_, later)| later);
                characters = later_lines.chars();
            }
            Some(quote @ ('"' | '\'')) => tokens.push(Token::Word(quoted(&mut characters, quote)?)),
            Some(_) => {
                let end = text.find(|c: char| c.is_whitespace() || "=;\"'".contains(c));
                let (word, rest) = text.split_at(end.unwrap_or(text.len()));
                tokens.push(Token::Word(word.to_owned()));
                characters = rest.chars();
            }
        }
        text = characters.as_str();
    }
}

/// Reads up to the closing `quote`, and undoes the escapes on the way.
fn quoted(characters: &mut Chars<'_>, quote: char) -> Option<String> {
    let mut word = String::new();
    loop {
        match characters.next()? {
            end if end == quote => return Some(word),
            '\\' => word.push(escaped(characters)?),
            other => word.push(other),
        }
    }
}

/// Reads what follows a backslash, as Java's `StreamTokenizer` does.
fn escaped(characters: &mut Chars<'_>) -> Option<char> {
    let first = characters.next()?;
    if let Some(mut code) = first.to_digit(8) {
        // An octal number has up to three digits, and fits in a byte.
        let more_digits = if code <= 3 { 2 } else { 1 };
        for _ in 0..more_digits {
            let Some(digit) = characters.clone().next()?.to_digit(8) else {
                break;
            };
            characters.next();
            code = code * 8 + digit;
        }
        return char::from_u32(code);
    }
    Some(match first {
        'a' => '\x07',
        'b' => '\x08',
        'f' => '\x0c',
        'n' => '\n',
        'r' => '\r',
        't' => '\t',
        'v' => '\x0b',
        other => other,
    })
}
