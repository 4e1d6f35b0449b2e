//! A stream of numbered records that the checker judges.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kurier::{Ack, DeliveryError, Error, Message, Producer, Receipt, Record, Topic};
use kurier_checker::{History, Id, Promise, Tally, Violation};

use crate::{Fixture, PATIENCE, wait_until};

/// What a busy machine may add to an outcome's time. The simulator allows nothing.
const SLACK: Duration = Duration::from_secs(10);

pub struct Trial {
    pub producer: Producer,
    pub topic: Topic,
    pub history: History,
    /// The bytes after each record's number.
    pub padding: usize,
    /// The first few.
    pub failures: Vec<DeliveryError>,
    pending: VecDeque<(Id, Receipt)>,
    started: Instant,
}

impl Trial {
    pub fn new((producer, topic): (Producer, Topic), promise: Promise) -> Self {
        let history = History::new(
            promise,
            producer.config().delivery_timeout.saturating_add(SLACK),
        );
        let (failures, pending) = Default::default();
        Self {
            producer,
            topic,
            history,
            padding: 20,
            failures,
            pending,
            started: Instant::now(),
        }
    }

    /// With no partition, the record goes by one of a hundred keys.
    pub fn offer(&mut self, partition: Option<u32>) -> Result<Id, Error> {
        let id = self.history.offer(0);
        let mut value = id.to_be_bytes().to_vec();
        value.resize(value.len() + self.padding, id as u8);
        let key = [(id % 100) as u8];
        let receipt = self
            .topic
            .send_blocking(Record::new(&value).key(&key).partition(partition))?;
        self.history.accept(id, self.started.elapsed());
        self.pending.push_back((id, receipt));
        Ok(id)
    }

    #[track_caller]
    pub fn send(&mut self, partition: impl Into<Option<u32>>, records: usize) {
        let partition = partition.into();
        (0..records).for_each(|_| _ = self.offer(partition).unwrap());
    }

    /// Takes the outcomes that have come, and returns the last.
    pub fn reap(&mut self) -> Option<Result<Ack, DeliveryError>> {
        let (now, mut last) = (self.started.elapsed(), None);
        while let Some((id, outcome)) = self
            .pending
            .front()
            .and_then(|(id, r)| Some((*id, r.outcome()?)))
        {
            self.pending.pop_front();
            self.history
                .resolve(id, outcome.clone().into(), now)
                .unwrap();
            self.failures
                .extend(outcome.clone().err().filter(|_| self.failures.len() < 100));
            last = Some(outcome);
        }
        last
    }

    /// Waits for every outcome, and returns the last.
    #[track_caller]
    pub fn settle(&mut self) -> Result<Ack, DeliveryError> {
        let mut last = None;
        wait_until("every record has its outcome", || {
            last = self.reap().or(last.take());
            self.pending.is_empty()
        });
        last.expect("no record was waiting")
    }

    #[track_caller]
    pub fn round_trip(&mut self, partition: u32) -> Result<Ack, DeliveryError> {
        self.send(partition, 1);
        self.settle()
    }

    /// Closes the producer, and holds what it said against the topic.
    pub fn verdict(&mut self, test: &Fixture) -> Result<Tally, Violation> {
        let _ = self.producer.close_blocking(PATIENCE);
        self.reap();
        let mut judge = self.history.judge();
        let partitions = test
            .client
            .describe_topic(&test.name)
            .wait()
            .unwrap()
            .partitions()
            .len();
        for partition in 0..partitions as u32 {
            judge.read(
                partition,
                test.read_partition(partition)
                    .map(|m| (m.offset(), id_of(&m))),
            )?;
        }
        judge.finish()
    }

    /// The records written, not written and maybe written, in a trial that must pass.
    #[track_caller]
    pub fn judge(&mut self, test: &Fixture) -> [u64; 3] {
        let tally = self.verdict(test).unwrap();
        [tally.written, tally.not_written, tally.maybe_written]
    }
}

/// A record whose bytes have changed gets a number that was never accepted.
fn id_of(message: &Message) -> Id {
    let parts = message.value().and_then(<[u8]>::split_first_chunk);
    let whole = parts.filter(|(id, padding)| padding.iter().all(|&byte| byte == id[3]));
    whole.map_or(Id::MAX, |(&id, _)| Id::from_be_bytes(id))
}
