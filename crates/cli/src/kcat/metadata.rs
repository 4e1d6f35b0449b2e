//! `kcat -L`

use std::io::{self, Write};

use anyhow::Result;
use kurier::{Client, ErrorCode, SecurityProtocol};
use kurier_cluster::BrokerId;
use kurier_cluster::state::{MetadataQuery, MetadataSnapshot, PartitionInfo, TopicInfo};

use super::error_text;
use super::json::Json;
use crate::output::{buffered_output, listed};

struct Listing<'a> {
    metadata: MetadataSnapshot,
    topic: Option<&'a str>,
    /// The id of the broker that answered, or -1 if it was reached by an address that it does not advertise.
    origin_id: i32,
    origin_name: String,
}

pub fn print(client: &Client, topic: Option<&String>, json: bool) -> Result<()> {
    let query = topic.map_or_else(MetadataQuery::all_topics, |name| {
        MetadataQuery::topics([&**name])
    });
    let metadata = client.metadata(query).wait()?;
    let origin = &metadata.origin;
    let mut brokers = metadata.brokers.iter();
    let known = brokers
        .find(|broker| broker.address.host == origin.host && broker.address.port == origin.port);
    let scheme = match client.config().security.protocol.unwrap_or_default() {
        SecurityProtocol::Ssl => "ssl://",
        SecurityProtocol::SaslPlaintext => "sasl_plaintext://",
        SecurityProtocol::SaslSsl => "sasl_ssl://",
        _ => "",
    };
    let label = known.map_or("bootstrap".to_owned(), |broker| broker.id.to_string());
    let listing = Listing {
        topic: topic.map(|name| &**name),
        origin_id: wire_id(known.map(|broker| broker.id)),
        origin_name: format!("{scheme}{}:{}/{label}", origin.host, origin.port),
        metadata,
    };
    let mut out = buffered_output();
    if json {
        listing.to_json().write(&mut out)?;
    } else {
        listing.print(&mut out)?;
    }
    Ok(out.flush()?)
}

fn wire_id(broker: Option<BrokerId>) -> i32 {
    broker.map_or(-1, |id| id.0)
}

fn error_of(code: ErrorCode) -> Option<String> {
    (code != ErrorCode::NONE).then(|| error_text(code))
}

impl Listing<'_> {
    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Self {
            metadata,
            origin_id,
            origin_name,
            ..
        } = self;
        let subject = self.topic.unwrap_or("all topics");
        writeln!(
            out,
            "Metadata for {subject} (from broker {origin_id}: {origin_name}):"
        )?;
        writeln!(out, " {} brokers:", metadata.brokers.len())?;
        for broker in &metadata.brokers {
            let role = if Some(broker.id) == metadata.controller {
                " (controller)"
            } else {
                ""
            };
            writeln!(
                out,
                "  broker {} at {}:{}{role}",
                broker.id, broker.address.host, broker.address.port
            )?;
        }
        writeln!(out, " {} topics:", metadata.topics.len())?;
        for topic in &metadata.topics {
            write!(
                out,
                "  topic \"{}\" with {} partitions:",
                topic.name,
                topic.partitions.len()
            )?;
            if let Some(error) = error_of(topic.error) {
                let is_passing = topic.error == ErrorCode::LEADER_NOT_AVAILABLE;
                write!(
                    out,
                    " {error}{}",
                    if is_passing { " (try again)" } else { "" }
                )?;
            }
            writeln!(out)?;
            for each in &topic.partitions {
                let error = error_of(each.error).map(|error| format!(", {error}"));
                writeln!(
                    out,
                    "    partition {}, leader {}, replicas: {}, isrs: {}{}",
                    each.partition,
                    wire_id(each.leader),
                    listed(&each.replicas),
                    listed(&each.in_sync_replicas),
                    error.unwrap_or_default()
                )?;
            }
        }
        Ok(())
    }

    fn to_json(&self) -> Json<'static> {
        let named = |id: i32, name: String| {
            Json::object([
                ("id", Some(Json::number(id))),
                ("name", Some(Json::Text(name))),
            ])
        };
        let brokers = self.metadata.brokers.iter();
        let brokers = brokers.map(|broker| {
            named(
                broker.id.0,
                format!("{}:{}", broker.address.host, broker.address.port),
            )
        });
        let query = Json::object([("topic", Some(Json::text(self.topic.unwrap_or("*"))))]);
        Json::object([
            (
                "originating_broker",
                Some(named(self.origin_id, self.origin_name.clone())),
            ),
            ("query", Some(query)),
            (
                "controllerid",
                Some(Json::number(wire_id(self.metadata.controller))),
            ),
            ("brokers", Some(Json::Array(brokers.collect()))),
            (
                "topics",
                Some(Json::Array(
                    self.metadata.topics.iter().map(topic_json).collect(),
                )),
            ),
        ])
    }
}

fn topic_json(topic: &TopicInfo) -> Json<'static> {
    Json::object([
        ("topic", Some(Json::text(&topic.name))),
        ("error", error_of(topic.error).map(Json::Text)),
        (
            "partitions",
            Some(Json::Array(
                topic.partitions.iter().map(partition_json).collect(),
            )),
        ),
    ])
}

fn partition_json(partition: &PartitionInfo) -> Json<'static> {
    let ids = |brokers: &[BrokerId]| {
        let objects = brokers
            .iter()
            .map(|id| Json::object([("id", Some(Json::number(id.0)))]));
        Some(Json::Array(objects.collect()))
    };
    Json::object([
        ("partition", Some(Json::number(partition.partition))),
        ("error", error_of(partition.error).map(Json::Text)),
        ("leader", Some(Json::number(wire_id(partition.leader)))),
        ("replicas", ids(&partition.replicas)),
        ("isrs", ids(&partition.in_sync_replicas)),
    ])
}
