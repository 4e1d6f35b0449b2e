//! `kurier produce`

mod feed;
mod tally;

use std::io::{self, BufWriter, IsTerminal};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use kurier::{Compression, ErrorKind, Producer, Transaction};
use kurier_mock::MockCluster;

use crate::WrongCall;
use crate::connection::Connection;
use crate::lines::{self, Lines};
use crate::output::{Progress, counted};
use crate::values::{self, Delimiter};
use feed::Feed;
use tally::Tally;

/// How many records may await their outcome. With `buffer.memory`, it bounds the memory.
const PENDING_RECORDS: usize = 1 << 17;
/// How long the records already read may take after Ctrl-C.
const INTERRUPT_FLUSH: Duration = Duration::from_secs(30);
const FIRST_CONTACT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// The topic to send to
    #[arg(short = 't', long)]
    topic: String,
    /// Read this file in place of standard input
    #[arg(short = 'l', long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// What ends a record, exactly [default: LF or CRLF]
    #[arg(short = 'D', long, value_name = "DELIM", value_parser = values::delimiter, allow_hyphen_values = true)]
    delimiter: Option<Delimiter>,
    #[command(flatten)]
    shape: feed::Shape,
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
    /// Print a JSON line with each record's outcome; the summary then goes to standard error
    #[arg(long)]
    report: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        topic,
        file,
        delimiter,
        shape,
        compression,
        report,
        connection,
        ..
    } = arguments;
    let embedded = arguments.embedded.then(|| {
        MockCluster::builder()
            .brokers(3)
            .discard_records(true)
            .start()
    });
    let embedded = embedded.transpose()?;
    let builder = match &embedded {
        Some(cluster) => {
            let created = cluster.create_topic(&topic, arguments.partitions.unwrap_or(6));
            created.map_err(|error| WrongCall(error.to_string()))?;
            connection
                .builder()?
                .set("bootstrap.servers", cluster.bootstrap())
        }
        None if connection.is_given()? => connection.builder()?,
        None => bail!(WrongCall(
            "name the cluster with -b HOST:PORT, or use --embedded".into()
        )),
    };
    let producer = compression
        .into_iter()
        .fold(builder, kurier::Builder::compression)
        .build()?;
    let topic = producer.topic(&topic)?;
    let lines = Lines::new(
        lines::open(file.as_deref())?,
        delimiter,
        producer.config().max_request_size,
    );
    let unreachable = match first_contact(&producer) {
        Err(error) if !report => return Err(error.into()),
        contact => contact.err(),
    };

    let transactional = producer.config().transactional_id.is_some() && unreachable.is_none();
    let transaction = transactional
        .then(|| producer.transaction_blocking())
        .transpose()?;
    let stops_at_a_gap = transactional || producer.config().stop_on_failure;

    let (sender, pending) = mpsc::sync_channel(PENDING_RECORDS);
    let feed = Arc::new(Feed::new(
        topic.clone(),
        (shape, stops_at_a_gap),
        sender,
        unreachable,
    ));
    let (interrupted_feed, closing) = (feed.clone(), producer.clone());
    ctrlc::set_handler(move || {
        if interrupted_feed.interrupt() {
            std::process::exit(1);
        }
        let doing = if transactional {
            "aborting, unless the commit has begun"
        } else {
            "sending what was read"
        };
        tracing::warn!("interrupted: {doing}; press Ctrl-C again to give that up");
        let (feed, producer) = (interrupted_feed.clone(), closing.clone());
        thread::spawn(move || {
            let _ = producer.close_blocking(INTERRUPT_FLUSH);
            feed.end(Ok(()));
        });
    })?;
    // Ctrl-C also ends a pipe, and that end must not be seen first and taken for the input's own.
    let signalled = Arc::new(AtomicBool::new(false));
    for signal in [signal_hook::consts::SIGINT, signal_hook::consts::SIGTERM] {
        if cfg!(unix) {
            signal_hook::flag::register(signal, signalled.clone())?;
        }
    }
    // On a thread of its own, as a read from a terminal or a pipe cannot be called off.
    let reading = feed.clone();
    thread::spawn(move || reading.end(reading.send_lines(lines)));

    let typing = file.is_none() && io::stdin().is_terminal();
    let progress = Progress::new(!(typing || report && io::stdout().is_terminal()));
    let mut tally = Tally::new(&producer, &topic);
    let reported = tally.collect(
        &pending,
        report.then(|| BufWriter::new(io::stdout())),
        progress,
    );
    let read = feed.take_result();
    let interrupted = signalled.load(SeqCst) || feed.was_interrupted();
    let whole = read.is_ok() && reported.is_ok() && tally.failed() == 0 && !interrupted;
    let ended = transaction
        .map(|transaction| conclude(transaction, whole))
        .transpose();
    // Each failure is already in the tally.
    let _ = producer.close_blocking(INTERRUPT_FLUSH * transactional.into());
    if let Err(error) = ended {
        let cause = read
            .err()
            .map(|error| format!("; {error:#}"))
            .unwrap_or_default();
        bail!("{error}{cause}{}", tally.causes());
    }
    let summarized = match report {
        true => tally.summarize(&mut io::stderr(), arguments.json),
        false => tally.summarize(&mut io::stdout(), arguments.json),
    };
    if tally.failed() > 0 {
        let stop = read
            .err()
            .map(|error| format!(" ({error:#})"))
            .unwrap_or_default();
        bail!(
            "{} failed{stop}{}",
            counted(tally.failed(), "record"),
            tally.causes()
        );
    }
    read?;
    if interrupted && file.is_some() {
        bail!(
            "interrupted; lines after {} were not sent",
            tally.last_line()
        );
    }
    reported.map_err(|error| anyhow!("cannot write the report: {error}"))?;
    // After a commit, a failure would invite a second run.
    Ok(summarized.or_else(|error| if transactional { Ok(()) } else { Err(error) })?)
}

/// Commits if the `whole` input was stored.
fn conclude(transaction: Transaction, whole: bool) -> Result<()> {
    ensure!(whole, "the transaction was aborted, so no record counts");
    Ok(transaction.commit_blocking()?)
}

/// A wrong address should not take a whole delivery timeout to show, unless the user set one.
fn first_contact(producer: &Producer) -> Result<(), kurier::Error> {
    if producer.config().delivery_timeout_is_set {
        return Ok(());
    }
    let (client, started) = (producer.client()?, Instant::now());
    loop {
        match client.brokers().wait() {
            Err(error)
                if error.kind() == ErrorKind::Connection && started.elapsed() < FIRST_CONTACT =>
            {
                thread::sleep(FIRST_CONTACT / 10);
            }
            contact => return contact.map(drop),
        }
    }
}
