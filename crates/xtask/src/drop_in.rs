//! `cargo xtask drop-in`: one program, built against rdkafka and against kurier-rdkafka.

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::kafka::{Cluster, Layout, NEWEST, secure};

/// This page's table of differences names the observations that must differ. No other may.
const MANUAL: &str = "docs/migrating.md";
/// The labels of the producer's behaviours start with a number, and the consumer's with `C` and a number.
const BEHAVIOURS: [(&str, u32); 2] = [("", 21), ("C", 27)];

pub fn run() -> Result<()> {
    let folder = crate::root().join("differential");
    crate::run(crate::cargo().current_dir(&folder).args([
        "build",
        "--locked",
        "--target-dir=target",
    ]))?;
    let (node, certificates) = secure::start(NEWEST)?;
    let forgetful = start_forgetful_node()?;
    // A case that panics leaves the others running, and what they saw helps to explain it.
    let mut failed = Vec::new();
    let mut observe = |name: &'static str| -> Result<BTreeMap<String, String>> {
        let output = Command::new(folder.join("target/debug").join(name))
            .env("KURIER_SECURE_PORT", node.layout.port(1).to_string())
            .env("KURIER_CERTIFICATES", &certificates)
            .env("KURIER_FORGETFUL_NODE", forgetful.bootstrap())
            .stderr(Stdio::inherit())
            .output()?;
        if !output.status.success() {
            failed.push(name);
        }
        std::fs::write(
            folder.join("target").join(name).with_extension("txt"),
            &output.stdout,
        )?;
        let read = |line: &str| {
            line.split_once('\t')
                .map(|(label, value)| (label.into(), value.into()))
        };
        String::from_utf8(output.stdout)?
            .lines()
            .map(read)
            .collect::<Option<_>>()
            .context("a line has no label")
    };
    let real = observe("real")?;
    let ours = observe("ours")?;
    for (letter, count) in BEHAVIOURS {
        for number in 1..=count {
            let prefix = format!("{letter}{number:02} ");
            ensure!(
                real.keys().any(|label| label.starts_with(&prefix)),
                "nothing shows behaviour {prefix}"
            );
        }
    }

    let manual = std::fs::read_to_string(crate::root().join(MANUAL))?;
    let labels: BTreeSet<_> = real.keys().chain(ours.keys()).collect();
    let mut deliberate = 0;
    let mut wrong = 0;
    for label in &labels {
        let theirs = real.get(*label);
        let own = ours.get(*label);
        let differs = theirs != own;
        let is_listed = manual.contains(&format!("`{label}`"));
        if differs && is_listed {
            deliberate += 1;
        } else if differs {
            wrong += 1;
            println!("UNLISTED:");
        } else if is_listed {
            wrong += 1;
            println!("STALE: {MANUAL} lists this as a difference");
        } else {
            continue;
        }
        println!(
            "{label}\n  rdkafka: {:.600}\n  kurier:  {:.600}",
            theirs.map_or("", |v| v),
            own.map_or("", |v| v)
        );
    }
    println!(
        "{} observations, of which {deliberate} differ as {MANUAL} says",
        labels.len()
    );
    ensure!(failed.is_empty(), "a case has panicked in {failed:?}");
    ensure!(
        wrong == 0,
        "{wrong} observations do not agree with {MANUAL}"
    );
    Ok(())
}

/// A node that forgets a transactional id after 3 idle seconds, in place of 7 days.
fn start_forgetful_node() -> Result<Cluster> {
    let mut layout = Layout::new("forgetful", 19900, 1, NEWEST);
    layout.settings.push(
        "transactional.id.expiration.ms=3000
        transaction.remove.expired.transaction.cleanup.interval.ms=500"
            .to_owned(),
    );
    Cluster::start(layout)
}
