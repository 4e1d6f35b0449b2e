//! A reader as a processor's source: one limit for all partitions, and checkpoints for the caller.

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
    partitions: BTreeMap<u32, Progress>,
    /// The partitions whose checkpoint has moved since it was last given.
    advanced: BTreeSet<u32>,
}

/// How far the work on one partition has come.
struct Progress {
    /// By offset, the checkpoint just before each record that is not done. Only those records are
    /// kept, so a record that is stuck costs nothing for the ones that are done after it.
    unfinished: BTreeMap<i64, Checkpoint>,
    /// How far the partition has been read.
    read: Checkpoint,
}

impl Progress {
    fn checkpoint(&self) -> Checkpoint {
        let oldest = self.unfinished.values().next();
        oldest.copied().unwrap_or(self.read)
    }
}

impl ReaderSource {
    pub(super) fn new(reader: Reader) -> Self {
        Self {
            reader: Some(reader),
            backlog: Arc::default(),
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
        Some(match poll_fn(|cx| reader.poll_read(cx)).await {
            Ok(Some(Read::Message(message))) => {
                let offset = message.offset();
                let progress = self.read_to(message.checkpoint_at(offset.saturating_add(1)));
                let before = message.checkpoint_at(offset);
                progress.unfinished.insert(offset, before);
                Arrival::Record(PendingRecord::from_reader(&message, &self.backlog))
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

    fn read_to(&mut self, read: Checkpoint) -> &mut Progress {
        let progress = self.partitions.entry(read.partition());
        let progress = progress.or_insert_with(|| Progress {
            unfinished: BTreeMap::new(),
            read,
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

    pub(super) fn finish(&mut self, message: &Message) {
        if let Some(progress) = self.partitions.get_mut(&message.partition()) {
            if progress.checkpoint().next_offset() == message.offset() {
                self.advanced.insert(message.partition());
            }
            progress.unfinished.remove(&message.offset());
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
