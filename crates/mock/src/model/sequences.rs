//! What a partition remembers of each idempotent producer, and the rules that follow from it.

use std::collections::{BTreeMap, VecDeque};

use kurier_protocol::{ErrorCode, Sequence, Stamp};

/// How many of a producer's latest batches are recognised when they come again.
const WINDOW: usize = 5;

#[derive(Clone, Copy, Debug)]
pub(super) struct Remembered {
    pub(super) sequence: Sequence,
    pub(super) records: u32,
    pub(super) offset: i64,
    pub(super) max_timestamp: i64,
}

#[derive(Clone, Debug)]
struct Producer {
    epoch: i16,
    batches: VecDeque<Remembered>,
    /// The first offset of its open transaction.
    open_at: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Producers(BTreeMap<i64, Producer>);

impl Producers {
    /// The earlier copy if the batch is a duplicate, and `None` if it is to be appended.
    pub(super) fn judge(
        &self,
        stamp: Stamp,
        records: u32,
        refuse_unknown: bool,
    ) -> Result<Option<Remembered>, ErrorCode> {
        let starts = stamp.sequence == Sequence(0);
        let Some(known) = self.0.get(&stamp.producer_id) else {
            return if starts || !refuse_unknown {
                Ok(None)
            } else {
                Err(ErrorCode::UNKNOWN_PRODUCER_ID)
            };
        };
        if stamp.epoch < known.epoch {
            return Err(ErrorCode::INVALID_PRODUCER_EPOCH);
        }
        let follows = if stamp.epoch > known.epoch {
            starts
        } else {
            // Only the numbers are compared, never the records.
            let same = |old: &&Remembered| (old.sequence, old.records) == (stamp.sequence, records);
            if let Some(&duplicate) = known.batches.iter().find(same) {
                return Ok(Some(duplicate));
            }
            let last = known.batches.back();
            last.map_or(starts, |last| {
                last.sequence.after(last.records) == stamp.sequence
            })
        };
        if follows {
            Ok(None)
        } else {
            Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER)
        }
    }

    pub(super) fn remember(&mut self, stamp: Stamp, batch: Remembered) {
        let producer = self.at_epoch(stamp.producer_id, stamp.epoch);
        producer.open_at = producer
            .open_at
            .or(stamp.transactional.then_some(batch.offset));
        if producer.batches.len() == WINDOW {
            producer.batches.pop_front();
        }
        producer.batches.push_back(batch);
    }

    /// Takes a marker, and returns where the transaction that it ends began, if it wrote here.
    pub(super) fn end_transaction(&mut self, producer_id: i64, epoch: i16) -> Option<i64> {
        self.at_epoch(producer_id, epoch).open_at.take()
    }

    fn at_epoch(&mut self, producer_id: i64, epoch: i16) -> &mut Producer {
        let fresh = || Producer {
            epoch,
            batches: VecDeque::new(),
            open_at: None,
        };
        let producer = self.0.entry(producer_id).or_insert_with(fresh);
        if producer.epoch < epoch {
            producer.epoch = epoch;
            producer.batches.clear();
        }
        producer
    }

    /// The epoch of a producer's open transaction.
    pub(super) fn open_epoch(&self, producer_id: i64) -> Option<i16> {
        self.0
            .get(&producer_id)
            .and_then(|producer| producer.open_at.map(|_| producer.epoch))
    }

    pub(super) fn first_open_offset(&self) -> Option<i64> {
        self.0
            .values()
            .filter_map(|producer| producer.open_at)
            .min()
    }

    /// One with an open transaction never expires.
    pub(super) fn expire(&mut self) {
        self.0.retain(|_, producer| producer.open_at.is_some());
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = i64> {
        self.0.keys().copied()
    }

    pub(super) fn keep_last_batches(&mut self) {
        for Producer { batches, .. } in self.0.values_mut() {
            batches.drain(..batches.len().saturating_sub(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OUT_OF_ORDER: Result<i64, ErrorCode> = Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);

    #[derive(Default)]
    struct Broker(Producers, i64);

    impl Broker {
        /// Offers two records, and returns their offset.
        fn offer(&mut self, epoch: i16, sequence: i32) -> Result<i64, ErrorCode> {
            let sequence = Sequence(sequence);
            let stamp = Stamp {
                producer_id: 7,
                epoch,
                sequence,
                transactional: false,
            };
            if let Some(duplicate) = self.0.judge(stamp, 2, false)? {
                return Ok(duplicate.offset);
            }
            let batch = Remembered {
                sequence,
                records: 2,
                offset: self.1,
                max_timestamp: 0,
            };
            self.0.remember(stamp, batch);
            self.1 += 2;
            Ok(batch.offset)
        }
    }

    #[test]
    fn five_batches_are_recognised_and_a_restart_leaves_one() {
        let mut broker = Broker::default();
        for n in 0..6 {
            assert_eq!(broker.offer(0, 2 * n), Ok(2 * i64::from(n)));
        }
        assert_eq!(broker.offer(0, 0), OUT_OF_ORDER);
        assert_eq!(broker.offer(0, 2), Ok(2));
        broker.0.keep_last_batches();
        assert_eq!(broker.offer(0, 8), OUT_OF_ORDER);
        assert_eq!(broker.offer(0, 10), Ok(10));
    }

    #[test]
    fn an_unknown_producer_may_start_anywhere_and_sequences_wrap() {
        let mut broker = Broker::default();
        assert_eq!(broker.offer(0, i32::MAX), Ok(0));
        assert_eq!(broker.offer(0, 0), OUT_OF_ORDER);
        assert_eq!(broker.offer(0, 1), Ok(2));
    }

    #[test]
    fn a_new_epoch_starts_at_zero_and_fences_the_old() {
        let mut broker = Broker::default();
        broker.offer(3, 0).unwrap();
        assert_eq!(broker.offer(9, 2), OUT_OF_ORDER);
        assert_eq!(broker.offer(3, 2), Ok(2));
        assert_eq!(broker.offer(9, 0), Ok(4));
        assert_eq!(broker.offer(3, 4), Err(ErrorCode::INVALID_PRODUCER_EPOCH));
    }
}
