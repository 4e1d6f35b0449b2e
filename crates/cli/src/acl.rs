//! `kurier acl`

use std::io::{self, Write};

use anyhow::{Result, bail, ensure};
use kurier::admin::{Acl, AclFilter, AclOperation, AclPattern, AclPermission, AclResource};
use kurier::{Client, Error};
use serde_json::{Value, json};

use crate::WrongCall;
use crate::confirm::Confirmation;
use crate::connection::Connection;
use crate::output::{counted, json_line, print_then_fail, table};
use crate::values::one_of;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the rules that match. For a name, that includes the prefixes and the * that cover it
    List(Rules),
    /// Add a rule for each operation
    #[command(alias = "create")]
    Add(Rules),
    /// Delete the rules that match. A name must match exactly
    #[command(alias = "remove")]
    Delete {
        #[command(flatten)]
        rules: Rules,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args, Default)]
#[command(group = clap::ArgGroup::new("resource").args(["topic", "group", "transactional_id", "cluster"]))]
struct Rules {
    /// A topic's name, or * for all
    #[arg(short = 't', long)]
    topic: Option<String>,
    /// A group's id, or * for all
    #[arg(short = 'G', long)]
    group: Option<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
    /// The cluster itself
    #[arg(long)]
    cluster: bool,
    /// The name is the start of the names that are meant
    #[arg(long, requires = "resource")]
    prefixed: bool,
    /// Who the rule is for, such as User:alice
    #[arg(long)]
    principal: Option<String>,
    /// What it allows or denies; may be repeated
    #[arg(long = "operation", value_name = "OPERATION", value_delimiter = ',', value_parser = one_of(AclOperation::ALL, AclOperation::name), ignore_case = true)]
    operations: Vec<AclOperation>,
    /// Rules that allow, which is what `add` makes by default
    #[arg(long, conflicts_with = "deny")]
    allow: bool,
    /// Rules that deny
    #[arg(long)]
    deny: bool,
    /// The client's IP address [default for `add`: any]
    #[arg(long)]
    host: Option<String>,
}

impl Rules {
    fn resource(&self) -> Option<(AclResource, &str)> {
        let named = [
            (AclResource::Topic, self.topic.as_deref()),
            (AclResource::Group, self.group.as_deref()),
            (
                AclResource::TransactionalId,
                self.transactional_id.as_deref(),
            ),
            (
                AclResource::Cluster,
                self.cluster.then_some("kafka-cluster"),
            ),
        ];
        named
            .into_iter()
            .find_map(|(kind, name)| Some((kind, name?)))
    }

    /// `pattern` is the one to look for if `--prefixed` is not given.
    fn find(&self, client: &Client, pattern: Option<AclPattern>) -> Result<Vec<Acl>> {
        let mut filter = AclFilter::default();
        if let Some((kind, name)) = self.resource() {
            filter = AclFilter::applying_to(kind, name);
            filter.pattern = self.prefixed.then_some(AclPattern::Prefixed).or(pattern);
        }
        filter.principal = self.principal.clone();
        filter.host = self.host.clone();
        filter.permission = (self.deny.then_some(AclPermission::Deny))
            .or(self.allow.then_some(AclPermission::Allow));
        let mut found = client.list_acls(filter).wait()?;
        found.retain(|acl| self.operations.is_empty() || self.operations.contains(&acl.operation));
        Ok(found)
    }

    fn to_add(&self) -> Result<Vec<Acl>> {
        let (Some((kind, name)), Some(principal), [_, ..]) =
            (self.resource(), &self.principal, &self.operations[..])
        else {
            bail!(WrongCall(
                "a rule needs --principal, --operation, and one of --topic, --group, --transactional-id and --cluster".into()
            ));
        };
        ensure!(
            principal.contains(':'),
            WrongCall("write the principal with its type, as in User:alice".into())
        );
        let acls = self.operations.iter().map(|&operation| {
            let mut acl = Acl::allow(principal, operation, kind, name);
            if self.deny {
                acl = acl.denied();
            }
            if self.prefixed {
                acl = acl.prefixed();
            }
            self.host.iter().fold(acl, Acl::only_from)
        });
        Ok(acls.collect())
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.connection.client()?;
    let action = arguments
        .action
        .unwrap_or_else(|| Action::List(Rules::default()));
    let (acls, results, verb) = match action {
        Action::List(rules) => {
            let acls = rules.find(&client, None)?;
            let mut out = io::stdout().lock();
            if arguments.json {
                return Ok(json_line(
                    &mut out,
                    &json!({ "acls": Vec::from_iter(acls.iter().map(to_json)) }),
                )?);
            }
            return Ok(print_table(&mut out, &acls)?);
        }
        Action::Add(rules) => {
            let acls = rules.to_add()?;
            let results = client.create_acls(acls.clone()).wait()?;
            (acls, results, "Added")
        }
        Action::Delete {
            rules,
            confirmation,
        } => {
            ensure!(
                rules.resource().is_some() || rules.principal.is_some(),
                WrongCall("name the resource or the --principal whose rules are to go".into())
            );
            let acls = rules.find(&client, Some(AclPattern::Literal))?;
            ensure!(
                !acls.is_empty(),
                "no rule matches; `kurier acl list` shows them"
            );
            if confirmation.is_needed() {
                print_table(&mut io::stderr(), &acls)?;
            }
            confirmation.ask(&format!("Delete {}?", counted(acls.len() as u64, "rule")))?;
            let results = client.delete_acls(acls.clone()).wait()?;
            (
                acls,
                results.into_iter().map(|result| result.map(drop)).collect(),
                "Deleted",
            )
        }
    };
    report_changes(&acls, &results, verb, arguments.json)
}

fn report_changes(
    acls: &[Acl],
    results: &[Result<(), Error>],
    verb: &str,
    json: bool,
) -> Result<()> {
    let mut out = Vec::new();
    if json {
        let entries = acls.iter().zip(results).map(|(acl, result)| {
            let mut entry = to_json(acl);
            entry["error"] = result.as_ref().err().map(Error::to_string).into();
            entry
        });
        json_line(&mut out, &json!({ "acls": Vec::from_iter(entries) }))?;
    } else {
        let done = acls
            .iter()
            .zip(results)
            .filter(|(_, result)| result.is_ok());
        let done: Vec<_> = done.map(|(acl, _)| acl.clone()).collect();
        writeln!(out, "{verb} {}.", counted(done.len() as u64, "rule"))?;
        print_table(&mut out, &done)?;
    }
    print_then_fail(
        &out,
        results.iter().filter_map(|result| result.as_ref().err()),
    )
}

const FIELDS: [&str; 7] = [
    "resource",
    "name",
    "pattern",
    "principal",
    "host",
    "operation",
    "permission",
];

fn cells(acl: &Acl) -> [&str; 7] {
    [
        acl.resource.name(),
        &acl.name,
        acl.pattern.name(),
        &acl.principal,
        &acl.host,
        acl.operation.name(),
        acl.permission.name(),
    ]
}

fn to_json(acl: &Acl) -> Value {
    FIELDS.into_iter().zip(cells(acl)).collect()
}

fn print_table(out: &mut impl Write, acls: &[Acl]) -> io::Result<()> {
    let rows = acls.iter().map(|acl| cells(acl).map(str::to_owned).into());
    table(out, &FIELDS, FIELDS.len(), rows)
}
