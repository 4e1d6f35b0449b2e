//! What a consumer's process holds under a backlog.
#![cfg(target_os = "linux")]

use std::process::Command;

use kurier::{Compression, Record};

use crate::backend;

#[test]
fn a_backlog_that_compresses_well_stays_within_the_limit_while_the_handler_is_stalled() {
    const LIMIT: u64 = 64 << 20;
    let test = backend().topic(1000);
    let (producer, topic) = test.producer(|b| b.compression(Compression::Lz4));
    let value = "a".repeat(50_000);
    for partition in 0..1000 {
        for _ in 0..8 {
            topic
                .send_blocking(Record::new(&value).partition(partition))
                .unwrap();
        }
    }
    producer.flush_blocking().unwrap();
    let stats = test.mock().stats(&test.name).unwrap();
    let stored: u64 = stats.iter().map(|each| each.bytes()).sum();
    assert!(stored * 100 < 8000 * 50_000, "{stored}");

    let mut program = Command::new(env!("CARGO_BIN_EXE_stalled_consumer"));
    program.args([&test.backend.bootstrap(), &test.name, &LIMIT.to_string()]);
    let output = program.output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    println!("{printed}{}", String::from_utf8_lossy(&output.stderr));
    let figures = Vec::from_iter(
        printed
            .split_whitespace()
            .map(|text| text.parse::<u64>().unwrap()),
    );
    assert!((LIMIT / 2..LIMIT + (16 << 20)).contains(&figures[0]));
    assert_eq!(figures[1..], [1000, 0]);
}
