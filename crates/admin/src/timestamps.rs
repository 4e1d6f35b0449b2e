//! Finding the time of the record at an offset, which only a Fetch can tell.

use std::collections::BTreeMap;

use kurier_cluster::{Error, TopicPartition};
use kurier_protocol::messages::FetchRequest;
use kurier_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kurier_protocol::messages::fetch_response::PartitionData;
use kurier_protocol::{
    DecodeError, ErrorCode, FetchedBatches, MAX_DECOMPRESSED_LEN, decompress, wire_topic_name,
};

use crate::core::Requester;
use crate::leaders::{Answers, ByPartition, ask_leaders};

/// A partition whose first batch is larger gets it only as the first of a response, so each further
/// round asks for more.
const PARTITION_BYTES: std::ops::Range<i32> = 16 << 10..1 << 20;
const RESPONSE_BYTES: i32 = 16 << 20;

/// The first record at or after an offset.
#[derive(Clone, Copy, Debug)]
pub(crate) enum NextRecord {
    /// With its time, if it has one.
    Found(Option<i64>),
    /// The log has only the markers of transactions from there on.
    None,
}

enum Seen {
    Settled(NextRecord),
    AskFrom(i64),
}

pub(crate) async fn next_records(
    requester: &mut Requester,
    mut offsets: BTreeMap<TopicPartition, i64>,
) -> Result<ByPartition<NextRecord>, Error> {
    let mut results = ByPartition::new();
    let mut partition_bytes = PARTITION_BYTES.start;
    while !offsets.is_empty() {
        let asked = std::mem::take(&mut offsets);
        let build = |entries: &[_]| request(entries, partition_bytes);
        let answers = ask_leaders(requester, asked.clone(), build, |response| {
            let mut answers = Answers::new();
            for topic in &response.responses {
                for data in &topic.partitions {
                    let id = TopicPartition::new(topic.topic.as_str(), data.partition_index as u32);
                    if let Some(&offset) = asked.get(&id) {
                        answers.insert(id, read(data, offset));
                    }
                }
            }
            answers
        });
        for (id, seen) in answers.await? {
            match seen {
                Ok(Seen::AskFrom(offset)) => drop(offsets.insert(id, offset)),
                Ok(Seen::Settled(next)) => drop(results.insert(id, Ok(next))),
                Err(error) => drop(results.insert(id, Err(error))),
            }
        }
        // Each leader gives at least one whole batch, so only a broken one leaves all as it was.
        if offsets == asked {
            break;
        }
        partition_bytes = PARTITION_BYTES.end.min(partition_bytes * 8);
    }
    Ok(results)
}

fn request(entries: &[(TopicPartition, i64)], partition_bytes: i32) -> FetchRequest {
    let topics = entries
        .chunk_by(|a, b| a.0.topic == b.0.topic)
        .map(|of_topic| {
            let partitions = of_topic.iter().map(|(id, offset)| {
                FetchPartition::default()
                    .with_partition(id.partition as i32)
                    .with_fetch_offset(*offset)
                    .with_partition_max_bytes(partition_bytes)
            });
            FetchTopic::default()
                .with_topic(wire_topic_name(&of_topic[0].0.topic))
                .with_partitions(partitions.collect())
        });
    FetchRequest::default()
        .with_max_bytes(RESPONSE_BYTES)
        .with_topics(topics.collect())
}

fn read(data: &PartitionData, offset: i64) -> Result<Seen, ErrorCode> {
    match ErrorCode::new(data.error_code) {
        // A batch that cannot be read is still a record to be handled.
        ErrorCode::NONE => {
            Ok(search(data, offset).unwrap_or(Seen::Settled(NextRecord::Found(None))))
        }
        code => Err(code),
    }
}

fn search(data: &PartitionData, mut offset: i64) -> Result<Seen, DecodeError> {
    for batch in FetchedBatches::new(data.records.clone().unwrap_or_default()) {
        let batch = batch?;
        let header = batch.header;
        if !header.control {
            let body = decompress(header.compression, &batch.body, MAX_DECOMPRESSED_LEN)?;
            for record in header.records(&body) {
                let (at, record) = record?;
                if at >= offset {
                    return Ok(Seen::Settled(NextRecord::Found(record.timestamp_millis())));
                }
            }
        }
        let after = header
            .base_offset
            .saturating_add(i64::from(header.last_offset_delta) + 1);
        offset = offset.max(after);
    }
    if offset >= data.high_watermark {
        return Ok(Seen::Settled(NextRecord::None));
    }
    Ok(Seen::AskFrom(offset))
}
