//! `kurier cluster`

use std::io::{self, Write};

use anyhow::Result;
use kurier_keys::Shown;
use serde_json::json;

use crate::connection::Connection;
use crate::output::{counted, json_line, or_dash, table};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let cluster = arguments.connection.client()?.describe_cluster().wait()?;
    let mut out = io::stdout().lock();
    if arguments.json {
        let brokers = cluster.brokers.iter().map(|broker| {
            json!({ "id": broker.id(), "host": broker.host(), "port": broker.port(), "rack": broker.rack() })
        });
        let brokers: Vec<_> = brokers.collect();
        let all = json!({ "cluster_id": cluster.id, "controller": cluster.controller, "brokers": brokers });
        return Ok(json_line(&mut out, &all)?);
    }
    let id = or_dash(cluster.id.as_deref());
    let count = counted(cluster.brokers.len() as u64, "broker");
    writeln!(out, "Cluster {} has {count}.", Shown(id.as_bytes()))?;
    let rows = cluster.brokers.iter().map(|broker| {
        let address = format!("{}:{}", broker.host(), broker.port());
        vec![broker.id().to_string(), address, or_dash(broker.rack())]
    });
    Ok(table(&mut out, &["broker", "address", "rack"], 3, rows)?)
}
