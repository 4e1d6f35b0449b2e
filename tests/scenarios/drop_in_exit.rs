//! Programs on rdkafka's API that end without a flush, as real child processes.

use std::process::Command;

use kurier_tests::Fixture;

use super::exit::{Ended, assert_all_stored, run_to_end};
use crate::backend;

pub const RECORDS: u32 = 20_000;

/// Runs `tests/programs/drop_in_ending.rs`. `arguments` are those that follow the count of records.
pub fn run(test: &Fixture, arguments: &[&str]) -> Ended {
    let mut program = Command::new(env!("CARGO_BIN_EXE_drop_in_ending"));
    program
        .args([&test.backend.bootstrap(), &test.name, &RECORDS.to_string()])
        .args(arguments);
    run_to_end(&mut program)
}

/// How many delivery callbacks printed this outcome.
pub fn reports(ended: &Ended, outcome: &str) -> u32 {
    ended.stdout.lines().filter(|&line| line == outcome).count() as u32
}

/// The linger is long, so that nothing but the drop or the exit sends the last batches.
fn every_ending_delivers(producer: &str, has_callback: bool) {
    let endings = [
        ("thread", "return", 0),
        ("thread", "error", 1),
        ("thread", "panic", 101),
        ("thread", "leak", 0),
        ("tokio", "return", 0),
        ("tokio", "error", 1),
        ("tokio", "panic", 101),
        ("tokio", "exit", 3),
    ];
    for (place, ending, status) in endings {
        println!("{place} {ending}");
        let test = backend().topic(3);
        let ended = run(&test, &[producer, place, ending, "linger.ms=50000"]);
        assert_eq!(ended.status, Some(status), "{}", ended.stderr);
        assert_all_stored(&test, RECORDS, &ended);
        assert_eq!(reports(&ended, "failed"), 0);
        // Only a drop outside async code waits for callbacks however long they take.
        if has_callback && place == "thread" && ending != "leak" {
            assert_eq!(reports(&ended, "delivered"), RECORDS);
        }
    }
}

#[test]
fn every_ending_delivers_a_base_producers_records() {
    every_ending_delivers("base", false);
}

#[test]
fn every_ending_delivers_the_records_of_a_base_producer_with_a_callback() {
    every_ending_delivers("base-with-callback", true);
}

#[test]
fn every_ending_delivers_a_threaded_producers_records() {
    every_ending_delivers("threaded", true);
}

#[test]
fn every_ending_delivers_a_future_producers_records() {
    every_ending_delivers("future", false);
}
