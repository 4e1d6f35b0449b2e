//! What the admin calls say of brokers and topics.

use kurier_cluster::state::{MetadataSnapshot, TopicInfo};
use kurier_cluster::{Address, BrokerId, Error, Stage, TopicPartition};

/// A topic's entry in an answer, or the error for a topic that the broker could not describe.
pub(crate) fn describe<'a>(
    metadata: &'a MetadataSnapshot,
    name: &str,
) -> Result<&'a TopicInfo, Error> {
    metadata.described_topic(name).map_err(|code| {
        let what = format_args!("cannot describe topic {name:?}");
        Error::rejected(what, code, None).at(Stage::Metadata)
    })
}

/// Every partition of a topic that exists.
pub(crate) fn partitions_of(
    metadata: &MetadataSnapshot,
    name: &str,
) -> Result<Vec<TopicPartition>, Error> {
    let topic = describe(metadata, name)?;
    let ids = topic.partitions.iter();
    Ok(ids
        .map(|each| TopicPartition::new(topic.name.clone(), each.partition))
        .collect())
}

/// A cluster and its brokers.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct ClusterDescription {
    /// The cluster's id.
    pub id: Option<String>,
    /// The broker that takes requests for the controller. Under KRaft it is any broker.
    pub controller: Option<i32>,
    /// The brokers, by id.
    pub brokers: Vec<BrokerDescription>,
}

impl ClusterDescription {
    pub(crate) fn new(metadata: &MetadataSnapshot) -> Self {
        Self {
            id: metadata.cluster_id.as_deref().map(str::to_owned),
            controller: metadata.controller.map(|id| id.0),
            brokers: BrokerDescription::list(metadata),
        }
    }
}

/// A broker, and the address that it advertises.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct BrokerDescription {
    id: i32,
    address: Address,
    rack: Option<String>,
}

impl BrokerDescription {
    pub(crate) fn list(metadata: &MetadataSnapshot) -> Vec<Self> {
        let brokers = metadata.brokers.iter().map(|broker| Self {
            id: broker.id.0,
            address: broker.address.clone(),
            rack: broker.rack.as_deref().map(str::to_owned),
        });
        brokers.collect()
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

    /// Its `broker.rack`.
    pub fn rack(&self) -> Option<&str> {
        self.rack.as_deref()
    }
}

/// A topic, as one broker sees it.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct TopicDescription {
    name: String,
    is_internal: bool,
    partitions: Vec<PartitionDescription>,
}

impl TopicDescription {
    pub(crate) fn new(topic: &TopicInfo) -> Self {
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
        let partitions = topic
            .partitions
            .iter()
            .map(|partition| PartitionDescription {
                partition: partition.partition,
                leader: partition.leader.map(|id| id.0),
                replicas: ids(&partition.replicas),
                in_sync_replicas: ids(&partition.in_sync_replicas),
            });
        Self {
            name: topic.name.to_string(),
            is_internal: topic.is_internal,
            partitions: partitions.collect(),
        }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is one of Kafka's own, such as `__consumer_offsets`.
    pub fn is_internal(&self) -> bool {
        self.is_internal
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
