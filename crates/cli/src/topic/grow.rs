//! `kurier topic grow`, which adds partitions only while no key's new records can overtake its old ones.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use kurier::{Client, ErrorCode, KeyHash};
use kurier_admin::Placement;
use kurier_keys::Shown;
use serde::Serialize;
use serde_json::json;

use super::describe::Description;
use crate::group::lags_of;
use crate::keys::growth::{MovedKeys, moved_keys};
use crate::output::{Progress, counted, grouped, percent};
use crate::{keys, values};

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    name: String,
    /// The new total
    #[arg(long, value_name = "N")]
    partitions: u32,
    /// Wait for the groups to catch up, for at most this long [default: 10m]
    #[arg(long, value_name = "TIME", num_args = 0..=1, default_missing_value = "10m", value_parser = values::duration)]
    wait: Option<Duration>,
    /// Grow even if a group is behind
    #[arg(long)]
    force: bool,
    /// Only show what would happen
    #[arg(long, conflicts_with = "wait")]
    dry_run: bool,
    /// The writers' hash [default: the one found in the topic, or else murmur2]
    #[arg(long, value_parser = keys::hash(), ignore_case = true)]
    hash: Option<KeyHash>,
}

/// The groups that stand in the way.
#[derive(Default, Serialize)]
struct Obstacles {
    groups_behind: Vec<GroupBehind>,
    /// Why some group's lag is not known.
    errors: Vec<String>,
}

#[derive(Serialize)]
struct GroupBehind {
    group: String,
    records: u64,
}

pub fn run(client: &Client, arguments: Arguments, json: bool) -> Result<()> {
    let Arguments {
        name,
        partitions: to,
        ..
    } = &arguments;
    let before = Description::of_replicas(client, name)?;
    let from = before.partition_count();
    // A count or a right that is wrong should fail before any wait.
    let trial = Placement {
        dry_run: true,
        ..Placement::default()
    };
    client.grow_topic_with(name, *to, trial).wait()?;
    let moved = moved_keys(client, name, from, *to, arguments.hash)?;
    let mut out = io::stdout();
    // A reader that has gone, as `head` does, must change neither the outcome nor the exit status.
    if !json {
        let _ = print_moves(&mut out, &moved, from, *to);
    }
    let obstacles = Obstacles::after_wait(client, name, arguments.wait.unwrap_or_default());
    if !json {
        let _ = obstacles.print(&mut out);
    }
    let is_allowed = obstacles.is_empty() || arguments.force;
    let report = |has_grown: bool| {
        [
            ("grown", has_grown.into()),
            ("keys", json!(moved)),
            ("lag", json!(obstacles)),
        ]
    };
    if is_allowed && !arguments.dry_run {
        client.grow_topic(name, *to).wait()?;
        return Description::of_replicas(client, name)?.print(json, report(true));
    }
    if json {
        let _ = before.print(json, report(false));
    }
    if !is_allowed {
        bail!(
            "the topic was not grown, since a moved key's new records could be read before its old ones; \
             stop the writers and add --wait, or add --force"
        );
    }
    Ok(())
}

fn print_moves(out: &mut impl Write, moved: &MovedKeys, from: u32, to: u32) -> io::Result<()> {
    let sample = if moved.made_up_keys {
        "made-up keys"
    } else {
        "of the topic's keys"
    };
    writeln!(
        out,
        "From {from} to {to} partitions, {} moves {} of the keys (judged by {} {sample}).",
        moved.hash,
        percent(moved.keys_moved),
        grouped(moved.sampled_keys),
    )?;
    if moved.keys_moved_among_old > 0.0 {
        writeln!(
            out,
            "{} move from one old partition to another, which even a kurier group cannot keep in order. \
             With a multiple of {from}, none would.",
            percent(moved.keys_moved_among_old)
        )?;
    }
    Ok(())
}

impl Obstacles {
    fn after_wait(client: &Client, topic: &str, longest_wait: Duration) -> Self {
        let started = Instant::now();
        let mut progress = Progress::new(true);
        loop {
            let found = Self::find(client, topic);
            if found.is_empty() || started.elapsed() >= longest_wait {
                return found;
            }
            let records = found
                .groups_behind
                .iter()
                .map(|behind| behind.records)
                .sum();
            progress.show(|| format!("waiting for {} to be finished", counted(records, "record")));
            std::thread::sleep(LOOK_INTERVAL);
        }
    }

    fn find(client: &Client, topic: &str) -> Self {
        let mut found = Self::default();
        let list = match client.list_groups().wait() {
            Ok(list) => list,
            Err(error) => {
                found.errors.push(error.to_string());
                return found;
            }
        };
        found
            .errors
            .extend(list.failures.iter().map(ToString::to_string));
        let groups = list
            .groups
            .into_iter()
            .filter(|group| group.is_consumer_group());
        let groups: Vec<_> = groups.map(|group| group.id).collect();
        for (group, lags) in lags_of(client, &groups, Some(topic)) {
            let lags = lags.and_then(|lags| lags.into_values().collect::<Result<Vec<_>, _>>());
            match lags {
                Ok(lags) if lags.iter().any(|lag| lag.is_behind()) => {
                    let behind = lags.iter().filter(|lag| lag.is_behind());
                    let left = behind.map(|lag| {
                        lag.records()
                            .unwrap_or(lag.log().start.abs_diff(lag.log().end))
                    });
                    let records = left.fold(0, u64::saturating_add);
                    let group = group.to_owned();
                    found.groups_behind.push(GroupBehind { group, records });
                }
                Ok(_) => {}
                // It has been deleted since it was listed.
                Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) => {}
                Err(error) => found.errors.push(format!("group {group:?}: {error}")),
            }
        }
        found
    }

    fn is_empty(&self) -> bool {
        self.groups_behind.is_empty() && self.errors.is_empty()
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        if self.is_empty() {
            return writeln!(out, "No group is behind.");
        }
        for GroupBehind { group, records } in &self.groups_behind {
            writeln!(
                out,
                "Group {} is {} behind.",
                Shown(group.as_bytes()),
                counted(*records, "record")
            )?;
        }
        for error in &self.errors {
            writeln!(out, "A group may be behind: {}", Shown(error.as_bytes()))?;
        }
        Ok(())
    }
}
