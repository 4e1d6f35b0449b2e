//! Certificates and keys, from PEM, PKCS#12 or JKS.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use pkcs8::{EncryptedPrivateKeyInfoRef, der::Decode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::security::Material;

/// A hundred times a system's bundle of roots.
const MAX_BYTES: u64 = 32 << 20;

pub(super) fn read(material: &Material) -> Result<Vec<u8>, String> {
    match material {
        Material::Text(text) => Ok(text.expose().into()),
        // Such a path is the key itself, and must not be repeated.
        Material::File(path) if path.to_string_lossy().contains("-----") => Err(
            "it takes a path; PEM text goes in ssl.ca.pem, ssl.certificate.pem or ssl.key.pem"
                .into(),
        ),
        Material::File(path) => read_path(path).map_err(|e| format!("cannot read {path:?}: {e}")),
    }
}

fn read_path(path: &Path) -> io::Result<Vec<u8>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files = fs::read_dir(path)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<_>>()?;
        files.retain(|file| file.is_file());
        files.sort();
    }
    let mut bytes = Vec::new();
    for file in files {
        bytes.extend((!bytes.is_empty()).then_some(b'\n'));
        File::open(file)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        if bytes.len() as u64 >= MAX_BYTES {
            return Err(io::Error::other(format!("it is over {MAX_BYTES} bytes")));
        }
    }
    Ok(bytes)
}

#[derive(Default)]
pub(super) struct Store {
    /// What it vouches for as a trust store.
    pub(super) trusted: Vec<CertificateDer<'static>>,
    /// What it presents as a key store, its own certificate first.
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) keys: Vec<PrivateKeyDer<'static>>,
}

/// `None` leaves the keys unread; within it, `None` means that no password was given.
pub(super) type KeyPassword<'a> = Option<Option<&'a str>>;

impl Store {
    pub(super) fn parse(
        bytes: &[u8],
        password: Option<&str>,
        of_key: KeyPassword<'_>,
    ) -> Result<Self, String> {
        match bytes {
            #[cfg(feature = "keystores")]
            [0xFE, 0xED, 0xFE, 0xED, ..] => super::jks::parse(bytes, password, of_key),
            #[cfg(feature = "keystores")]
            [0x30, 0x80..=0x84, ..] => Self::from_pkcs12(bytes, password.unwrap_or_default()),
            #[cfg(not(feature = "keystores"))]
            [0xFE, 0xED, 0xFE, 0xED, ..] | [0x30, 0x80..=0x84, ..] => {
                let _ = password;
                Err("JKS and PKCS#12 need kurier's `keystores` Cargo feature".to_owned())
            }
            _ => Self::from_pem(&String::from_utf8_lossy(bytes), of_key),
        }
    }

    #[cfg(feature = "keystores")]
    fn from_pkcs12(bytes: &[u8], password: &str) -> Result<Self, String> {
        let archive = p12_keystore::Pkcs12Archive::from_pkcs12(bytes, password).map_err(|error| {
            format!("it cannot be opened as PKCS#12 ({error}); check its password, or convert DER to PEM")
        })?;
        let der = |bag: &p12_keystore::CertificateBag| bag.cert.as_der().to_vec().into();
        // The key's own certificate is marked, and those that are only trusted are no part of its chain.
        let mut chain: Vec<_> = archive.certs.iter().filter(|bag| !bag.trusted).collect();
        chain.sort_by_key(|bag| bag.local_key_id.is_none());
        let keys = archive
            .keys
            .iter()
            .map(|bag| PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into()));
        Ok(Self {
            trusted: archive.certs.iter().map(der).collect(),
            chain: chain.into_iter().map(der).collect(),
            keys: keys.collect(),
        })
    }

    /// No error repeats the text, which may be a key.
    fn from_pem(text: &str, of_key: KeyPassword<'_>) -> Result<Self, String> {
        let (mut store, mut sections) = (
            Self::default(),
            text.split("-----BEGIN ").skip(1).peekable(),
        );
        sections.peek().ok_or("it is not PEM, PKCS#12 or JKS")?;
        for section in sections {
            let damaged = || "a PEM section is damaged or cut short".to_owned();
            let (label, rest) = section.split_once("-----").ok_or_else(damaged)?;
            let (body, _) = rest.split_once("-----END ").ok_or_else(damaged)?;
            // A properties file joins the lines, and an environment variable may spell out their ends.
            let body: String = body.replace("\\n", "").split_whitespace().collect();
            let pem =
                |label: &str| format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
            let der = || {
                CertificateDer::from_pem_slice(pem("CERTIFICATE").as_bytes()).map_err(|_| damaged())
            };
            match (label, of_key) {
                ("CERTIFICATE", _) => store.chain.push(der()?),
                ("ENCRYPTED PRIVATE KEY", Some(password)) => {
                    store.keys.push(decrypt(&der()?, password)?)
                }
                (_, Some(_)) if body.starts_with("Proc-Type") => {
                    return Err(OLD_ENCRYPTION.to_owned());
                }
                (_, Some(_)) if label.ends_with("PRIVATE KEY") => {
                    store.keys.push(
                        PrivateKeyDer::from_pem_slice(pem(label).as_bytes())
                            .map_err(|_| damaged())?,
                    );
                }
                _ => {}
            }
        }
        Ok(Self {
            trusted: store.chain.clone(),
            ..store
        })
    }
}

const OLD_ENCRYPTION: &str = "the key has an old kind of encryption; convert it with \
                              `openssl pkcs8 -topk8 -v2 aes-256-cbc`";

fn decrypt(der: &[u8], password: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
    let password = password.ok_or("the key is encrypted; set ssl.key.password")?;
    let encrypted = EncryptedPrivateKeyInfoRef::from_der(der).map_err(|_| OLD_ENCRYPTION)?;
    encrypted
        .encryption_algorithm
        .pbes2()
        .ok_or(OLD_ENCRYPTION)?;
    let key = encrypted
        .decrypt(password)
        .map_err(|_| "ssl.key.password does not open the key")?;
    Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
}
