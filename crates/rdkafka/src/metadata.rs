//! The cluster as one broker sees it.

use kurier_cluster::BrokerId;
use kurier_cluster::state::{MetadataSnapshot, PartitionInfo, TopicInfo};

use crate::translate::from_wire;
use crate::types::RDKafkaRespErr;

/// A struct whose fields are each read through a method of the same name.
macro_rules! read_only {
    ($(#[$doc:meta])* $name:ident { $($about:literal $field:ident: $type:ty $(as &$lent:ty)?,)* }) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name {
            $($field: $type,)*
        }

        impl $name {
            $(read_only!(@get $about $field: $type $(as &$lent)?);)*
        }
    };
    (@get $about:literal $field:ident: $type:ty as &$lent:ty) => {
        #[doc = $about]
        pub fn $field(&self) -> &$lent {
            &self.$field
        }
    };
    (@get $about:literal $field:ident: $type:ty) => {
        #[doc = $about]
        pub fn $field(&self) -> $type {
            self.$field
        }
    };
}

read_only! {
    /// The answer to [`Client::fetch_metadata`](crate::client::Client::fetch_metadata).
    Metadata {
        "The address and id of the broker that answered." orig_broker_name: String as &str,
        "Its id, or -1 if it is listed under another address." orig_broker_id: i32,
        "The brokers." brokers: Vec<MetadataBroker> as &[MetadataBroker],
        "The topics that were asked about." topics: Vec<MetadataTopic> as &[MetadataTopic],
    }
}

read_only! {
    /// A broker.
    MetadataBroker {
        "Its id." id: i32,
        "The host that it advertises." host: String as &str,
        "The port that it advertises." port: i32,
    }
}

read_only! {
    /// A topic.
    MetadataTopic {
        "Its name." name: String as &str,
        "Why it cannot be described, if it cannot." error: Option<RDKafkaRespErr>,
        "Its partitions, in order." partitions: Vec<MetadataPartition> as &[MetadataPartition],
    }
}

read_only! {
    /// A partition.
    MetadataPartition {
        "Its number." id: i32,
        "What is wrong with it, if anything is." error: Option<RDKafkaRespErr>,
        "The broker that leads it, or -1." leader: i32,
        "The brokers that hold a copy." replicas: Vec<i32> as &[i32],
        "Those that are up to date." isr: Vec<i32> as &[i32],
    }
}

impl Metadata {
    pub(crate) fn new(snapshot: &MetadataSnapshot) -> Self {
        let origin = snapshot.origin.host_and_port();
        let mut listed = snapshot.brokers.iter();
        let id = listed
            .find(|each| each.address.host_and_port() == origin)
            .map(|broker| broker.id.0);
        let brokers = snapshot.brokers.iter().map(|each| MetadataBroker {
            id: each.id.0,
            host: each.address.host.to_string(),
            port: each.address.port.into(),
        });
        Self {
            orig_broker_name: broker_name(&origin, id),
            orig_broker_id: id.unwrap_or(-1),
            brokers: brokers.collect(),
            topics: snapshot.topics.iter().map(topic).collect(),
        }
    }
}

/// As librdkafka names a broker.
pub(crate) fn broker_name(address: &str, id: Option<i32>) -> String {
    id.map_or_else(
        || format!("{address}/bootstrap"),
        |id| format!("{address}/{id}"),
    )
}

fn topic(topic: &TopicInfo) -> MetadataTopic {
    MetadataTopic {
        name: topic.name.to_string(),
        error: from_wire(topic.error.number()),
        partitions: topic.partitions.iter().map(partition).collect(),
    }
}

fn partition(partition: &PartitionInfo) -> MetadataPartition {
    let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
    MetadataPartition {
        id: partition.partition as i32,
        error: from_wire(partition.error.number()),
        leader: partition.leader.map_or(-1, |id| id.0),
        replicas: ids(&partition.replicas),
        isr: ids(&partition.in_sync_replicas),
    }
}
