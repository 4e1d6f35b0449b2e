//! The records that the group reads, and the offsets that its coordinator has stored for them.

use std::fmt;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use kurier::{Message, Record};
use kurier_mock::model::Model;
use kurier_protocol::frame::{RequestHeader, encode_request};
use kurier_protocol::messages::ProduceRequest;
use kurier_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kurier_protocol::{BatchHeader, SizedRecord, wire_topic_name};

use super::plan::GROUP;
use crate::net::{Net, TOPICS};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct PartitionId {
    pub topic: &'static str,
    pub number: u32,
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.number)
    }
}

impl PartitionId {
    pub fn all(model: &Model) -> impl Iterator<Item = Self> {
        TOPICS.into_iter().flat_map(|topic| {
            let count = model
                .topics
                .get(topic)
                .map_or(0, |found| found.partitions.len());
            (0..count as u32).map(move |number| Self { topic, number })
        })
    }

    /// Fails if the message does not hold what was written at its offset.
    pub fn of(message: &Message) -> Result<Self> {
        let topic = TOPICS.into_iter().find(|&topic| topic == message.topic());
        let id = Self {
            topic: topic.context("a message names a topic that does not exist")?,
            number: message.partition(),
        };
        let written = id.value_at(message.offset());
        ensure!(
            message.value() == Some(written.as_bytes()),
            "{message:?} was never written"
        );
        Ok(id)
    }

    fn value_at(self, offset: i64) -> String {
        format!("{self}:{offset}")
    }

    pub fn end_offset(self, model: &Model) -> i64 {
        model.topics[self.topic].partitions[self.number as usize]
            .log
            .end_offset()
    }

    /// Hands a batch straight to the partition's leader, if it has one. A producer of its own
    /// would cost more than the group does.
    pub fn append(self, count: u32, net: &mut Net) -> Result<()> {
        let model = &mut net.brokers.model;
        let Some(leader) = model.partition(self.topic, self.number)?.leader else {
            return Ok(());
        };
        let first = self.end_offset(model);
        let mut body = Vec::new();
        for delta in 0..count {
            let value = self.value_at(first + i64::from(delta));
            SizedRecord::new(&Record::new(&value)).write(&mut body, 0, delta);
        }
        let header = BatchHeader {
            last_offset_delta: count as i32 - 1,
            count,
            ..BatchHeader::default()
        };
        let batch = PartitionProduceData::default()
            .with_index(self.number as i32)
            .with_records(Some([&header.encode(&body), &body[..]].concat().into()));
        let topic = TopicProduceData::default()
            .with_name(wire_topic_name(self.topic))
            .with_partition_data(vec![batch]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_topic_data(vec![topic]);
        let header = RequestHeader {
            version: 7,
            correlation_id: 0,
            client_id: "",
        };
        let frame = Bytes::from(encode_request(header, &request)?.to_vec()).slice(4..);
        model.handle(
            leader,
            &frame,
            net.scheduler.elapsed().as_millis() as i64,
            false,
        );
        ensure!(
            self.end_offset(model) == first + i64::from(count),
            "{self} refused a batch"
        );
        Ok(())
    }

    /// What the coordinator has stored.
    pub fn stored(self, model: &Model) -> Result<Option<Stored>> {
        let mut commits = model.group_offsets(GROUP).into_iter();
        let Some(commit) =
            commits.find(|each| each.topic == self.topic && each.partition == self.number)
        else {
            return Ok(None);
        };
        let (mark, rest) = match commit.metadata.strip_prefix("kurier-growth 1 ") {
            Some(marked) => marked.split_once(';').unwrap_or(("", marked)),
            None => ("", &*commit.metadata),
        };
        let done_after = read_runs(rest, commit.offset);
        Ok(Some(Stored {
            waits: mark.contains("waits-for="),
            offset: commit.offset,
            done_after: done_after
                .with_context(|| format!("{self} has the metadata {:?}", commit.metadata))?,
        }))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub offset: i64,
    /// Whether the partition is still read in step with older ones.
    pub waits: bool,
    done_after: Vec<Range<i64>>,
}

impl Stored {
    /// The offsets that the partition's next owner will leave out.
    pub fn covered(&self) -> impl Iterator<Item = i64> {
        (0..self.offset).chain(self.done_after.iter().cloned().flatten())
    }

    pub fn covers(&self, offset: i64) -> bool {
        offset < self.offset || self.done_after.iter().any(|run| run.contains(&offset))
    }
}

/// Reads a commit's metadata by its documented form, without the consumer's own code.
fn read_runs(metadata: &str, offset: i64) -> Option<Vec<Range<i64>>> {
    let mut runs = Vec::new();
    if metadata.is_empty() {
        return Some(runs);
    }
    let rest = metadata.strip_prefix(&format!("kurier-done 1 offset={offset} "))?;
    let mut end = offset;
    for run in rest.strip_suffix(';')?.split_once(" runs=")?.1.split(',') {
        let (undone, done) = run.split_once('+')?;
        let start = end + undone.parse::<i64>().ok()?;
        end = start + done.parse::<i64>().ok()?;
        runs.push(start..end);
    }
    Some(runs)
}
