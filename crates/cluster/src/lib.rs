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
mod error;
pub mod io;
mod resolver;
pub mod state;
mod time;

pub use address::Address;
pub use backoff::Backoff;
pub use client::{
    BrokerDescription, Client, NewTopic, PartitionDescription, Pending, Step, TopicDescription,
};
pub use config::ClientConfig;
pub use error::{Error, ErrorKind, Stage};
pub use resolver::{Resolver, Resolving};
pub use time::{Time, wire_millis};
