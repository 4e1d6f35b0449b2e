//! The least that a reader can do: one thread fetches into a reused buffer, checks each batch and
//! walks its records.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use kurier::Builder;
use kurier_protocol::frame::{RequestHeader, decode_response, encode_request};
use kurier_protocol::messages::FetchRequest;
use kurier_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kurier_protocol::{Batches, Compression, Decompressor, MAX_DECOMPRESSED_LEN, wire_topic_name};

use super::tally::{Reading, SMALL_FETCH_BYTES, Tally, Task};

const VERSION: i16 = 12;
const PARTITION_BYTES: i32 = 1 << 20;
/// A Fetch names this many partitions, which is enough to fill it.
const PARTITIONS_PER_FETCH: usize = 12;

/// A partition that has more to read.
struct Unread {
    partition: u32,
    offsets: std::ops::Range<i64>,
}

pub fn read(task: &Task) -> Result<Reading> {
    let client = Builder::new(&task.bootstrap).build_client()?;
    let mut unread = VecDeque::new();
    for partition in 0..client
        .describe_topic(&task.topic)
        .wait()?
        .partitions()
        .len() as u32
    {
        let offsets = client.offsets(&task.topic, partition).wait()?;
        unread.push_back(Unread { partition, offsets });
    }
    let mut socket = TcpStream::connect(&task.bootstrap)?;
    socket.set_nodelay(true)?;
    let mut buffer = BytesMut::zeroed(2 * SMALL_FETCH_BYTES);
    let mut decompressor = Decompressor::default();
    let mut expanded = Vec::new();
    let mut tally = Tally::new(task);
    while tally.wants_more() {
        ensure!(!unread.is_empty(), "the topic has too few records");
        let mut asked: Vec<_> = unread
            .drain(..unread.len().min(PARTITIONS_PER_FETCH))
            .collect();
        socket.write_all(&request(&task.topic, &asked)?)?;
        let mut len = [0; 4];
        socket.read_exact(&mut len)?;
        let len = u32::from_be_bytes(len) as usize;
        socket.read_exact(buffer.get_mut(..len).context("the response is too long")?)?;
        let whole: Bytes = buffer.freeze();
        let response = decode_response::<FetchRequest>(&whole.slice(..len), VERSION)?;
        let answers = response
            .responses
            .into_iter()
            .flat_map(|topic| topic.partitions);
        for (each, data) in asked.iter_mut().zip(answers) {
            ensure!(data.error_code == 0, "error {}", data.error_code);
            for batch in Batches::new(data.records.as_deref().unwrap_or_default()) {
                let batch = batch?;
                let mut body = batch.body();
                if batch.header.compression != Compression::None {
                    expanded.clear();
                    decompressor.append(
                        batch.header.compression,
                        body,
                        MAX_DECOMPRESSED_LEN,
                        &mut expanded,
                    )?;
                    body = &expanded;
                }
                for record in batch.header.records(body) {
                    let (offset, record) = record?;
                    tally.add(offset, record.key_bytes(), record.value_bytes());
                    each.offsets.start = offset + 1;
                }
            }
        }
        unread.extend(asked.into_iter().filter(|each| !each.offsets.is_empty()));
        buffer = whole
            .try_into_mut()
            .ok()
            .context("the buffer is still shared")?;
    }
    Ok(tally.finish())
}

fn request(topic: &str, asked: &[Unread]) -> Result<Vec<u8>> {
    let partitions = asked.iter().map(|each| {
        FetchPartition::default()
            .with_partition(each.partition as i32)
            .with_fetch_offset(each.offsets.start)
            .with_partition_max_bytes(PARTITION_BYTES)
    });
    let topic = FetchTopic::default()
        .with_topic(wire_topic_name(topic))
        .with_partitions(partitions.collect());
    let request = FetchRequest::default()
        .with_max_bytes(SMALL_FETCH_BYTES as i32)
        .with_topics(vec![topic]);
    let header = RequestHeader {
        version: VERSION,
        correlation_id: 0,
        client_id: "floor",
    };
    Ok(encode_request(header, &request)?.to_vec())
}
