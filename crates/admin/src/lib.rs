//! The admin client: topics, offsets, configs, groups, and the connection check.
//!
//! Each call is an `async fn` over a `Requester`. The core polls those
//! functions itself, and is told the time, so they do no I/O and can run on virtual time.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod check;
mod client;
mod configs;
mod core;
mod description;
mod groups;
mod leaders;
mod offsets;
mod pending;
mod topics;

pub use check::{Step, TopicAccess};
pub use client::Client;
pub use configs::{ConfigEntry, ConfigResource};
pub use description::{BrokerDescription, PartitionDescription, TopicDescription};
pub use groups::{GroupDescription, MemberDescription};
pub use leaders::ByPartition;
pub use pending::Pending;
pub use topics::{NewTopic, Placement};
