//! The cluster as one broker sees it.

use kurier_cluster::Address;
use kurier_protocol::messages::metadata_response::{
    MetadataResponsePartition, MetadataResponseTopic,
};
use kurier_protocol::messages::{BrokerId, MetadataResponse};

use crate::translate::from_wire;
use crate::types::RDKafkaRespErr;

/// A struct whose fields are each read through a method of the same name.
macro_rules! read_only {
    ($(#[$doc:meta])* $name:ident { $($about:literal $field:ident: $type:ty $(as &$lent:ty)?,)* } $($rest:tt)*) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name {
            $($field: $type,)*
            $($rest)*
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
    pub(crate) cluster_id: Option<String>,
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
    pub(crate) fn new(origin: &Address, response: MetadataResponse) -> Self {
        let brokers: Vec<_> = (response.brokers.iter())
            .map(|each| MetadataBroker {
                id: *each.node_id,
                host: each.host.to_string(),
                port: each.port,
            })
            .collect();
        let is_origin = |each: &&MetadataBroker| {
            each.host == *origin.host && each.port == i32::from(origin.port)
        };
        let id = brokers.iter().find(is_origin).map(|broker| broker.id);
        Self {
            orig_broker_name: broker_name(&origin.host_and_port(), id),
            orig_broker_id: id.unwrap_or(-1),
            brokers,
            topics: response.topics.iter().map(topic).collect(),
            cluster_id: response.cluster_id.map(|id| id.to_string()),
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

fn topic(topic: &MetadataResponseTopic) -> MetadataTopic {
    let mut partitions: Vec<_> = topic.partitions.iter().map(partition).collect();
    partitions.sort_by_key(MetadataPartition::id);
    let name = topic
        .name
        .as_ref()
        .map(|name| name.to_string())
        .unwrap_or_default();
    MetadataTopic {
        name,
        error: from_wire(topic.error_code),
        partitions,
    }
}

fn partition(partition: &MetadataResponsePartition) -> MetadataPartition {
    let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
    MetadataPartition {
        id: partition.partition_index,
        error: from_wire(partition.error_code),
        leader: *partition.leader_id,
        replicas: ids(&partition.replica_nodes),
        isr: ids(&partition.isr_nodes),
    }
}
