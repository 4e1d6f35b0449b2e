//! `kurier produce --embedded --read-back`: showing that what was sent comes back through a group.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use kurier::{Consumer, PartitionStream};
use kurier_mock::MockCluster;

use crate::format::Format;

const GROUP: &str = "read-back";

/// Prints the topic's records, one partition after another.
pub fn print(cluster: &MockCluster, topic: &str) -> Result<()> {
    const CLOSED: &str = "the consumer closed early";
    let consumer = Consumer::builder(cluster.bootstrap())
        .group(GROUP)
        .subscribe([topic])
        .partition_streams(true)
        .build()?;
    let stored = cluster.stats(topic)?;
    let mut streams = Vec::new();
    for _ in &stored {
        streams.push(consumer.next_partition_blocking()?.context(CLOSED)?);
    }
    streams.sort_by_key(PartitionStream::partition);

    let format = Format::parse("partition %p, offset %o: %k %s\\n").map_err(anyhow::Error::msg)?;
    let mut out = BufWriter::new(io::stdout().lock());
    writeln!(out, "\nRead back by the group {GROUP}:")?;
    for (mut stream, stored) in streams.into_iter().zip(stored) {
        for _ in 0..stored.records() {
            let message = stream.recv_blocking()?.context(CLOSED)?;
            format.print(&mut out, &message)?;
            message.done();
        }
    }
    out.flush()?;
    consumer.close_blocking(Duration::from_secs(10))?;
    Ok(())
}
