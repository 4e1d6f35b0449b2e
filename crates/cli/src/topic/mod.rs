//! `kurier topic`

mod config;
mod describe;
mod grow;

use std::io::{self, Write};

use anyhow::Result;
use kurier::{Client, ErrorCode, NewTopic, TopicDescription};
use serde_json::json;

use crate::confirm::Confirmation;
use crate::connection::Connection;
use crate::output::{counted, json_line, table};
use crate::values;
use describe::Description;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show every topic
    List {
        /// Include Kafka's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Create a topic
    Create(Create),
    /// Show a topic's partitions, with their replicas, offsets and sizes, and its own configs
    Describe { name: String },
    /// Show or change a topic's configs
    Config(config::Arguments),
    /// Add partitions, once no group is behind. Many keys then move to another partition
    Grow(grow::Arguments),
    /// Delete a topic and its records
    Delete {
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
struct Create {
    name: String,
    /// [default: the broker's]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// Brokers that hold each partition [default: the broker's]
    #[arg(long, value_name = "N")]
    replication_factor: Option<u16>,
    /// A topic setting, such as cleanup.policy=compact; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::pair)]
    config: Vec<(String, String)>,
    /// Leave a topic that exists as it is
    #[arg(long)]
    if_not_exists: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.connection.client()?;
    let json = arguments.json;
    match arguments.action {
        Action::List { internal } => list(&client, internal, json),
        Action::Create(wanted) => create(&client, wanted, json),
        Action::Describe { name } => Description::in_full(&client, &name)?.print(json, []),
        Action::Config(arguments) => config::run(&client, arguments, json),
        Action::Grow(arguments) => grow::run(&client, arguments, json),
        Action::Delete { name, confirmation } => delete(&client, &name, &confirmation, json),
    }
}

fn list(client: &Client, includes_internal: bool, json: bool) -> Result<()> {
    let mut topics = client.list_topics().wait()?;
    topics.retain(|topic| includes_internal || !topic.is_internal());
    let replicas = |topic: &TopicDescription| {
        let counts = topic.partitions().iter().map(|each| each.replicas().len());
        counts.min().unwrap_or(0)
    };
    let mut out = io::stdout().lock();
    if json {
        let entries = topics.iter().map(|topic| {
            json!({
                "topic": topic.name(),
                "partitions": topic.partitions().len(),
                "replication_factor": replicas(topic),
                "internal": topic.is_internal(),
            })
        });
        return Ok(json_line(
            &mut out,
            &json!({ "topics": Vec::from_iter(entries) }),
        )?);
    }
    let rows = topics.iter().map(|topic| {
        vec![
            topic.name().to_owned(),
            topic.partitions().len().to_string(),
            replicas(topic).to_string(),
        ]
    });
    Ok(table(
        &mut out,
        &["topic", "partitions", "replicas"],
        1,
        rows,
    )?)
}

fn create(client: &Client, wanted: Create, json: bool) -> Result<()> {
    let mut topic = NewTopic::new(&wanted.name);
    topic = wanted
        .partitions
        .into_iter()
        .fold(topic, NewTopic::partitions);
    topic = wanted
        .replication_factor
        .into_iter()
        .fold(topic, NewTopic::replication_factor);
    for (key, value) in wanted.config {
        topic = topic.config(key, value);
    }
    let was_created = match client.create_topic(topic).wait() {
        Err(error)
            if wanted.if_not_exists && error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS) =>
        {
            false
        }
        result => result.map(|()| true)?,
    };
    let description = Description::of_replicas(client, &wanted.name)?;
    let count = description.partition_count();
    if !was_created && wanted.partitions.is_some_and(|wanted| wanted != count) {
        tracing::warn!(
            "the topic exists with {}, and is left as it is",
            counted(count.into(), "partition")
        );
    }
    description.print(json, [("created", was_created.into())])
}

fn delete(client: &Client, name: &str, confirmation: &Confirmation, json: bool) -> Result<()> {
    if confirmation.is_needed() {
        // A mistyped name should fail before the question does.
        client.describe_topic(name).wait()?;
    }
    confirmation.ask(&format!("Delete topic {name} and all its records?"))?;
    client.delete_topic(name).wait()?;
    let mut out = io::stdout().lock();
    if json {
        return Ok(json_line(
            &mut out,
            &json!({ "topic": name, "deleted": true }),
        )?);
    }
    Ok(writeln!(out, "Deleted topic {name}.")?)
}
