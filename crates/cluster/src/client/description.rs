use kurier_protocol::messages::BrokerId;
use kurier_protocol::messages::metadata_response::MetadataResponseTopic;

/// A topic, as one broker sees it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct TopicDescription {
    name: String,
    partitions: Vec<PartitionDescription>,
}

impl TopicDescription {
    pub(super) fn new(name: &str, topic: &MetadataResponseTopic) -> Self {
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
        let mut partitions: Vec<_> = (topic.partitions.iter())
            .map(|partition| PartitionDescription {
                partition: partition.partition_index.max(0) as u32,
                leader: Some(partition.leader_id.0).filter(|&id| id >= 0),
                replicas: ids(&partition.replica_nodes),
                in_sync_replicas: ids(&partition.isr_nodes),
            })
            .collect();
        partitions.sort_by_key(|partition| partition.partition);
        Self { name: name.to_owned(), partitions }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its partitions, in order.
    pub fn partitions(&self) -> &[PartitionDescription] {
        &self.partitions
    }
}

/// Where one partition is kept.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct PartitionDescription {
    partition: u32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync_replicas: Vec<i32>,
}

impl PartitionDescription {
    /// The partition's number.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// The broker that takes its writes, if one does.
    pub fn leader(&self) -> Option<i32> {
        self.leader
    }

    /// The brokers that hold a copy.
    pub fn replicas(&self) -> &[i32] {
        &self.replicas
    }

    /// The replicas that are up to date.
    pub fn in_sync_replicas(&self) -> &[i32] {
        &self.in_sync_replicas
    }
}
