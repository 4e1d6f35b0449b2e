//! `kurier topic`

use std::io::{self, Write};

use anyhow::Result;
use kurier::{NewTopic, TopicDescription};
use serde_json::json;

use crate::WrongCall;
use crate::connection::Connection;
use crate::output::{counted, json_line, table};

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
    /// Create a topic
    Create {
        name: String,
        /// [default: the broker's]
        #[arg(long, value_name = "N")]
        partitions: Option<u32>,
        /// Brokers that hold each partition [default: the broker's]
        #[arg(long, value_name = "N")]
        replication_factor: Option<u16>,
        /// A topic setting, such as cleanup.policy=compact; may be repeated
        #[arg(long, value_name = "KEY=VALUE")]
        config: Vec<String>,
    },
    /// Show a topic's partitions, leaders and replicas
    Describe { name: String },
    /// Add partitions. Most keys then move to another partition
    Grow {
        name: String,
        /// The new total
        #[arg(long, value_name = "N")]
        partitions: u32,
    },
    /// Delete a topic and its records
    Delete { name: String },
}

pub fn run(
    Arguments {
        action,
        json,
        connection,
    }: Arguments,
) -> Result<()> {
    let (client, mut out) = (connection.client()?, io::stdout().lock());
    let name = match action {
        Action::Create {
            name,
            partitions,
            replication_factor,
            config,
        } => {
            let mut topic = partitions
                .into_iter()
                .fold(NewTopic::new(&name), NewTopic::partitions);
            topic = replication_factor
                .into_iter()
                .fold(topic, NewTopic::replication_factor);
            for setting in config {
                let wrong = || WrongCall(format!("--config takes KEY=VALUE, not {setting:?}"));
                let (key, value) = setting.split_once('=').ok_or_else(wrong)?;
                topic = topic.config(key, value);
            }
            client.create_topic(topic).wait()?;
            name
        }
        Action::Describe { name } => name,
        Action::Grow { name, partitions } => {
            client.grow_topic(&name, partitions).wait()?;
            tracing::warn!(
                "most keys now map to another partition, and lose their order across the change"
            );
            name
        }
        Action::Delete { name } => {
            client.delete_topic(&name).wait()?;
            return Ok(match json {
                true => json_line(&mut out, &json!({ "topic": name, "deleted": true })),
                false => writeln!(out, "Deleted topic {name}."),
            }?);
        }
    };
    Ok(describe(
        &mut out,
        &client.describe_topic(&name).wait()?,
        json,
    )?)
}

fn describe(out: &mut impl Write, topic: &TopicDescription, json: bool) -> io::Result<()> {
    let partitions = topic.partitions().iter();
    if json {
        let partitions = partitions.map(|p| {
            json!({
                "partition": p.partition(),
                "leader": p.leader(),
                "replicas": p.replicas(),
                "in_sync_replicas": p.in_sync_replicas(),
            })
        });
        let partitions: Vec<_> = partitions.collect();
        return json_line(
            out,
            &json!({ "topic": topic.name(), "partitions": partitions }),
        );
    }
    writeln!(
        out,
        "Topic {} has {}.",
        topic.name(),
        counted(partitions.len() as u64, "partition")
    )?;
    let list = |ids: &[i32]| ids.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    let rows = partitions.map(|p| {
        let leader = p.leader().map_or("none".to_owned(), |id| id.to_string());
        vec![
            p.partition().to_string(),
            leader,
            list(p.replicas()),
            list(p.in_sync_replicas()),
        ]
    });
    table(
        out,
        &["partition", "leader", "replicas", "in sync"],
        0,
        rows,
    )
}
