//! Two groups read one topic while brokers and members are killed and paused. One writes what it
//! handles to a journal, and the other copies the topic with the exactly-once loop.

use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use kurier::{Reader, Record};
use kurier_tests::{Fixture, Proxy};
use rustix::process::Signal;

use super::faults::{self, Fault};
use super::member::Member;
use super::{Arguments, new_topic};
use crate::kafka::Cluster;

/// A record's value is its number, and its key is that number modulo this.
const KEYS: u32 = 1000;
/// About how long one fault and the recovery from it take, by which the writing is paced.
const SECONDS_PER_FAULT: u64 = 6;
/// Longer than a member's session.
const MEMBER_PAUSE: Duration = Duration::from_secs(8);
/// How long the groups may make no progress after the last fault.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
enum Strike {
    Broker(Fault),
    KillMembers,
    PauseMembers,
}

pub fn run(cluster: &Cluster, proxy: &Proxy, protocol: &str, arguments: &Arguments) -> Result<()> {
    let input = new_topic(cluster);
    let output = new_topic(cluster);
    let journal = tempfile::NamedTempFile::new()?;
    let journal_flag = format!("--journal={}", journal.path().display());
    let output_flag = format!("--output={}", output.name);
    let bootstrap = cluster.bootstrap();
    let common = [bootstrap.as_str(), protocol, &input.name];
    // Each pair has one member of each group.
    let mut pairs = Vec::new();
    for number in 0..3 {
        let id_flag = format!("--transactional-id=copier-{number}");
        pairs.push([
            Member::start(&[&common[..], &[&journal_flag]].concat())?,
            Member::start(&[&common[..], &[&output_flag, &id_flag]].concat())?,
        ]);
    }

    let started = Instant::now();
    let faults_over = AtomicBool::new(false);
    let written = thread::scope(|scope| {
        let writer = scope.spawn(|| write(&input, arguments, &faults_over));
        let struck = strike(cluster, proxy, &input, &mut pairs, arguments);
        faults_over.store(true, Relaxed);
        let written = writer.join().map_err(|_| anyhow!("the writer panicked"))?;
        struck.and(written)
    })?;

    let repeats = judge_journal(journal.reopen()?, written)?;
    judge_output(&output, written)?;
    for member in pairs.iter_mut().flatten() {
        ensure!(!member.has_exited()?, "a member gave up");
    }
    println!(
        "{} faults in {:.0?} over {written} records: none skipped or reordered, and {repeats} handled \
         again. The exactly-once output has each once.",
        arguments.faults,
        started.elapsed()
    );
    Ok(())
}

/// Writes until the faults are over and there are enough records. Returns how many there are.
fn write(input: &Fixture, arguments: &Arguments, faults_over: &AtomicBool) -> Result<u32> {
    let (producer, topic) = input.producer(|b| b.set("delivery.timeout.ms", "300000"));
    let seconds = SECONDS_PER_FAULT * arguments.faults.max(1) as u64;
    let per_second = arguments.records.div_ceil(seconds).max(1000);
    let started = Instant::now();
    let mut number = 0;
    while !faults_over.load(Relaxed) || u64::from(number) < arguments.records {
        for _ in 0..KEYS {
            let key = (number % KEYS).to_be_bytes();
            topic.send_blocking(Record::new(&number.to_be_bytes()).key(&key))?;
            number += 1;
        }
        let due = Duration::from_secs_f64(f64::from(number) / per_second as f64);
        sleep(due.saturating_sub(started.elapsed()));
    }
    producer.flush_blocking()?;
    Ok(number)
}

fn strike(
    cluster: &Cluster,
    proxy: &Proxy,
    input: &Fixture,
    pairs: &mut [[Member; 2]],
    arguments: &Arguments,
) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(arguments.seed);
    let mut kinds = [
        Strike::Broker(Fault::Kill),
        Strike::Broker(Fault::Pause),
        Strike::KillMembers,
        Strike::PauseMembers,
    ];
    // The groups must have formed, or the first fault would meet no work.
    sleep(MEMBER_PAUSE);
    for number in 0..arguments.faults {
        if number % kinds.len() == 0 {
            random.shuffle(&mut kinds);
        }
        let kind = kinds[number % kinds.len()];
        faults::await_health(&input.client, &input.name)?;
        let victim = random.usize(..3);
        eprintln!("fault {} of {}: {kind:?}", number + 1, arguments.faults);
        match kind {
            Strike::Broker(fault) => fault.strike(victim as u16 + 1, cluster, proxy)?,
            Strike::KillMembers => {
                for member in &mut pairs[victim] {
                    ensure!(!member.has_exited()?, "a member gave up");
                    member.kill_and_restart()?;
                }
            }
            Strike::PauseMembers => {
                for member in &pairs[victim] {
                    member.signal(Signal::STOP)?;
                }
                sleep(MEMBER_PAUSE);
                for member in &pairs[victim] {
                    member.signal(Signal::CONT)?;
                }
            }
        }
    }
    Ok(())
}

/// Follows numbers as they were handled.
struct Sequence {
    /// For each key, the number that is due.
    due: Vec<u32>,
    distinct: u32,
    repeats: u64,
    progressed_at: Instant,
}

impl Sequence {
    fn new() -> Self {
        Self {
            due: (0..KEYS).collect(),
            distinct: 0,
            repeats: 0,
            progressed_at: Instant::now(),
        }
    }

    fn add(&mut self, value: &[u8]) -> Result<()> {
        let number = u32::from_be_bytes(value.try_into()?);
        let due = &mut self.due[(number % KEYS) as usize];
        ensure!(
            number <= *due,
            "record {number} came before record {due} of its key"
        );
        if number < *due {
            self.repeats += 1;
            return Ok(());
        }
        *due += KEYS;
        self.distinct += 1;
        self.progressed_at = Instant::now();
        Ok(())
    }

    fn wait_for_more(&self, written: u32) -> Result<()> {
        ensure!(
            self.progressed_at.elapsed() < STALL_TIMEOUT,
            "only {} of {written} records came",
            self.distinct
        );
        sleep(Duration::from_millis(20));
        Ok(())
    }
}

/// Returns how many records were handled more than once, which a crash allows.
fn judge_journal(mut journal: File, written: u32) -> Result<u64> {
    let mut sequence = Sequence::new();
    let mut bytes = Vec::new();
    while sequence.distinct < written {
        sequence.wait_for_more(written).context("the journal")?;
        journal.read_to_end(&mut bytes)?;
        let (values, rest) = bytes.as_chunks::<4>();
        for value in values {
            sequence.add(value).context("the journal")?;
        }
        bytes = rest.to_vec();
    }
    Ok(sequence.repeats)
}

fn judge_output(output: &Fixture, written: u32) -> Result<()> {
    let mut sequence = Sequence::new();
    let mut reader = Reader::builder(&output.client, &output.name).open();
    while sequence.distinct < written {
        match reader.try_recv()? {
            std::task::Poll::Ready(Some(message)) => {
                sequence.add(message.value().unwrap_or_default())
            }
            _ => sequence.wait_for_more(written),
        }
        .context("the output")?;
    }
    ensure!(
        sequence.repeats == 0,
        "the output has {} records twice",
        sequence.repeats
    );
    Ok(())
}
