//! `sasl.jaas.config`. No error repeats a value from it.

use kurier_cluster::SaslSettings;

const FORM: &str = "a login module, a flag and options, as in `org.apache.kafka.common.security.\
                    plain.PlainLoginModule required username=\"…\" password=\"…\";`";

#[derive(PartialEq)]
enum Token {
    Word(String),
    Equals,
    End,
}

/// An error says what was expected.
pub(super) fn apply(text: &str, sasl: &mut SaslSettings) -> Result<(), String> {
    let tokens = tokens(text).ok_or(FORM)?;
    let (module, options) = match tokens.strip_suffix(&[Token::End]).unwrap_or(&tokens) {
        [] => return Ok(()),
        [Token::Word(module), Token::Word(_flag), options @ ..] => (module, options),
        _ => return Err(FORM.to_owned()),
    };
    match module.rsplit('.').next() {
        Some("PlainLoginModule" | "ScramLoginModule") => {}
        Some("OAuthBearerLoginModule") if options.is_empty() => return Ok(()),
        Some(other) if other.ends_with("LoginModule") => {
            return Err(format!(
                "for PlainLoginModule or ScramLoginModule, and this is for {other}: Kerberos and \
                 built-in OIDC are not offered, and tokens come from Builder::token_source"
            ));
        }
        _ => return Err(FORM.to_owned()),
    }
    for option in options.chunks(3) {
        let [Token::Word(name), Token::Equals, Token::Word(value)] = option else {
            return Err(FORM.to_owned());
        };
        match name.as_str() {
            "username" => sasl.user = value.into(),
            "password" => sasl.password = value.into(),
            "tokenauth" => sasl.delegation = value.eq_ignore_ascii_case("true"),
            // Kerberos's, and often left in. A broker's own file also lists its users.
            "serviceName" => {}
            _ if name.starts_with("user_") => {}
            _ => return Err("given no options but username, password and tokenauth".to_owned()),
        }
    }
    Ok(())
}

/// `None` if a quote or a comment is never closed.
fn tokens(mut text: &str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let mut characters = text.chars();
        match characters.next() {
            None => return Some(tokens),
            Some('=') => tokens.push(Token::Equals),
            Some(';') => tokens.push(Token::End),
            Some('/') if text.starts_with("/*") => characters = text.split_once("*/")?.1.chars(),
            Some('/') if text.starts_with("//") => _ = characters.find(|&c| c == '\n'),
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

fn quoted(characters: &mut std::str::Chars<'_>, quote: char) -> Option<String> {
    let mut word = String::new();
    loop {
        word.push(match characters.next()? {
            end if end == quote => return Some(word),
            '\\' => match characters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            other => other,
        });
    }
}
