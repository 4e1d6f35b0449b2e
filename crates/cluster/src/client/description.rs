use kurier_protocol::ErrorCode;
use kurier_protocol::messages::metadata_response::MetadataResponseTopic;
use kurier_protocol::messages::{BrokerId, MetadataResponse};

use crate::types::{Address, Error, Stage};

/// A broker, and the address that it advertises.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct BrokerDescription {
    id: i32,
    pub(super) address: Address,
}

impl BrokerDescription {
    pub(super) fn list(metadata: &MetadataResponse) -> Vec<Self> {
        let mut brokers: Vec<_> = (metadata.brokers.iter())
            .filter_map(|broker| {
                let id = *broker.node_id;
                Some(Self {
                    id,
                    address: Address::advertised(id, &broker.host, broker.port)?,
                })
            })
            .collect();
        brokers.sort_by_key(Self::id);
        brokers
    }

    /// The broker's id.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// Its host name or IP address.
    pub fn host(&self) -> &str {
        &self.address.host
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.address.port
    }
}

/// A topic, as one broker sees it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct TopicDescription {
    name: String,
    partitions: Vec<PartitionDescription>,
}

impl TopicDescription {
    /// From the answer to a request about this topic alone.
    pub(super) fn read(name: &str, response: &MetadataResponse) -> Result<Self, Error> {
        let code = match response.topics.first() {
            Some(topic) if topic.error_code == 0 => return Ok(Self::new(name, topic)),
            Some(topic) => ErrorCode::new(topic.error_code),
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        };
        let what = format_args!("cannot describe topic {name:?}");
        Err(Error::rejected(what, code, None).at(Stage::Metadata))
    }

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
        Self {
            name: name.to_owned(),
            partitions,
        }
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
