//! Certificates and keys, from PEM, PKCS#12 or JKS.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use pkcs8::{EncryptedPrivateKeyInfoRef, der::Decode};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::security::Material;

/// This is a hundred times the size of a system's bundle of CAs.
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

/// The bytes of a file, or of all the files in a folder.
fn read_path(path: &Path) -> io::Result<Vec<u8>> {
    let mut files = vec![path.to_owned()];
    if path.is_dir() {
        files.clear();
        for entry in fs::read_dir(path)? {
            files.push(entry?.path());
        }
        files.retain(|file| file.is_file());
        files.sort();
    }
    let mut bytes = Vec::new();
    for file in files {
        if !bytes.is_empty() {
            bytes.push(b'\n');
        }
        File::open(file)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
        if bytes.len() as u64 >= MAX_BYTES {
            return Err(io::Error::other(format!("it is over {MAX_BYTES} bytes")));
        }
    }
    Ok(bytes)
}

/// The contents of one file.
#[derive(Default)]
pub(super) struct Store {
    /// The certificates to trust, if the file is used as a trust store.
    pub(super) trusted: Vec<CertificateDer<'static>>,
    /// The certificates to present, if the file is used as a key store. The client's own is first.
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) keys: Vec<PrivateKeyDer<'static>>,
}

/// What a file is opened for.
#[derive(Clone, Copy)]
pub(super) enum Purpose<'a> {
    /// Only certificates are wanted. Private keys stay unread, since their password may be unknown.
    Trust,
    /// The private keys are wanted too.
    Identity { key_password: Option<&'a str> },
}

impl Store {
    pub(super) fn parse(
        bytes: &[u8],
        password: Option<&str>,
        purpose: Purpose<'_>,
    ) -> Result<Self, String> {
        match bytes {
            #[cfg(feature = "keystores")]
            [0xFE, 0xED, 0xFE, 0xED, ..] => super::jks::parse(bytes, password, purpose),
            #[cfg(feature = "keystores")]
            [0x30, 0x80..=0x84, ..] => Self::from_pkcs12(bytes, password.unwrap_or_default()),
            #[cfg(not(feature = "keystores"))]
            [0xFE, 0xED, 0xFE, 0xED, ..] | [0x30, 0x80..=0x84, ..] => {
                let _ = password;
                Err("JKS and PKCS#12 need kurier's `keystores` Cargo feature".to_owned())
            }
            _ => Self::from_pem(&String::from_utf8_lossy(bytes), purpose),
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

    /// No error repeats the text, which may be a private key.
    fn from_pem(text: &str, purpose: Purpose<'_>) -> Result<Self, String> {
        if !text.contains(PEM_BEGIN) {
            return Err("it is not PEM, PKCS#12 or JKS".to_owned());
        }
        let mut store = Self::default();
        for text in text.split(PEM_BEGIN).skip(1) {
            let section = PemSection::parse(text)?;
            if section.label == "CERTIFICATE" {
                store.chain.push(section.der()?);
            } else if let Purpose::Identity { key_password } = purpose
                && section.label.ends_with("PRIVATE KEY")
            {
                store.keys.push(section.private_key(key_password)?);
            }
        }
        store.trusted = store.chain.clone();
        Ok(store)
    }
}

const PEM_BEGIN: &str = "-----BEGIN ";
const DAMAGED: &str = "a PEM section is damaged or cut short";

struct PemSection<'a> {
    label: &'a str,
    /// The base64 text, on one line.
    body: String,
}

impl<'a> PemSection<'a> {
    /// `text` is what follows [`PEM_BEGIN`].
    fn parse(text: &'a str) -> Result<Self, String> {
        let (label, rest) = text.split_once("-----").ok_or(DAMAGED)?;
        let (body, _) = rest.split_once("-----END ").ok_or(DAMAGED)?;
        // A properties file joins the lines, and an environment variable may spell out their ends.
        let body = body.replace("\\n", "").split_whitespace().collect();
        Ok(Self { label, body })
    }

    fn decode_as<T: PemObject>(&self, label: &str) -> Result<T, String> {
        let pem = format!(
            "{PEM_BEGIN}{label}-----\n{}\n-----END {label}-----\n",
            self.body
        );
        T::from_pem_slice(pem.as_bytes()).map_err(|_| DAMAGED.to_owned())
    }

    /// The decoded bytes, whatever the label. rustls does not look inside a certificate here.
    fn der(&self) -> Result<CertificateDer<'static>, String> {
        self.decode_as("CERTIFICATE")
    }

    fn private_key(&self, password: Option<&str>) -> Result<PrivateKeyDer<'static>, String> {
        if self.label == "ENCRYPTED PRIVATE KEY" {
            return decrypt(&self.der()?, password);
        }
        if self.body.starts_with("Proc-Type") {
            return Err(OLD_ENCRYPTION.to_owned());
        }
        self.decode_as(self.label)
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
