//! Admitting records: the checks that come first, and waiting for room.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Poll;

use kurier_cluster::{Error, ErrorKind};
use kurier_protocol::{BATCH_HEADER_LEN, Record};

use super::append::{Accepted, Append, Origin, Refusal};
use super::batch::Incoming;
use super::locks::Locks;
use super::wait_queue::Turn;
use super::{RecordAccumulator, TopicBuffer};
use crate::outcome::{OutcomeCell, Receipt, Receipts, SendAllError};
use crate::{KeylessStrategy, callback};

/// How many slot locks `send_all` holds at once, and for how many records.
const BULK_LOCKS: usize = 16;
const BULK_RUN: usize = 256;
/// How many records ahead `send_all` asks for memory.
const BULK_AHEAD: usize = 2;

impl RecordAccumulator {
    /// Returns what `accepted` makes of the record's place, and the record's timestamp.
    #[inline]
    pub(crate) fn try_send<T>(
        &self,
        topic: &TopicBuffer,
        record: &Record<'_>,
        token: u64,
        accepted: impl Accepted<T> + Copy,
    ) -> Result<(T, i64), Error> {
        match self.send_quickly(topic, record, token, accepted) {
            Some(sent) => Ok(sent),
            None => self
                .send_one(topic, (record, token), Origin::Newcomer, accepted)
                .map_err(|why| self.explain(why)),
        }
    }

    #[cold]
    fn explain(&self, refusal: Refusal) -> Error {
        match refusal {
            Refusal::Invalid(error) => self.note_refusal(error),
            Refusal::Budget | Refusal::Partition(_) => {
                self.inbox.hurry(self.clock.now());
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
        topic: &'a Arc<TopicBuffer>,
        record: Record<'a>,
    ) -> impl Future<Output = Result<Receipt, Error>> + Send + 'a {
        async move {
            match self.issue_quickly(topic, &record) {
                Some((cell, index)) => Ok(Receipt::from_parts(cell, index)),
                None => self.send_slowly(topic, &record).await,
            }
        }
    }

    async fn send_slowly(
        &self,
        topic: &Arc<TopicBuffer>,
        record: &Record<'_>,
    ) -> Result<Receipt, Error> {
        let attempt = |origin| {
            self.send_one(topic, (record, 0), origin, Receipt::issue)
                .map(|(receipt, _)| receipt)
        };
        match attempt(Origin::Newcomer) {
            Ok(receipt) => return Ok(receipt),
            Err(Refusal::Invalid(error)) => return Err(self.note_refusal(error)),
            Err(Refusal::Budget | Refusal::Partition(_)) => {}
        }
        self.wait_for_room(topic, attempt)
            .await
            .map_err(|error| self.note_refusal(error))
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
                Err(Refusal::Budget | Refusal::Partition(_)) => {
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
            Err(cause) => Err(SendAllError {
                receipts,
                cause: self.note_refusal(cause),
            }),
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
        let is_newcomer = matches!(origin, Origin::Newcomer);
        let run = &records[receipts.len()..];
        let mut accepted = |partition, cell: &_, index| receipts.push(partition, cell, index);
        for (at, record) in run.iter().enumerate().take(BULK_RUN) {
            if let Some(later) = run.get(at + BULK_AHEAD) {
                self.prefetch_slot(topic, later);
            }
            let incoming = Incoming::new(record, now_millis, 0);
            let route = self
                .quick_route(topic, record, now_millis)
                .filter(|_| is_newcomer);
            let pushed = route.and_then(|route| {
                let locked = locks.try_get(route.slot)?;
                self.quick_push(topic, (route, locked), &incoming, &mut accepted)
            });
            if pushed.is_none() {
                self.admit(
                    topic,
                    (&incoming, now_millis),
                    origin,
                    &mut locks,
                    &mut accepted,
                )?;
            }
        }
        Ok(())
    }

    /// The wall clock, if the keyless strategy needs it.
    #[inline(always)]
    fn now_for_routing(&self) -> Option<i64> {
        (self.config.keyless == KeylessStrategy::TimedSticky).then(|| self.clock.wall_millis())
    }

    #[inline(always)]
    fn stamp<'r, 'a>(
        &self,
        record: &'r Record<'a>,
        now: Option<i64>,
        token: u64,
    ) -> Incoming<'r, 'a> {
        let known = record.timestamp_millis().or(now);
        Incoming::new(
            record,
            known.unwrap_or_else(|| self.clock.wall_millis()),
            token,
        )
    }

    #[inline(always)]
    fn send_quickly<T>(
        &self,
        topic: &TopicBuffer,
        record: &Record<'_>,
        token: u64,
        mut accepted: impl Accepted<T>,
    ) -> Option<(T, i64)> {
        let now = self.now_for_routing();
        let route = self.quick_route(topic, record, now.unwrap_or(0))?;
        // The slot arrives while the clock is read.
        route.prefetch();
        let incoming = self.stamp(record, now, token);
        let locked = (route, &mut *route.slot.state.try_lock()?);
        Some((
            self.quick_push(topic, locked, &incoming, &mut accepted)?,
            incoming.timestamp,
        ))
    }

    /// The quick way for a receipt. It is one function, which returns in registers.
    #[inline(never)]
    fn issue_quickly(
        &self,
        topic: &TopicBuffer,
        record: &Record<'_>,
    ) -> Option<(Arc<OutcomeCell>, u32)> {
        let issue = |_, cell: &Arc<OutcomeCell>, index| (cell.clone(), index);
        self.send_quickly(topic, record, 0, issue)
            .map(|(parts, _)| parts)
    }

    #[inline(never)]
    fn send_one<T>(
        &self,
        topic: &TopicBuffer,
        (record, token): (&Record<'_>, u64),
        origin: Origin<'_>,
        mut accepted: impl Accepted<T>,
    ) -> Result<(T, i64), Refusal> {
        let now = self.now_for_routing();
        let (incoming, mut locks) = (self.stamp(record, now, token), Locks::<1>::new());
        self.admit(
            topic,
            (&incoming, now.unwrap_or(0)),
            origin,
            &mut locks,
            &mut accepted,
        )
        .map(|made| (made, incoming.timestamp))
    }

    #[inline(never)]
    fn admit<'a, T, const N: usize>(
        &'a self,
        topic: &'a TopicBuffer,
        (incoming, now_millis): (&Incoming<'_, '_>, i64),
        origin: Origin<'_>,
        locks: &mut Locks<'a, N>,
        accepted: &mut impl Accepted<T>,
    ) -> Result<T, Refusal> {
        if self.config.doubts_partition_of(incoming.record.record()) {
            return Err(Refusal::Invalid(self.config.key_hash_refusal()));
        }
        let near_limit = incoming.record.longest_len() + BATCH_HEADER_LEN
            > self.config.max_request_size.min(self.config.buffer_memory);
        if near_limit || incoming.timestamp < 0 || self.shut.load(Relaxed) {
            self.check(incoming).map_err(Refusal::Invalid)?;
        }
        let newcomer = matches!(origin, Origin::Newcomer);
        if newcomer && self.budget.wait_queue.is_busy() || !self.budget.take_record() {
            return Err(Refusal::Budget);
        }
        let append = Append {
            accumulator: self,
            topic,
            incoming,
            origin,
            now_millis,
        };
        append
            .run(locks, accepted)
            .inspect_err(|_| self.budget.return_records(1))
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
        let place = self
            .budget
            .wait_queue
            .join(topic, now + self.config.max_block);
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
                    Err(Refusal::Partition(partition)) if place.await_slot(partition) => {}
                    Err(Refusal::Partition(_)) => break,
                }
            }
            self.inbox.hurry(self.clock.now());
            Poll::Pending
        })
        .await
    }
}
