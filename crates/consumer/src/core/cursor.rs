//! How far one partition has been read, and which of a response's batches reach the caller.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ops::Range;

use kurier_protocol::BatchHeader;
use kurier_protocol::messages::fetch_response::AbortedTransaction;

use crate::position::LogPosition;

/// What a batch is to a reader.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum BatchKind {
    Records,
    /// Records of a transaction that was aborted.
    Aborted,
    /// The marker that ends a transaction.
    Marker,
}

/// Tells the batches of aborted transactions from the rest, within one partition of one response.
/// A broker sends them even under `read_committed`, with a list of the transactions.
pub(super) struct AbortFilter {
    /// The aborted transactions that have not begun yet, the earliest last.
    ahead: Vec<AbortedTransaction>,
    /// The producers whose transaction at this point in the log will end in an abort.
    aborting: BTreeSet<i64>,
}

impl AbortFilter {
    pub(super) fn new(mut aborted: Vec<AbortedTransaction>) -> Self {
        aborted.sort_unstable_by_key(|transaction| Reverse(transaction.first_offset));
        Self {
            ahead: aborted,
            aborting: BTreeSet::new(),
        }
    }

    /// It must be shown every batch, in order.
    pub(super) fn classify(&mut self, header: &BatchHeader) -> BatchKind {
        let end = offset_after(header);
        while let Some(begun) = self
            .ahead
            .pop_if(|transaction| transaction.first_offset < end)
        {
            self.aborting.insert(*begun.producer_id);
        }
        let producer = transactional_producer(header);
        if header.control {
            if let Some(producer) = producer {
                self.aborting.remove(&producer);
            }
            BatchKind::Marker
        } else if producer.is_some_and(|producer| self.aborting.contains(&producer)) {
            BatchKind::Aborted
        } else {
            BatchKind::Records
        }
    }
}

fn offset_after(header: &BatchHeader) -> i64 {
    header
        .base_offset
        .saturating_add(i64::from(header.last_offset_delta) + 1)
}

fn transactional_producer(header: &BatchHeader) -> Option<i64> {
    let stamp = header.stamp?;
    stamp.transactional.then_some(stamp.producer_id)
}

/// What to do with a batch.
#[derive(Debug, Eq, PartialEq)]
pub(super) enum Step {
    /// Hand over its records at these offsets.
    Deliver(Range<i64>),
    Skip,
    /// Leave it, and the rest of the response.
    Stop,
}

/// Where reading stops.
///
/// A transaction that was open at the start can have records on both sides of the log's end at that
/// time. So that none is delivered in part, the end moves out to the last record of each such
/// transaction that commits. The cursor finds that offset by looking ahead, and then comes back:
/// delivering those records alone would leave holes that a caller could not resume from.
#[derive(Debug)]
enum End {
    Never,
    /// `open` holds the producers whose delivered transactions have shown no marker yet.
    Approaching {
        offset: i64,
        open: BTreeSet<i64>,
    },
    /// Nothing is delivered. `delivered` is where delivery goes on afterwards.
    LookingAhead {
        offset: i64,
        open: BTreeSet<i64>,
        delivered: LogPosition,
    },
    Fixed {
        offset: i64,
    },
}

/// A partition's position. It moves by whole batches, including those that deliver nothing.
#[derive(Debug)]
pub(super) struct Cursor {
    /// Where the next Fetch starts.
    pub(super) next: LogPosition,
    end: End,
}

impl Cursor {
    pub(super) fn endless(start: LogPosition) -> Self {
        Self {
            next: start,
            end: End::Never,
        }
    }

    /// With `whole_transactions`, reading goes past `end` to finish the transactions it has begun.
    pub(super) fn until(start: LogPosition, end: i64, whole_transactions: bool) -> Self {
        let end = if whole_transactions && start.offset < end {
            End::Approaching {
                offset: end,
                open: BTreeSet::new(),
            }
        } else {
            End::Fixed { offset: end }
        };
        Self { next: start, end }
    }

    /// Every record before this position has been delivered.
    pub(super) fn delivered(&self) -> LogPosition {
        match self.end {
            End::LookingAhead { delivered, .. } => delivered,
            _ => self.next,
        }
    }

    pub(super) fn end_offset(&self) -> Option<i64> {
        match self.end {
            End::Never => None,
            End::Approaching { offset, .. }
            | End::LookingAhead { offset, .. }
            | End::Fixed { offset } => Some(offset),
        }
    }

    pub(super) fn is_at_end(&self) -> bool {
        matches!(self.end, End::Fixed { offset } if self.next.offset >= offset)
    }

    pub(super) fn advance(&mut self, header: &BatchHeader, kind: BatchKind) -> Step {
        let after = LogPosition {
            offset: offset_after(header),
            epoch: header.leader_epoch,
        };
        // A response starts with the batch that holds the offset asked for, or with a later one.
        if after.offset <= self.next.offset {
            return Step::Skip;
        }
        self.arrive_at(header.base_offset);
        if self.is_at_end() {
            return Step::Stop;
        }
        let wanted = self.next.offset..self.end_offset().unwrap_or(i64::MAX);
        self.next = after;
        let producer = transactional_producer(header);
        match (&mut self.end, producer, kind) {
            (End::LookingAhead { .. }, ..) => return self.look_ahead(header, kind),
            (End::Approaching { open, .. }, Some(producer), BatchKind::Records) => {
                open.insert(producer);
            }
            (End::Approaching { open, .. }, Some(producer), BatchKind::Marker) => {
                open.remove(&producer);
            }
            _ => {}
        }
        self.next.offset = after.offset.min(wanted.end);
        self.arrive_at(self.next.offset);
        if kind == BatchKind::Records && header.count > 0 {
            Step::Deliver(wanted)
        } else {
            Step::Skip
        }
    }

    /// The same read, with delivery going on from an earlier position.
    pub(super) fn rewound_to(mut self, position: LogPosition) -> Self {
        match &mut self.end {
            End::LookingAhead { delivered, .. } => *delivered = position,
            _ => self.next = position,
        }
        self
    }

    /// The log has lost its records before this offset.
    pub(super) fn jump_to(&mut self, offset: i64) {
        self.stop_looking_ahead();
        self.next = LogPosition::at(offset.max(self.next.offset));
        self.arrive_at(offset);
    }

    /// The log has nothing more before this offset.
    pub(super) fn note_high_watermark(&mut self, high_watermark: i64) {
        // Compaction can remove a marker, which is then not waited for.
        if self.next.offset >= high_watermark {
            self.stop_looking_ahead();
        }
    }

    /// Takes note that every batch before `reached` has been seen.
    fn arrive_at(&mut self, reached: i64) {
        match &mut self.end {
            End::Approaching { offset, open } if reached >= *offset => {
                let offset = *offset;
                self.next.offset = self.next.offset.max(offset);
                self.end = if open.is_empty() {
                    End::Fixed { offset }
                } else {
                    End::LookingAhead {
                        offset,
                        open: std::mem::take(open),
                        delivered: self.next,
                    }
                };
            }
            End::Fixed { offset } if reached >= *offset => {
                self.next.offset = self.next.offset.max(*offset);
            }
            _ => {}
        }
    }

    fn look_ahead(&mut self, header: &BatchHeader, kind: BatchKind) -> Step {
        let End::LookingAhead { offset, open, .. } = &mut self.end else {
            return Step::Stop;
        };
        let producer = transactional_producer(header);
        let is_of_open = producer.is_some_and(|producer| open.contains(&producer));
        // A marker that comes next is included too, so that the last checkpoint leaves no lag.
        let extends_end = match kind {
            BatchKind::Marker => header.base_offset == *offset,
            BatchKind::Records | BatchKind::Aborted => is_of_open,
        };
        if extends_end {
            *offset = offset_after(header);
        }
        if let (BatchKind::Marker, Some(producer)) = (kind, producer) {
            open.remove(&producer);
        }
        if !open.is_empty() {
            return Step::Skip;
        }
        self.stop_looking_ahead();
        Step::Stop
    }

    fn stop_looking_ahead(&mut self) {
        if let End::LookingAhead {
            offset, delivered, ..
        } = self.end
        {
            self.next = delivered;
            self.end = End::Fixed { offset };
        }
    }
}

#[cfg(test)]
mod tests {
    use kurier_protocol::{Sequence, Stamp};

    use super::*;

    /// The offsets that a read up to `end` delivers, and its last position. Each character of `log`
    /// is one offset: `.` is a plain record, a letter is a record of that producer's transaction,
    /// its capital is the commit marker, and a space has been compacted away.
    fn read(log: &str, end: i64) -> (Vec<i64>, i64) {
        let mut cursor = Cursor::until(LogPosition::at(0), end, true);
        let mut delivered = Vec::new();
        for _fetch in 0..3 {
            let mut filter = AbortFilter::new(Vec::new());
            let from = cursor.next.offset as usize;
            for (offset, symbol) in (0..)
                .zip(log.bytes())
                .skip(from)
                .filter(|each| each.1 != b' ')
            {
                let header = BatchHeader {
                    base_offset: offset,
                    count: 1,
                    control: symbol.is_ascii_uppercase(),
                    stamp: (symbol != b'.').then(|| Stamp {
                        producer_id: symbol.to_ascii_lowercase().into(),
                        epoch: 0,
                        sequence: Sequence(0),
                        transactional: true,
                    }),
                    ..BatchHeader::default()
                };
                match cursor.advance(&header, filter.classify(&header)) {
                    Step::Deliver(_) => delivered.push(offset),
                    Step::Skip => {}
                    Step::Stop => break,
                }
            }
            cursor.note_high_watermark(log.len() as i64);
        }
        assert!(cursor.is_at_end(), "{log:?}: {cursor:?}");
        (delivered, cursor.delivered().offset)
    }

    #[test]
    fn the_end_moves_out_only_to_finish_a_transaction_that_it_would_cut() {
        assert_eq!(read(".aA..", 3), (vec![0, 1], 3));
        assert_eq!(read(".a.A.", 2), (vec![0, 1], 2));
        assert_eq!(read(".aA..", 2), (vec![0, 1], 3));
        assert_eq!(read("a.aA.aA", 1), (vec![0, 1, 2], 4));
        assert_eq!(read("ab.Ab.B.", 2), (vec![0, 1, 2, 4], 5));
    }

    #[test]
    fn compaction_does_not_hide_the_end() {
        assert_eq!(read(".   .", 3), (vec![0], 3));
        assert_eq!(read("a ..", 3), (vec![0, 2], 3));
    }
}
