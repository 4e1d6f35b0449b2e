//! A reader as a processor's source, with checkpoints for the caller. Any partition may use the first
//! half of the limit. Of the second, each has an equal share, so that a hot or stuck key holds up no
//! other partition.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;

use kurier_consumer::internal::Read;
use kurier_consumer::{Checkpoint, Message, Reader};

use super::pending::{Amount, Backlog, PendingRecord};
use super::source::Arrival;

pub(super) struct ReaderSource {
    /// `None` once the reader has ended, or the processor is stopping.
    reader: Option<Reader>,
    backlog: Arc<Backlog>,
    records_read: u64,
    partitions: BTreeMap<u32, Progress>,
    /// The partitions whose checkpoint has moved since it was last given.
    advanced: BTreeSet<u32>,
}

/// How far the work on one partition has come.
struct Progress {
    /// By serial number. Only these records are kept, so a record that is stuck costs nothing for the ones that are done after it.
    unfinished: BTreeMap<u64, Unfinished>,
    /// How far the partition has been read.
    read: Checkpoint,
    /// The size of the records that are not done.
    bytes: usize,
    /// While the partition is held back, the number of unfinished records at which it goes on.
    resume_at: Option<usize>,
}

/// A record that is not done.
struct Unfinished {
    before: Checkpoint,
    bytes: usize,
}

impl Progress {
    fn checkpoint(&self) -> Checkpoint {
        let oldest = self.unfinished.values().next();
        oldest.map_or(self.read, |record| record.before)
    }
}

impl ReaderSource {
    pub(super) fn new(reader: Reader) -> Self {
        Self {
            reader: Some(reader),
            backlog: Arc::default(),
            records_read: 0,
            partitions: BTreeMap::new(),
            advanced: BTreeSet::new(),
        }
    }

    /// `None` at once if nothing more is to be read for now.
    pub(super) async fn next(&mut self, limit: Amount) -> Option<Arrival> {
        if !self.backlog.is_below(limit) {
            return None;
        }
        let reader = self.reader.as_mut()?;
        Some(match poll_fn(|cx| reader.poll_read_ahead(1, cx)).await {
            Ok(Some(Read::Message(message))) => {
                self.records_read += 1;
                let record = PendingRecord::from_reader(&message, self.records_read, &self.backlog);
                let offset = message.offset();
                let progress = self.read_to(message.checkpoint_at(offset.saturating_add(1)));
                let unfinished = Unfinished {
                    before: message.checkpoint_at(offset),
                    bytes: record.bytes(),
                };
                progress.bytes += unfinished.bytes;
                progress.unfinished.insert(record.serial, unfinished);
                self.hold_back_if_over_share(&message, limit);
                Arrival::Record(record)
            }
            Ok(Some(Read::Position(position))) => {
                self.note_position(position);
                Arrival::Position
            }
            Ok(None) => {
                self.stop();
                Arrival::Position
            }
            Err(error) => Arrival::Failed(error),
        })
    }

    fn hold_back_if_over_share(&mut self, message: &Message, limit: Amount) {
        let half = limit.divided_by(2);
        if !self.backlog.is_below(half)
            && let Some(reader) = &self.reader
            && let partitions @ 2.. = reader.partition_count()
            && let Some(progress) = self.partitions.get_mut(&message.partition())
        {
            let share = half.divided_by(partitions);
            if progress.unfinished.len() >= share.records || progress.bytes >= share.bytes {
                progress.resume_at = Some(progress.unfinished.len() * 3 / 4);
                reader.set_held_back(message.topic(), message.partition(), true);
            }
        }
    }

    fn read_to(&mut self, read: Checkpoint) -> &mut Progress {
        let progress = self.partitions.entry(read.partition());
        let progress = progress.or_insert_with(|| Progress {
            unfinished: BTreeMap::new(),
            read,
            bytes: 0,
            resume_at: None,
        });
        progress.read = read;
        progress
    }

    /// The reader has given every record before `read`, and may have passed markers after the last.
    fn note_position(&mut self, read: Checkpoint) {
        let known = self.partitions.get(&read.partition());
        let before = known.map(Progress::checkpoint);
        let after = self.read_to(read).checkpoint();
        if before.is_none_or(|before| before.next_offset() < after.next_offset()) {
            self.advanced.insert(read.partition());
        }
    }

    pub(super) fn finish(&mut self, record: &PendingRecord) {
        let message = &record.message;
        if let Some(progress) = self.partitions.get_mut(&message.partition()) {
            if progress.unfinished.keys().next() == Some(&record.serial) {
                self.advanced.insert(message.partition());
            }
            if let Some(finished) = progress.unfinished.remove(&record.serial) {
                progress.bytes -= finished.bytes;
            }
            if progress
                .resume_at
                .take_if(|at| progress.unfinished.len() <= *at)
                .is_some()
                && let Some(reader) = &self.reader
            {
                reader.set_held_back(message.topic(), message.partition(), false);
            }
        }
    }

    /// A checkpoint that has moved since it was last given.
    pub(super) fn take_checkpoint(&mut self) -> Option<Checkpoint> {
        let partition = self.advanced.pop_first()?;
        self.partitions.get(&partition).map(Progress::checkpoint)
    }

    pub(super) fn stop(&mut self) {
        self.reader = None;
    }
}
