//! What the producer was asked, and what it said.

use std::time::Duration;

use kurier::{Ack, DeliveryError, Fate};

/// A record's number, which the test writes into the record.
pub type Id = u32;

/// What a configuration promises beyond one timely outcome for each record, and that a record
/// reported as not written is absent.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Promise {
    /// [`Promise::OnceInOrder`], and nothing is written behind a missing record until a resume.
    Gapless,
    /// Idempotence: a written record is there once, where reported, and all are in order.
    OnceInOrder,
    /// The cluster denied a producer id: the same, but one in doubt can land late.
    OnceWrittenInOrder,
    /// No idempotence, one request in flight: the first copies of written records are in order.
    AtLeastOnceInOrder,
    /// No idempotence, pipelined: a written record is where reported.
    AtLeastOnce,
    /// `acks=0`: no record is there twice.
    AtMostOnce,
}

/// What the producer reported.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[allow(missing_docs, reason = "they are the producer's own words")]
pub enum Outcome {
    Written { partition: u32, offset: Option<i64> },
    Failed { partition: Option<u32>, fate: Fate },
}

impl From<Result<Ack, DeliveryError>> for Outcome {
    fn from(result: Result<Ack, DeliveryError>) -> Self {
        match result {
            Ok(ack) => Self::Written {
                partition: ack.partition(),
                offset: ack.offset(),
            },
            Err(failure) => Self::Failed {
                partition: failure.partition(),
                fate: failure.fate(),
            },
        }
    }
}

/// Why Kafka itself cannot keep a promise for a record.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Excuse {
    /// Its batch was unsettled while the broker had forgotten the producer.
    ProducerForgotten,
    /// Its batch was unsettled when its topic was deleted.
    TopicDeleted,
    /// With `acks` below all, its leader failed before a follower had it.
    NotReplicated,
}

/// What the producer said of a transaction.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Ending {
    /// Readers of committed records see all of it.
    Committed,
    /// They see none of it. That holds too for one whose commit was never asked for.
    Aborted,
    /// They see all of it or none.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Entry {
    pub(crate) transaction: Option<u32>,
    /// Its place in the order of acceptance, and when that was, in microseconds.
    pub(crate) accepted: Option<(u32, u64)>,
    pub(crate) outcome: Option<Outcome>,
    pub(crate) excuse: Option<Excuse>,
    pub(crate) topic: u32,
    /// How many resumes had been called when it was accepted, and when it got its outcome.
    pub(crate) resumes: (u32, u32),
}

/// Every send of one test. Times run from any one moment.
#[derive(Debug)]
pub struct History {
    pub(crate) promise: Promise,
    limit: Duration,
    pub(crate) entries: Vec<Entry>,
    accepted: u32,
    resumes: u32,
    endings: Vec<Ending>,
}

impl History {
    /// `limit` is the longest that an outcome may take.
    pub fn new(promise: Promise, limit: Duration) -> Self {
        Self {
            promise,
            limit,
            entries: Vec::new(),
            accepted: 0,
            resumes: 0,
            endings: Vec::new(),
        }
    }

    /// Numbers a record that is about to be sent. Unless it is accepted, it must never be written.
    pub fn offer(&mut self, topic: u32) -> Id {
        self.entries.push(Entry {
            topic,
            ..Entry::default()
        });
        self.entries.len() as Id - 1
    }

    /// The send has returned a receipt.
    pub fn accept(&mut self, id: Id, now: Duration) {
        self.entries[id as usize].accepted = Some((self.accepted, now.as_micros() as u64));
        self.entries[id as usize].resumes.0 = self.resumes;
        self.entries[id as usize].transaction = (self.endings.len() as u32).checked_sub(1);
        self.accepted += 1;
    }

    /// Records that are accepted from now on belong to a new transaction.
    pub fn begin_transaction(&mut self) {
        self.endings.push(Ending::Aborted);
    }

    /// What is now known of the latest transaction.
    pub fn end_transaction(&mut self, ending: Ending) {
        if let Some(last) = self.endings.last_mut() {
            *last = ending;
        }
    }

    /// Each transaction's, in order.
    pub fn endings(&self) -> &[Ending] {
        &self.endings
    }

    /// The application has resumed a stopped partition, and so accepts the gap before this point.
    pub fn resumed(&mut self) {
        self.resumes += 1;
    }

    /// The record has its outcome.
    pub fn resolve(&mut self, id: Id, outcome: Outcome, now: Duration) -> Result<(), Violation> {
        let entry = &mut self.entries[id as usize];
        let (_, accepted_at) = entry.accepted.ok_or(Violation::NeverAccepted(id))?;
        let took = Duration::from_micros(now.as_micros() as u64 - accepted_at);
        entry.resumes.1 = self.resumes;
        match entry.outcome.replace(outcome) {
            Some(_) => Err(Violation::SecondOutcome(id)),
            None if took > self.limit => Err(Violation::Late(id, took)),
            None => Ok(()),
        }
    }

    /// The record's outcome, if it has one.
    pub fn outcome(&self, id: Id) -> Option<Outcome> {
        self.entries[id as usize].outcome
    }

    /// Lets the record be lost, doubled or out of order. Each use of that is counted.
    pub fn excuse(&mut self, id: Id, excuse: Excuse) {
        self.entries[id as usize].excuse.get_or_insert(excuse);
    }
}

/// A broken promise.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each variant has its text")]
pub enum Violation {
    #[error("record {0} was accepted and has no outcome")]
    NoOutcome(Id),
    #[error("record {0} has two outcomes")]
    SecondOutcome(Id),
    #[error("record {0} got its outcome after {1:?}, past the delivery timeout")]
    Late(Id, Duration),
    #[error("record {0} was never accepted, and was sent all the same")]
    NeverAccepted(Id),
    #[error("record {0} was reported as not written, and is in the log")]
    WrittenAfterAll(Id),
    #[error("record {0} was reported as {1:?}, and is not there")]
    Lost(Id, Outcome),
    #[error("record {0} is in the log twice")]
    Doubled(Id),
    #[error("record {0} is in the log after record {1}, which was accepted later")]
    Reordered(Id, Id),
    #[error("record {0} is in the log, and record {1} before it is not")]
    Gap(Id, Id),
    #[error("record {0} is of a committed transaction, and readers do not see it")]
    CommittedUnseen(Id),
    #[error("record {0} is of an aborted transaction, and readers see it")]
    AbortedSeen(Id),
    #[error("records {0} and {1} are of one transaction, and readers see only one")]
    Torn(Id, Id),
}
