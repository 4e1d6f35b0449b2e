//! Admitting records: the checks that come first, and waiting for room.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;

use kurier_cluster::{Error, ErrorKind};
use kurier_protocol::{BATCH_HEADER_LEN, Record, SizedRecord};

use super::append::{Accepted, Append, Origin, Refusal};
use super::batch::Incoming;
use super::line::Turn;
use super::locks::Locks;
use super::{RecordAccumulator, TopicBuffer};
use crate::outcome::{Receipt, Receipts, SendAllError};
use crate::{KeylessStrategy, callback};

/// How many slot locks `send_all` holds at once, and for how many records.
const BULK_LOCKS: usize = 16;
const BULK_RUN: usize = 256;
/// More than a record's length, attributes and deltas can take.
const MAX_RECORD_PREFIX: usize = 21;

impl RecordAccumulator {
    /// Returns what `accepted` makes of the record's place, and the record's timestamp.
    #[inline]
    pub(crate) fn try_send<T>(
        &self,
        topic: &TopicBuffer,
        record: &Record<'_>,
        token: u64,
        accepted: impl Accepted<T>,
    ) -> Result<(T, i64), Error> {
        self.send_one(topic, record, token, Origin::Newcomer, accepted)
            .map_err(|refusal| self.explain(refusal))
    }

    #[cold]
    fn explain(&self, refusal: Refusal) -> Error {
        match refusal {
            Refusal::Invalid(error) => self.note_refusal(error),
            Refusal::Budget | Refusal::Slot(_) => {
                self.inbox.hurry(self.clock.now());
                self.full_error.clone()
            }
        }
    }

    #[inline]
    pub(crate) async fn send(
        &self,
        topic: &Arc<TopicBuffer>,
        record: Record<'_>,
    ) -> Result<Receipt, Error> {
        let attempt = |origin| {
            self.send_one(topic, &record, 0, origin, Receipt::issue).map(|(receipt, _)| receipt)
        };
        match attempt(Origin::Newcomer) {
            Ok(receipt) => return Ok(receipt),
            Err(Refusal::Invalid(error)) => return Err(self.note_refusal(error)),
            Err(Refusal::Budget | Refusal::Slot(_)) => {}
        }
        self.wait_for_room(topic, attempt).await.map_err(|error| self.note_refusal(error))
    }

    pub(crate) async fn send_all(
        &self,
        topic: &Arc<TopicBuffer>,
        records: &[Record<'_>],
        receipts: &mut Receipts,
    ) -> Result<(), Error> {
        let now_millis = self.clock.wall_millis();
        while receipts.len() < records.len() {
            match self.send_run(topic, records, now_millis, Origin::Newcomer, receipts) {
                Ok(()) => {}
                Err(Refusal::Invalid(error)) => return Err(error),
                Err(Refusal::Budget | Refusal::Slot(_)) => {
                    let next = &records[..=receipts.len()];
                    let send = |origin| self.send_run(topic, next, now_millis, origin, receipts);
                    self.wait_for_room(topic, send).await?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn bulk_result(
        &self,
        receipts: Receipts,
        sent: Result<(), Error>,
    ) -> Result<Receipts, SendAllError> {
        match sent {
            Ok(()) => Ok(receipts),
            Err(cause) => Err(SendAllError { receipts, cause: self.note_refusal(cause) }),
        }
    }

    fn send_run(
        &self,
        topic: &TopicBuffer,
        records: &[Record<'_>],
        now_millis: i64,
        origin: Origin<'_>,
        receipts: &mut Receipts,
    ) -> Result<(), Refusal> {
        let mut locks = Locks::<BULK_LOCKS>::new();
        let run = records[receipts.len()..].iter().take(BULK_RUN);
        let mut accepted = |partition, cell: &_, index| receipts.push(partition, cell, index);
        for record in run {
            self.admit(topic, record, (now_millis, 0), origin, &mut locks, &mut accepted)?;
        }
        Ok(())
    }

    #[inline]
    fn send_one<T>(
        &self,
        topic: &TopicBuffer,
        record: &Record<'_>,
        token: u64,
        origin: Origin<'_>,
        mut accepted: impl Accepted<T>,
    ) -> Result<(T, i64), Refusal> {
        let timed = self.config.keyless == KeylessStrategy::TimedSticky;
        let needs_clock = timed || record.timestamp_millis().is_none();
        let now_millis = if needs_clock { self.clock.wall_millis() } else { 0 };
        let locks = &mut Locks::<1>::new();
        let made = self.admit(topic, record, (now_millis, token), origin, locks, &mut accepted)?;
        Ok((made, record.timestamp_millis().unwrap_or(now_millis)))
    }

    #[inline]
    fn admit<'a, T, const N: usize>(
        &'a self,
        topic: &'a TopicBuffer,
        record: &Record<'_>,
        (now_millis, token): (i64, u64),
        origin: Origin<'_>,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        let timestamp = record.timestamp_millis().unwrap_or(now_millis);
        let incoming = Incoming { record: SizedRecord::new(record), timestamp, token };
        let near_limit = incoming.record.fields_len() + BATCH_HEADER_LEN + MAX_RECORD_PREFIX
            > self.config.max_request_size.min(self.config.buffer_memory);
        if near_limit || timestamp < 0 || self.shut.load(Relaxed) {
            self.check(&incoming).map_err(Refusal::Invalid)?;
        }
        let newcomer = matches!(origin, Origin::Newcomer);
        if newcomer && self.budget.line.is_busy() || !self.budget.take_record() {
            return Err(Refusal::Budget);
        }
        let append = Append { accumulator: self, topic, incoming: &incoming, origin, now_millis };
        append.run(locks, accepted).inspect_err(|_| self.budget.return_records(1))
    }

    #[cold]
    fn check(&self, incoming: &Incoming<'_, '_>) -> Result<(), Error> {
        let size = BATCH_HEADER_LEN + incoming.record.encoded_len(0, 0);
        let too_large = |setting, limit, fix| {
            let message = format!(
                "the record takes {size} bytes, and {setting} is {limit}; shrink it, or raise {fix}"
            );
            Err(Error::new(ErrorKind::RecordTooLarge, message))
        };
        if self.shut.load(Relaxed) {
            Err(self.shut_error())
        } else if incoming.timestamp < 0 {
            let message = format!(
                "the record's timestamp is {}; give milliseconds since 1970, or none for now",
                incoming.timestamp
            );
            Err(Error::new(ErrorKind::InvalidRecord, message))
        } else if size > self.config.max_request_size {
            let fix = "that together with the topic's max.message.bytes";
            too_large("max.request.size", self.config.max_request_size, fix)
        } else if size > self.config.buffer_memory {
            too_large("buffer.memory", self.config.buffer_memory, "that")
        } else {
            Ok(())
        }
    }

    /// Stands in line and tries `attempt` on each turn. Dropped early, it has appended nothing.
    async fn wait_for_room<'o, T>(
        &self,
        topic: &Arc<TopicBuffer>,
        mut attempt: impl FnMut(Origin<'o>) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        let now = self.clock.now();
        self.inbox.hurry(now);
        if self.config.max_block.is_zero() {
            return Err(self.full_error.clone());
        }
        callback::check_may_wait(self, "for room in the buffer")?;
        let place = self.budget.line.join(topic, now + self.config.max_block);
        if self.shut.load(SeqCst) {
            return Err(self.shut_error());
        }
        // The caller may have no timer, so the core ends the wait.
        self.inbox.wake_by(now + self.config.max_block);
        poll_fn(|cx| {
            loop {
                let held_at = match place.turn(cx.waker()) {
                    Turn::Now(held_at) => held_at,
                    Turn::NotYet => break,
                    Turn::Never(error) => return Poll::Ready(Err(error)),
                };
                match attempt(Origin::Waiter(held_at)) {
                    Ok(done) => return Poll::Ready(Ok(done)),
                    Err(Refusal::Invalid(error)) => return Poll::Ready(Err(error)),
                    Err(Refusal::Budget) => break place.await_budget(),
                    // Those it was refused for may have left that line since, waking nobody.
                    Err(Refusal::Slot(partition)) if place.await_slot(partition) => {}
                    Err(Refusal::Slot(_)) => break,
                }
            }
            self.inbox.hurry(self.clock.now());
            Poll::Pending
        })
        .await
    }
}
