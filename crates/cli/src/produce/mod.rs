//! `kurier produce`
//!
//! The main thread reads lines and sends them (`feed`). A second thread waits for each line's
//! outcome in turn, counts it (`tally`) and prints it (`report`). However the run ends, every line
//! that was read passes through both.

mod contact;
mod feed;
mod input;
mod outcome;
mod printed;
mod read_back;
mod report;
mod salting;
mod shape;
mod stop;
mod tally;

use std::io::{self, BufReader, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, bail};
use kurier::{CommitError, Compression, Producer, Transaction};
use kurier_mock::MockCluster;

use crate::WrongCall;
use crate::connection::Connection;
use crate::interrupt::Interrupt;
use crate::lines;
use crate::output::{Progress, counted};
use crate::values;
use contact::Contact;
use feed::{Feed, PENDING_RECORDS};
use input::{Input, Source};
use outcome::{Outcome, Uncommitted};
use report::Report;
use shape::Shaper;
pub use shape::{KcatShape, Shape};
use stop::Stop;
use tally::Tally;

/// How long the records already read, or the end of a transaction, may take after Ctrl-C.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// The topic to send to
    #[arg(short = 't', long)]
    topic: String,
    /// Read this file in place of standard input
    #[arg(short = 'l', long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// The codec
    #[arg(short = 'z', long, value_name = "CODEC", value_parser = values::codec(), ignore_case = true)]
    compression: Option<Compression>,
    /// Send to an embedded cluster, which ends with this command
    #[arg(long, conflicts_with = "brokers")]
    embedded: bool,
    /// The partitions of the embedded cluster's topic [default: 6]
    #[arg(
        long,
        value_name = "N",
        requires = "embedded",
        conflicts_with = "brokers"
    )]
    partitions: Option<u32>,
    /// Then read the embedded cluster's records with a consumer group, and print them
    #[arg(long, requires = "embedded", conflicts_with_all = ["brokers", "report", "json"])]
    read_back: bool,
    /// Print a JSON line with each record's outcome; the summary then goes to standard error
    #[arg(long)]
    report: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    connection: Connection,
}

/// Runs `kcat -P`, which prints no summary.
pub fn run_as_kcat(
    topic: String,
    file: Option<PathBuf>,
    shape: Shape,
    connection: Connection,
) -> Result<()> {
    run(Arguments {
        topic,
        file,
        shape,
        connection,
        ..Arguments::default()
    })
}

pub fn run(arguments: Arguments) -> Result<()> {
    let embedded = arguments.start_embedded_cluster()?;
    let producer = arguments.build_producer(embedded.as_ref())?;
    let source = Source::open(arguments.file.as_deref())?;
    let shaper = Shaper::new(&arguments.shape, producer.config().max_request_size)?;
    let contact = contact::look_up(&producer, &arguments.topic)?;
    let unreachable = match &contact {
        Contact::Unreachable(error) if !arguments.report => return Err(error.clone().into()),
        Contact::Unreachable(error) => Some(error.to_string()),
        _ => None,
    };
    let topic = producer.topic(&arguments.topic)?;
    let mut transaction = None;
    if producer.config().transactional_id.is_some() && unreachable.is_none() {
        transaction = Some(producer.transaction_blocking()?);
    }
    let transactional = transaction.is_some();
    let mut report = Report::new(arguments.report, transactional)?;
    let mut tally = Tally::new(&producer, &topic, matches!(contact, Contact::TopicMissing));

    // Until here nothing has been read, so a signal could simply end the process.
    let interrupt = catch_signals(&producer, transactional)?;
    let stop = Stop::new(interrupt, arguments.report, source.is_regular_file());
    let feed = Feed {
        producer: &producer,
        topic: &topic,
        transaction: transaction.as_ref(),
        shaper: &shaper,
        unreachable,
        partition_count: match contact {
            Contact::TopicExists { partitions } => Some(partitions),
            _ => None,
        },
        stop: &stop,
    };
    arguments.send_lines(source, feed, &mut tally, &mut report);

    let ending = match transaction {
        None => Ending::NoTransaction,
        Some(transaction) => match conclude(transaction, &stop, &tally) {
            Ok(()) => Ending::Committed,
            Err(uncommitted) => Ending::Uncommitted(uncommitted),
        },
    };
    // The tally already holds each failure that closing would report.
    if transactional {
        let _ = producer.close_blocking(CLOSE_TIMEOUT);
    } else {
        let _ = producer.close_blocking(Duration::ZERO);
        stop.check_stream_was_not_cut();
    }
    arguments.sum_up(&ending, &stop, tally, report)?;
    match &embedded {
        Some(cluster) if arguments.read_back => read_back::print(cluster, &arguments.topic),
        _ => Ok(()),
    }
}

enum Ending {
    NoTransaction,
    Committed,
    Uncommitted(Uncommitted),
}

impl Arguments {
    fn start_embedded_cluster(&self) -> Result<Option<MockCluster>> {
        if !self.embedded {
            return Ok(None);
        }
        let cluster = MockCluster::builder()
            .brokers(3)
            .discard_records(!self.read_back)
            .start()?;
        cluster
            .create_topic(&self.topic, self.partitions.unwrap_or(6))
            .map_err(|error| WrongCall(error.to_string()))?;
        Ok(Some(cluster))
    }

    fn build_producer(&self, embedded: Option<&MockCluster>) -> Result<Producer> {
        let mut builder = self.connection.builder()?;
        if let Some(cluster) = embedded {
            builder = builder.set("bootstrap.servers", cluster.bootstrap());
        } else if !self.connection.is_given()? {
            bail!(WrongCall(
                "name the cluster with -b HOST:PORT, or use --embedded".into()
            ));
        }
        if let Some(codec) = self.compression {
            builder = builder.compression(codec);
        }
        Ok(builder.build()?)
    }

    /// Finishes the report and prints the summary. Fails unless the whole input is stored and reported.
    fn sum_up(
        &self,
        ending: &Ending,
        stop: &Stop,
        mut tally: Tally<'_>,
        report: Report,
    ) -> Result<()> {
        let committed = matches!(ending, Ending::Committed);
        let uncommitted = match ending {
            Ending::Uncommitted(uncommitted) => Some(uncommitted),
            _ => None,
        };
        let mut problems = Vec::new();
        let failed = tally.failed();
        if let Some(uncommitted) = uncommitted {
            problems.push(uncommitted.message.clone());
            tally.withdraw(uncommitted.outcome);
        }
        if failed > 0 {
            problems.push(format!("{} failed", counted(failed, "record")));
        }
        if let Some(reason) = stop.reason() {
            problems.push(format!(
                "{reason}; reading stopped after line {}",
                tally.last_line()
            ));
        }
        if let Err(error) = report.finish(uncommitted) {
            if committed {
                problems
                    .push("the transaction was committed, so do not send the input again".into());
            }
            problems.push(format!("the report is incomplete: {error}"));
        }
        let summarized = if self.shape.kcat.is_some() {
            io::stdout().flush()
        } else if self.report {
            tally.summarize(&mut io::stderr(), self.json)
        } else {
            tally.summarize(&mut io::stdout(), self.json)
        };
        if !problems.is_empty() {
            bail!("{}{}", problems.join("; "), tally.causes());
        }
        if committed {
            // A failure to print the summary must not invite a second run.
            return Ok(());
        }
        Ok(summarized?)
    }

    /// Returns once every line that was read has its outcome in `tally` and in `report`.
    fn send_lines(
        &self,
        source: Source,
        feed: Feed<'_>,
        tally: &mut Tally<'_>,
        report: &mut Report,
    ) {
        let is_typed = self.file.is_none() && io::stdin().is_terminal();
        let report_is_shown = self.report && io::stdout().is_terminal();
        let progress = Progress::new(!is_typed && !report_is_shown && self.shape.kcat.is_none());

        let stop = feed.stop;
        let input = BufReader::with_capacity(lines::BUFFER_BYTES, Input::new(source, stop));
        let (sender, receiver) = mpsc::sync_channel(PENDING_RECORDS);
        thread::scope(|scope| {
            scope.spawn(move || tally.collect(&receiver, report, stop, progress));
            // The feed stays on the main thread, which the system prefers for signal handlers. A
            // signal that closes a pipe is then handled before the feed sees that pipe's end.
            feed.run(input, sender);
        });
    }
}

/// The first signal stops the reading, which `Stop` sees to. The second gives up on the records
/// that have no outcome yet, so that the report can be finished at once. The third is for a report
/// that nobody reads.
fn catch_signals(producer: &Producer, transactional: bool) -> Result<Interrupt> {
    let producer = producer.clone();
    // Closing fails the records that are left at its timeout, and aborts an open transaction.
    let close_later = move |delay: Duration, timeout: Duration| {
        let producer = producer.clone();
        thread::spawn(move || {
            thread::sleep(delay);
            let _ = producer.close_blocking(timeout);
        });
    };
    Interrupt::catch(move |request| match request {
        1 if transactional => {
            close_later(Duration::ZERO, CLOSE_TIMEOUT);
            tracing::warn!(
                "interrupted: aborting, unless the commit has begun; press Ctrl-C again to stop waiting"
            );
        }
        1 => {
            close_later(CLOSE_TIMEOUT, Duration::ZERO);
            tracing::warn!(
                "interrupted: sending the lines that were read; press Ctrl-C again to stop waiting"
            );
        }
        2 => close_later(Duration::ZERO, Duration::ZERO),
        _ => std::process::exit(1),
    })
}

/// Commits if the whole input was stored, and otherwise aborts.
fn conclude(transaction: Transaction, stop: &Stop, tally: &Tally<'_>) -> Result<(), Uncommitted> {
    stop.wait_for_late_signal();
    stop.check();
    if stop.reason().is_some() || tally.failed() > 0 {
        // Dropping it starts the abort. Even if that never reaches the coordinator, nothing commits.
        drop(transaction);
        return Err(Uncommitted {
            outcome: Outcome::NotWritten,
            message: "the transaction was aborted, so no record counts".to_owned(),
        });
    }
    transaction.commit_blocking().map_err(|error| {
        let outcome = match &error {
            CommitError::Aborted(_) => Outcome::NotWritten,
            CommitError::Fatal(fatal) if !fatal.may_have_committed() => Outcome::NotWritten,
            _ => Outcome::MaybeWritten,
        };
        Uncommitted {
            outcome,
            message: error.to_string(),
        }
    })
}
