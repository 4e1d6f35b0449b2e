//! What `kurier topic` prints about one topic.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use anyhow::Result;
use kurier::admin::{ByPartition, ConfigResource, ConfigSource};
use kurier::{Client, Error, ErrorKind, PartitionDescription, TopicDescription};
use kurier_keys::Shown;
use serde_json::{Value, json};

use crate::output::{counted, grouped, json_line, listed, or_dash, table};

pub struct Description {
    topic: TopicDescription,
    contents: Option<Contents>,
}

/// What a broker did not tell is missing here.
struct Contents {
    offsets: BTreeMap<u32, Range<i64>>,
    bytes: BTreeMap<u32, u64>,
    /// The keys that are set on the topic itself.
    configs: Option<BTreeMap<String, Option<String>>>,
}

impl Description {
    pub fn of_replicas(client: &Client, name: &str) -> Result<Self> {
        Ok(Self {
            topic: client.describe_topic(name).wait()?,
            contents: None,
        })
    }

    pub fn in_full(client: &Client, name: &str) -> Result<Self> {
        let topic = client.describe_topic(name).wait()?;
        let offsets = client.topic_offsets(name);
        let bytes = client.topic_sizes(name);
        let configs = client
            .describe_config(ConfigResource::Topic(name.to_owned()))
            .wait();
        let configs = configs
            .inspect_err(|error| warn_of_missing("configs", error))
            .ok();
        let contents = Contents {
            offsets: known("offsets", offsets.wait()),
            bytes: known("sizes", bytes.wait()),
            configs: configs.map(|entries| {
                let own = entries
                    .into_iter()
                    .filter(|entry| entry.source == ConfigSource::Topic);
                own.map(|entry| (entry.name, entry.value)).collect()
            }),
        };
        let contents = Some(contents);
        Ok(Self { topic, contents })
    }

    pub fn partition_count(&self) -> u32 {
        self.topic.partitions().len() as u32
    }

    /// `more` are further fields for the JSON.
    pub fn print<const N: usize>(&self, json: bool, more: [(&str, Value); N]) -> Result<()> {
        let mut out = io::stdout().lock();
        if !json {
            return Ok(self.print_text(&mut out)?);
        }
        let mut all = self.to_json();
        for (name, value) in more {
            all[name] = value;
        }
        Ok(json_line(&mut out, &all)?)
    }

    fn to_json(&self) -> Value {
        let partitions = self.topic.partitions().iter().map(|each| {
            let mut entry = json!({
                "partition": each.partition(),
                "leader": each.leader(),
                "replicas": each.replicas(),
                "in_sync_replicas": each.in_sync_replicas(),
            });
            if let Some(contents) = &self.contents {
                let offsets = contents.offsets.get(&each.partition());
                entry["start_offset"] = offsets.map(|log| log.start).into();
                entry["end_offset"] = offsets.map(|log| log.end).into();
                entry["records"] = contents.records(each).into();
                entry["bytes"] = contents.bytes(each).into();
            }
            entry
        });
        let mut all =
            json!({ "topic": self.topic.name(), "partitions": Vec::from_iter(partitions) });
        if let Some(contents) = &self.contents {
            all["records"] = self.total(|each| contents.records(each)).into();
            all["bytes"] = self.total(|each| contents.bytes(each)).into();
            all["configs"] = json!(contents.configs);
        }
        all
    }

    /// `None` unless every partition's figure is known.
    fn total(&self, figure: impl Fn(&PartitionDescription) -> Option<u64>) -> Option<u64> {
        let mut figures = self.topic.partitions().iter().map(figure);
        figures.try_fold(0, |sum: u64, figure| Some(sum.saturating_add(figure?)))
    }

    fn print_text(&self, out: &mut impl Write) -> io::Result<()> {
        let count = counted(self.partition_count().into(), "partition");
        writeln!(out, "Topic {} has {count}.", self.topic.name())?;
        let mut headings = vec!["partition", "leader", "replicas", "in sync"];
        if self.contents.is_some() {
            headings.extend(["start", "end", "records", "bytes"]);
        }
        let rows = self.topic.partitions().iter().map(|each| {
            let leader = each.leader().map_or("none".to_owned(), |id| id.to_string());
            let mut row = vec![each.partition().to_string(), leader];
            row.extend([each.replicas(), each.in_sync_replicas()].map(listed));
            if let Some(contents) = &self.contents {
                let offsets = contents.offsets.get(&each.partition());
                row.extend([offsets.map(|log| log.start), offsets.map(|log| log.end)].map(or_dash));
                row.extend(
                    [contents.records(each), contents.bytes(each)]
                        .map(|count| or_dash(count.map(grouped))),
                );
            }
            row
        });
        table(out, &headings, 0, rows)?;
        let Some(contents) = &self.contents else {
            return Ok(());
        };
        if let Some(records) = self.total(|each| contents.records(each)) {
            let bytes = self.total(|each| contents.bytes(each));
            let bytes = bytes.map(|bytes| format!(", in {}", counted(bytes, "byte")));
            writeln!(
                out,
                "It holds up to {}{}.",
                counted(records, "record"),
                bytes.unwrap_or_default()
            )?;
        }
        for (key, value) in contents.configs.iter().flatten() {
            let line = format!("{key}={}", or_dash(value.as_deref()));
            writeln!(out, "{}", Shown(line.as_bytes()))?;
        }
        Ok(())
    }
}

impl Contents {
    /// Compaction and the markers of transactions make the true count lower.
    fn records(&self, partition: &PartitionDescription) -> Option<u64> {
        let log = self.offsets.get(&partition.partition())?;
        Some(log.end.saturating_sub(log.start).max(0) as u64)
    }

    fn bytes(&self, partition: &PartitionDescription) -> Option<u64> {
        self.bytes.get(&partition.partition()).copied()
    }
}

/// The figures that came, after one warning for those that did not.
fn known<T>(what: &str, results: Result<ByPartition<T>, Error>) -> BTreeMap<u32, T> {
    let mut figures = BTreeMap::new();
    let mut failure = None;
    for (id, result) in results
        .map_err(|error| failure = Some(error))
        .unwrap_or_default()
    {
        match result {
            Ok(figure) => drop(figures.insert(id.partition, figure)),
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    failure.inspect(|error| warn_of_missing(what, error));
    figures
}

/// Some hosted services, and the embedded cluster, never give sizes or configs.
fn warn_of_missing(what: &str, error: &Error) {
    if error.kind() != ErrorKind::Unsupported {
        tracing::warn!("some {what} are left out: {error}");
    }
}
