//! Takes messages until its consumer's memory is full, and then holds them past the session.
//!
//! `stalled_consumer BOOTSTRAP TOPIC LIMIT`. It prints the peak of its resident memory in bytes,
//! without the pages of code, and then the partitions that it owns and that it has lost.

use std::error::Error;
use std::time::Duration;

use kurier::{Consumer, ErrorKind};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [bootstrap, topic, limit] = &arguments[..] else {
        return Err("three arguments are needed".into());
    };
    let consumer = Consumer::builder(bootstrap)
        .group(topic)
        .subscribe([topic])
        .buffer_memory(limit.parse()?)
        .set("session.timeout.ms", "6000")
        .set("fetch.buffer.wait.ms", "500")
        .build()?;
    let mut held = Vec::new();
    loop {
        match consumer.recv_batch_blocking() {
            Ok(batch) => held.push(batch),
            Err(error) if error.kind() == ErrorKind::WouldDeadlock => break,
            Err(error) => return Err(error.into()),
        }
    }
    std::thread::sleep(Duration::from_secs(8));
    let peak = status_bytes("VmHWM:")? - status_bytes("RssFile:")?;
    let lost = consumer.metrics().partitions_lost();
    println!("{peak} {} {lost}", consumer.lag().len());
    std::process::exit(0)
}

fn status_bytes(name: &str) -> Result<u64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix(name));
    let kibibytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kibibytes.ok_or("no such figure")?.parse::<u64>()? << 10)
}
