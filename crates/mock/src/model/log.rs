//! One partition's batches.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use kurier_protocol::{
    Batch, BatchHeader, MAX_DECOMPRESSED_LEN, Record, Sequence, SizedRecord, Stamp,
};

use super::sequences::{Producers, Remembered};
use super::transactions::Identity;
use crate::PartitionStats;

#[derive(Debug)]
struct Stored {
    end_offset: i64,
    max_timestamp: i64,
    /// Its producer, if it is part of a transaction.
    transaction_of: Option<i64>,
    bytes: Bytes,
}

/// A partition's log, and its memory of producers.
#[derive(Debug, Default)]
pub struct Log {
    batches: VecDeque<Stored>,
    start_offset: i64,
    end_offset: i64,
    stored_bytes: usize,
    stats: PartitionStats,
    pub(super) producers: Producers,
    /// For each batch that no follower has yet: its offset, and the producers before it came.
    unreplicated: VecDeque<(i64, Producers)>,
    /// The offset of each leader epoch's first batch.
    epoch_starts: BTreeMap<i32, i64>,
    /// By the offset of its marker: each aborted transaction's producer and first offset.
    aborted: BTreeMap<i64, (i64, i64)>,
    /// For each producer, the lowest stamp that has asked to open a transaction here.
    pub(super) first_asked: BTreeMap<i64, Stamp>,
}

impl Log {
    /// The first offset that is still kept.
    pub fn start_offset(&self) -> i64 {
        self.start_offset
    }

    /// The offset that the next record will get.
    pub fn end_offset(&self) -> i64 {
        self.end_offset
    }

    /// The first offset of a transaction that is still open, or else the end.
    pub fn stable_offset(&self) -> i64 {
        self.producers
            .first_open_offset()
            .unwrap_or(self.end_offset)
            .max(self.start_offset)
    }

    /// The producer and first offset of each aborted transaction that reaches into these offsets.
    pub(super) fn aborted_within(&self, offsets: Range<i64>) -> impl Iterator<Item = (i64, i64)> {
        let ending_later = self
            .aborted
            .range(offsets.start..)
            .map(|(_, &aborted)| aborted);
        ending_later.filter(move |&(_, first)| first < offsets.end)
    }

    /// The offset after the last batch of this leader epoch and all before it.
    pub(super) fn end_of_epoch(&self, epoch: i32) -> i64 {
        let mut later = self.epoch_starts.range(epoch.saturating_add(1)..);
        later.next().map_or(self.end_offset, |(_, &start)| start)
    }

    /// What has been appended.
    pub fn stats(&self) -> PartitionStats {
        self.stats
    }

    pub(super) fn stored_bytes(&self) -> usize {
        self.stored_bytes
    }

    /// Returns the batch's offset. It counts as copied to the followers only if `replicated`.
    pub(super) fn append(
        &mut self,
        header: BatchHeader,
        batch: &Batch<'_>,
        keep: bool,
        replicated: bool,
    ) -> i64 {
        let offset = self.end_offset;
        let records = header.count;
        let BatchHeader { max_timestamp, .. } = header;
        if !replicated {
            self.unreplicated
                .push_back((offset, self.producers.clone()));
        }
        if let Some(stamp) = header.stamp {
            let batch = Remembered {
                sequence: stamp.sequence,
                records,
                offset,
                max_timestamp,
            };
            self.producers.remember(stamp, batch);
        }
        self.end_offset += i64::from(records);
        self.stats.records += u64::from(records);
        self.stats.batches += 1;
        self.stats.bytes += batch.bytes().len() as u64;
        if keep {
            self.keep(
                BatchHeader {
                    base_offset: offset,
                    ..header
                },
                batch.body(),
            );
        } else {
            self.start_offset = self.end_offset;
        }
        offset
    }

    fn keep(&mut self, header: BatchHeader, body: &[u8]) -> usize {
        if let Some(epoch) = header.leader_epoch {
            self.epoch_starts.entry(epoch).or_insert(header.base_offset);
        }
        let bytes = Bytes::from([&header.encode(body), body].concat());
        let transaction_of = header
            .stamp
            .filter(|s| s.transactional)
            .map(|s| s.producer_id);
        let max_timestamp = header.max_timestamp;
        let len = bytes.len();
        self.stored_bytes += len;
        self.batches.push_back(Stored {
            end_offset: self.end_offset,
            max_timestamp,
            transaction_of,
            bytes,
        });
        len
    }

    /// Ends a producer's transaction, once the followers have all of it. Returns the marker's size.
    pub(super) fn append_marker(
        &mut self,
        producer: Identity,
        committed: bool,
        leader_epoch: i32,
    ) -> usize {
        let (producer_id, epoch) = producer;
        let base_offset = self.end_offset;
        let first_offset = self.producers.end_transaction(producer_id, epoch);
        if !committed && let Some(first_offset) = first_offset {
            self.aborted
                .insert(base_offset, (producer_id, first_offset));
        }
        self.first_asked.remove(&producer_id);
        self.unreplicated.clear();
        self.end_offset += 1;
        // The key is a version and the marker's kind; the value, a version and the coordinator's epoch.
        let key = [0, 0, 0, committed.into()];
        let mut body = Vec::new();
        SizedRecord::new(&Record::new(&[0; 6]).key(&key)).write(&mut body, 0, 0);
        let stamp = Some(Stamp {
            producer_id,
            epoch,
            sequence: Sequence(-1),
            transactional: true,
        });
        self.keep(
            BatchHeader {
                base_offset,
                control: true,
                leader_epoch: Some(leader_epoch),
                stamp,
                count: 1,
                ..BatchHeader::default()
            },
            &body,
        )
    }

    /// The followers have the batch at `offset`, and so all before it.
    pub fn replicate_through(&mut self, offset: i64) {
        self.unreplicated.retain(|&(at, _)| at > offset);
    }

    /// The offset of the first batch that no follower has yet.
    pub fn first_unreplicated_offset(&self) -> Option<i64> {
        self.unreplicated.front().map(|&(offset, _)| offset)
    }

    /// A follower that lacks the unreplicated batches takes over. Returns whether any were lost.
    pub fn lose_unreplicated(&mut self) -> bool {
        let Some((offset, producers)) = self.unreplicated.drain(..).next() else {
            return false;
        };
        self.end_offset = offset;
        self.producers = producers;
        self.batches.retain(|batch| batch.end_offset <= offset);
        self.epoch_starts.retain(|_, start| *start < offset);
        self.start_offset = self.start_offset.min(offset);
        self.stored_bytes = self.batches.iter().map(|batch| batch.bytes.len()).sum();
        true
    }

    /// Keeps only each producer's last batch in memory, as a restart does.
    pub fn shrink_windows(&mut self) {
        self.producers.keep_last_batches();
    }

    /// The producers that it remembers.
    pub fn producer_ids(&self) -> impl Iterator<Item = i64> {
        self.producers.ids()
    }

    /// Forgets every producer, as `producer.id.expiration.ms` does.
    pub fn forget_producers(&mut self) {
        self.producers.expire();
        self.unreplicated.clear();
    }

    /// Hides the replicated records before `offset` from clients, as DeleteRecords does. Their
    /// batches stay stored, so [`Log::for_each_record`] still shows them.
    pub fn advance_start(&mut self, offset: i64) {
        let replicated_end = self.first_unreplicated_offset().unwrap_or(self.end_offset);
        self.start_offset = self.start_offset.max(offset.min(replicated_end));
    }

    /// Drops the oldest batches, never the last, until `bytes` are freed. Returns what was.
    pub(super) fn trim(&mut self, bytes: usize) -> usize {
        let before = self.stored_bytes;
        while before - self.stored_bytes < bytes
            && self.batches.len() > 1
            && let Some(oldest) = self.batches.pop_front()
        {
            self.start_offset = self.start_offset.max(oldest.end_offset);
            self.stored_bytes -= oldest.bytes.len();
            self.aborted = self.aborted.split_off(&oldest.end_offset);
        }

        before - self.stored_bytes
    }

    /// The batches from the one that holds the first of these offsets.
    pub fn batches_in(&self, offsets: Range<i64>) -> impl Iterator<Item = &Bytes> {
        let first = self
            .batches
            .partition_point(|batch| batch.end_offset <= offsets.start);
        self.batches
            .range(first..)
            .take_while(move |b| b.end_offset <= offsets.end)
            .map(|b| &b.bytes)
    }

    /// [`Log::for_each_record`], as a reader of committed records sees them.
    pub fn for_each_committed(&self, mut visit: impl FnMut(i64, &Record<'_>)) {
        let stable = self.stable_offset();
        for batch in self
            .batches
            .iter()
            .take_while(|batch| batch.end_offset <= stable)
        {
            let mut aborted = self.aborted_within(batch.end_offset - 1..batch.end_offset);
            if !aborted.any(|(producer_id, _)| batch.transaction_of == Some(producer_id)) {
                batch.for_each_record(&mut visit);
            }
        }
    }

    /// Shows `visit` each record with its offset.
    pub fn for_each_record(&self, mut visit: impl FnMut(i64, &Record<'_>)) {
        for batch in &self.batches {
            batch.for_each_record(&mut visit);
        }
    }

    /// The offset and time of the first record at or after `millis`.
    pub(super) fn first_at(&self, millis: i64) -> Option<(i64, i64)> {
        let mut found = None;
        for batch in &self.batches {
            if batch.max_timestamp < millis {
                continue;
            }
            batch.for_each_record(&mut |offset, record| {
                let time = record.timestamp_millis().unwrap_or(-1);
                if found.is_none() && offset >= self.start_offset && time >= millis {
                    found = Some((offset, time));
                }
            });
            if found.is_some() {
                break;
            }
        }
        found
    }

    /// The latest time of any record.
    pub(super) fn max_timestamp(&self) -> Option<i64> {
        self.batches.iter().map(|batch| batch.max_timestamp).max()
    }
}

impl Stored {
    /// It was checked on the way in, so nothing here can fail.
    fn for_each_record(&self, visit: &mut impl FnMut(i64, &Record<'_>)) {
        if let Ok(batch) = Batch::parse(&self.bytes)
            && !batch.header.control
            && let Ok(body) = batch.decompress(MAX_DECOMPRESSED_LEN)
        {
            for (offset, record) in batch.header.records(&body).flatten() {
                visit(offset, &record);
            }
        }
    }
}
