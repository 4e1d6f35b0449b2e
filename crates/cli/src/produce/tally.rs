//! Waiting for outcomes, counting them, and summing them up.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::mpsc::Receiver;
use std::time::Instant;

use kurier::{Producer, Topic};
use serde::Serialize;
use serde_json::json;

use super::outcome::{LineOutcome, Outcome, PendingLine};
use super::report::Report;
use super::stop::{Reason, Stop};
use crate::output::{Progress, counted, grouped, json_line, table};

const CAUSES_SHOWN: usize = 5;

/// What one partition has stored.
#[derive(Default, Serialize)]
struct PartitionTally {
    partition: u32,
    records: u64,
    first_offset: Option<i64>,
    last_offset: Option<i64>,
}

/// The records that failed with one error.
struct Cause {
    text: String,
    first_line: u64,
    records: u64,
}

pub struct Tally<'a> {
    producer: &'a Producer,
    topic: &'a Topic,
    topic_was_missing: bool,
    topic_created: bool,
    started: Instant,
    written: u64,
    not_written: u64,
    maybe_written: u64,
    last_line: u64,
    partitions: BTreeMap<u32, PartitionTally>,
    causes: Vec<Cause>,
}

impl<'a> Tally<'a> {
    pub fn new(producer: &'a Producer, topic: &'a Topic, topic_was_missing: bool) -> Self {
        Self {
            producer,
            topic,
            topic_was_missing,
            topic_created: false,
            started: Instant::now(),
            written: 0,
            not_written: 0,
            maybe_written: 0,
            last_line: 0,
            partitions: BTreeMap::new(),
            causes: Vec::new(),
        }
    }

    /// Takes every outcome, in the order of the lines. If the report fails, it stops the reading
    /// and goes on counting, so that the summary is still true.
    pub fn collect(
        &mut self,
        pending: &Receiver<PendingLine>,
        report: &mut Report,
        stop: &Stop,
        mut progress: Progress,
    ) {
        loop {
            let next = pending.try_recv().ok();
            let must_wait = !next.as_ref().is_some_and(PendingLine::has_outcome);
            if must_wait {
                report.flush();
            }
            if report.has_failed() {
                stop.set(Reason::ReportFailed);
            }
            let Some(next) = next.or_else(|| pending.recv().ok()) else {
                break;
            };
            let outcome = next.wait();
            if outcome.outcome != Outcome::Written && self.producer.config().stop_on_failure {
                stop.set(Reason::Failed { line: outcome.line });
            }
            report.add(&outcome);
            self.add(outcome);
            self.announce_new_topic();
            progress.show(|| self.progress());
        }
        self.announce_new_topic();
    }

    fn add(&mut self, outcome: LineOutcome) {
        *self.count_of(outcome.outcome) += 1;
        self.last_line = outcome.line;
        if let Some(text) = outcome.error {
            self.add_cause(text, outcome.line);
        } else if let Some(partition) = outcome.partition {
            let stored = self.partitions.entry(partition).or_default();
            stored.partition = partition;
            stored.records += 1;
            stored.first_offset = stored.first_offset.or(outcome.offset);
            stored.last_offset = outcome.offset.or(stored.last_offset);
        }
    }

    fn count_of(&mut self, outcome: Outcome) -> &mut u64 {
        match outcome {
            Outcome::Written => &mut self.written,
            Outcome::NotWritten => &mut self.not_written,
            Outcome::MaybeWritten => &mut self.maybe_written,
        }
    }

    fn add_cause(&mut self, text: String, line: u64) {
        if let Some(known) = self.causes.iter_mut().find(|known| known.text == text) {
            known.records += 1;
        } else if self.causes.len() < CAUSES_SHOWN {
            self.causes.push(Cause {
                text,
                first_line: line,
                records: 1,
            });
        }
    }

    /// Brokers create an unknown topic by default, so a mistyped name would go unnoticed.
    fn announce_new_topic(&mut self) {
        if self.topic_was_missing
            && !self.topic_created
            && let Some(partitions) = self.topic.partition_count()
        {
            self.topic_created = true;
            tracing::warn!(
                "topic {} did not exist, and was created with {}; if the name is a slip, \
                 `kurier topic delete` removes the topic",
                self.topic.name(),
                counted(partitions.into(), "partition")
            );
        }
    }

    fn progress(&self) -> String {
        let rate = self.written as f64 / self.started.elapsed().as_secs_f64();
        format!(
            "{} written ({} a second), {} failed",
            grouped(self.written),
            grouped(rate as u64),
            grouped(self.failed())
        )
    }

    /// Gives every record the outcome of a transaction that is not known to have committed.
    pub fn withdraw(&mut self, outcome: Outcome) {
        let records = self.written + self.failed();
        self.written = 0;
        self.not_written = 0;
        self.maybe_written = 0;
        *self.count_of(outcome) = records;
        self.partitions.clear();
    }

    pub fn failed(&self) -> u64 {
        self.not_written + self.maybe_written
    }

    pub fn last_line(&self) -> u64 {
        self.last_line
    }

    /// The first few causes of failure, each on a line of its own.
    pub fn causes(&self) -> String {
        let describe = |cause: &Cause| {
            let others = match cause.records - 1 {
                0 => String::new(),
                others => format!(" and {} more", grouped(others)),
            };
            format!("\n  line {}{others}: {}", cause.first_line, cause.text)
        };
        self.causes.iter().map(describe).collect()
    }

    pub fn summarize(&self, out: &mut impl Write, json: bool) -> io::Result<()> {
        let topic = self.topic.name();
        let config = self.producer.config();
        let hash = if config.ignore_keys {
            "none"
        } else {
            config.key_hash.name()
        };
        if json {
            let summary = json!({
                "topic": topic,
                "topic_created": self.topic_created,
                "key_hash": hash,
                "written": self.written,
                "not_written": self.not_written,
                "maybe_written": self.maybe_written,
                "partitions": self.partitions.values().collect::<Vec<_>>(),
            });
            return json_line(out, &summary);
        }
        let records = counted(self.written, "record");
        write!(out, "Wrote {records} to {topic} (key hash: {hash})")?;
        if self.failed() > 0 {
            write!(
                out,
                "; {} not written, {} maybe written",
                grouped(self.not_written),
                grouped(self.maybe_written)
            )?;
        }
        writeln!(out, ".")?;
        if self.written > 0 {
            let rows = self.partitions.values().map(PartitionTally::row);
            table(out, &["partition", "records", "offsets"], 0, rows)?;
        }
        Ok(())
    }
}

impl PartitionTally {
    fn row(&self) -> Vec<String> {
        let offsets = match (self.first_offset, self.last_offset) {
            (Some(first), Some(last)) => format!("{first}-{last}"),
            _ => "unknown".to_owned(),
        };
        vec![self.partition.to_string(), grouped(self.records), offsets]
    }
}
