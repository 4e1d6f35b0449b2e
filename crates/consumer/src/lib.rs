//! Reading: the group consumer, and the reader of one topic.
//!
//! One core with no I/O fetches into a buffer, from which callers take. Each module imports only
//! those before it in this list: `position`, `config`, `notice`, `report`, `event`, `memory`, `progress`,
//! `records`, `buffer`, `core`, `exit`, `reader`, `consumer`, `manual`.
//!
//! This crate is internal to `kurier` and may change in any release. Depend on `kurier`.

#![forbid(unsafe_code)]

mod buffer;
mod config;
mod consumer;
mod core;
mod event;
mod exit;
#[doc(hidden)]
pub mod manual;
mod memory;
mod notice;
mod position;
mod progress;
mod reader;
mod records;
mod report;

pub use config::{Assignor, GapPolicy, GroupProtocol, OffsetReset};
pub use consumer::{Consumer, ConsumerBuilder, PartitionStream};
pub use notice::{Notice, NoticeKind};
pub use position::{Checkpoint, Position};
pub use reader::{Reader, ReaderBuilder};
pub use records::{Batch, Message};
pub use report::{CommitReport, ConsumerMetrics, GroupMember, PartitionLag, Undone};

/// What sibling crates and the simulator need, and users do not.
#[doc(hidden)]
pub mod internal {
    pub use crate::config::ConsumerConfig;
    pub use crate::core::ConsumerCore;
    pub use crate::reader::Read;
    pub use crate::records::PartitionBatch;
}
