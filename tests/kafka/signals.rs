//! `kurier produce`, signalled at random moments. It never stores half a line, and its report and
//! its exit status agree with the log.
#![cfg(unix)]

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use kurier::{Position, Reader};
use kurier_tests::{Fixture, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::backend;
use crate::programs::kurier;

const PARTITIONS: u32 = 3;
/// With `LINE_BYTES`, this is enough for many reads of the input, each of which ends inside a line.
const LINES: usize = 4000;
const LINE_BYTES: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Source {
    NamedFile,
    FileAsStandardInput,
    /// The writer stays alive, as when only `kurier` is signalled.
    Pipe,
    /// The signal also ends the writer, in the middle of a line, as Ctrl-C does to a pipeline.
    PipeThatDies,
}

#[derive(Debug)]
struct Trial {
    number: u32,
    source: Source,
    transactional: bool,
    signal: Signal,
    /// `timeout` can deliver its signal twice.
    doubled: bool,
    delay: Duration,
}

struct Run {
    status: ExitStatus,
    report: Vec<Value>,
    stderr: String,
    /// How many bytes the program took from its input, where that can be seen.
    bytes_read: Option<usize>,
}

#[test]
fn produce_signalled_at_random_moments_on_a_file() {
    run_trials([Source::NamedFile, Source::FileAsStandardInput]);
}

#[test]
fn produce_signalled_at_random_moments_on_a_pipe() {
    run_trials([Source::Pipe, Source::PipeThatDies]);
}

fn run_trials(sources: [Source; 2]) {
    // The suite's full form has a million records, which makes 200 runs that a signal cuts short.
    let records: u32 = std::env::var("KURIER_RECORDS").unwrap().parse().unwrap();
    let wanted = records / 5000;
    let test = backend().topic(PARTITIONS);
    let mut log = Log {
        test: &test,
        next_offsets: HashMap::new(),
    };
    // Signals fall at random around `typical_delay`. It grows after a signal that came before the
    // program was ready and shrinks after one that came too late, and so suits any machine.
    let mut typical_delay = Duration::from_millis(50);
    let mut too_early = 0;
    let mut too_late = 0;
    let mut cut_short = 0;
    for number in 0..20 * wanted {
        let signals = [Signal::INT, Signal::TERM, Signal::HUP];
        let trial = Trial {
            number,
            source: sources[number as usize % 2],
            transactional: number % 5 == 4,
            signal: signals[fastrand::usize(..signals.len())],
            doubled: fastrand::bool(),
            delay: typical_delay.mul_f64(0.5 + fastrand::f64()),
        };
        let run = trial.run(&test);
        trial.check(&run, &log.read_new_records());
        match run.status.code() {
            None => {
                too_early += 1;
                typical_delay = typical_delay.mul_f64(1.3);
            }
            Some(0) => {
                too_late += 1;
                typical_delay = typical_delay.mul_f64(0.8);
            }
            Some(_) => cut_short += 1,
        }
        if cut_short == wanted {
            break;
        }
    }
    println!("{sources:?}: {cut_short} cut short, {too_early} too early, {too_late} too late");
    assert_eq!(cut_short, wanted, "runs that a signal cut short");
}

impl Trial {
    /// The line with this number, from 1, without its line feed.
    fn line(&self, number: usize) -> String {
        let start = format!("key-{}:trial {} line {number} ", number % 97, self.number);
        format!("{start:.<width$}", width = LINE_BYTES - 1)
    }

    fn run(&self, test: &Fixture) -> Run {
        let input: String = (1..=LINES).map(|number| self.line(number) + "\n").collect();
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("input"), &input).unwrap();
        let mut file = File::open(path("input")).unwrap();
        let (mut pipe_reader, mut pipe_writer) = std::io::pipe().unwrap();

        let bootstrap = test.backend.bootstrap();
        let mut command = kurier(&format!(
            "produce -b {bootstrap} -t {} -K: --report --json",
            test.name
        ));
        if self.transactional {
            command.args(["-X", &format!("transactional.id={}", test.name)]);
        }
        match self.source {
            Source::NamedFile => command.arg("-l").arg(path("input")).stdin(Stdio::null()),
            Source::FileAsStandardInput => command.stdin(file.try_clone().unwrap()),
            Source::Pipe | Source::PipeThatDies => command.stdin(pipe_reader.try_clone().unwrap()),
        };
        command.stdout(File::create(path("report")).unwrap());
        command.stderr(File::create(path("stderr")).unwrap());

        let mut child = command.spawn().unwrap();
        let writer_must_end = AtomicBool::new(false);
        let mut unread = Vec::new();
        let written = thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let mut written = 0;
                while written < input.len() && !writer_must_end.load(SeqCst) {
                    let end = input.len().min(written + fastrand::usize(1..30_000));
                    pipe_writer
                        .write_all(&input.as_bytes()[written..end])
                        .unwrap();
                    written = end;
                }
                drop(pipe_writer);
                written
            });
            self.send_signal(&child);
            if self.source == Source::PipeThatDies {
                writer_must_end.store(true, SeqCst);
            }
            wait_until("kurier ends", || child.try_wait().unwrap().is_some());
            writer_must_end.store(true, SeqCst);
            pipe_reader.read_to_end(&mut unread).unwrap();
            writer.join().unwrap()
        });
        let bytes_read = match self.source {
            Source::NamedFile => None,
            Source::FileAsStandardInput => Some(file.stream_position().unwrap() as usize),
            Source::Pipe | Source::PipeThatDies => Some(written - unread.len()),
        };
        let report = fs::read_to_string(path("report")).unwrap();
        let parse =
            |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{self:?}: {line}"));
        Run {
            status: child.wait().unwrap(),
            report: report.lines().map(parse).collect(),
            stderr: fs::read_to_string(path("stderr")).unwrap(),
            bytes_read,
        }
    }

    fn send_signal(&self, child: &Child) {
        thread::sleep(self.delay);
        kill_process(Pid::from_child(child), self.signal).unwrap();
        if self.doubled {
            thread::yield_now();
            kill_process(Pid::from_child(child), self.signal).unwrap();
        }
    }

    fn check(&self, run: &Run, stored: &BTreeMap<(u64, u64), String>) {
        let context = format!("{self:?}, {}: {}", run.status, run.stderr);
        let mut written = 0;
        for (number, entry) in (1..).zip(&run.report) {
            assert_eq!(entry["line"], number, "{context}");
            if entry["outcome"] == "written" {
                written += 1;
                let partition = entry["partition"].as_u64().unwrap();
                let offset = entry["offset"].as_u64().unwrap();
                assert_eq!(
                    stored.get(&(partition, offset)),
                    Some(&self.line(number)),
                    "{context}"
                );
            } else {
                assert_eq!(entry["outcome"], "not_written", "{context}");
            }
        }
        // Each written line is whole and in its place, so any other record is half a line or unreported.
        assert_eq!(stored.len(), written, "records in the log: {context}");
        if let Some(bytes) = run.bytes_read {
            assert_eq!(
                run.report.len(),
                bytes.div_ceil(LINE_BYTES),
                "lines read: {context}"
            );
        }
        if self.transactional {
            assert!(written == 0 || written == LINES, "{context}");
        } else {
            assert!(
                run.report.len() <= written + 1,
                "whole lines went unsent: {context}"
            );
        }

        let Some(code) = run.status.code() else {
            // The signal came before the program was ready to read, and ended it.
            assert!(run.report.is_empty(), "{context}");
            return;
        };
        let summary = run.stderr.lines().find(|line| line.starts_with('{'));
        let summary: Value = serde_json::from_str(summary.expect(&context)).unwrap();
        assert_eq!(summary["written"], written, "{context}");
        assert_eq!(
            summary["not_written"],
            run.report.len() - written,
            "{context}"
        );
        // Nothing tells the program whether a pipe that ends near a signal was whole.
        let is_pipe = matches!(self.source, Source::Pipe | Source::PipeThatDies);
        let may_doubt = is_pipe && !self.transactional;
        match code {
            0 => assert_eq!(written, LINES, "{context}"),
            1 => assert!(written < LINES || may_doubt, "{context}"),
            _ => panic!("{context}"),
        }
    }
}

struct Log<'a> {
    test: &'a Fixture,
    next_offsets: HashMap<u32, i64>,
}

impl Log<'_> {
    /// The committed records since the last call, as lines, by partition and offset.
    fn read_new_records(&mut self) -> BTreeMap<(u64, u64), String> {
        // Readers see a record of their own only once every transaction before it has ended.
        let (producer, topic) = self.test.producer(|builder| builder);
        let mut builder = Reader::builder(&self.test.client, &self.test.name);
        for partition in 0..PARTITIONS {
            topic
                .send_blocking(kurier::Record::new("end").partition(partition))
                .unwrap();
            let offset = self.next_offsets.remove(&partition).unwrap_or(0);
            builder = builder.partition(partition, Position::Offset(offset));
        }
        producer.flush_blocking().unwrap();

        let mut reader = builder.open();
        let mut records = BTreeMap::new();
        while self.next_offsets.len() < PARTITIONS as usize {
            let message = reader.recv_blocking().unwrap().unwrap();
            if message.value() == Some(b"end") {
                self.next_offsets
                    .insert(message.partition(), message.offset() + 1);
                continue;
            }
            let key = String::from_utf8_lossy(message.key().unwrap_or_default());
            let value = String::from_utf8_lossy(message.value().unwrap_or_default());
            let place = (message.partition().into(), message.offset() as u64);
            records.insert(place, format!("{key}:{value}"));
        }
        records
    }
}
