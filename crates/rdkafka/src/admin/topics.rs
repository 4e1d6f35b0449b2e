//! The arguments of the calls that change topics.

use kurier_admin::Placement;

use super::Change;
use crate::error::{KafkaError, KafkaResult};

/// For each partition, the brokers that hold it, its leader first.
pub type PartitionAssignment<'a> = &'a [&'a [i32]];

fn placement(assignment: PartitionAssignment<'_>, dry_run: bool) -> Placement {
    Placement {
        replicas: assignment.iter().map(|brokers| brokers.to_vec()).collect(),
        dry_run,
    }
}

/// Who holds a new topic's partitions.
#[derive(Debug)]
pub enum TopicReplication<'a> {
    /// This many brokers, of the cluster's choosing. -1 is its default.
    Fixed(i32),
    /// These.
    Variable(PartitionAssignment<'a>),
}

/// A topic to create.
#[derive(Debug)]
pub struct NewTopic<'a> {
    /// Its name.
    pub name: &'a str,
    /// How many partitions it has. -1 is the cluster's default.
    pub num_partitions: i32,
    /// Who holds them.
    pub replication: TopicReplication<'a>,
    /// Its settings.
    pub config: Vec<(&'a str, &'a str)>,
}

impl<'a> NewTopic<'a> {
    /// A topic with no settings of its own.
    pub fn new(name: &'a str, num_partitions: i32, replication: TopicReplication<'a>) -> Self {
        Self {
            name,
            num_partitions,
            replication,
            config: Vec::new(),
        }
    }

    /// Adds a setting.
    pub fn set(mut self, key: &'a str, value: &'a str) -> Self {
        self.config.push((key, value));
        self
    }

    pub(super) fn to_change(&self, dry_run: bool) -> KafkaResult<Change> {
        let topic = self.to_native(dry_run)?;
        Ok(Change {
            name: self.name.to_owned(),
            start: Box::new(move |client, _| client.create_topic(topic)),
        })
    }

    fn to_native(&self, dry_run: bool) -> KafkaResult<kurier::NewTopic> {
        let needs =
            |what| KafkaError::AdminOpCreation(format!("topic {:?} needs {what}", self.name));
        let mut topic = kurier::NewTopic::new(self.name);
        for &(key, value) in &self.config {
            topic = topic.config(key, value);
        }
        let replicas = match self.replication {
            TopicReplication::Fixed(replicas) => replicas,
            TopicReplication::Variable(assignment) => {
                if assignment.len() as i32 != self.num_partitions {
                    return Err(needs("one list of brokers for each partition"));
                }
                return Ok(topic.placement(placement(assignment, dry_run)));
            }
        };
        match self.num_partitions {
            -1 => {}
            count @ 1.. => topic = topic.partitions(count as u32),
            _ => return Err(needs("at least 1 partition, or -1")),
        }
        if replicas != -1 {
            let replicas = replicas
                .try_into()
                .map_err(|_| needs("a replication factor from 1, or -1"))?;
            topic = topic.replication_factor(replicas);
        }
        Ok(topic.placement(placement(&[], dry_run)))
    }
}

/// A topic to grow.
pub struct NewPartitions<'a> {
    /// Its name.
    pub topic_name: &'a str,
    /// How many partitions it is to have in all.
    pub new_partition_count: usize,
    /// Who holds the new ones, if not brokers of the cluster's choosing.
    pub assignment: Option<PartitionAssignment<'a>>,
}

impl<'a> NewPartitions<'a> {
    /// Up to this many partitions.
    pub fn new(topic_name: &'a str, new_partition_count: usize) -> Self {
        Self {
            topic_name,
            new_partition_count,
            assignment: None,
        }
    }

    /// Says who holds the new ones.
    pub fn assign(self, assignment: PartitionAssignment<'a>) -> Self {
        Self {
            assignment: Some(assignment),
            ..self
        }
    }

    pub(super) fn to_change(&self, dry_run: bool) -> KafkaResult<Change> {
        let topic = self.topic_name;
        let count = self.new_partition_count;
        let placement = placement(self.assignment.unwrap_or_default(), dry_run);
        if count == 0 || placement.replicas.len() > count {
            let why = format!(
                "topic {topic:?} needs at least 1 partition, and no fewer than are assigned"
            );
            return Err(KafkaError::AdminOpCreation(why));
        }
        let count = count.try_into().unwrap_or(u32::MAX);
        Ok(Change {
            name: topic.to_owned(),
            start: Box::new(move |client, topic| client.grow_topic_with(topic, count, placement)),
        })
    }
}
