//! `kurier check`

use std::io::{self, Write};

use anyhow::{Result, bail};
use kurier::ErrorKind;
use kurier_admin::{Step, TopicAccess};
use serde_json::json;

use crate::connection::Connection;
use crate::output::json_line;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also check that this topic exists, has leaders, and may be read or written to
    #[arg(short = 't', long)]
    topic: Option<String>,
    /// Print the steps as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

fn status(step: &Step) -> &'static str {
    match (&step.result, step.required) {
        (Ok(_), _) => "ok",
        (Err(_), false) => "warning",
        (Err(_), true) => "failed",
    }
}

fn detail(step: &Step) -> String {
    step.result
        .clone()
        .unwrap_or_else(|error| error.to_string())
}

pub fn run(
    Arguments {
        topic,
        json,
        connection,
    }: Arguments,
) -> Result<()> {
    let topic = topic
        .as_deref()
        .map(|name| (name, TopicAccess::ReadOrWrite));
    let steps = connection.client()?.check(topic).wait()?;
    let failure = steps
        .iter()
        .filter(|s| s.required)
        .find_map(|s| Some((s, s.result.clone().err()?)));
    let printed = if json {
        print_json(&steps, failure.is_none())
    } else {
        print_text(&steps)
    };
    match failure {
        Some((_, error)) if error.kind() == ErrorKind::InvalidTopic => Err(error.into()),
        Some((step, _)) => bail!("the {} stage failed for {}", step.stage, step.subject),
        None => Ok(printed?),
    }
}

fn print_json(steps: &[Step], ok: bool) -> io::Result<()> {
    let step = |step: &Step| {
        let stage = step.stage.to_string().to_lowercase();
        json!({ "stage": stage, "subject": step.subject, "status": status(step), "detail": detail(step) })
    };
    let steps: Vec<_> = steps.iter().map(step).collect();
    json_line(&mut io::stdout(), &json!({ "ok": ok, "steps": steps }))
}

/// The stages that one address passed share a line.
fn print_text(steps: &[Step]) -> io::Result<()> {
    let plain = |step: &Step| step.result.as_ref().is_ok_and(String::is_empty);
    for group in steps.chunk_by(|a, b| a.subject == b.subject && plain(a) && plain(b)) {
        let stages: Vec<_> = group.iter().map(|step| step.stage.to_string()).collect();
        let Step { subject, .. } = &group[0];
        writeln!(
            io::stdout(),
            "{:8} {subject}: {}",
            status(&group[0]),
            stages.join(", ")
        )?;
        if !plain(&group[0]) {
            let detail = detail(&group[0]);
            writeln!(
                io::stdout(),
                "{:8} {}",
                "",
                detail.trim_start_matches(&format!("{subject}: "))
            )?;
        }
    }
    Ok(())
}
