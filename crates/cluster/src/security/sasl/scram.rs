//! SCRAM (RFC 5802) as Kafka has it: no channel binding, and the password as raw UTF-8.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use hmac::{EagerHash, Hmac, KeyInit, Mac};

use super::{SaslChannel, SaslReply, SaslSettings, exchange};
use crate::types::{Error, ErrorKind};

/// The iteration counts that a broker may ask for. Fewer would make a stolen proof cheap to crack,
/// and more would let a broker keep the client's CPU busy.
const ITERATIONS: std::ops::RangeInclusive<u32> = 4096..=1 << 18;

pub(super) async fn run<H: EagerHash + 'static>(
    settings: SaslSettings,
    channel: &mut impl SaslChannel,
) -> Result<SaslReply, Error> {
    let system =
        |why: &dyn std::fmt::Display| Error::new(ErrorKind::System, format!("SCRAM: {why}"));
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(|error| system(&error))?;
    let client = Client::new(settings, BASE64.encode(random));
    let challenge = exchange(channel, format!("n,,{}", client.first))
        .await?
        .bytes;
    let proving = tokio::task::spawn_blocking(move || client.prove::<H>(&challenge));
    let (proof, expected) = proving.await.map_err(|error| system(&error))??;
    let last = exchange(channel, proof).await?;
    if last.bytes.split(|&byte| byte == b',').next() != Some(expected.as_bytes()) {
        return Err(broker_fault("did not prove that it knows the password"));
    }
    Ok(last)
}

fn broker_fault(what: &str) -> Error {
    Error::new(
        ErrorKind::Authentication,
        format!("in the SCRAM login, the broker {what}"),
    )
}

/// The broker's first message.
struct Challenge<'a> {
    nonce: &'a str,
    salt: Vec<u8>,
    iterations: u32,
}

impl<'a> Challenge<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut fields = text.split(',');
        let mut field = |name| fields.next()?.strip_prefix(name);
        Some(Self {
            nonce: field("r=")?,
            salt: BASE64.decode(field("s=")?).ok()?,
            iterations: field("i=")?.parse().ok()?,
        })
    }
}

struct Client {
    settings: SaslSettings,
    nonce: String,
    /// The first message, without its header.
    first: String,
}

impl Client {
    fn new(settings: SaslSettings, nonce: String) -> Self {
        let user = settings
            .user
            .expose()
            .replace('=', "=3D")
            .replace(',', "=2C");
        let extension = if settings.delegation {
            ",tokenauth=true"
        } else {
            ""
        };
        Self {
            first: format!("n={user},r={nonce}{extension}"),
            settings,
            nonce,
        }
    }

    /// Returns the client's last message, and the answer that it gets from a broker that knows the
    /// password.
    fn prove<H: EagerHash>(&self, challenge: &[u8]) -> Result<(String, String), Error> {
        let challenge = str::from_utf8(challenge).unwrap_or_default();
        let Challenge {
            nonce,
            salt,
            iterations,
        } = Challenge::parse(challenge)
            .ok_or_else(|| broker_fault("sent a challenge that cannot be read"))?;
        if !nonce.starts_with(&self.nonce) {
            return Err(broker_fault("changed the nonce"));
        }
        if !ITERATIONS.contains(&iterations) {
            return Err(broker_fault(&format!(
                "asked for {iterations} iterations, not {ITERATIONS:?}"
            )));
        }
        let mut salted = H::digest([]);
        pbkdf2::pbkdf2_hmac::<H>(
            self.settings.password.expose().as_bytes(),
            &salt,
            iterations,
            &mut salted,
        );
        // `biws` is the header `n,,` in base64, which says that there is no channel binding.
        let unproved = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{unproved}", self.first);
        let client_key = mac::<H>(&salted, "Client Key");
        let signature = mac::<H>(&H::digest(&client_key), &transcript);
        let proof: Vec<_> = client_key
            .iter()
            .zip(signature)
            .map(|(a, b)| a ^ b)
            .collect();
        let expected = mac::<H>(&mac::<H>(&salted, "Server Key"), &transcript);
        Ok((
            format!("{unproved},p={}", BASE64.encode(proof)),
            format!("v={}", BASE64.encode(expected)),
        ))
    }
}

fn mac<H: EagerHash>(key: &[u8], text: &str) -> Vec<u8> {
    // HMAC takes a key of any length.
    let keyed = <Hmac<H> as KeyInit>::new_from_slice(key);
    keyed
        .map(|mac| mac.chain_update(text).finalize().into_bytes().to_vec())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use sha2::Sha256;

    use super::*;

    fn client(user: &str) -> Client {
        let settings = SaslSettings {
            user: user.into(),
            password: "pencil".into(),
            ..Default::default()
        };
        Client::new(settings, "rOprNGfwEbeRWgbNEkqO".to_owned())
    }

    #[test]
    fn the_exchange_of_rfc_7677_comes_out() {
        let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let challenge = format!("r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");
        let (proof, expected) = client("user")
            .prove::<Sha256>(challenge.as_bytes())
            .unwrap();
        assert_eq!(
            proof,
            format!("c=biws,r={nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
        );
        assert_eq!(expected, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert!(client("a=,b").first.starts_with("n=a=3D=2Cb,r="));
    }

    #[test]
    fn a_challenge_that_is_weak_costly_or_not_ours_gets_no_proof() {
        for (challenge, cause) in [
            ("r=other,s=AA==,i=4096", "nonce"),
            ("r=rOprNGfwEbeRWgbNEkqOx,s=AA==,i=1", "1 iterations"),
            ("r=rOprNGfwEbeRWgbNEkqOx,s=AA==,i=4000000000", "iterations"),
            (
                "m=x,r=rOprNGfwEbeRWgbNEkqOx,s=AA==,i=4096",
                "cannot be read",
            ),
        ] {
            let refusal = client("user")
                .prove::<Sha256>(challenge.as_bytes())
                .unwrap_err();
            assert!(refusal.to_string().contains(cause), "{refusal}");
        }
    }
}
