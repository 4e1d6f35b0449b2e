//! Taking the next thing from a queue, and running the callback that an event is for.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use kurier::NoticeKind;
use kurier_cluster::TopicPartition;
use kurier_consumer::manual::{Event, ManualConsumer, Polled, Rebalance};

use super::offsets::commit_result;
use super::{BaseConsumer, ConsumerContext};
use crate::client::Notice;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use crate::logging::RDKafkaLogLevel;
use crate::message::BorrowedMessage;
use crate::sync::lock;
use crate::topic_partition_list::TopicPartitionList;
use crate::translate;
use crate::types::RDKafkaRespErr;
use crate::util::Timeout;

/// A record or an error. It stays this small until it reaches the caller, because each move of
/// rdkafka's large result costs as much as decoding the record.
pub(super) type Item = Result<kurier::Message, Box<KafkaError>>;

#[inline(always)]
pub(super) fn to_result<'a>(item: Item) -> KafkaResult<BorrowedMessage<'a>> {
    match item {
        Ok(message) => Ok(BorrowedMessage::fetched(message)),
        Err(error) => Err(*error),
    }
}

/// What has come of one thing in a queue.
pub(super) enum Served {
    Item(Item),
    /// A rebalance or a commit, after which a poll returns early.
    GroupEvent,
    OtherEvent,
}

thread_local! {
    /// One waker serves all of a thread's polls, so that a queue lists it once.
    static UNPARKER: Waker = new_unparker();
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn new_unparker() -> Waker {
    Waker::from(Arc::new(Unpark(thread::current())))
}

impl<C: ConsumerContext> BaseConsumer<C> {
    /// A record that is waiting costs no look at the clock.
    #[inline]
    pub(super) fn poll_queue(
        &self,
        queue: Option<&TopicPartition>,
        timeout: Timeout,
    ) -> Option<Item> {
        match self.consumer.take_unpacked(queue) {
            Some(message) => Some(Ok(message)),
            None => self.serve_or_wait(queue, timeout),
        }
    }

    #[inline(never)]
    fn serve_or_wait(&self, queue: Option<&TopicPartition>, timeout: Timeout) -> Option<Item> {
        match self.serve(queue, None) {
            Poll::Ready(Served::Item(item)) => Some(item),
            Poll::Ready(Served::GroupEvent) if timeout != Timeout::Never => None,
            Poll::Pending if timeout.duration().is_zero() => None,
            _ => self.wait_for_item(queue, timeout),
        }
    }

    fn wait_for_item(&self, queue: Option<&TopicPartition>, timeout: Timeout) -> Option<Item> {
        let deadline = timeout.deadline();
        let waker = UNPARKER
            .try_with(Waker::clone)
            .unwrap_or_else(|_| new_unparker());
        loop {
            let served = self.serve(queue, Some(&waker));
            let time_left = deadline - Instant::now();
            match served {
                Poll::Ready(Served::Item(item)) => return Some(item),
                Poll::Ready(Served::GroupEvent) if timeout != Timeout::Never => return None,
                _ if time_left.is_zero() => return None,
                Poll::Ready(_) => {}
                Poll::Pending => thread::park_timeout(time_left),
            }
        }
    }

    /// Returns whether there was one. An error reaches only the context.
    pub(super) fn serve_waiting_event(&self) -> bool {
        self.serve(None, None).is_ready()
    }

    pub(super) fn serve(
        &self,
        queue: Option<&TopicPartition>,
        waker: Option<&Waker>,
    ) -> Poll<Served> {
        self.consumer.poll(queue, waker).map(|polled| match polled {
            Polled::Message(message) => Served::Item(Ok(message)),
            Polled::LogEnd(partition) => {
                Served::Item(Err(Box::new(KafkaError::PartitionEOF(partition as i32))))
            }
            Polled::Event(event) => self.serve_event(*event),
        })
    }

    fn serve_event(&self, event: Event) -> Served {
        match event {
            Event::Rebalance(rebalance) => {
                self.run_rebalance(&rebalance);
                Served::GroupEvent
            }
            Event::Committed(outcome) => {
                let (result, offsets) = commit_result(&outcome);
                self.client.context().commit_callback(result, &offsets);
                Served::GroupEvent
            }
            Event::Failed(error) => {
                self.report_error(translate::consumption(&error), error.to_string())
            }
            Event::Stalled => {
                let reason = "the program has not polled within max.poll.interval.ms, so the consumer leaves its group";
                self.report_error(Code::PollExceeded, reason.to_owned())
            }
            Event::Fenced(error) => {
                let code = translate::code(error.cause().unwrap_or(&error));
                let code = if code == Code::Fenced {
                    Code::FencedInstanceId
                } else {
                    code
                };
                let (_, reason) = self
                    .backend
                    .fatal_error
                    .get_or_init(|| (code, error.to_string()));
                self.client
                    .callbacks
                    .deliver(Notice::Error(code, format!("Fatal error: {reason}")));
                Served::Item(Err(Box::new(KafkaError::MessageConsumptionFatal(code))))
            }
            Event::Notice(notice) => self.report_notice(&notice),
            Event::Snapshot(snapshot) => {
                let statistics = lock(&self.statistics).gather(&snapshot, &self.consumer);
                if let Ok(json) = serde_json::to_vec(&statistics) {
                    self.client.context().stats_raw(&json);
                }
                Served::OtherEvent
            }
            Event::Nudge => self.serve_client_notices(),
        }
    }

    fn run_rebalance(&self, rebalance: &Rebalance) {
        /// Lets the group go on even if the callback panics.
        struct Ending<'a>(&'a ManualConsumer, &'a Rebalance);

        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.end_rebalance(self.1);
            }
        }

        let _ending = Ending(&self.consumer, rebalance);
        self.has_protocol.store(true, Relaxed);
        let (code, partitions) = match rebalance {
            Rebalance::Assign(partitions) => (
                RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS,
                partitions,
            ),
            Rebalance::Revoke(partitions) => (
                RDKafkaRespErr::RD_KAFKA_RESP_ERR__REVOKE_PARTITIONS,
                partitions,
            ),
        };
        self.client
            .context()
            .rebalance(self, code, &mut TopicPartitionList::of(partitions));
    }

    /// An error goes to the context, and is then the poll's result too.
    fn report_error(&self, code: Code, reason: String) -> Served {
        self.client.callbacks.deliver(Notice::Error(code, reason));
        Served::Item(Err(Box::new(KafkaError::MessageConsumption(code))))
    }

    fn report_notice(&self, notice: &kurier::Notice) -> Served {
        let (level, facility) = match (notice.kind(), notice.cause()) {
            (NoticeKind::TopicUnavailable, Some(cause)) => {
                return self.report_error(translate::consumption(cause), notice.to_string());
            }
            (NoticeKind::NoStoredOffset, _) => (RDKafkaLogLevel::Debug, "OFFSET"),
            (NoticeKind::Gap, _) => (RDKafkaLogLevel::Warning, "OFFSET"),
            (NoticeKind::CommitFailed, _) => (RDKafkaLogLevel::Warning, "COMMITFAIL"),
            _ => (RDKafkaLogLevel::Warning, "CGRP"),
        };
        self.client
            .callbacks
            .deliver(Notice::Log(level, facility, notice.to_string()));
        Served::OtherEvent
    }

    /// Serves the log lines and requests for tokens that wait, up to the first error.
    fn serve_client_notices(&self) -> Served {
        let callbacks = &self.client.callbacks;
        for _ in 0..callbacks.waiting_notices() {
            let Some(notice) = callbacks.notices().pop() else {
                break;
            };
            if callbacks.waiting_notices() > 0 {
                self.consumer.nudge();
            }
            match notice {
                Notice::Error(code, reason) => return self.report_error(code, reason),
                other => callbacks.deliver(other),
            }
        }
        Served::OtherEvent
    }
}
