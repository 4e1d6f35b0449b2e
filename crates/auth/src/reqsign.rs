//! What reqsign's credential chains need from their host: files, HTTP, programs and cryptography.

use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use hyper::{Request, Response};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, ErrorKind, FileRead, HttpSend, OsEnv, Result,
};
use rustls::SignatureScheme;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::http::address_of;
use crate::{FetchFailure, Http};

/// The host of one search for credentials.
#[derive(Clone, Debug)]
pub(crate) struct Host {
    http: Http,
    /// A chain passes over a source that fails, so the failures are kept here for the error.
    failed_requests: Arc<Mutex<Vec<String>>>,
}

impl Host {
    pub(crate) fn new(http: &Http) -> Self {
        Self {
            http: http.clone(),
            failed_requests: Arc::default(),
        }
    }

    pub(crate) fn context(&self) -> Context {
        Context::new()
            .with_env(OsEnv)
            .with_file_read(self.clone())
            .with_http_send(self.clone())
            .with_command_execute(self.clone())
            .with_crypto(self.clone())
    }

    /// What a search for `wanted` has found. `advice` is given if it found nothing.
    pub(crate) fn outcome<T>(
        &self,
        found: Result<Option<T>>,
        wanted: &str,
        advice: &str,
    ) -> std::result::Result<T, FetchFailure> {
        let failed = self.failed_requests.lock();
        let failed = failed.unwrap_or_else(PoisonError::into_inner).join("; ");
        let tried = if failed.is_empty() {
            String::new()
        } else {
            format!(" ({failed})")
        };
        let (why, may_pass) = match found {
            Ok(Some(credential)) => return Ok(credential),
            Ok(None) => (
                format!("no {wanted} were found{tried}; {advice}"),
                !failed.is_empty(),
            ),
            Err(error) => (
                format!("getting {wanted} failed: {error}{tried}"),
                matches!(error.kind(), ErrorKind::Unexpected | ErrorKind::RateLimited),
            ),
        };
        Err(if may_pass {
            FetchFailure::Unavailable(why)
        } else {
            FetchFailure::Refused(why)
        })
    }

    fn note_failure(&self, why: String) {
        let failed = self.failed_requests.lock();
        let mut failed = failed.unwrap_or_else(PoisonError::into_inner);
        if !failed.contains(&why) {
            failed.push(why);
        }
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path).map_err(|error| {
            Error::unexpected(format!("cannot read {path:?}: {error}")).with_source(error)
        })
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let address = address_of(request.uri());
        let outcome = self.http.send(request).await;
        match &outcome {
            Ok(response) if response.status().is_success() => {}
            Ok(response) => self.note_failure(format!("{address} answered {}", response.status())),
            Err(why) => self.note_failure(why.clone()),
        }
        outcome.map_err(Error::unexpected)
    }
}

/// For a profile's `credential_process`.
impl CommandExecute for Host {
    async fn command_execute<'a>(
        &'a self,
        program: &'a str,
        arguments: &'a [&'a str],
    ) -> Result<CommandOutput> {
        let mut command = tokio::process::Command::new(program);
        // The program is ended if the search runs out of time.
        let output = command.args(arguments).kill_on_drop(true).output().await;
        let output = output
            .map_err(|error| Error::unexpected(format!("cannot run {program:?}: {error}")))?;
        Ok(CommandOutput {
            status: output.status.code().unwrap_or(-1),
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        Ok(Sha1::digest(input).into())
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        Ok(Sha256::digest(input).into())
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        let hmac = Hmac::<Sha1>::new_from_slice(key).map_err(unexpected)?;
        Ok(hmac.chain_update(input).finalize().into_bytes().into())
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        let hmac = Hmac::<Sha256>::new_from_slice(key).map_err(unexpected)?;
        Ok(hmac.chain_update(input).finalize().into_bytes().into())
    }

    /// A Google service account signs with this. The TLS provider already has it.
    fn rsa_pkcs1v15_sha256_sign(&self, private_key_pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let unusable = || Error::credential_invalid("the private key is not an RSA key in PEM");
        let tls = self.http.tls().map_err(Error::config_invalid)?;
        let key = PrivateKeyDer::from_pem_slice(private_key_pem).map_err(|_| unusable())?;
        let key = tls.crypto_provider().key_provider.load_private_key(key);
        let key = key.map_err(|_| unusable())?;
        let signer = key.choose_scheme(&[SignatureScheme::RSA_PKCS1_SHA256]);
        signer
            .ok_or_else(unusable)?
            .sign(message)
            .map_err(unexpected)
    }
}

fn unexpected(error: impl std::fmt::Display) -> Error {
    Error::unexpected(error.to_string())
}
