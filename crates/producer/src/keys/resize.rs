//! The partition count that keys are hashed over, when the topic's own count changes.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use kurier_cluster::io::IoThread;
use kurier_cluster::{Error, ErrorKind};
use kurier_protocol::Record;

use crate::accumulator::{RecordAccumulator, TopicBuffer};
use crate::config::Config;
use crate::sync::AtomicU32;

/// What keyed records do when their topic's partition count changes. Records without a key always
/// use every partition.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum ResizePolicy {
    /// Use the new count, as Java does, and log a warning. Keys move, so a key's new records can be
    /// read before its old ones.
    #[default]
    Follow,
    /// Go on with the old count, until
    /// [`Topic::adopt_partition_count`](crate::Topic::adopt_partition_count).
    Hold,
    /// Refuse them with [`ErrorKind::PartitionCountChanged`], until the same call.
    Refuse,
}

pub(crate) struct KeyCount {
    policy: ResizePolicy,
    /// 0 until the first metadata, unless a count was pinned; and always, when following.
    held: AtomicU32,
}

impl KeyCount {
    pub(super) fn new(policy: ResizePolicy, pinned: Option<u32>) -> Self {
        let policy = match (policy, pinned) {
            (ResizePolicy::Follow, Some(_)) => ResizePolicy::Hold,
            _ => policy,
        };
        Self {
            policy,
            held: AtomicU32::new(pinned.unwrap_or(0)),
        }
    }

    pub(super) fn follows(&self) -> bool {
        self.policy == ResizePolicy::Follow
    }

    pub(crate) fn held(&self) -> Option<u32> {
        Some(self.held.load(Acquire)).filter(|&count| count > 0)
    }

    /// The topic's own count, if every record is placed by that.
    #[inline(always)]
    pub(crate) fn unchanged(&self, config: &Config, partitions: u32) -> Option<u32> {
        Some(self.held().unwrap_or(partitions))
            .filter(|&held| held == partitions && held <= config.key_hash.max_partitions())
    }

    /// The count to place this record by.
    #[inline]
    pub(crate) fn for_record(
        &self,
        config: &Config,
        topic: &str,
        record: &Record<'_>,
        partitions: u32,
    ) -> Result<u32, Error> {
        if self.unchanged(config, partitions).is_some() || !goes_by_key(config, record) {
            return Ok(partitions);
        }
        let held = self.held().unwrap_or(partitions);
        if self.refuses(held, partitions) || held > config.key_hash.max_partitions() {
            return Err(self.refusal(config, topic, held, partitions));
        }
        Ok(held)
    }

    fn refuses(&self, held: u32, partitions: u32) -> bool {
        held > partitions || held < partitions && self.policy == ResizePolicy::Refuse
    }

    #[cold]
    fn refusal(&self, config: &Config, topic: &str, held: u32, partitions: u32) -> Error {
        let (hash, most) = (config.key_hash, config.key_hash.max_partitions());
        if !self.refuses(held, partitions) {
            let message = format!(
                "{hash} spreads keys over at most {most} partitions, and topic {topic:?} has \
                 {partitions}; pin a smaller count, or use jump"
            );
            return Error::new(ErrorKind::Partitioner, message);
        }
        let message = format!(
            "keys are placed over {held} partitions, and topic {topic:?} has {partitions}; let \
             readers catch up and call adopt_partition_count({partitions}), or correct \
             partitioner.pinned.partitions"
        );
        Error::new(ErrorKind::PartitionCountChanged, message)
    }
}

fn goes_by_key(config: &Config, record: &Record<'_>) -> bool {
    let key = record.key_bytes();
    let hashed = || !config.ignore_keys && config.key_hash.places(key);
    record.explicit_partition().is_none()
        && (config.partitioner.is_some() && key.is_some() || hashed())
}

impl TopicBuffer {
    /// Takes a count from metadata, before any record is placed by it, and warns of a change.
    pub(crate) fn note_partition_count(&self, partitions: u32) {
        let (topic, old) = (&self.name, self.last_count.swap(partitions, Release));
        let count = self
            .key_rules
            .as_ref()
            .map(|rules| &rules.count)
            .filter(|c| !c.follows());
        match count {
            _ if old == partitions => {}
            None if old == 0 => {}
            None => tracing::warn!(
                %topic, old, partitions,
                "the partition count changed, so keys have moved; see partitioner.on.resize"
            ),
            Some(count) => match count.held.compare_exchange(0, partitions, Release, Acquire) {
                Err(held) if count.refuses(held, partitions) => tracing::warn!(
                    %topic, held, partitions,
                    "keyed records are refused until the topic's partition count is adopted"
                ),
                Err(held) if held != partitions => tracing::warn!(
                    %topic, held, partitions,
                    "keys keep to the held partitions until the topic's count is adopted"
                ),
                _ => {}
            },
        }
    }
}

pub(crate) async fn adopt(
    accumulator: &Arc<RecordAccumulator>,
    topic: &Arc<TopicBuffer>,
    partitions: u32,
) -> Result<(), Error> {
    if partitions == 0 {
        return Err(Error::new(
            ErrorKind::Config,
            "a partition count is at least 1",
        ));
    }
    // A cursor of its own, so that no handle's next flush misses a failure.
    let start = accumulator.failures.latest();
    if topic.partition_count() < partitions {
        // The caller may have no timer, so the wait runs on a thread that has one.
        let thread = IoThread::start("kurier-resize")?;
        let learning = thread
            .handle()
            .spawn(learn(accumulator.clone(), topic.clone(), partitions));
        learning
            .await
            .map_err(|stopped| Error::new(ErrorKind::System, stopped.to_string()))??;
    }
    let (count, known) = (
        topic.key_rules.as_ref().map(|rules| &rules.count),
        topic.partition_count(),
    );
    if known > partitions && count.is_none_or(|count| count.policy != ResizePolicy::Hold) {
        let message = format!("the topic has {known} partitions; only `hold` can use fewer");
        return Err(Error::new(ErrorKind::PartitionCountChanged, message));
    }
    let flushed = accumulator.flush().await;
    flushed.and_then(|()| start.peek()).map_err(|failed| {
        let message = "the count was not adopted, as the flush before it failed";
        Error::new(failed.cause().kind(), message).caused_by(failed.cause().clone())
    })?;
    if let Some(count) = count.filter(|count| !count.follows()) {
        count.held.store(partitions, Release);
    }
    Ok(())
}

async fn learn(
    accumulator: Arc<RecordAccumulator>,
    topic: Arc<TopicBuffer>,
    partitions: u32,
) -> Result<(), Error> {
    let asking = async {
        while topic.partition_count() < partitions && !accumulator.incomplete.is_finished() {
            accumulator.inbox.refresh(topic.index);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let grace = accumulator
        .config
        .missing_topic_grace
        .max(Duration::from_secs(1));
    let _ = tokio::time::timeout(grace, asking).await;
    match topic.partition_count() {
        known if known >= partitions => Ok(()),
        _ if accumulator.incomplete.is_finished() => Err(crate::accumulator::closed_error()),
        known => {
            let message = format!(
                "after {grace:?} (topic.metadata.propagation.max.ms), {known} partitions of topic \
                 {:?} are known, not {partitions}; grow the topic first",
                topic.name
            );
            Err(Error::new(ErrorKind::UnknownPartition, message))
        }
    }
}
