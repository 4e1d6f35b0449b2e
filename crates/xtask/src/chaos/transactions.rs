//! Transactions, while their coordinator is killed and their producer is fenced off. Kafka's own
//! consumer says which records were committed.

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kurier::{CommitError, ErrorKind, Producer, Reader, Record, Topic};
use kurier_checker::{Ending, History, Id, Promise};
use kurier_tests::{Fixture, Proxy};

use super::faults::{self, Fault};
use super::{Arguments, PARTITIONS};
use crate::kafka::{self, Cluster, NEWEST};

/// The leader of this topic's one partition is the coordinator.
const STATE_TOPIC: &str = "__transaction_state";
/// One transaction in this many is cut short by a newer producer.
const FENCED_EVERY: usize = 25;

struct Writer<'a> {
    test: &'a Fixture,
    proxy: &'a Proxy,
    history: History,
    random: fastrand::Rng,
    started: Instant,
    fenced: usize,
}

pub fn run(cluster: &Cluster, proxy: &Proxy, arguments: &Arguments) -> Result<()> {
    let test = &super::new_topic(cluster);
    let started = Instant::now();
    let mut writer = Writer {
        test,
        proxy,
        history: History::new(Promise::OnceInOrder, Duration::MAX),
        random: fastrand::Rng::with_seed(arguments.seed),
        started,
        fenced: 0,
    };
    let faults_over = AtomicBool::new(false);
    let transactions_ended = AtomicUsize::new(0);
    thread::scope(|scope| {
        let writing = scope.spawn(|| writer.write_until(&faults_over, &transactions_ended));
        // Each fault strikes a writer that is at work, and the writer must get going again after it.
        let await_progress = || {
            let wanted = transactions_ended.load(Relaxed) + 2 * FENCED_EVERY;
            let since = Instant::now();
            while transactions_ended.load(Relaxed) < wanted && !writing.is_finished() {
                ensure!(
                    since.elapsed() < Duration::from_secs(180),
                    "transactions have stopped"
                );
                thread::sleep(Duration::from_millis(20));
            }
            Ok(())
        };
        let strike_coordinator = || {
            let kinds = [
                Fault::LoseRepliesAndKill,
                Fault::Kill,
                Fault::CutConnections,
            ];
            for fault in kinds.into_iter().cycle().take(arguments.faults) {
                faults::await_health(&test.client, &test.name)?;
                let node = faults::await_health(&test.client, STATE_TOPIC)?[0];
                await_progress()?;
                eprintln!(
                    "{:>4} s  {fault:?}, coordinator {node}",
                    started.elapsed().as_secs()
                );
                fault.strike(node, cluster, proxy)?;
            }
            await_progress()
        };
        let struck = strike_coordinator();
        faults_over.store(true, Relaxed);
        writing
            .join()
            .map_err(|_| anyhow!("the writer panicked"))??;
        struck
    })?;
    check_logs(&writer)
}

/// Checks the writer's history against the logs, and against what Java's consumer sees committed.
fn check_logs(writer: &Writer<'_>) -> Result<()> {
    let test = writer.test;
    let mut judge = writer.history.judge();
    for partition in 0..PARTITIONS {
        let mut reader = Reader::builder(&test.client, &test.name)
            .read_committed(false)
            .stop_at_end(true)
            .partition(partition, kurier::Position::Beginning)
            .open();
        let mut log = Vec::new();
        while let Some(message) = reader.recv_blocking()? {
            log.push((
                message.offset(),
                str::from_utf8(message.value().unwrap_or_default())?.parse()?,
            ));
        }
        judge.read(partition, log)?;
    }
    let committed = java_reads_committed(test)?;
    ensure!(
        committed.len() == test.read().len(),
        "kurier's reader and Java's see different records"
    );
    judge.read_committed(committed.iter().copied())?;
    judge.finish()?;
    let count = |ending| {
        writer
            .history
            .endings()
            .iter()
            .filter(|&&each| each == ending)
            .count()
    };
    let commits = count(Ending::Committed);
    let aborts = count(Ending::Aborted);
    let fenced = writer.fenced;
    ensure!(
        commits > 0 && fenced > 0,
        "too little happened to show anything"
    );
    println!(
        "{commits} committed, {aborts} aborted ({fenced} by fencing), {} unknown: Java sees {} records, \
         and each transaction whole or not at all.",
        count(Ending::Unknown),
        committed.len()
    );
    Ok(())
}

impl Writer<'_> {
    fn start_producer(&self) -> Result<(Producer, Topic)> {
        let (producer, topic) = self.test.producer(|builder| {
            builder
                .transactional_id(&self.test.name)
                .resolver(self.proxy.resolver())
                .request_timeout(Duration::from_secs(3))
        });
        producer.init_transactions_blocking()?;
        Ok((producer, topic))
    }

    fn write_until(&mut self, faults_over: &AtomicBool, ended: &AtomicUsize) -> Result<()> {
        let (mut producer, mut topic) = self.start_producer()?;
        while !faults_over.load(Relaxed) {
            let transaction = producer.transaction_blocking()?;
            let mut receipts = Vec::new();
            self.history.begin_transaction();
            for _ in 0..self.random.u32(1..200) {
                let id = self.history.offer(0);
                let text = id.to_string();
                let Ok(receipt) = transaction.send_blocking(&topic, Record::new(&text).key(&text))
                else {
                    break;
                };
                self.history.accept(id, self.started.elapsed());
                receipts.push((id, receipt));
            }
            thread::sleep(Duration::from_millis(self.random.u64(..15)));
            let is_fenced = self.history.endings().len().is_multiple_of(FENCED_EVERY);
            let successor = if is_fenced {
                Some(self.start_producer()?)
            } else {
                None
            };
            let ending = if !is_fenced && self.random.u8(..4) == 0 {
                transaction.abort_blocking()?;
                Ending::Aborted
            } else {
                self.ending_of(transaction.commit_blocking(), is_fenced)?
            };
            self.history.end_transaction(ending);
            ended.fetch_add(1, Relaxed);
            for (id, receipt) in receipts {
                let outcome = kurier_tests::block_on(receipt);
                self.history
                    .resolve(id, outcome.into(), self.started.elapsed())?;
            }
            if let Some((new_producer, new_topic)) = successor {
                producer = new_producer;
                topic = new_topic;
            }
        }
        // A new transaction can begin only once the last one has ended.
        producer
            .transaction_blocking()?
            .abort_blocking()
            .context("the last transaction did not end")
    }

    fn ending_of(
        &mut self,
        mut commit: Result<(), CommitError>,
        is_fenced: bool,
    ) -> Result<Ending> {
        while let Err(CommitError::Unknown(unknown)) = commit {
            commit = unknown.retry_blocking();
        }
        self.fenced += usize::from(is_fenced);
        Ok(match commit {
            Ok(()) if is_fenced => bail!("a producer that was fenced off has committed"),
            Ok(()) => Ending::Committed,
            Err(CommitError::Fatal(error))
                if is_fenced && error.cause().kind() == ErrorKind::Fenced =>
            {
                if error.may_have_committed() {
                    Ending::Unknown
                } else {
                    Ending::Aborted
                }
            }
            Err(CommitError::Aborted(_)) => Ending::Aborted,
            Err(other) => bail!(other),
        })
    }
}

fn java_reads_committed(test: &Fixture) -> Result<Vec<Id>> {
    let mut java = Command::new("java");
    java.arg("-cp")
        .arg(kafka::classpath(NEWEST)?)
        .arg("org.apache.kafka.tools.consumer.ConsoleConsumer");
    java.args([
        "--bootstrap-server",
        &test.backend.bootstrap(),
        "--topic",
        &test.name,
        "--from-beginning",
    ]);
    let printed = java
        .args([
            "--isolation-level",
            "read_committed",
            "--timeout-ms",
            "15000",
        ])
        .output()?;
    String::from_utf8(printed.stdout)?
        .lines()
        .map(|line| Ok(line.parse()?))
        .collect()
}
