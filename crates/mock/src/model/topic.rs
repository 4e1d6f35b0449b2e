//! Topics, their settings, and the changes that can be made to them.

use kurier_protocol::{ErrorCode, Uuid, check_topic_name};

use super::{Log, Model};
use crate::Error;

/// The partitions that a whole cluster may have, so that one request cannot take all memory.
const MAX_PARTITIONS: usize = 1_000_000;

/// An error code, and the broker's words.
pub(super) type Denial = (ErrorCode, String);

/// The topic settings that bear on a write.
#[derive(Clone, Copy, Debug)]
pub struct TopicConfig {
    /// `max.message.bytes`
    pub max_batch_bytes: usize,
    /// Whether `cleanup.policy` has `compact`.
    pub compacted: bool,
    /// Whether `message.timestamp.type` is `LogAppendTime`.
    pub log_append_time: bool,
    /// `message.timestamp.before.max.ms`
    pub max_millis_before: i64,
    /// `message.timestamp.after.max.ms`
    pub max_millis_after: i64,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self {
            max_batch_bytes: 1_048_588,
            compacted: false,
            log_append_time: false,
            max_millis_before: i64::MAX,
            max_millis_after: 3_600_000,
        }
    }
}

impl TopicConfig {
    /// Returns whether the key is one that has an effect here.
    pub fn set(&mut self, key: &str, value: &str) -> Result<bool, Error> {
        let bad = |_| Error(format!("{key} is {value:?}, and must be a whole number"));
        match key {
            "max.message.bytes" => self.max_batch_bytes = value.parse().map_err(bad)?,
            "cleanup.policy" => self.compacted = value.contains("compact"),
            "message.timestamp.type" => self.log_append_time = value == "LogAppendTime",
            "message.timestamp.before.max.ms" => {
                self.max_millis_before = value.parse().map_err(bad)?
            }
            "message.timestamp.after.max.ms" => {
                self.max_millis_after = value.parse().map_err(bad)?
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// One topic.
#[derive(Debug)]
pub struct Topic {
    /// New each time that the name is used again.
    pub id: Uuid,
    /// Its settings.
    pub config: TopicConfig,
    /// By number.
    pub partitions: Vec<Partition>,
}

/// One partition. Every broker shares its log, as replicas in sync do.
#[derive(Debug)]
pub struct Partition {
    /// The broker that takes its writes.
    pub leader: Option<i32>,
    /// Rises with each change of leader.
    pub leader_epoch: i32,
    /// Its batches.
    pub log: Log,
    /// The broker that every reader is sent to, whatever its rack.
    pub follower: Option<i32>,
    /// The oldest offset that a follower serves, if it does not keep up with the leader.
    pub follower_start: Option<i64>,
    /// Likewise, its high watermark.
    pub follower_end: Option<i64>,
}

impl Partition {
    /// Holds an election with this result.
    pub fn elect(&mut self, leader: Option<i32>) {
        self.leader = leader;
        self.leader_epoch = self.leader_epoch.saturating_add(1);
    }
}

impl Model {
    /// A topic, or the error for a name that is none.
    pub fn topic(&mut self, name: &str) -> Result<&mut Topic, Error> {
        self.topics
            .get_mut(name)
            .ok_or_else(|| Error(no_such_topic(name).1))
    }

    /// A partition, or the error for one that does not exist.
    pub fn partition(&mut self, topic: &str, partition: u32) -> Result<&mut Partition, Error> {
        let missing = || Error(format!("topic {topic:?} has no partition {partition}"));
        self.topic(topic)?
            .partitions
            .get_mut(partition as usize)
            .ok_or_else(missing)
    }

    /// The name of the topic that has this id.
    pub(super) fn topic_name(&self, id: Uuid) -> Option<&str> {
        let found = self.topics.iter().find(|(_, topic)| topic.id == id);
        found.map(|(name, _)| name.as_str())
    }

    /// The partition, if `broker` leads it in the epoch that the client knows. A client that knows
    /// no epoch gives a negative one.
    pub(super) fn led_in_epoch(
        &mut self,
        broker: i32,
        topic: &str,
        index: i32,
        epoch: i32,
    ) -> Result<&Partition, ErrorCode> {
        let partition = self.led(broker, topic, index)?.0;
        match epoch {
            ..0 => Ok(partition),
            _ if epoch < partition.leader_epoch => Err(ErrorCode::FENCED_LEADER_EPOCH),
            _ if epoch > partition.leader_epoch => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            _ => Ok(partition),
        }
    }

    /// The partition, if `broker` leads it.
    pub(super) fn led(
        &mut self,
        broker: i32,
        topic: &str,
        index: i32,
    ) -> Result<(&mut Partition, TopicConfig), ErrorCode> {
        let unknown = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
        let topic = self.topics.get_mut(topic).ok_or(unknown)?;
        match topic.partitions.get_mut(index as usize).ok_or(unknown)? {
            partition if partition.leader == Some(broker) => Ok((partition, topic.config)),
            _ => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        }
    }

    /// Makes a topic. Its partitions' leaders go round the brokers, from broker 1.
    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: u32,
        config: TopicConfig,
    ) -> Result<(), Denial> {
        check_topic_name(name).map_err(|why| (ErrorCode::INVALID_TOPIC_EXCEPTION, why))?;
        if self.topics.contains_key(name) {
            return Err((
                ErrorCode::TOPIC_ALREADY_EXISTS,
                format!("topic {name:?} already exists"),
            ));
        }
        let partitions = self.new_partitions(0, partitions)?;
        self.ids_given += 1;
        let id = Uuid::from_u64_pair(u64::from_be_bytes(*b"kurier\0\0"), self.ids_given as u64);
        self.topics.insert(
            name.to_owned(),
            Topic {
                id,
                config,
                partitions,
            },
        );
        Ok(())
    }

    /// Adds partitions until there are this many.
    pub fn grow_topic(&mut self, name: &str, partitions: u32) -> Result<(), Denial> {
        let old = self
            .topics
            .get(name)
            .ok_or_else(|| no_such_topic(name))?
            .partitions
            .len();
        let added = self.new_partitions(old, partitions)?;
        self.topics
            .entry(name.to_owned())
            .and_modify(|topic| topic.partitions.extend(added));
        Ok(())
    }

    /// Removes a topic, and gives it back.
    pub fn delete_topic(&mut self, name: &str) -> Result<Topic, Denial> {
        let topic = self
            .topics
            .remove(name)
            .ok_or_else(|| no_such_topic(name))?;
        let bytes: usize = topic.partitions.iter().map(|p| p.log.stored_bytes()).sum();
        self.stored_bytes = self.stored_bytes.saturating_sub(bytes);
        self.offsets.forget_topic(name);
        Ok(topic)
    }

    fn new_partitions(&self, old: usize, total: u32) -> Result<Vec<Partition>, Denial> {
        let existing: usize = self
            .topics
            .values()
            .map(|topic| topic.partitions.len())
            .sum();
        let most = old + MAX_PARTITIONS.saturating_sub(existing);
        if !(old + 1..=most).contains(&(total as usize)) {
            let words = format!("the partition count must be from {} to {most}", old + 1);
            return Err((ErrorCode::INVALID_PARTITIONS, words));
        }
        let leader = |index: usize| Some(1 + index.checked_rem(self.brokers.len())? as i32);
        let partition = |index| Partition {
            leader: leader(index),
            leader_epoch: 0,
            log: Log::default(),
            follower: None,
            follower_start: None,
            follower_end: None,
        };
        Ok((old..total as usize).map(partition).collect())
    }
}

fn no_such_topic(name: &str) -> Denial {
    (
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        format!("there is no topic {name:?}"),
    )
}
