//! Unpacking batches into a set of records that can be read without failing.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use kurier_cluster::{Error, Stage, TopicPartition};
use kurier_protocol::{DecodeError, Decompressor, MAX_DECOMPRESSED_LEN, RecordSpan, Uuid};

use super::fetched::{Fetched, PartitionBatch};
use crate::memory::{Charge, Memory, Pool};
use crate::position::{Checkpoint, LogPosition};
use crate::progress::{DoneFlags, DoneRanges};

/// Small batches are unpacked together up to this size, so that they share a set's fixed costs.
/// A larger set would leave the CPU's cache, and let one held message keep more memory.
const SET_BYTES: usize = 64 << 10;

/// One stretch of owning one partition, from its assignment or a seek to the next.
#[derive(Debug)]
pub(crate) struct Origin {
    pub(crate) id: TopicPartition,
    /// Differs for each time that a partition is assigned.
    pub(crate) ownership: u64,
    /// False once marking a message of this stretch done no longer counts.
    pub(crate) is_current: AtomicBool,
}

/// Consecutive records of one partition and leader epoch, which their messages share.
///
/// The bytes are the set's own. If they were a part of the Fetch response, each message that a
/// caller holds would keep megabytes of other partitions' records in memory.
pub(crate) struct RecordSet {
    pub(crate) origin: Arc<Origin>,
    pub(crate) topic_id: Option<Uuid>,
    pub(super) bytes: Vec<u8>,
    pub(crate) spans: Vec<RecordSpan>,
    pub(super) epoch: Option<i32>,
    /// Where the partition stands after the last record.
    pub(crate) end: LogPosition,
    /// `None` for a reader, whose messages need not be marked done.
    pub(crate) flags: Option<Arc<DoneFlags>>,
    _charge: Option<Charge>,
}

impl RecordSet {
    /// The position of the record at `index`, or the set's end if it has no such record.
    pub(crate) fn position_of(&self, index: usize) -> LogPosition {
        self.spans.get(index).map_or(self.end, |span| LogPosition {
            offset: span.offset,
            epoch: self.epoch,
        })
    }

    pub(crate) fn checkpoint(&self, position: LogPosition) -> Checkpoint {
        Checkpoint {
            partition: self.origin.id.partition,
            position,
            topic_id: self.topic_id,
        }
    }

    /// A set with a copy of one record, which counts against no limit and cannot be marked done.
    pub(super) fn copy_of(&self, index: usize) -> Self {
        let (span, bytes) = self.spans[index].copy_out(&self.bytes);
        Self {
            origin: self.origin.clone(),
            topic_id: self.topic_id,
            bytes,
            spans: vec![span],
            epoch: self.epoch,
            end: self.position_of(index + 1),
            flags: None,
            _charge: None,
        }
    }
}

impl Drop for RecordSet {
    fn drop(&mut self) {
        if let Some(flags) = &self.flags {
            flags.release();
        }
    }
}

/// What is needed to unpack one partition's batches. It works outside the buffer's lock.
pub(crate) struct Unpacker<'a> {
    pub(crate) origin: Arc<Origin>,
    /// These records are left out.
    pub(crate) done_already: Arc<DoneRanges>,
    pub(crate) memory: &'a Arc<Memory>,
    /// Whether the messages are to be marked done.
    pub(crate) tracks_done: bool,
    pub(crate) decompressor: Decompressor,
}

impl Unpacker<'_> {
    /// Takes batches from the front of `fetched`. It fails only if the first cannot be read, so
    /// that the records before a bad batch are still delivered.
    pub(crate) fn unpack(&mut self, fetched: &mut Fetched) -> Result<RecordSet, Error> {
        let mut set = RecordSet {
            origin: self.origin.clone(),
            topic_id: fetched.topic_id,
            bytes: Vec::new(),
            spans: Vec::new(),
            epoch: fetched
                .batches
                .front()
                .and_then(|batch| batch.header.leader_epoch),
            end: fetched.end,
            flags: None,
            _charge: None,
        };
        let target = SET_BYTES.min(self.memory.unpacked_limit() / 16);
        self.reserve(&mut set, fetched, target);
        let mut is_first = true;
        while let Some(batch) = fetched.batches.front() {
            let fits = set.bytes.len() + self.expected_len(batch) <= set.bytes.capacity();
            if !is_first && (!fits || batch.header.leader_epoch != set.epoch) {
                break;
            }
            let records_before = set.spans.len();
            let bytes_before = set.bytes.len();
            if let Err(error) = self.add(&mut set, batch) {
                if is_first {
                    let place = format!("{}, offset {}", self.origin.id, batch.header.base_offset);
                    return Err(Error::from(error).within(place).at(Stage::Fetch));
                }
                set.spans.truncate(records_before);
                set.bytes.truncate(bytes_before);
                break;
            }
            is_first = false;
            fetched.batches.pop_front();
            if set.bytes.len() >= target {
                break;
            }
        }
        if let Some(next) = fetched.batches.front() {
            set.end = LogPosition {
                offset: next.wanted.start,
                epoch: set.epoch,
            };
        }
        set.bytes.shrink_to_fit();
        let size = size_of::<RecordSet>()
            + set.bytes.capacity()
            + set.spans.capacity() * size_of::<RecordSpan>();
        set._charge = Some(self.memory.charge(Pool::Unpacked, size));
        if self.tracks_done {
            let offsets = set.spans.iter().map(|span| span.offset);
            set.flags = Some(Arc::new(DoneFlags::new(offsets, set.epoch)));
        }
        Ok(set)
    }

    fn expected_len(&self, batch: &PartitionBatch) -> usize {
        self.decompressor
            .expected_len(batch.header.compression, &batch.body)
    }

    /// Makes room for the batches at the front that are expected to fit in `target` together.
    fn reserve(&self, set: &mut RecordSet, fetched: &Fetched, target: usize) {
        let mut bytes = 0;
        let mut records = 0;
        for batch in &fetched.batches {
            // What the last batch expanded to is no reason to take much memory for this one.
            let len = self.expected_len(batch).min(batch.body.len().max(target));
            if bytes > 0 && bytes + len > target {
                break;
            }
            bytes += len;
            records += most_records(batch, len);
        }
        set.bytes.reserve_exact(bytes);
        set.spans.reserve_exact(records);
    }

    fn add(&mut self, set: &mut RecordSet, batch: &PartitionBatch) -> Result<(), DecodeError> {
        let start = set.bytes.len();
        let codec = batch.header.compression;
        self.decompressor
            .append(codec, &batch.body, MAX_DECOMPRESSED_LEN, &mut set.bytes)?;
        set.spans
            .reserve(most_records(batch, set.bytes.len() - start));
        let earlier = set.spans.len();
        RecordSpan::read_batch(&batch.header, &set.bytes, start, &mut set.spans)?;
        let (before, added) = set.spans.split_at(earlier);
        let (Some(first), Some(last)) = (added.first(), added.last()) else {
            return Ok(());
        };
        if before
            .last()
            .is_some_and(|span| span.offset >= first.offset)
        {
            return Err(DecodeError::OFFSET_OUT_OF_ORDER);
        }
        let may_be_done = self.done_already.applies_to(batch.header.leader_epoch);
        let is_unwanted = |offset| {
            !batch.wanted.contains(&offset) || may_be_done && self.done_already.contains(offset)
        };
        if may_be_done || is_unwanted(first.offset) || is_unwanted(last.offset) {
            let added = set.spans.split_off(earlier);
            set.spans
                .extend(added.into_iter().filter(|span| !is_unwanted(span.offset)));
        }
        Ok(())
    }
}

/// A batch's record count, held to what a body of this size can contain.
fn most_records(batch: &PartitionBatch, body_len: usize) -> usize {
    const SMALLEST_RECORD: usize = 7;
    (batch.header.count as usize).min(body_len / SMALLEST_RECORD)
}
