//! Programs that end without closing their producer, as real child processes.

use std::io::{Read, Seek};
use std::process::Command;
use std::time::{Duration, Instant};

use kurier_tests::{Fixture, PATIENCE, millis, wait_until};

use crate::backend;

/// Where the producer's I/O runs.
pub const EVERY_IO: [&str; 3] = ["own-thread", "current-thread", "multi-thread"];

/// What a run of `tests/programs/ending.rs` came to.
#[derive(Debug)]
#[allow(dead_code, reason = "only the embedded suite reads every field")]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub took: Duration,
}

pub fn run(test: &Fixture, records: u32, io: &str, ending: &str, settings: &[&str]) -> Ended {
    let mut program = Command::new(env!("CARGO_BIN_EXE_ending"));
    program
        .args([&test.backend.bootstrap(), &test.name, &records.to_string()])
        .args([io, ending])
        .args(settings);
    run_to_end(&mut program)
}

pub fn run_to_end(program: &mut Command) -> Ended {
    let stdout = tempfile::tempfile().unwrap();
    let stderr = tempfile::tempfile().unwrap();
    let started = Instant::now();
    let mut child = program
        .stdout(stdout.try_clone().unwrap())
        .stderr(stderr.try_clone().unwrap())
        .spawn()
        .unwrap();
    let status = loop {
        if let Some(status) = child.try_wait().unwrap() {
            break status;
        }
        if started.elapsed() > PATIENCE {
            child.kill().unwrap();
        }
        std::thread::sleep(millis(2));
    };
    let text = |mut file: std::fs::File| {
        let mut text = String::new();
        file.rewind().unwrap();
        file.read_to_string(&mut text).unwrap();
        text
    };
    Ended {
        status: status.code(),
        took: started.elapsed(),
        stdout: text(stdout),
        stderr: text(stderr),
    }
}

/// The numbers in the topic, sorted.
pub fn stored(test: &Fixture) -> Vec<u32> {
    let mut numbers: Vec<u32> = test.values().iter().map(|v| v.parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

#[track_caller]
pub fn assert_all_stored(test: &Fixture, records: u32, ended: &Ended) {
    let stored = stored(test);
    assert_eq!(stored.len(), records as usize, "{}", ended.stderr);
    assert!(stored.into_iter().eq(0..records));
    assert!(!ended.stderr.contains("kurier:"), "{}", ended.stderr);
}

/// The linger is long, so that nothing but the exit sends the last batches.
fn every_ending_delivers(io: &str) {
    let endings = [
        ("return", 0),
        ("error", 1),
        ("panic", 101),
        ("static", 0),
        ("thread-local", 0),
        ("task", 0),
        ("thread", 0),
        ("exit", 3),
        ("exit-in-task", 3),
    ];
    for (ending, status) in endings {
        println!("{ending}");
        let test = backend().topic(3);
        let ended = run(&test, 20_000, io, ending, &["linger.ms=50000"]);
        assert_eq!(ended.status, Some(status), "{ended:?}");
        assert_all_stored(&test, 20_000, &ended);
    }
}

#[test]
fn every_ending_delivers_from_the_producers_own_thread() {
    every_ending_delivers("own-thread");
}

#[test]
fn every_ending_delivers_from_a_current_thread_runtime() {
    every_ending_delivers("current-thread");
}

#[test]
fn every_ending_delivers_from_a_multi_thread_runtime() {
    every_ending_delivers("multi-thread");
}

#[test]
fn a_transaction_that_is_open_at_exit_is_aborted_and_holds_no_reader_up() {
    for ending in ["exit-in-open-transaction", "return-in-open-transaction"] {
        let test = backend().topic(1);
        let id = format!("transactional.id={}", test.name);
        let settings = [&id, "transaction.timeout.ms=600000"];
        let ended = run(&test, 10, EVERY_IO[1], ending, &settings);
        kurier_tests::assert_mentions(ended.stderr, &["before its transaction committed"]);
        let (_producer, topic) = test.producer(|b| b);
        let later = topic.send_blocking(kurier::Record::new("later"));
        later.unwrap().wait().unwrap();
        wait_until("readers get past it", || test.values() == ["later"]);
    }
}
