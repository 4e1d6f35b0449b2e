//! Reaching a Kafka cluster: connections, version negotiation, metadata and topic admin.
//!
//! [`state::Cluster`] makes the decisions and does no I/O; [`io::Sockets`] carries them out.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod address;
mod backoff;
mod client;
mod config;
mod distribution;
mod error;
pub mod io;
mod resolver;
mod security;
pub mod state;
mod time;

pub use address::Address;
pub use backoff::Backoff;
pub use client::{
    BrokerDescription, Client, NewTopic, PartitionDescription, Pending, Placement, Step,
    TopicDescription,
};
pub use config::{ClientConfig, ConnectionFailure};
pub use distribution::Distribution;
pub use error::{Error, ErrorKind, Stage};
pub use resolver::{Resolver, Resolving};
#[cfg(feature = "tls")]
pub use rustls;
pub use security::{
    FetchingToken, Material, SaslMechanism, SaslSettings, Secret, Security, SecurityProtocol,
    TlsSettings, Token, TokenSource,
};
pub use time::{Time, wire_millis};
