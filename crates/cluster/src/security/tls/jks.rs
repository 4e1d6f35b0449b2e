//! Java's older key store. Its ciphers are made of SHA-1 and the password in UTF-16.

use pkcs8::der::{AnyRef, Decode};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha1::{Digest, Sha1};

use super::store::{Purpose, Store};

const DIGEST_LEN: usize = 20;
const VERSION: usize = 2;
const PRIVATE_KEY: usize = 1;
const TRUSTED_CERTIFICATE: usize = 2;
/// Java mixes this into the store's checksum.
const WHITENER: &[u8] = b"Mighty Aphrodite";

/// With no password the checksum is not checked, as in Java.
pub(super) fn parse(
    bytes: &[u8],
    password: Option<&str>,
    purpose: Purpose<'_>,
) -> Result<Store, String> {
    let damaged = "the JKS store is damaged or cut short";
    let (body, checksum) = bytes.split_last_chunk::<DIGEST_LEN>().ok_or(damaged)?;
    let (mut store, sealed_keys) = Fields(body).entries().ok_or(damaged)?;
    if password.is_some_and(|password| digest(password, &[WHITENER, body]) != *checksum) {
        return Err("the JKS store's password is wrong".to_owned());
    }
    if let Purpose::Identity { key_password } = purpose {
        for sealed in sealed_keys {
            let key = unseal(sealed, key_password.unwrap_or_default());
            store
                .keys
                .push(key.ok_or("ssl.key.password does not open the key")?);
        }
    }
    Ok(store)
}

fn digest(password: &str, parts: &[&[u8]]) -> [u8; DIGEST_LEN] {
    let password: Vec<_> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    parts
        .iter()
        .fold(Sha1::new_with_prefix(password), Digest::chain_update)
        .finalize()
        .into()
}

/// Decrypts a private key. A sealed key consists of a salt, the key XORed with a chain of digests
/// that starts from the salt, and a checksum of the plain key.
fn unseal(der: &[u8], password: &str) -> Option<PrivateKeyDer<'static>> {
    let fields = AnyRef::from_der(der).ok()?.sequence(|fields| {
        let _algorithm = AnyRef::decode(fields)?;
        AnyRef::decode(fields)
    });
    let sealed = fields.ok()?;
    let (salt, rest) = sealed.value().split_first_chunk::<DIGEST_LEN>()?;
    let (hidden, checksum) = rest.split_last_chunk::<DIGEST_LEN>()?;
    let stream = std::iter::successors(Some(*salt), |last| Some(digest(password, &[last])));
    let key: Vec<_> = hidden
        .iter()
        .zip(stream.skip(1).flatten())
        .map(|(a, b)| a ^ b)
        .collect();
    (digest(password, &[&key]) == *checksum).then(|| PrivateKeyDer::Pkcs8(key.into()))
}

/// The bytes of a store that have not been read yet.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// The store's certificates, and its private keys, which are still sealed.
    fn entries(mut self) -> Option<(Store, Vec<&'a [u8]>)> {
        let _magic = self.number(4)?;
        if self.number(4)? != VERSION {
            return None;
        }
        let mut store = Store::default();
        let mut sealed_keys = Vec::new();
        for _ in 0..self.number(4)? {
            let kind = self.number(4)?;
            let _alias = self.sized(2)?;
            let _created_at = self.0.split_off(..8)?;
            match kind {
                TRUSTED_CERTIFICATE => store.trusted.push(self.certificate()?),
                PRIVATE_KEY => {
                    sealed_keys.push(self.sized(4)?);
                    store.chain.clear();
                    for _ in 0..self.number(4)? {
                        store.chain.push(self.certificate()?);
                    }
                    store.trusted.extend(store.chain.first().cloned());
                }
                _ => return None,
            }
        }
        Some((store, sealed_keys))
    }

    fn certificate(&mut self) -> Option<CertificateDer<'static>> {
        let _kind = self.sized(2)?;
        Some(self.sized(4)?.to_vec().into())
    }

    /// A big-endian number of `len` bytes.
    fn number(&mut self, len: usize) -> Option<usize> {
        let bytes = self.0.split_off(..len)?;
        Some(
            bytes
                .iter()
                .fold(0, |number, &byte| number << 8 | usize::from(byte)),
        )
    }

    /// A run of bytes that follows its length. The length takes `prefix` bytes.
    fn sized(&mut self, prefix: usize) -> Option<&'a [u8]> {
        let len = self.number(prefix)?;
        self.0.split_off(..len)
    }
}
