//! What a client presents when it logs in: OIDC tokens, Amazon's signatures and Google's tokens.
//! Nothing here speaks Kafka's protocol.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

#[cfg(feature = "aws")]
pub mod aws;
mod failure;
#[cfg(feature = "google")]
pub mod google;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "oidc")]
pub mod oidc;
#[cfg(feature = "reqsign")]
mod reqsign;
mod secret;
mod settings;
mod token;

pub use failure::FetchFailure;
#[cfg(feature = "http")]
pub use http::Http;
pub use secret::Secret;
pub use settings::{AwsSettings, Grant, OidcSettings};
pub use token::{FetchingToken, Token, TokenSource, check_extension};
