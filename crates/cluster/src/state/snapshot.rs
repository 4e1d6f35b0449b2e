//! One Metadata request and its answer. Every client reads the response through this file.

use std::sync::Arc;

use kurier_protocol::messages::metadata_request::MetadataRequestTopic;
use kurier_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kurier_protocol::messages::{self, MetadataRequest, MetadataResponse};
use kurier_protocol::{ErrorCode, Uuid, wire_topic_name};

use crate::types::{Address, BrokerId, Error, ErrorKind, Stage};

/// The first version in which a client can decline to create topics.
const CREATE_FLAG_SINCE: i16 = 4;
/// The first version that can say what a principal may do with a topic.
const OPERATIONS_SINCE: i16 = 8;
/// What a broker gives as a topic's operations when it was not asked for them.
const OPERATIONS_UNKNOWN: i32 = i32::MIN;
/// Before this version a leader epoch can be wrong during a reassignment.
const EPOCHS_SINCE: i16 = 9;

/// What a Metadata request asks.
#[derive(Clone, Debug)]
pub struct MetadataQuery {
    /// `None` asks about every topic.
    pub topics: Option<Vec<Arc<str>>>,
    /// Whether the broker may create the topics that are missing.
    pub create_topics: bool,
    /// Whether to ask what this principal may do with each topic.
    pub authorized_operations: bool,
}

impl MetadataQuery {
    /// Asks about the brokers and these topics, and creates none.
    pub fn topics<N: Into<Arc<str>>>(names: impl IntoIterator<Item = N>) -> Self {
        Self {
            topics: Some(names.into_iter().map(Into::into).collect()),
            ..Self::all_topics()
        }
    }

    /// Asks about the brokers alone.
    pub fn brokers() -> Self {
        Self::topics::<&str>([])
    }

    /// Asks about the brokers and every topic.
    pub fn all_topics() -> Self {
        Self {
            topics: None,
            create_topics: false,
            authorized_operations: false,
        }
    }

    pub(crate) fn request(&self, version: i16) -> MetadataRequest {
        let entry = |name: &Arc<str>| {
            MetadataRequestTopic::default().with_name(Some(wire_topic_name(name)))
        };
        let topics = self.topics.as_ref();
        MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(entry).collect()))
            .with_allow_auto_topic_creation(self.create_topics || version < CREATE_FLAG_SINCE)
            .with_include_topic_authorized_operations(
                self.authorized_operations && version >= OPERATIONS_SINCE,
            )
    }
}

/// The cluster as one broker saw it.
#[derive(Clone, Debug)]
pub struct MetadataSnapshot {
    /// Where the answer came from.
    pub origin: Address,
    /// The cluster's id.
    pub cluster_id: Option<Arc<str>>,
    /// The broker that takes admin requests. Under KRaft it is any broker, which forwards them.
    pub controller: Option<BrokerId>,
    /// The brokers whose address can be used, by id. There is at least one.
    pub brokers: Vec<BrokerInfo>,
    /// The topics, by name.
    pub topics: Vec<TopicInfo>,
}

/// One broker of a [`MetadataSnapshot`].
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct BrokerInfo {
    /// The broker's id.
    pub id: BrokerId,
    /// The address that the broker advertises.
    pub address: Address,
    /// Its `broker.rack`.
    pub rack: Option<Arc<str>>,
}

/// One topic of a [`MetadataSnapshot`].
#[derive(Clone, Debug)]
pub struct TopicInfo {
    /// The topic's name.
    pub name: Arc<str>,
    /// The topic's id, which brokers give from Kafka 2.8.
    pub id: Option<Uuid>,
    /// Why the topic cannot be described, or [`ErrorCode::NONE`].
    pub error: ErrorCode,
    /// Whether the topic is Kafka's own, as `__consumer_offsets` is.
    pub is_internal: bool,
    /// The partitions, by number.
    pub partitions: Vec<PartitionInfo>,
    /// One bit for each ACL operation that this principal may do, if the broker said.
    pub authorized_operations: Option<i32>,
}

/// One partition of a [`TopicInfo`].
#[derive(Clone, Debug)]
pub struct PartitionInfo {
    /// The partition's number.
    pub partition: u32,
    /// What is wrong with the partition, or [`ErrorCode::NONE`].
    pub error: ErrorCode,
    /// The broker that takes its writes.
    pub leader: Option<BrokerId>,
    /// The leader's epoch, if the broker gave one that can be trusted.
    pub leader_epoch: Option<i32>,
    /// The brokers that hold a copy.
    pub replicas: Vec<BrokerId>,
    /// The replicas that are up to date.
    pub in_sync_replicas: Vec<BrokerId>,
}

impl MetadataSnapshot {
    pub(crate) fn read(
        response: MetadataResponse,
        version: i16,
        origin: Address,
    ) -> Result<Self, Error> {
        let code = ErrorCode::new(response.error_code);
        if code != ErrorCode::NONE {
            return Err(Error::rejected("Metadata was refused", code, None).at(Stage::Metadata));
        }
        let mut brokers: Vec<_> = response.brokers.iter().filter_map(read_broker).collect();
        if brokers.is_empty() {
            let error = Error::new(ErrorKind::Protocol, "its metadata lists no usable broker");
            return Err(error.at(Stage::Metadata));
        }
        brokers.sort_by_key(|broker| broker.id);
        let topics = response.topics.into_iter();
        let mut topics: Vec<_> = topics
            .filter_map(|topic| read_topic(topic, version))
            .collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self {
            origin,
            cluster_id: response.cluster_id.as_deref().map(Arc::from),
            controller: BrokerId::from_wire(*response.controller_id),
            brokers,
            topics,
        })
    }

    /// A topic's entry, which may hold an error.
    pub fn topic(&self, name: &str) -> Option<&TopicInfo> {
        let found = self
            .topics
            .binary_search_by(|topic| (*topic.name).cmp(name));
        found.ok().map(|index| &self.topics[index])
    }

    /// A topic's entry, or the code that says why the broker could not describe it.
    pub fn described_topic(&self, name: &str) -> Result<&TopicInfo, ErrorCode> {
        match self.topic(name) {
            None => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            Some(topic) if topic.error != ErrorCode::NONE => Err(topic.error),
            Some(topic) => Ok(topic),
        }
    }
}

fn read_broker(broker: &MetadataResponseBroker) -> Option<BrokerInfo> {
    let address = Address::advertised(*broker.node_id, &broker.host, broker.port)?;
    Some(BrokerInfo {
        id: address.broker?,
        address,
        rack: broker.rack.as_deref().map(Arc::from),
    })
}

fn read_topic(topic: MetadataResponseTopic, version: i16) -> Option<TopicInfo> {
    let partitions = topic.partitions.into_iter();
    let mut partitions: Vec<_> = partitions
        .filter_map(|partition| read_partition(partition, version))
        .collect();
    partitions.sort_by_key(|partition| partition.partition);
    let operations = topic.topic_authorized_operations;
    Some(TopicInfo {
        name: topic.name?.as_str().into(),
        id: (!topic.topic_id.is_nil()).then_some(topic.topic_id),
        error: ErrorCode::new(topic.error_code),
        is_internal: topic.is_internal,
        partitions,
        authorized_operations: (operations != OPERATIONS_UNKNOWN).then_some(operations),
    })
}

fn read_partition(partition: MetadataResponsePartition, version: i16) -> Option<PartitionInfo> {
    let ids = |ids: Vec<messages::BrokerId>| {
        let ids = ids.into_iter();
        ids.filter_map(|id| BrokerId::from_wire(*id)).collect()
    };
    let has_epoch = partition.leader_epoch >= 0 && version >= EPOCHS_SINCE;
    Some(PartitionInfo {
        partition: u32::try_from(partition.partition_index).ok()?,
        error: ErrorCode::new(partition.error_code),
        leader: BrokerId::from_wire(*partition.leader_id),
        leader_epoch: has_epoch.then_some(partition.leader_epoch),
        replicas: ids(partition.replica_nodes),
        in_sync_replicas: ids(partition.isr_nodes),
    })
}
