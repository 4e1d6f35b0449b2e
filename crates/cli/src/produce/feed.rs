//! Sending each line that is read, or saying why it was not sent.

use std::io::BufRead;
use std::pin::pin;
use std::sync::Once;
use std::sync::mpsc::SyncSender;
use std::task::{Context, Waker};

use kurier::{ErrorKind, Header, Producer, Receipt, Topic, Transaction};

use super::outcome::PendingLine;
use super::shape::Shape;
use super::stop::{Reason, Stop};
use crate::lines::{Line, LineEnd, Lines};

/// How many records may await their outcome. With `buffer.memory`, this bounds the memory.
pub const PENDING_RECORDS: usize = 1 << 17;

pub struct Feed<'a> {
    pub producer: &'a Producer,
    pub topic: &'a Topic,
    pub transaction: Option<&'a Transaction>,
    pub shape: &'a Shape,
    /// Why every line is refused, if no broker could be reached.
    pub unreachable: Option<String>,
    pub stop: &'a Stop,
}

impl Feed<'_> {
    /// Passes every line on to `pending`, in order, whether or not the line could be sent.
    pub fn run(&self, mut lines: Lines<impl BufRead>, pending: SyncSender<PendingLine>) {
        let headers = self.shape.headers();
        let stops_at_a_gap = self.transaction.is_some() || self.producer.config().stop_on_failure;
        let mut has_gap = false;
        for count in 1_usize.. {
            let line = match lines.next() {
                Ok(Some(line)) => line,
                Ok(None) => break,
                Err(error) => {
                    self.stop.set(Reason::BadInput(format!("{error:#}")));
                    break;
                }
            };
            // The tally finds the failures that a broker reports.
            has_gap |= matches!(self.stop.reason(), Some(Reason::Failed { .. }));
            let sent = if has_gap {
                Err("not sent, because an earlier line failed".to_owned())
            } else {
                self.send(&line, &headers)
            };
            let line = line.number;
            if sent.is_err() && stops_at_a_gap {
                self.stop.set(Reason::Failed { line });
                has_gap = true;
            }
            if pending.send(PendingLine { line, sent }).is_err() {
                break;
            }
            // When `pending` is full the feed waits for its oldest record, which must not be lingering.
            if count.is_multiple_of(PENDING_RECORDS / 2) {
                self.end_linger();
            }
        }
        self.end_linger();
    }

    fn send(&self, line: &Line<'_>, headers: &[Header<'_>]) -> Result<Receipt, String> {
        self.check_may_send(line)?;
        let (own_key, value) = self.shape.split(line.bytes);
        if own_key.is_none() && self.shape.expects_keys() {
            warn_of_missing_key(line.number);
        }
        let record = self.shape.record(own_key, value).headers(headers);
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

/// A wrong `-K` would otherwise go unnoticed, and records without keys keep no order.
fn warn_of_missing_key(line: u64) {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!("line {line} has no key delimiter; such lines are sent with a null key");
    });
}
