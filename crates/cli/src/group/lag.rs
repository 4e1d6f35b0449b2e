//! `kurier group lag`

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use kurier::admin::{ByPartition, Lag};
use kurier::{Client, Error, TopicPartition};
use kurier_keys::Shown;
use serde::Serialize;

use crate::output::{counted, fail_if_any, grouped, json_line, or_dash, table};
use crate::values;

/// How many groups are asked about at once.
const CONCURRENT_GROUPS: usize = 16;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: every consumer group]
    #[arg(value_name = "GROUP")]
    groups: Vec<String>,
    /// Show only this topic
    #[arg(short = 't', long)]
    topic: Option<String>,
    /// Show it again at this interval, until Ctrl-C [default: 2s]
    #[arg(short = 'w', long, value_name = "TIME", num_args = 0..=1, default_missing_value = "2s", value_parser = values::duration)]
    watch: Option<Duration>,
}

#[derive(Serialize)]
struct GroupLag<'a> {
    group: &'a str,
    /// The sum over the partitions that have a stored offset.
    lag: u64,
    /// The most of any partition.
    seconds_behind: Option<f64>,
    partitions: Vec<PartitionLag>,
}

#[derive(Default, Serialize)]
struct PartitionLag {
    topic: String,
    partition: u32,
    offset: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<u64>,
    seconds_behind: Option<f64>,
    client_id: Option<String>,
    error: Option<String>,
}

/// Each group's lag, in the order given.
pub fn lags_of<'a>(
    client: &Client,
    groups: &'a [String],
    topic: Option<&str>,
) -> impl Iterator<Item = (&'a str, Result<ByPartition<Lag>, Error>)> {
    groups.chunks(CONCURRENT_GROUPS).flat_map(move |some| {
        let calls = some.iter().map(|group| match topic {
            Some(topic) => client.group_lag_in(group, topic),
            None => client.group_lag(group),
        });
        let started: Vec<_> = calls.collect();
        some.iter()
            .zip(started)
            .map(|(group, call)| (&**group, call.wait()))
    })
}

pub fn run(client: &Client, arguments: &Arguments, json: bool) -> Result<()> {
    let mut out = io::stdout().lock();
    let Some(interval) = arguments.watch else {
        return arguments.show(client, &mut out, json);
    };
    for look in 0_u64.. {
        // The screen is cleared only once the next figures are there.
        let mut text = Vec::new();
        let shown = arguments.show(client, &mut text, json);
        if !json && out.is_terminal() {
            write!(out, "{CLEAR_SCREEN}")?;
        }
        out.write_all(&text)?;
        out.flush()?;
        match shown {
            // A watch outlasts an outage, but not a wrong name.
            Err(error) if look == 0 && text.is_empty() => return Err(error),
            Err(error) => tracing::warn!("{error:#}"),
            Ok(()) => {}
        }
        std::thread::sleep(interval.max(SHORTEST_INTERVAL));
    }
    Ok(())
}

impl Arguments {
    fn show(&self, client: &Client, out: &mut impl Write, json: bool) -> Result<()> {
        let mut errors = Vec::new();
        let mut groups = self.groups.clone();
        if groups.is_empty() {
            let list = client.list_groups().wait()?;
            errors.extend(list.failures.iter().map(Error::to_string));
            let readers = list
                .groups
                .into_iter()
                .filter(|group| group.is_consumer_group());
            groups.extend(readers.map(|group| group.id));
            ensure!(
                !groups.is_empty() || !errors.is_empty(),
                "the cluster has no consumer group"
            );
        }
        for (group, lags) in lags_of(client, &groups, self.topic.as_deref()) {
            let report = match lags {
                Ok(lags) if lags.is_empty() && self.groups.is_empty() => continue,
                Ok(lags) => GroupLag::new(group, lags),
                Err(error) => {
                    errors.push(error.to_string());
                    continue;
                }
            };
            errors.extend(
                report
                    .partitions
                    .iter()
                    .filter_map(|each| each.error.clone()),
            );
            if json {
                json_line(out, &report)?;
            } else {
                report.print(out)?;
            }
        }
        fail_if_any(errors)
    }
}

impl<'a> GroupLag<'a> {
    fn new(group: &'a str, lags: ByPartition<Lag>) -> Self {
        let now = SystemTime::now();
        let partitions = lags
            .into_iter()
            .map(|(id, lag)| PartitionLag::new(&id, lag, now));
        let partitions: Vec<_> = partitions.collect();
        Self {
            group,
            lag: partitions
                .iter()
                .filter_map(|each| each.lag)
                .fold(0, u64::saturating_add),
            seconds_behind: partitions
                .iter()
                .filter_map(|each| each.seconds_behind)
                .reduce(f64::max),
            partitions,
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let group = Shown(self.group.as_bytes());
        if self.partitions.iter().all(|each| each.offset.is_none()) {
            writeln!(out, "Group {group} has no stored offset here.")?;
        } else {
            let time = self
                .seconds_behind
                .map(|seconds| format!(" and {seconds:.1} s"));
            writeln!(
                out,
                "Group {group} is {}{} behind.",
                counted(self.lag, "record"),
                time.unwrap_or_default()
            )?;
        }
        let rows = self.partitions.iter().map(|each| {
            vec![
                each.topic.clone(),
                each.partition.to_string(),
                or_dash(each.offset),
                or_dash(each.end_offset),
                or_dash(each.lag.map(grouped)),
                or_dash(each.seconds_behind.map(|seconds| format!("{seconds:.1}"))),
                or_dash(each.client_id.as_deref()),
            ]
        });
        table(
            out,
            &[
                "topic",
                "partition",
                "offset",
                "end",
                "lag",
                "seconds",
                "client",
            ],
            1,
            rows,
        )
    }
}

impl PartitionLag {
    fn new(id: &TopicPartition, lag: Result<Lag, Error>, now: SystemTime) -> Self {
        let named = Self {
            topic: id.topic.to_string(),
            partition: id.partition,
            ..Self::default()
        };
        let lag = match lag {
            Ok(lag) => lag,
            Err(error) => {
                let error = Some(error.to_string());
                return Self { error, ..named };
            }
        };
        // With no stored offset, where the group would start is up to its members.
        let time = lag.stored_offset().and(lag.time_behind(now));
        Self {
            offset: lag.stored_offset(),
            end_offset: Some(lag.log().end),
            lag: lag.records(),
            seconds_behind: time.map(|time| time.as_millis() as f64 / 1000.0),
            client_id: lag.owner().map(str::to_owned),
            ..named
        }
    }
}
