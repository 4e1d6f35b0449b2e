//! Reaching a Kafka cluster: settings, connections, version negotiation and metadata.
//!
//! [`machine::Cluster`] makes the decisions and does no I/O; [`io`] carries them out. Each module
//! imports only those before it in this list: `types`, `runtime`, `security`, `config`, `state`,
//! `machine`, `io`.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

pub mod config;
pub mod io;
pub mod machine;
mod runtime;
mod security;
pub mod state;
mod types;

pub use config::{ClientConfig, ConnectionFailure, Resolver, Resolving};
#[cfg(feature = "tls")]
pub use rustls;
pub use security::{
    FetchingToken, Material, SaslMechanism, SaslSettings, Secret, Security, TlsSettings, Token,
    TokenSource,
};
pub use types::{
    Address, Backoff, BrokerId, Clock, Distribution, Error, ErrorKind, SecurityProtocol, Stage,
    Time, TopicPartition, VirtualClock, wire_millis,
};
