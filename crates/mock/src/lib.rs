//! An embedded Kafka cluster for tests. Any client can reach it, over real TCP on 127.0.0.1.
//!
//! It stores records and serves them back, enforces Kafka's checksum, size, epoch, sequence and
//! transaction rules, and fails in the ways that you script.
//!
//! ```
//! use kurier_mock::{ErrorCode, Fault, MockCluster};
//!
//! let cluster = MockCluster::start(3)?;
//! cluster.create_topic("orders", 6)?;
//! cluster.inject(Fault::error(ErrorCode::NOT_ENOUGH_REPLICAS).topic("orders").times(2));
//! cluster.inject(Fault::lose_reply());
//!
//! println!("point the code under test at {}", cluster.bootstrap());
//! assert!(cluster.records("orders")?.is_empty());
//! # Ok::<(), kurier_mock::Error>(())
//! ```
//!
//! It serves consumer groups of both protocols, though not both in one group at once. So that
//! tests are quick, a new group does not wait for more members, and a session may be of any length.
//!
//! It has no TLS or SASL, and no disk, and it never compacts a log.
//!
//! # Stability
//!
//! What these pages show keeps working in later releases. Items that are hidden from them are for
//! kurier's own crates, and can change in any.

#![forbid(unsafe_code)]

mod cluster;
mod error;
mod fault;
#[doc(hidden)]
pub mod model;
mod server;
mod stored;

pub use cluster::{MockBuilder, MockCluster};
pub use error::Error;
pub use fault::{Fault, RequestKind, Verdict};
pub use kurier_protocol::ErrorCode;
pub use stored::{PartitionStats, StoredOffset, StoredRecord};
