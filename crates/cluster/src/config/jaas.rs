//! Reads `sasl.jaas.config`. No error repeats a value from it, because it holds a password.

use std::str::Chars;

use super::value::BadValue;
use crate::security::SaslSettings;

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
    match module.rsplit('.').next() {
        Some("PlainLoginModule" | "ScramLoginModule") => {}
        Some("OAuthBearerLoginModule") if options.is_empty() => return Ok(()),
        Some(other) if other.ends_with("LoginModule") => {
            return Err(BadValue::Expected(format!(
                "for PlainLoginModule or ScramLoginModule, and this is for {other}: Kerberos and \
                 built-in OIDC are not offered, and tokens come from Builder::token_source"
            )));
        }
        _ => return Err(malformed()),
    }
    for option in options.chunks(3) {
        let [Token::Word(name), Token::Equals, Token::Word(value)] = option else {
            return Err(malformed());
        };
        match name.as_str() {
            "username" => sasl.user = value.into(),
            "password" => sasl.password = value.into(),
            "tokenauth" => sasl.delegation = value.eq_ignore_ascii_case("true"),
            // This option is for Kerberos, and is often left in.
            "serviceName" => {}
            // A broker's own file also lists the users that it accepts.
            _ if name.starts_with("user_") => {}
            _ => {
                return Err(BadValue::expected(
                    "given no options but username, password and tokenauth",
                ));
            }
        }
    }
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
