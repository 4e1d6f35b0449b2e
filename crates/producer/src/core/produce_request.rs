//! What a Produce request holds, and matching its response to that.

use std::ops::Range;
use std::sync::Arc;

use kurier_cluster::BrokerId;
use kurier_protocol::messages::ProduceResponse;
use kurier_protocol::messages::produce_response::PartitionProduceResponse;
use kurier_protocol::{ProduceBatch, ProduceEnvelope, Uuid};
use tracing::Span;

use crate::accumulator::{BatchId, PartitionId};

/// A batch on its way into a request.
pub(super) struct OutgoingBatch {
    pub(super) partition: PartitionId,
    pub(super) id: BatchId,
    pub(super) records: u32,
    pub(super) wire: ProduceBatch,
}

/// What one Produce request held.
#[derive(Debug)]
pub(super) struct SentProduce {
    pub(super) broker: BrokerId,
    /// Sorted by [`SentTopic::wire_key`].
    pub(super) topics: Vec<SentTopic>,
    /// Sorted by partition.
    pub(super) batches: Vec<(PartitionId, BatchId)>,
    pub(super) records: u64,
    pub(super) span: Span,
}

#[derive(Clone, Debug)]
pub(super) struct SentTopic {
    pub(super) name: Arc<str>,
    pub(super) id: Uuid,
    /// The topic's part of [`SentProduce::batches`].
    pub(super) batches: Range<usize>,
}

impl SentTopic {
    pub(super) fn wire_key(&self, version: i16) -> &[u8] {
        wire_key(&self.name, &self.id, version)
    }
}

/// What names a topic at this version of Produce.
fn wire_key<'a>(name: &'a str, id: &'a Uuid, version: i16) -> &'a [u8] {
    if version >= ProduceEnvelope::TOPIC_IDS_SINCE {
        id.as_bytes()
    } else {
        name.as_bytes()
    }
}

impl SentProduce {
    /// For each batch, its entry in the response. Brokers answer in an order of their own.
    pub(super) fn answers<'r>(
        &self,
        response: &'r ProduceResponse,
        version: i16,
    ) -> Vec<Option<&'r PartitionProduceResponse>> {
        let mut answers = vec![None; self.batches.len()];
        for topic in &response.responses {
            let wanted = wire_key(&topic.name, &topic.topic_id, version);
            let Ok(found) = self
                .topics
                .binary_search_by_key(&wanted, |sent| sent.wire_key(version))
            else {
                continue;
            };
            let range = self.topics[found].batches.clone();
            let batches = &self.batches[range.clone()];
            for answer in &topic.partition_responses {
                let number = answer.index as u32;
                if let Ok(at) = batches.binary_search_by_key(&number, |batch| batch.0.number) {
                    answers[range.start + at] = Some(answer);
                }
            }
        }
        answers
    }
}
