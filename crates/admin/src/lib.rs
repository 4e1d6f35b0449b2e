//! The admin client: topics, offsets, configs, groups, ACLs, and the connection check.
//!
//! Each call is an `async fn` over a `Requester`. The core polls those
//! functions itself, and is told the time, so they do no I/O and can run on virtual time.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod acls;
mod check;
mod client;
mod configs;
mod core;
mod description;
mod groups;
mod leaders;
mod offsets;
mod pending;
mod timestamps;
mod topics;

pub use acls::{Acl, AclFilter, AclOperation, AclPattern, AclPermission, AclResource};
pub use check::{Step, TopicAccess};
pub use client::Client;
pub use configs::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
pub use description::{
    BrokerDescription, ClusterDescription, PartitionDescription, TopicDescription,
};
pub use groups::{
    GroupDescription, GroupList, GroupSummary, Lag, MemberDescription, OffsetChange, ResetTo,
};
pub use leaders::ByPartition;
pub use pending::Pending;
pub use topics::{NewTopic, Placement};
