//! `kurier group reset`

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use kurier::admin::{ByPartition, OffsetChange, ResetTo};
use kurier::{Client, ErrorCode, TopicPartition};
use serde_json::json;

use crate::output::{counted, json_line, or_dash, print_then_fail, table};
use crate::values;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Arguments {
    group: String,
    /// A topic, or some of its partitions as in orders:0,2; may be repeated [default: every partition
    /// that the group has an offset for]
    #[arg(short = 't', long = "topic", value_name = "TOPIC", value_parser = chosen_topic)]
    topics: Vec<ChosenTopic>,
    /// The default, which Kafka's tool makes you state
    #[arg(long, conflicts_with = "topics")]
    all_topics: bool,
    /// To the oldest record
    #[arg(long, group = "target")]
    to_earliest: bool,
    /// Past the newest record
    #[arg(long, group = "target")]
    to_latest: bool,
    /// To this offset, or the log's nearer end
    #[arg(long, group = "target", value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record from this time on, such as 2026-03-01T09:30:00 (UTC)
    #[arg(long, alias = "to-time", group = "target", value_name = "TIME", value_parser = values::time)]
    to_datetime: Option<i64>,
    /// To the first record from this long ago, such as 2h
    #[arg(long, group = "target", value_name = "TIME", value_parser = values::duration)]
    by_duration: Option<Duration>,
    /// Forward by this many records, or back if it is negative
    #[arg(
        long,
        group = "target",
        value_name = "N",
        allow_negative_numbers = true
    )]
    shift_by: Option<i64>,
    /// Store the new offsets
    #[arg(long)]
    execute: bool,
    /// Only show the plan, which is the default
    #[arg(long, conflicts_with = "execute")]
    dry_run: bool,
}

#[derive(Clone)]
struct ChosenTopic {
    name: String,
    /// `None` is all of them.
    partitions: Option<Vec<u32>>,
}

fn chosen_topic(text: &str) -> Result<ChosenTopic, &'static str> {
    let (name, list) = text
        .split_once(':')
        .map_or((text, None), |(name, list)| (name, Some(list)));
    let numbers = list.map(|list| {
        list.split(',')
            .map(|number| number.trim().parse())
            .collect()
    });
    Ok(ChosenTopic {
        name: name.to_owned(),
        partitions: numbers
            .transpose()
            .map_err(|_| "give a topic, or one with partitions as in orders:0,2")?,
    })
}

impl Arguments {
    fn target(&self) -> ResetTo {
        let ago = |time: Duration| {
            let millis = i64::try_from(time.as_millis()).unwrap_or(i64::MAX);
            jiff::Timestamp::now()
                .as_millisecond()
                .saturating_sub(millis)
        };
        let time = self.to_datetime.or(self.by_duration.map(ago));
        let end = if self.to_earliest {
            ResetTo::Earliest
        } else {
            ResetTo::Latest
        };
        (time.map(ResetTo::Time))
            .or(self.to_offset.map(ResetTo::Offset))
            .or(self.shift_by.map(ResetTo::Shift))
            .unwrap_or(end)
    }

    fn partitions(&self, client: &Client) -> Result<BTreeSet<TopicPartition>> {
        let mut partitions = BTreeSet::new();
        if self.topics.is_empty() {
            partitions.extend(client.group_offsets(&self.group).wait()?.into_keys());
            ensure!(
                !partitions.is_empty(),
                "group {:?} has no stored offset; check its name, or name a topic with -t",
                self.group
            );
        }
        for topic in &self.topics {
            let numbers = match &topic.partitions {
                Some(numbers) => numbers.clone(),
                None => client
                    .describe_topic(&topic.name)
                    .wait()?
                    .partitions()
                    .iter()
                    .map(|each| each.partition())
                    .collect(),
            };
            partitions.extend(
                numbers
                    .into_iter()
                    .map(|number| TopicPartition::new(&*topic.name, number)),
            );
        }
        Ok(partitions)
    }
}

pub fn run(client: &Client, arguments: &Arguments, json: bool) -> Result<()> {
    let group = &arguments.group;
    let members = match client.describe_group(group).wait() {
        Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => 0,
        described => described?.members.len() as u64,
    };
    if members > 0 {
        let why = format!(
            "group {group:?} has {}, and its offsets can change only once they have stopped",
            counted(members, "member")
        );
        ensure!(!arguments.execute, why);
        tracing::warn!("{why}");
    }
    let mut plan = client
        .plan_reset(group, arguments.partitions(client)?, arguments.target())
        .wait()?;
    // Half a reset would leave a state that nobody asked for.
    let is_executed = arguments.execute && plan.values().all(Result::is_ok);
    if is_executed {
        let offsets = plan
            .iter()
            .filter_map(|(id, change)| Some((id.clone(), change.as_ref().ok()?.to)));
        for (id, stored) in client.set_group_offsets(group, offsets).wait()? {
            if let Err(error) = stored {
                plan.insert(id, Err(error));
            }
        }
    }
    let mut report = Vec::new();
    print(&mut report, group, &plan, is_executed, json)?;
    print_then_fail(
        &report,
        plan.values().filter_map(|change| change.as_ref().err()),
    )
}

fn print(
    out: &mut impl Write,
    group: &str,
    plan: &ByPartition<OffsetChange>,
    is_executed: bool,
    json: bool,
) -> io::Result<()> {
    if json {
        let partitions = plan.iter().map(|(id, change)| {
            json!({
                "topic": *id.topic,
                "partition": id.partition,
                "offset": change.as_ref().ok().and_then(|change| change.from),
                "new_offset": change.as_ref().ok().map(|change| change.to),
                "error": change.as_ref().err().map(ToString::to_string),
            })
        });
        return json_line(
            out,
            &json!({ "group": group, "executed": is_executed, "partitions": Vec::from_iter(partitions) }),
        );
    }
    let rows = plan.iter().map(|(id, change)| {
        let change = change.as_ref().ok();
        let from = change.and_then(|change| change.from);
        let to = change.map(|change| change.to);
        let shift = to
            .zip(from)
            .map(|(to, from)| format!("{:+}", to.saturating_sub(from)));
        vec![
            id.topic.to_string(),
            id.partition.to_string(),
            or_dash(from),
            or_dash(to),
            or_dash(shift),
        ]
    });
    table(
        out,
        &["topic", "partition", "offset", "new offset", "change"],
        1,
        rows,
    )?;
    match (is_executed, plan.values().all(Result::is_ok)) {
        (true, _) => writeln!(out, "The new offsets above are stored."),
        (false, true) => writeln!(
            out,
            "Nothing has changed. Add --execute to store these offsets."
        ),
        (false, false) => writeln!(out, "Nothing has changed."),
    }
}
