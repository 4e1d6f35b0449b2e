//! One partition's batches.

use std::collections::VecDeque;

use bytes::Bytes;
use kurier_protocol::{Batch, BatchHeader, MAX_DECOMPRESSED_LEN, Record};

use super::sequences::{Producers, Remembered};
use crate::PartitionStats;

#[derive(Debug)]
struct Stored {
    end_offset: i64,
    max_timestamp: i64,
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
        let (offset, records) = (self.end_offset, header.count);
        let BatchHeader { max_timestamp, .. } = header;
        if !replicated {
            self.unreplicated.push_back((offset, self.producers.clone()));
        }
        if let Some(stamp) = header.stamp {
            let batch = Remembered { sequence: stamp.sequence, records, offset, max_timestamp };
            self.producers.remember(stamp, batch);
        }
        self.end_offset += i64::from(records);
        self.stats.records += u64::from(records);
        self.stats.batches += 1;
        self.stats.bytes += batch.bytes().len() as u64;
        if keep {
            let header = BatchHeader { base_offset: offset, ..header }.encode(batch.body());
            let bytes = Bytes::from([&header, batch.body()].concat());
            self.stored_bytes += bytes.len();
            self.batches.push_back(Stored { end_offset: self.end_offset, max_timestamp, bytes });
        } else {
            self.start_offset = self.end_offset;
        }
        offset
    }

    /// The followers have the batch at `offset`, and so all before it.
    pub fn replicate_through(&mut self, offset: i64) {
        self.unreplicated.retain(|&(at, _)| at > offset);
    }

    /// A follower that lacks the unreplicated batches takes over. Returns whether any were lost.
    pub fn lose_unreplicated(&mut self) -> bool {
        let Some((offset, producers)) = self.unreplicated.drain(..).next() else { return false };
        (self.end_offset, self.producers) = (offset, producers);
        self.batches.retain(|batch| batch.end_offset <= offset);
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
        self.producers = Producers::default();
        self.unreplicated.clear();
    }

    /// Drops the oldest batches, never the last, until `bytes` are freed. Returns what was.
    pub(super) fn trim(&mut self, bytes: usize) -> usize {
        let before = self.stored_bytes;
        while before - self.stored_bytes < bytes
            && self.batches.len() > 1
            && let Some(oldest) = self.batches.pop_front()
        {
            self.start_offset = oldest.end_offset;
            self.stored_bytes -= oldest.bytes.len();
        }
        before - self.stored_bytes
    }

    /// The batches from the one that holds `offset`.
    pub fn batches_from(&self, offset: i64) -> impl Iterator<Item = &Bytes> {
        let first = self.batches.partition_point(|batch| batch.end_offset <= offset);
        self.batches.range(first..).map(|batch| &batch.bytes)
    }

    /// Shows `visit` each record with its offset.
    pub fn for_each_record(&self, mut visit: impl FnMut(i64, &Record<'_>)) {
        self.batches.iter().for_each(|batch| batch.for_each_record(&mut visit));
    }

    /// The offset and time of the first record at or after `millis`.
    pub(super) fn first_at(&self, millis: i64) -> Option<(i64, i64)> {
        let mut found = None;
        let batch = self.batches.iter().find(|batch| batch.max_timestamp >= millis)?;
        batch.for_each_record(&mut |offset, record| {
            let time = record.timestamp_millis().filter(|&time| time >= millis);
            found = found.or(time.map(|time| (offset, time)));
        });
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
            && let Ok(body) = batch.decompress(MAX_DECOMPRESSED_LEN)
        {
            batch.header.records(&body).flatten().for_each(|(at, record)| visit(at, &record));
        }
    }
}
