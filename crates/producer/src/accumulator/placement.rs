//! Moving accepted records into other batches: staged ones to their partitions, and those of a
//! refused batch into smaller ones.

use std::sync::Arc;

use kurier_cluster::{Error, ErrorKind};

use super::append::{Append, Origin, Refusal};
use super::batch::{BatchInfo, Incoming, OpenBatch};
use super::locks::Locks;
use super::{Account, RecordAccumulator, SealedBatch, TopicBuffer, closed_error};
use crate::outcome::{Fate, Forwarding, OutcomeCell};

impl RecordAccumulator {
    /// Places every staged record, in order, and only then lets senders reach the partitions.
    pub(crate) fn place_staged(&self, topic: &TopicBuffer, partitions: u32) {
        let mut staging = topic.staging.lock();
        topic.stops.set_placing(true);
        while let Some(batch) = staging.pop_oldest() {
            if self.config.partitioner.is_some() {
                // The user's code runs under no lock. Senders meanwhile stage behind this batch.
                drop(staging);
                self.place(topic, partitions, batch);
                staging = topic.staging.lock();
            } else {
                self.place(topic, partitions, batch);
            }
        }
        if !topic.stops.is_empty() {
            // A stop must leave no batch open. The first buffer is the staging one, which is locked.
            for buffer in topic.partition_buffers().skip(1) {
                buffer.lock().close_open();
            }
        }
        topic.stops.set_placing(false);
        topic.set_partition_count(partitions);
        self.note_progress();
        drop(staging);
        self.budget.wait_queue.wake_heads();
    }

    fn place(&self, topic: &TopicBuffer, partitions: u32, batch: SealedBatch) {
        let mut refused: Vec<(Error, OpenBatch)> = Vec::new();
        let contents = batch.contents();
        let now_millis = self.clock.wall_millis();
        let mut locks = Locks::<1>::new();
        batch.move_records(contents, |staged, _, incoming, forwarding| {
            let origin = Origin::Staged(staged);
            let append = Append {
                accumulator: self,
                topic,
                incoming,
                origin,
                transaction: super::TransactionNumber::NONE,
                now_millis,
            };
            let mut accepted = |_, cell: &Arc<OutcomeCell>, index| forwarding.push(cell, index);
            let error = match append.route(partitions, &mut locks, &mut accepted) {
                Ok(()) => return,
                Err(Refusal::Invalid(error)) => error,
                Err(Refusal::Budget | Refusal::Partition(_)) => self.full_error.clone(),
            };
            let unplaced = matches!(
                error.kind(),
                ErrorKind::Partitioner | ErrorKind::PartitionCountChanged
            );
            if self.config.stop_on_failure && unplaced {
                topic.stops.add(None, &error);
            }
            // Neighbours that were refused for the same reason fail as one batch.
            let account = Account::Broker(None);
            if refused
                .last()
                .is_none_or(|(last, _)| last.to_string() != error.to_string())
            {
                refused.push((error, self.start_piece(staged, incoming, account)));
            }
            if let Some((_, piece)) = refused.last_mut() {
                self.add_to_piece(piece, incoming, account, forwarding);
            }
        });
        drop(locks);
        for (error, piece) in refused {
            self.fail(topic, None, piece.seal(), Fate::NotWritten, error);
        }
    }

    /// Re-encodes a batch as two, by whether `in_second` holds for a record's index. Either may be
    /// empty. The batch comes back whole if it cannot be read.
    pub(crate) fn divide(
        &self,
        batch: SealedBatch,
        account: Account,
        in_second: impl Fn(u32) -> bool,
    ) -> Result<[Option<SealedBatch>; 2], Box<SealedBatch>> {
        let contents = batch.contents();
        if !contents.is_readable() {
            return Err(Box::new(batch));
        }
        let mut pieces = [None, None];
        batch.move_records(contents, |whole, index, incoming, forwarding| {
            let piece = &mut pieces[usize::from(in_second(index))];
            let piece = piece.get_or_insert_with(|| self.start_piece(whole, incoming, account));
            self.add_to_piece(piece, incoming, account, forwarding);
        });
        Ok(pieces.map(|piece| piece.map(OpenBatch::seal)))
    }

    fn start_piece(
        &self,
        whole: &BatchInfo,
        first: &Incoming<'_, '_>,
        account: Account,
    ) -> OpenBatch {
        let buffer = self
            .budget
            .overdraw(first.record.encoded_len(0, 0), account);
        let cell = OutcomeCell::new(self.deadlock_detector.clone());
        OpenBatch::new(
            buffer,
            cell,
            whole.lease.clone(),
            whole.created_at,
            first.timestamp,
        )
    }

    fn add_to_piece(
        &self,
        piece: &mut OpenBatch,
        incoming: &Incoming<'_, '_>,
        account: Account,
        forwarding: &mut Forwarding,
    ) {
        let len = piece.len_with(incoming);
        if len > piece.buffer.capacity {
            piece.buffer.grow_into(self.budget.overdraw(len, account));
        }
        let index = piece.push(incoming);
        forwarding.push(&piece.info.cell, index);
    }

    /// Fails the batches still in a topic's partition buffers. None of them was ever sent.
    pub(crate) fn fail_unsealed(&self, topic: &TopicBuffer, error: &Error) {
        for target in topic.partition_buffers() {
            let partition = target.number();
            while let Some(batch) = { target.lock().pop_oldest() } {
                self.fail_first(topic, partition, batch, Fate::NotWritten, error.clone());
            }
        }
    }

    /// Placing off the I/O task can outlast the core, which then never sees those batches.
    pub(crate) fn fail_if_abandoned(&self, topic: &TopicBuffer) {
        if self.incomplete.is_finished() {
            self.fail_unsealed(topic, &closed_error());
        }
    }
}
