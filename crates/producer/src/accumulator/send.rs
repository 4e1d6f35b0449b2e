//! Admitting records: the checks that come first, and waiting for room.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use kurier_cluster::{Error, ErrorKind};
use kurier_protocol::{BATCH_HEADER_LEN, Record};

use super::append::{Accepted, Append, Origin, Refusal};
use super::batch::Incoming;
use super::locks::Locks;
use super::wait_queue::Turn;
use super::{RecordAccumulator, TopicBuffer, TransactionNumber};
use crate::outcome::{OutcomeCell, Receipt, Receipts, SendAllError};
use crate::partitioner::KeylessStrategy;

/// How many partition locks `send_all` holds at once.
const BULK_LOCKS: usize = 16;
/// After this many records `send_all` releases its locks.
const BULK_RUN: usize = 256;
/// How many records ahead `send_all` prefetches.
const BULK_AHEAD: usize = 2;

/// The topic that a sender's records go to, and the transaction that they join.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub(crate) topic: &'a Arc<TopicBuffer>,
    pub(crate) transaction: TransactionNumber,
}

impl RecordAccumulator {
    /// Returns what `accepted` makes of the record's place, and the record's timestamp.
    #[inline]
    pub(crate) fn try_send<T>(
        &self,
        to: Destination<'_>,
        record: &Record<'_>,
        token: u64,
        accepted: impl Accepted<T> + Copy,
    ) -> Result<(T, i64), Error> {
        match self.send_quickly(to, record, token, accepted) {
            Some(sent) => Ok(sent),
            None => self
                .send_one(to, record, token, Origin::Newcomer, accepted)
                .map_err(|refusal| self.explain(to, refusal)),
        }
    }

    #[cold]
    fn explain(&self, to: Destination<'_>, refusal: Refusal) -> Error {
        match refusal {
            Refusal::Invalid(error) => self.note_refusal(to, error),
            // The caller is expected to try again, so its transaction can still commit.
            Refusal::Budget | Refusal::Partition(_) => {
                to.topic.meter.note_refused();
                let limit = self.config.max_buffered_records;
                let is_at_record_limit = limit.is_some_and(|limit| self.budget.records() >= limit);
                if self.config.record_limit_ends_linger || !is_at_record_limit {
                    self.inbox.hurry(self.clock.now());
                }
                self.full_error.clone()
            }
        }
    }

    #[inline]
    #[allow(
        clippy::manual_async_fn,
        reason = "an async fn would copy the record a second time"
    )]
    pub(crate) fn send<'a>(
        &'a self,
        to: Destination<'a>,
        record: Record<'a>,
    ) -> impl Future<Output = Result<Receipt, Error>> + Send + 'a {
        async move {
            match self.issue_quickly(to, &record) {
                Some((cell, index)) => Ok(Receipt::from_parts(cell, index)),
                None => self.send_slowly(to, &record).await,
            }
        }
    }

    async fn send_slowly(
        &self,
        to: Destination<'_>,
        record: &Record<'_>,
    ) -> Result<Receipt, Error> {
        let attempt = |origin| {
            let (receipt, _timestamp) = self.send_one(to, record, 0, origin, Receipt::issue)?;
            Ok(receipt)
        };
        let sent = match attempt(Origin::Newcomer) {
            Ok(receipt) => return Ok(receipt),
            Err(Refusal::Invalid(error)) => Err(error),
            Err(Refusal::Budget | Refusal::Partition(_)) => self.wait_for_room(to, attempt).await,
        };
        sent.map_err(|error| self.note_refusal(to, error))
    }

    pub(crate) async fn send_all(
        &self,
        to: Destination<'_>,
        records: &[Record<'_>],
        receipts: &mut Receipts,
    ) -> Result<(), Error> {
        let now_millis = self.clock.wall_millis();
        while receipts.len() < records.len() {
            match self.send_run(to, records, now_millis, Origin::Newcomer, receipts) {
                Ok(()) => {}
                Err(Refusal::Invalid(error)) => return Err(error),
                Err(Refusal::Budget | Refusal::Partition(_)) => {
                    // A waiter sends one record. The rest go on as newcomers, in its turn if it keeps one.
                    let one_more = &records[..=receipts.len()];
                    let send = |origin| self.send_run(to, one_more, now_millis, origin, receipts);
                    self.wait_for_room(to, send).await?;
                }
            }
        }
        Ok(())
    }

    /// What the caller of [`RecordAccumulator::send_all`] gets.
    pub(crate) fn bulk_result(
        &self,
        to: Destination<'_>,
        receipts: Receipts,
        sent: Result<(), Error>,
    ) -> Result<Receipts, SendAllError> {
        match sent {
            Ok(()) => Ok(receipts),
            Err(cause) => Err(SendAllError {
                receipts,
                cause: self.note_refusal(to, cause),
            }),
        }
    }

    /// Sends up to [`BULK_RUN`] of the records that have no receipt yet.
    fn send_run(
        &self,
        to: Destination<'_>,
        records: &[Record<'_>],
        now_millis: i64,
        origin: Origin<'_>,
        receipts: &mut Receipts,
    ) -> Result<(), Refusal> {
        let mut locks = Locks::<BULK_LOCKS>::new();
        let is_newcomer = matches!(origin, Origin::Newcomer);
        let run = &records[receipts.len()..];
        let mut accepted = |partition, cell: &_, index| receipts.push(partition, cell, index);
        for (at, record) in run.iter().enumerate().take(BULK_RUN) {
            if let Some(later) = run.get(at + BULK_AHEAD) {
                self.prefetch_partition(to.topic, later);
            }
            let incoming = Incoming::new(record, now_millis, 0);
            if is_newcomer
                && let Some(route) = self.quick_route(to.topic, record, now_millis)
                && let Some(batches) = locks.try_get(route.target)
                && let Some(()) = self.quick_push(to, route, batches, &incoming, &mut accepted)
            {
                continue;
            }
            self.admit(to, &incoming, now_millis, origin, &mut locks, &mut accepted)?;
        }
        Ok(())
    }

    /// The wall clock, if the keyless strategy needs it.
    #[inline(always)]
    fn now_for_routing(&self) -> Option<i64> {
        (self.config.keyless == KeylessStrategy::TimedSticky).then(|| self.clock.wall_millis())
    }

    /// Gives the record a timestamp. The clock is read only if it has to be.
    #[inline(always)]
    fn stamp<'r, 'a>(
        &self,
        record: &'r Record<'a>,
        now: Option<i64>,
        token: u64,
    ) -> Incoming<'r, 'a> {
        let known = record.timestamp_millis().or(now);
        let timestamp = known.unwrap_or_else(|| self.clock.wall_millis());
        Incoming::new(record, timestamp, token)
    }

    #[inline(always)]
    fn send_quickly<T>(
        &self,
        to: Destination<'_>,
        record: &Record<'_>,
        token: u64,
        mut accepted: impl Accepted<T>,
    ) -> Option<(T, i64)> {
        let now = self.now_for_routing();
        let route = self.quick_route(to.topic, record, now.unwrap_or(0))?;
        // The partition's state arrives in the cache while the clock is read.
        route.prefetch();
        let incoming = self.stamp(record, now, token);
        let mut batches = route.target.state.try_lock()?;
        let made = self.quick_push(to, route, &mut batches, &incoming, &mut accepted)?;
        Some((made, incoming.timestamp))
    }

    /// The quick way for a receipt. It is one function, which returns in registers.
    #[inline(never)]
    fn issue_quickly(
        &self,
        to: Destination<'_>,
        record: &Record<'_>,
    ) -> Option<(Arc<OutcomeCell>, u32)> {
        let issue = |_, cell: &Arc<OutcomeCell>, index| (cell.clone(), index);
        let (parts, _timestamp) = self.send_quickly(to, record, 0, issue)?;
        Some(parts)
    }

    #[inline(never)]
    fn send_one<T>(
        &self,
        to: Destination<'_>,
        record: &Record<'_>,
        token: u64,
        origin: Origin<'_>,
        mut accepted: impl Accepted<T>,
    ) -> Result<(T, i64), Refusal> {
        let now = self.now_for_routing();
        let incoming = self.stamp(record, now, token);
        let mut locks = Locks::<1>::new();
        let now_millis = now.unwrap_or(0);
        let made = self.admit(to, &incoming, now_millis, origin, &mut locks, &mut accepted)?;
        Ok((made, incoming.timestamp))
    }

    #[inline(never)]
    fn admit<'a, T, const N: usize>(
        &'a self,
        to: Destination<'a>,
        incoming: &Incoming<'_, '_>,
        now_millis: i64,
        origin: Origin<'_>,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        if !self.gate.admits(to.transaction) {
            return Err(Refusal::Invalid(self.gate_error(to.transaction)));
        }
        if self.config.doubts_partition_of(incoming.record.record()) {
            return Err(Refusal::Invalid(self.config.key_hash_refusal()));
        }
        let size_limit = self.config.max_request_size.min(self.config.buffer_memory);
        let may_be_too_large = incoming.record.longest_len() + BATCH_HEADER_LEN > size_limit;
        if may_be_too_large || incoming.timestamp < 0 {
            self.check(incoming).map_err(Refusal::Invalid)?;
        }
        if matches!(origin, Origin::Newcomer) && !self.budget.wait_queue.lets_pass() {
            return Err(Refusal::Budget);
        }
        if !self.budget.take_record() {
            return Err(Refusal::Budget);
        }
        let append = Append {
            accumulator: self,
            topic: to.topic,
            incoming,
            origin,
            transaction: to.transaction,
            now_millis,
        };
        let appended = append.run(locks, accepted);
        if appended.is_err() {
            self.budget.return_records(1);
        }
        appended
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
        if incoming.timestamp < 0 {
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

    /// Joins the wait queue and tries `attempt` on each turn. Dropped early, it has appended nothing.
    async fn wait_for_room<'o, T>(
        &self,
        to: Destination<'_>,
        mut attempt: impl FnMut(Origin<'o>) -> Result<T, Refusal>,
    ) -> Result<T, Error> {
        let now = self.clock.now();
        self.inbox.hurry(now);
        if self.config.max_block.is_zero() {
            return Err(self.full_error.clone());
        }
        self.check_may_wait("for room in the buffer")?;
        let deadline = now + self.config.max_block;
        let place = self.budget.wait_queue.join(to.topic, deadline);
        if !self.gate.still_admits(to.transaction) {
            return Err(self.gate_error(to.transaction));
        }
        // The caller may have no timer, so the core ends the wait.
        self.inbox.wake_by(deadline);
        poll_fn(|cx| {
            loop {
                let held_at = match place.turn(cx.waker()) {
                    Turn::Now(held_at) => held_at,
                    Turn::NotYet => break,
                    Turn::Never(error) => return Poll::Ready(Err(error)),
                };
                match attempt(Origin::Waiter(held_at)) {
                    Ok(done) => {
                        place.keep_turn();
                        return Poll::Ready(Ok(done));
                    }
                    Err(Refusal::Invalid(error)) => return Poll::Ready(Err(error)),
                    Err(Refusal::Budget) => {
                        place.await_budget();
                        break;
                    }
                    Err(Refusal::Partition(partition)) => {
                        // In a new queue, try once more. The senders who were ahead in it may
                        // have left since the attempt, and they woke nobody.
                        let is_new_queue = place.await_partition(partition);
                        if !is_new_queue {
                            break;
                        }
                    }
                }
            }
            self.inbox.hurry(self.clock.now());
            Poll::Pending
        })
        .await
    }
}
