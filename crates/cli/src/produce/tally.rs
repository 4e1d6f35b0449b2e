//! Waiting for outcomes, and telling the user of them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::mpsc::Receiver;
use std::time::Instant;

use kurier::{Fate, Producer, Topic, WaitError};
use serde::Serialize;
use serde_json::json;

use super::feed::Pending;
use crate::output::{Progress, counted, grouped, json_line, table};

const CAUSES_SHOWN: usize = 5;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Written,
    NotWritten,
    MaybeWritten,
}

/// One line of `--report`.
#[derive(Serialize)]
struct Report {
    line: u64,
    outcome: Outcome,
    partition: Option<u32>,
    offset: Option<i64>,
    error: Option<String>,
}

impl Report {
    fn wait_for(Pending { line, sent }: Pending) -> Self {
        let (outcome, partition, offset, error) = match sent.map(|receipt| receipt.wait()) {
            Ok(Ok(ack)) => (Outcome::Written, Some(ack.partition()), ack.offset(), None),
            Ok(Err(WaitError::Failed(failure))) => {
                let outcome = match failure.fate() {
                    Fate::NotWritten => Outcome::NotWritten,
                    Fate::MaybeWritten => Outcome::MaybeWritten,
                };
                (
                    outcome,
                    failure.partition(),
                    None,
                    Some(failure.cause().to_string()),
                )
            }
            Ok(Err(other)) => (Outcome::MaybeWritten, None, None, Some(other.to_string())),
            Err(refusal) => (Outcome::NotWritten, None, None, Some(refusal)),
        };
        Self {
            line,
            outcome,
            partition,
            offset,
            error,
        }
    }
}

#[derive(Serialize)]
struct Landed {
    partition: u32,
    records: u64,
    first_offset: Option<i64>,
    last_offset: Option<i64>,
}

struct Cause {
    text: String,
    first_line: u64,
    records: u64,
}

pub struct Tally<'a> {
    producer: &'a Producer,
    topic: &'a Topic,
    started: Instant,
    /// By [`Outcome`].
    counts: [u64; 3],
    last_line: u64,
    partitions: BTreeMap<u32, Landed>,
    causes: Vec<Cause>,
}

impl<'a> Tally<'a> {
    pub fn new(producer: &'a Producer, topic: &'a Topic) -> Self {
        let (partitions, causes, started) = (BTreeMap::new(), Vec::new(), Instant::now());
        Self {
            producer,
            topic,
            started,
            counts: [0; 3],
            last_line: 0,
            partitions,
            causes,
        }
    }

    /// Takes every outcome, in the order of the lines. It goes on if the report cannot be written.
    pub fn collect(
        &mut self,
        pending: &Receiver<Pending>,
        mut report: Option<impl Write>,
        mut progress: Progress,
    ) -> io::Result<()> {
        let mut written = Ok(());
        loop {
            let next = pending.try_recv().ok();
            let is_unsettled =
                |next: &Pending| next.sent.as_ref().is_ok_and(|r| r.outcome().is_none());
            if next.as_ref().is_none_or(is_unsettled) {
                written = written.and_then(|()| report.as_mut().map_or(Ok(()), Write::flush));
            }
            let Some(next) = next.or_else(|| pending.recv().ok()) else {
                return written;
            };
            let outcome = Report::wait_for(next);
            if let (Some(out), Ok(())) = (&mut report, &written) {
                written = json_line(out, &outcome);
            }
            self.add(outcome);
            progress.show(|| {
                let rate = self.counts[0] as f64 / self.started.elapsed().as_secs_f64();
                let [written, rate, failed] =
                    [self.counts[0], rate as u64, self.failed()].map(grouped);
                format!("{written} written ({rate} a second), {failed} failed")
            });
        }
    }

    fn add(
        &mut self,
        Report {
            line,
            outcome,
            partition,
            offset,
            error,
        }: Report,
    ) {
        self.counts[outcome as usize] += 1;
        self.last_line = line;
        if let Some(text) = error {
            if let Some(known) = self.causes.iter_mut().find(|known| known.text == text) {
                known.records += 1;
            } else if self.causes.len() < CAUSES_SHOWN {
                self.causes.push(Cause {
                    text,
                    first_line: line,
                    records: 1,
                });
            }
        } else if let Some(partition) = partition {
            let new = Landed {
                partition,
                records: 0,
                first_offset: None,
                last_offset: None,
            };
            let landed = self.partitions.entry(partition).or_insert(new);
            landed.records += 1;
            landed.first_offset = landed.first_offset.or(offset);
            landed.last_offset = offset.or(landed.last_offset);
        }
    }

    pub fn failed(&self) -> u64 {
        self.counts[1] + self.counts[2]
    }

    pub fn last_line(&self) -> u64 {
        self.last_line
    }

    /// The first few causes, each on a line of its own.
    pub fn causes(&self) -> String {
        let describe = |Cause {
                            text,
                            first_line,
                            records,
                        }: &Cause| match records {
            1 => format!("\n  line {first_line}: {text}"),
            _ => format!(
                "\n  line {first_line} and {} more: {text}",
                grouped(records - 1)
            ),
        };
        self.causes.iter().map(describe).collect()
    }

    pub fn summarize(&self, out: &mut impl Write, json: bool) -> io::Result<()> {
        let [written, not_written, maybe_written] = self.counts;
        let (topic, config) = (self.topic.name(), self.producer.config());
        let hash = if config.ignore_keys {
            "none"
        } else {
            config.key_hash.name()
        };
        if json {
            let summary = json!({
                "topic": topic,
                "key_hash": hash,
                "written": written,
                "not_written": not_written,
                "maybe_written": maybe_written,
                "partitions": self.partitions.values().collect::<Vec<_>>(),
            });
            return json_line(out, &summary);
        }
        write!(
            out,
            "Wrote {} to {topic} (key hash: {hash})",
            counted(written, "record")
        )?;
        if self.failed() > 0 {
            write!(
                out,
                "; {} not written, {} maybe written",
                grouped(not_written),
                grouped(maybe_written)
            )?;
        }
        writeln!(out, ".")?;
        let rows = self.partitions.values().map(|landed| {
            let offsets = landed.first_offset.zip(landed.last_offset);
            let offsets = offsets.map_or("unknown".to_owned(), |(first, last)| {
                format!("{first}-{last}")
            });
            vec![
                landed.partition.to_string(),
                grouped(landed.records),
                offsets,
            ]
        });
        if written > 0 {
            table(out, &["partition", "records", "offsets"], 0, rows)
        } else {
            Ok(())
        }
    }
}
