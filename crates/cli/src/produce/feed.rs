//! Sending each line that is read, or saying why it was not sent.

use std::io::BufRead;
use std::pin::pin;
use std::sync::Once;
use std::sync::mpsc::SyncSender;
use std::task::{Context, Waker};

use anyhow::ensure;
use kurier::{ErrorKind, Producer, Receipt, Record, Topic, Transaction};

use super::outcome::PendingLine;
use super::shape::Shaper;
use super::stop::{Reason, Stop};
use crate::lines::{Line, LineEnd};

/// How many records may await their outcome. With `buffer.memory`, this bounds the memory.
pub const PENDING_RECORDS: usize = 1 << 17;

pub struct Feed<'a> {
    pub producer: &'a Producer,
    pub topic: &'a Topic,
    pub transaction: Option<&'a Transaction>,
    pub shaper: &'a Shaper<'a>,
    /// Why every line is refused, if no broker could be reached.
    pub unreachable: Option<String>,
    /// `None` if the topic could not be described.
    pub partition_count: Option<u32>,
    pub stop: &'a Stop,
}

impl Feed<'_> {
    /// Passes every line on to `pending`, in order, whether or not the line could be sent.
    pub fn run(&self, input: impl BufRead, pending: SyncSender<PendingLine>) {
        let stops_at_a_gap = self.transaction.is_some() || self.producer.config().stop_on_failure;
        let mut has_gap = false;
        let mut count = 0_usize;
        let read = self.shaper.read(input, &mut |line, record| {
            // The tally finds the failures that a broker reports.
            has_gap |= matches!(self.stop.reason(), Some(Reason::Failed { .. }));
            let sent = if has_gap {
                Err("not sent, because an earlier line failed".to_owned())
            } else {
                self.check_may_send(&line).and_then(|()| self.send(record?))
            };
            let line = line.number;
            if sent.is_err() && stops_at_a_gap {
                self.stop.set(Reason::Failed { line });
                has_gap = true;
            }
            ensure!(
                pending.send(PendingLine { line, sent }).is_ok(),
                "the outcomes are no longer counted"
            );
            count += 1;
            // When `pending` is full the feed waits for its oldest record, which must not be lingering.
            if count.is_multiple_of(PENDING_RECORDS / 2) {
                self.end_linger();
            }
            Ok(())
        });
        if let Err(error) = read {
            self.stop.set(Reason::BadInput(format!("{error:#}")));
        }
        self.end_linger();
    }

    fn send(&self, record: Record<'_>) -> Result<Receipt, String> {
        if self.shaper.keeps_partitions() {
            self.warn_if_misplaced(&record);
        }
        let sent = match self.transaction {
            Some(transaction) => transaction.send_blocking(self.topic, record),
            None => self.topic.send_blocking(record),
        };
        sent.map_err(|error| {
            if error.kind() == ErrorKind::Closed {
                // Only a signal closes the producer while lines are still being sent.
                self.stop.set(Reason::Interrupted);
                return "not sent: interrupted".to_owned();
            }
            error.to_string()
        })
    }

    /// A copy in a topic with more partitions succeeds, and later writes of its keys then go elsewhere.
    fn warn_if_misplaced(&self, record: &Record<'_>) {
        static WARNED: Once = Once::new();
        let hash = self.producer.config().key_hash;
        let hashed = self
            .partition_count
            .and_then(|count| hash.partition(record.key_bytes(), count));
        if hashed
            .zip(record.explicit_partition())
            .is_some_and(|(hashed, kept)| hashed != kept)
        {
            WARNED.call_once(|| {
                tracing::warn!(
                    "records keep their partitions, and {hash} would put some of their keys in others; if the \
                     two topics differ in partition count, copy with --repartition"
                );
            });
        }
    }

    fn check_may_send(&self, line: &Line<'_>) -> Result<(), String> {
        if let Some(cause) = &self.unreachable {
            return Err(cause.clone());
        }
        if line.end == LineEnd::TooLong {
            return Err(
                "the line is longer than max.request.size; raise that with -X, \
                        together with the topic's max.message.bytes"
                    .to_owned(),
            );
        }
        if line.end == LineEnd::EndOfInput {
            self.stop.wait_for_late_signal();
            if let Some(reason) = self.stop.reason() {
                return Err(format!(
                    "not sent, as only its start may have been read: {reason}"
                ));
            }
        }
        // After a signal, the whole lines that were read are still sent: a pipe cannot give them again.
        match self.stop.reason() {
            Some(reason @ Reason::ReportFailed) => Err(format!("not sent: {reason}")),
            _ => Ok(()),
        }
    }

    /// Starts a flush, which sends the batches that are lingering, and does not wait for it.
    fn end_linger(&self) {
        let flush = pin!(self.producer.flush());
        let _ = flush.poll(&mut Context::from_waker(Waker::noop()));
    }
}
