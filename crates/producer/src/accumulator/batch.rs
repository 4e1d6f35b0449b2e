use std::sync::Arc;

use bytes::Bytes;
use kurier_cluster::Time;
use kurier_protocol::{BatchHeader, Record, SizedRecord};

use super::budget::Buffer;
use super::incomplete::Lease;
use crate::cache::{prefetch, prefetch_whole};
use crate::outcome::{Contents, ExplicitPartitions, Forwarding, Outcome, OutcomeCell};

/// Orders a partition's batches. Unlike a sequence it never wraps, and the pieces of a batch sort
/// where the whole did.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct BatchId {
    pub(crate) serial: u64,
    /// The index, in the batch as it was sealed, of this piece's first record.
    pub(crate) first_record: u32,
}

impl BatchId {
    /// The id of the piece that starts after this many of the batch's records.
    pub(crate) fn skipping(self, records: u32) -> Self {
        Self {
            first_record: self.first_record + records,
            ..self
        }
    }
}

/// A record on its way into a batch.
#[derive(Clone, Copy)]
pub(super) struct Incoming<'r, 'a> {
    pub(super) record: SizedRecord<'r, 'a>,
    /// It is never negative, so the difference of two timestamps cannot overflow.
    pub(super) timestamp: i64,
    /// A number that the completion hook gets back, or 0 for none.
    pub(super) token: u64,
}

impl<'r, 'a> Incoming<'r, 'a> {
    #[inline(always)]
    pub(super) fn new(record: &'r Record<'a>, now_millis: i64, token: u64) -> Self {
        let timestamp = record.timestamp_millis().unwrap_or(now_millis);
        Self {
            record: SizedRecord::new(record),
            timestamp,
            token,
        }
    }
}

/// All that there is to a batch, apart from its bytes.
pub(crate) struct BatchInfo {
    pub(crate) header: BatchHeader,
    /// When the batch's first record was accepted. Linger and the delivery timeout run from here.
    pub(crate) created_at: Time,
    /// The body's length before compression, once the batch is sealed.
    pub(crate) plain_len: usize,
    pub(super) cell: Arc<OutcomeCell>,
    pub(super) lease: Lease,
    pub(super) explicit_partitions: ExplicitPartitions,
    /// Each record's token, up to the last record that had one.
    pub(super) tokens: Vec<u64>,
}

/// A batch that records are encoded straight into.
pub(super) struct OpenBatch {
    pub(super) buffer: Buffer,
    pub(super) info: BatchInfo,
    /// A record that ends before this needs no more memory and does not fill the batch.
    pub(super) easy_until: usize,
}

impl OpenBatch {
    pub(super) fn new(
        buffer: Buffer,
        cell: Arc<OutcomeCell>,
        lease: Lease,
        created_at: Time,
        timestamp: i64,
    ) -> Self {
        let header = BatchHeader {
            base_timestamp: timestamp,
            ..BatchHeader::default()
        };
        let info = BatchInfo {
            header,
            created_at,
            plain_len: 0,
            cell,
            lease,
            explicit_partitions: ExplicitPartitions::default(),
            tokens: Vec::new(),
        };
        Self {
            buffer,
            info,
            easy_until: 0,
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.buffer.bytes.len()
    }

    #[inline]
    pub(super) fn count(&self) -> u32 {
        self.info.header.count
    }

    /// Asks for the memory that a small record is about to go to.
    #[inline(always)]
    pub(super) fn prefetch_room(&self) {
        prefetch(self.buffer.bytes.as_ptr_range().end, 192);
    }

    /// The body's length once `incoming` is in it.
    #[inline]
    pub(super) fn len_with(&self, incoming: &Incoming<'_, '_>) -> usize {
        let header = &self.info.header;
        self.len()
            + incoming
                .record
                .encoded_len(incoming.timestamp - header.base_timestamp, header.count)
    }

    /// Returns the record's index. The buffer must have room for [`OpenBatch::len_with`].
    #[inline(always)]
    pub(super) fn push(&mut self, incoming: &Incoming<'_, '_>) -> u32 {
        let BatchInfo {
            header,
            explicit_partitions,
            tokens,
            ..
        } = &mut self.info;
        let index = header.count;
        incoming.record.write(
            &mut self.buffer.bytes,
            incoming.timestamp - header.base_timestamp,
            index,
        );
        header.count += 1;
        header.max_timestamp = header.max_timestamp.max(incoming.timestamp);
        explicit_partitions.push(index, incoming.record.record().explicit_partition());
        if incoming.token != 0 {
            keep_token(tokens, index, incoming.token);
        }
        index
    }

    pub(super) fn seal(mut self) -> SealedBatch {
        self.info.header.last_offset_delta = self.count() as i32 - 1;
        self.info.plain_len = self.len();
        self.info.lease.note_sealed(self.info.header.count);
        SealedBatch {
            body: Bytes::from_owner(self.buffer),
            info: self.info,
        }
    }
}

#[inline(never)]
fn keep_token(tokens: &mut Vec<u64>, index: u32, token: u64) {
    tokens.resize(index as usize, 0);
    tokens.push(token);
}

/// A batch that takes no more records. Its buffer goes back to the pool when the last clone of
/// `body` is dropped, so never while a socket may still be writing it.
pub(crate) struct SealedBatch {
    pub(crate) body: Bytes,
    pub(crate) info: BatchInfo,
}

impl SealedBatch {
    pub(crate) fn prefetch_cell(&self) {
        prefetch_whole(&*self.info.cell);
    }

    pub(super) fn contents(&self) -> Contents {
        Contents::new(
            self.info.header,
            self.body.clone(),
            self.info.explicit_partitions.clone(),
        )
    }

    /// Hands each record to `relocate`, which puts it in another batch and says where, and then
    /// points the receipts there.
    pub(super) fn move_records(
        self,
        contents: Contents,
        mut relocate: impl FnMut(&BatchInfo, u32, &Incoming<'_, '_>, &mut Forwarding),
    ) {
        let mut forwarding = Forwarding::default();
        for index in 0..contents.count() {
            let record = contents.record(index);
            let token = self.info.tokens.get(index as usize).copied().unwrap_or(0);
            let incoming = Incoming::new(&record, 0, token);
            relocate(&self.info, index, &incoming, &mut forwarding);
        }
        // The memory is freed before any receipt is woken.
        drop(contents);
        drop(self.body);
        self.info.cell.resolve(Outcome::Forwarded(forwarding));
    }
}
