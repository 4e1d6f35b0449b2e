//! `kurier keys skew`

mod advice;
mod census;
mod findings;
mod report;
mod writers;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kurier::KeyHash;
use kurier::keys::SaltPlan;
use serde_json::json;

use super::source::Source;
use crate::document::{Destination, Document};
use census::Census;
use findings::Findings;

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic's partitions
    #[arg(long, value_name = "N", required_unless_present = "topic", conflicts_with = "topic", value_parser = super::partition_count())]
    partitions: Option<u32>,
    /// The writers' hash [default: the one found in the topic, or else murmur2]
    #[arg(long, value_parser = super::hash(), ignore_case = true)]
    hash: Option<KeyHash>,
    /// How many of the heaviest keys to list
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u16).range(..=1000))]
    top: u16,
    /// Say how many partitions this many records a second need
    #[arg(long, value_name = "RATE", requires = "consumer_rate", value_parser = rate)]
    target_rate: Option<f64>,
    /// The records a second that one consumer handles
    #[arg(long, value_name = "RATE", requires = "target_rate", value_parser = rate)]
    consumer_rate: Option<f64>,
    /// Write the suggested salting plan, which may be empty, to this new file
    #[arg(long, value_name = "FILE")]
    plan: Option<PathBuf>,
    #[command(flatten)]
    destination: Destination,
    #[command(flatten)]
    source: Source,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    let number = text
        .parse()
        .ok()
        .filter(|rate| (1e-6..=1e12).contains(rate));
    number.ok_or("give a number of records a second, above 0 and with no unit or comma")
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        partitions,
        hash,
        plan,
        destination,
        source,
        ..
    } = &arguments;
    // Changing a plan that is in use breaks order.
    ensure!(
        !plan.as_ref().is_some_and(|path| path.exists()),
        "the --plan file exists, and may be in use; name a new one"
    );
    let topic_partitions = source.partitions()?;
    let reads_topic = topic_partitions.is_some();
    let partitions = topic_partitions.or(*partitions).unwrap_or(1).max(1);
    let hashes = match *hash {
        Some(hash) => {
            super::check_supports(hash, partitions)?;
            vec![hash]
        }
        None if reads_topic => super::hashes_for(partitions),
        None => vec![KeyHash::default()],
    };
    let mut census = Census::new(partitions, &hashes, reads_topic);
    let notes = source.read(&mut |key, partition| census.add(key, partition))?;
    if let (Some(group), 0) = (&source.group, census.records) {
        let page = Document::new(format!("Group {group:?} has no record left to finish"));
        return destination.deliver(
            &page,
            &json!({ "group": group, "records": 0, "hot_keys": [] }),
        );
    }
    ensure!(census.records > 0, "there are no records to count");

    let findings = Findings::new(&census, &arguments, notes)?;
    if let Some(path) = plan {
        let text = match &findings.salting {
            Some(salting) => salting.plan.clone(),
            None => SaltPlan::builder().build()?.to_string(),
        };
        std::fs::write(path, text).with_context(|| format!("cannot write {path:?}"))?;
    }
    destination.deliver(&report::document(&findings), &findings)
}
