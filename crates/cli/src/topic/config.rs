//! `kurier topic config`

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::Result;
use kurier::Client;
use kurier::admin::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
use serde_json::json;

use crate::output::{json_line, or_dash, table};
use crate::values::pair;

/// How long a change may take to show. Another broker may not have heard of it yet.
const PROPAGATION: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    name: String,
    /// Give a key this value; may be repeated, as may the next three
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// Take a key back to its default
    #[arg(long, alias = "delete", value_name = "KEY")]
    unset: Vec<String>,
    /// Add an item to a key that holds a list
    #[arg(long, value_name = "KEY=ITEM", value_parser = pair)]
    append: Vec<(String, String)>,
    /// Remove an item from a key that holds a list
    #[arg(long, value_name = "KEY=ITEM", value_parser = pair)]
    subtract: Vec<(String, String)>,
    /// Also show the keys that are not set on the topic
    #[arg(long)]
    all: bool,
}

impl Arguments {
    fn changes(&self) -> Vec<ConfigChange> {
        let mut changes = Vec::from_iter(self.unset.iter().map(ConfigChange::unset));
        changes.extend(
            self.set
                .iter()
                .map(|(key, value)| ConfigChange::set(key, value)),
        );
        changes.extend(
            self.append
                .iter()
                .map(|(key, item)| ConfigChange::append(key, item)),
        );
        changes.extend(
            self.subtract
                .iter()
                .map(|(key, item)| ConfigChange::subtract(key, item)),
        );
        changes
    }
}

pub fn run(client: &Client, arguments: Arguments, json: bool) -> Result<()> {
    let topic = ConfigResource::Topic(arguments.name.clone());
    let describe = || client.describe_config(topic.clone()).wait();
    let mut entries = describe()?;
    let changes = arguments.changes();
    if !changes.is_empty() {
        client.alter_config(topic.clone(), changes).wait()?;
        let before = std::mem::replace(&mut entries, describe()?);
        let changed_at = Instant::now();
        while entries == before && changed_at.elapsed() < PROPAGATION {
            std::thread::sleep(PROPAGATION / 20);
            entries = describe()?;
        }
    }
    entries.retain(|entry| arguments.all || entry.source == ConfigSource::Topic);
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(print(
        &mut io::stdout().lock(),
        &arguments.name,
        &entries,
        json,
    )?)
}

fn print(out: &mut impl Write, topic: &str, entries: &[ConfigEntry], json: bool) -> io::Result<()> {
    if json {
        let configs = entries.iter().map(
            |entry| json!({ "name": entry.name, "value": entry.value, "source": source(entry) }),
        );
        return json_line(
            out,
            &json!({ "topic": topic, "configs": Vec::from_iter(configs) }),
        );
    }
    if entries.is_empty() {
        return writeln!(
            out,
            "Topic {topic} has no config of its own; --all shows the defaults."
        );
    }
    let rows = entries.iter().map(|entry| {
        vec![
            entry.name.clone(),
            or_dash(entry.value.as_deref()),
            source(entry).to_owned(),
        ]
    });
    table(out, &["key", "value", "source"], 3, rows)
}

fn source(entry: &ConfigEntry) -> &'static str {
    match entry.source {
        ConfigSource::Topic => "topic",
        ConfigSource::Broker | ConfigSource::BrokerFile => "broker",
        ConfigSource::Cluster => "cluster",
        ConfigSource::Default => "default",
        _ => "other",
    }
}
