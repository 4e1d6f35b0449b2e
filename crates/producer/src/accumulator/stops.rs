//! Stopping a partition at its first failed record.

use std::collections::BTreeMap;

use kurier_cluster::{Error, ErrorKind};

use super::{RecordAccumulator, STAGING, SealedBatch, TopicBuffer};
use crate::outcome::Fate;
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
    /// By partition. `None` is the whole topic.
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
        let mut stops = Vec::new();
        for (&partition, cause) in &self.0.lock().causes {
            stops.push(Stop {
                partition,
                cause: cause.clone(),
            });
        }
        stops
    }

    /// Whether a record may go to this partition buffer.
    pub(super) fn check(&self, partition: u32) -> Result<(), Error> {
        let state = self.0.lock();
        for stopped in [None, Some(partition)] {
            if let Some(cause) = state.causes.get(&stopped) {
                return Err(stopped_error(stopped, cause));
            }
        }
        Ok(())
    }
}

pub(crate) fn stopped_error(partition: Option<u32>, cause: &Error) -> Error {
    let what = partition.map_or("the topic".to_owned(), |p| format!("partition {p}"));
    let message = format!("{what} stopped at an earlier record (stop.on.failure); call resume()");
    Error::new(ErrorKind::Stopped, message).caused_by(cause.clone())
}

impl RecordAccumulator {
    /// Fails a batch and, under `stop.on.failure`, all behind it in the partition's buffer. The
    /// stop is in place before any receipt resolves, so a resume always comes after it.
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
        let mut target = topic.partition_buffer(partition.unwrap_or(STAGING)).lock();
        topic.stops.add(partition, &cause);
        let behind: Vec<_> = std::iter::from_fn(|| target.pop_oldest()).collect();
        drop(target);
        let stopped = stopped_error(partition, &cause);
        self.fail(topic, partition, batch, fate, cause);
        for batch in behind {
            self.fail(topic, partition, batch, Fate::NotWritten, stopped.clone());
        }
    }
}
