//! What an application has read, over all the readers that it has opened.
//!
//! The application keeps its results together with its checkpoints, as a database would. A crash
//! undoes what came after the last stored checkpoint, so each record must be there exactly once.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use kurier::{Checkpoint, Message, Position};
use kurier_cluster::Time;

use super::logs::digest;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ReadRecord {
    pub offset: i64,
    pub digest: u64,
}

#[derive(Debug)]
pub struct PartitionProgress {
    /// When the reader that began this partition was opened, and when it first gave anything of it.
    /// Its start was looked up between the two.
    pub opened_at: Time,
    pub first_read_at: Time,
    pub records: Vec<ReadRecord>,
    /// Every record before this offset should be in `records`.
    pub next_offset: i64,
    /// The offset of the latest checkpoint that the application was given.
    pub checkpoint_offset: Option<i64>,
    /// Where the present reader resumed.
    pub resumed_from: Option<i64>,
    stored_checkpoint: Option<String>,
}

#[derive(Debug)]
pub struct Progress {
    /// Where partitions start that have no checkpoint.
    pub start: Position,
    /// When the application last started afresh.
    pub began_at: Time,
    /// When the present reader was opened.
    pub opened_at: Time,
    /// Whether the present reader has given anything.
    pub has_read: bool,
    /// When a broker that was behind last gave the application metadata.
    pub stale_metadata_at: Option<Time>,
    pub partitions: BTreeMap<u32, PartitionProgress>,
}

impl Progress {
    pub fn new(start: Position, now: Time) -> Self {
        Self {
            start,
            began_at: now,
            opened_at: now,
            has_read: false,
            stale_metadata_at: None,
            partitions: BTreeMap::new(),
        }
    }

    pub fn had_stale_metadata_since(&self, since: Time) -> bool {
        self.stale_metadata_at >= Some(since)
    }

    /// Undoes all that no stored checkpoint covers, and gives those checkpoints.
    pub fn reopen(&mut self, now: Time) -> Result<Vec<Checkpoint>> {
        self.opened_at = now;
        self.has_read = false;
        self.partitions
            .retain(|_, each| each.stored_checkpoint.is_some());
        let mut checkpoints = Vec::new();
        for partition in self.partitions.values_mut() {
            let text = partition.stored_checkpoint.as_deref().unwrap_or_default();
            let checkpoint: Checkpoint = text.parse()?;
            let offset = checkpoint.next_offset();
            partition.records.retain(|record| record.offset < offset);
            partition.next_offset = offset;
            partition.checkpoint_offset = Some(offset);
            partition.resumed_from = Some(offset);
            checkpoints.push(checkpoint);
        }
        Ok(checkpoints)
    }

    pub fn take_message(&mut self, message: &Message, now: Time) -> Result<()> {
        let offset = message.offset();
        let partition = self.advance(message.partition(), offset, now)?;
        partition.next_offset = offset + 1;
        partition.records.push(ReadRecord {
            offset,
            digest: digest(&message.record()),
        });
        Ok(())
    }

    pub fn take_checkpoint(
        &mut self,
        checkpoint: Checkpoint,
        store: bool,
        now: Time,
    ) -> Result<()> {
        let offset = checkpoint.next_offset();
        let partition = self.advance(checkpoint.partition(), offset, now)?;
        partition.checkpoint_offset = Some(offset);
        if store {
            partition.stored_checkpoint = Some(checkpoint.to_string());
        }
        Ok(())
    }

    fn advance(&mut self, index: u32, offset: i64, now: Time) -> Result<&mut PartitionProgress> {
        self.has_read = true;
        let partition = self.partitions.entry(index).or_insert(PartitionProgress {
            opened_at: self.opened_at,
            first_read_at: now,
            records: Vec::new(),
            next_offset: 0,
            checkpoint_offset: None,
            resumed_from: None,
            stored_checkpoint: None,
        });
        let expected = partition.next_offset;
        ensure!(
            offset >= expected,
            "partition {index} went back from offset {expected} to {offset}"
        );
        partition.next_offset = offset;
        Ok(partition)
    }
}
