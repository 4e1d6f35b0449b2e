//! Stopping a partition at its first failed record.

use std::collections::BTreeMap;

use kurier_cluster::{Error, ErrorKind};

use super::{RecordAccumulator, STAGING, SealedBatch, TopicBuffer};
use crate::Fate;
use crate::sync::Mutex;

/// A partition that takes no records until [`Topic::resume`](crate::Topic::resume).
#[derive(Clone, Debug)]
pub struct Stop {
    partition: Option<u32>,
    cause: Error,
}

impl Stop {
    /// The partition. `None` is the whole topic: the record failed before it had a partition.
    pub fn partition(&self) -> Option<u32> {
        self.partition
    }

    /// Why its first record failed.
    pub fn cause(&self) -> &Error {
        &self.cause
    }
}

/// One topic's stops.
#[derive(Default)]
pub(crate) struct Stops(Mutex<State>);

#[derive(Default)]
struct State {
    causes: BTreeMap<Option<u32>, Error>,
    /// Staged records are being placed. Those that a stop should hold back must not slip through.
    placing: bool,
}

impl Stops {
    pub(super) fn add(&self, partition: Option<u32>, cause: &Error) {
        self.0
            .lock()
            .causes
            .entry(partition)
            .or_insert_with(|| cause.clone());
    }

    pub(super) fn set_placing(&self, placing: bool) {
        self.0.lock().placing = placing;
    }

    pub(crate) fn lift(&self, partition: Option<u32>) {
        let mut state = self.0.lock();
        if !state.placing {
            state.causes.remove(&partition);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().causes.is_empty()
    }

    pub(crate) fn list(&self) -> Vec<Stop> {
        let stop = |(&partition, cause): (_, &Error)| Stop {
            partition,
            cause: cause.clone(),
        };
        self.0.lock().causes.iter().map(stop).collect()
    }

    /// Whether a record may go to this slot.
    pub(super) fn check(&self, partition: u32) -> Result<(), Error> {
        let state = self.0.lock();
        let mut causes = [None, Some(partition)].into_iter();
        let stop = causes.find_map(|key| Some((key, state.causes.get(&key)?)));
        stop.map_or(Ok(()), |(partition, cause)| {
            Err(stopped_error(partition, cause))
        })
    }
}

pub(crate) fn stopped_error(partition: Option<u32>, cause: &Error) -> Error {
    let what = partition.map_or("the topic".to_owned(), |p| format!("partition {p}"));
    let message = format!("{what} stopped at an earlier record (stop.on.failure); call resume()");
    Error::new(ErrorKind::Stopped, message).caused_by(cause.clone())
}

impl RecordAccumulator {
    /// Fails a batch and, under `stop.on.failure`, all behind it in its slot. The stop is in place
    /// before any receipt resolves, so a resume always comes after it.
    pub(crate) fn fail_first(
        &self,
        topic: &TopicBuffer,
        partition: Option<u32>,
        batch: SealedBatch,
        fate: Fate,
        cause: Error,
    ) {
        if !self.config.stop_on_failure {
            return self.fail(topic, partition, batch, fate, cause);
        }
        let mut slot = topic.slot(partition.unwrap_or(STAGING)).lock();
        topic.stops.add(partition, &cause);
        let behind: Vec<_> = std::iter::from_fn(|| slot.pop_oldest()).collect();
        drop(slot);
        let stopped = stopped_error(partition, &cause);
        self.fail(topic, partition, batch, fate, cause);
        for batch in behind {
            self.fail(topic, partition, batch, Fate::NotWritten, stopped.clone());
        }
    }
}
