//! `kurier group`

mod lag;
mod reset;

use std::io::{self, Write};

use anyhow::Result;
use kurier::admin::MemberDescription;
use kurier::{Client, Error};
use kurier_keys::Shown;
use serde_json::json;

pub use lag::lags_of;

use crate::confirm::Confirmation;
use crate::connection::Connection;
use crate::output::{counted, fail_if_any, json_line, listed, or_dash, print_then_fail, table};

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
    /// Show every group
    List,
    /// Show a group's members and their partitions
    Describe { group: String },
    /// Show how many records and seconds a group is behind, by partition
    Lag(lag::Arguments),
    /// Move a group's offsets. Without --execute it only shows the plan
    Reset(reset::Arguments),
    /// Delete groups that have no members, with their offsets
    Delete {
        #[arg(value_name = "GROUP", required = true)]
        groups: Vec<String>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

pub fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.connection.client()?;
    let json = arguments.json;
    match arguments.action {
        Action::List => list(&client, json),
        Action::Describe { group } => describe(&client, &group, json),
        Action::Lag(arguments) => lag::run(&client, &arguments, json),
        Action::Reset(arguments) => reset::run(&client, &arguments, json),
        Action::Delete {
            groups,
            confirmation,
        } => {
            confirmation.ask(&format!(
                "Delete {} and all stored offsets?",
                listed(&groups)
            ))?;
            delete(&client, &groups, json)
        }
    }
}

fn list(client: &Client, json: bool) -> Result<()> {
    let list = client.list_groups().wait()?;
    let mut out = io::stdout().lock();
    if json {
        let groups = list.groups.iter().map(|group| {
            json!({ "group": group.id, "type": group.kind, "state": group.state, "protocol_type": group.protocol_type })
        });
        json_line(&mut out, &json!({ "groups": Vec::from_iter(groups) }))?;
    } else {
        let rows = list.groups.iter().map(|group| {
            vec![
                group.id.clone(),
                group.kind.clone(),
                or_dash(group.state.as_deref()),
            ]
        });
        table(&mut out, &["group", "type", "state"], 3, rows)?;
    }
    fail_if_any(&list.failures)
}

fn describe(client: &Client, group: &str, json: bool) -> Result<()> {
    let group = client.describe_group(group).wait()?;
    let mut out = io::stdout().lock();
    if json {
        let members = group.members.iter().map(|member| {
            let partitions = member
                .partitions
                .iter()
                .map(|id| json!({ "topic": *id.topic, "partition": id.partition }));
            json!({
                "member_id": member.id,
                "instance_id": member.instance_id,
                "client_id": member.client_id,
                "host": member.client_host,
                "partitions": Vec::from_iter(partitions),
            })
        });
        let all = json!({
            "group": group.id,
            "type": group.kind,
            "state": group.state,
            "assignor": group.assignor,
            "members": Vec::from_iter(members),
        });
        return Ok(json_line(&mut out, &all)?);
    }
    let mut summary = format!(
        "Group {} ({} protocol) is {}, with {}.",
        group.id,
        group.kind,
        group.state,
        counted(group.members.len() as u64, "member")
    );
    if !group.assignor.is_empty() {
        summary += &format!(" Its assignor is {}.", group.assignor);
    }
    writeln!(out, "{}", Shown(summary.as_bytes()))?;
    if group.members.is_empty() {
        return Ok(());
    }
    let rows = group.members.iter().map(|member| {
        vec![
            member.instance_id.as_ref().unwrap_or(&member.id).clone(),
            member.client_id.clone(),
            member.client_host.clone(),
            partitions_of(member),
        ]
    });
    Ok(table(
        &mut out,
        &["member", "client", "host", "partitions"],
        4,
        rows,
    )?)
}

/// As in `orders:0,1 refunds:4`.
fn partitions_of(member: &MemberDescription) -> String {
    let topics = member.partitions.chunk_by(|a, b| a.topic == b.topic);
    let topics = topics.map(|ids| {
        format!(
            "{}:{}",
            ids[0].topic,
            listed(ids.iter().map(|id| id.partition))
        )
    });
    Vec::from_iter(topics).join(" ")
}

fn delete(client: &Client, groups: &[String], json: bool) -> Result<()> {
    let errors: Vec<_> = groups
        .iter()
        .map(|group| client.delete_group(group).wait().err())
        .collect();
    let mut out = Vec::new();
    if json {
        let results = groups.iter().zip(&errors).map(|(group, error)| {
            json!({ "group": group, "deleted": error.is_none(), "error": error.as_ref().map(Error::to_string) })
        });
        json_line(&mut out, &json!({ "groups": Vec::from_iter(results) }))?;
    } else {
        for (group, _) in groups
            .iter()
            .zip(&errors)
            .filter(|(_, error)| error.is_none())
        {
            writeln!(out, "Deleted group {}.", Shown(group.as_bytes()))?;
        }
    }
    print_then_fail(&out, errors.iter().flatten())
}
