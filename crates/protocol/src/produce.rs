//! The Produce request, written by hand because `kafka-protocol` copies every batch into it.

use bytes::{BufMut, Bytes};
use uuid::Uuid;

use crate::api::Api;
use crate::batch::BATCH_HEADER_LEN;
use crate::frame::{Frame, RequestHeader, set_length};
use crate::messages::ProduceRequest;
use crate::varint;

/// Below this size a copy is cheaper than one more entry in a vectored write.
const COPY_BELOW: usize = 1024;

/// A Produce request, v3 to v13.
#[derive(Clone, Copy, Debug)]
pub struct ProduceEnvelope<'a> {
    /// The transactional id, if the batches belong to a transaction.
    pub transactional_id: Option<&'a str>,
    /// How many replicas must hold the batches: 0, 1, or -1 for all.
    pub acks: i16,
    /// How long the broker may wait for replicas.
    pub timeout_ms: i32,
    /// The batches, by topic. If a partition has two, a broker silently drops the first.
    pub topics: &'a [ProduceTopic<'a>],
}

/// One topic's share of a Produce request.
#[derive(Clone, Copy, Debug)]
pub struct ProduceTopic<'a> {
    /// The topic's name, which is sent up to v12.
    pub name: &'a str,
    /// The topic's id, which is sent from v13 on.
    pub id: Uuid,
    /// The batches, of which each partition has at most one.
    pub batches: &'a [ProduceBatch],
}

/// One batch of a Produce request.
#[derive(Clone, Debug)]
pub struct ProduceBatch {
    /// The partition.
    pub partition: u32,
    /// The header, as [`crate::BatchHeader::encode`] gives it.
    pub header: [u8; BATCH_HEADER_LEN],
    /// The records, compressed or not.
    pub body: Bytes,
}

impl ProduceEnvelope<'_> {
    /// The first version that names topics by id.
    pub const TOPIC_IDS_SINCE: i16 = 13;
    /// The first version that may carry zstd.
    pub const ZSTD_SINCE: i16 = 7;

    /// Frames the request. Large bodies are shared with the frame, not copied.
    pub fn encode(&self, header: RequestHeader<'_>) -> Frame {
        let flexible = ProduceRequest::is_flexible(header.version);
        let mut out = Writer {
            bytes: Vec::with_capacity(self.size_hint(header)),
            flexible,
        };
        // Each large body, and the place in the envelope where it belongs.
        let mut shared: Vec<(usize, &Bytes)> = Vec::new();

        header.write::<ProduceRequest>(&mut out.bytes);
        out.text(self.transactional_id);
        out.bytes.put_i16(self.acks);
        out.bytes.put_i32(self.timeout_ms);
        out.length(self.topics.len());
        for topic in self.topics {
            if header.version >= Self::TOPIC_IDS_SINCE {
                out.bytes.put_slice(topic.id.as_bytes());
            } else {
                out.text(Some(topic.name));
            }
            out.length(topic.batches.len());
            for batch in topic.batches {
                out.bytes.put_u32(batch.partition);
                out.length(BATCH_HEADER_LEN + batch.body.len());
                out.bytes.put_slice(&batch.header);
                if batch.body.len() < COPY_BELOW {
                    out.bytes.put_slice(&batch.body);
                } else {
                    shared.push((out.bytes.len(), &batch.body));
                }
                out.no_tags();
            }
            out.no_tags();
        }
        out.no_tags();
        set_length(
            &mut out.bytes,
            shared.iter().map(|(_, body)| body.len()).sum(),
        );

        let envelope = Bytes::from(out.bytes);
        let mut frame = Frame::default();
        frame.pieces.reserve(2 * shared.len() + 1);
        let mut start = 0;
        for (end, body) in shared {
            frame
                .pieces
                .extend([envelope.slice(start..end), body.clone()]);
            start = end;
        }
        if start < envelope.len() {
            frame.pieces.push_back(envelope.slice(start..));
        }
        frame
    }

    fn size_hint(&self, header: RequestHeader<'_>) -> usize {
        let batch_len = |batch: &ProduceBatch| match batch.body.len() {
            len if len < COPY_BELOW => BATCH_HEADER_LEN + 10 + len,
            _ => BATCH_HEADER_LEN + 10,
        };
        let topic_len = |topic: &ProduceTopic<'_>| {
            topic.name.len() + 24 + topic.batches.iter().map(batch_len).sum::<usize>()
        };
        32 + header.client_id.len()
            + self.transactional_id.map_or(0, str::len)
            + self.topics.iter().map(topic_len).sum::<usize>()
    }
}

struct Writer {
    bytes: Vec<u8>,
    flexible: bool,
}

impl Writer {
    fn length(&mut self, len: usize) {
        if self.flexible {
            varint::put_unsigned(&mut self.bytes, len as u64 + 1);
        } else {
            self.bytes.put_u32(len as u32);
        }
    }

    fn text(&mut self, text: Option<&str>) {
        let len = text.map_or(-1, |text| text.len() as i64);
        if self.flexible {
            varint::put_unsigned(&mut self.bytes, (len + 1) as u64);
        } else {
            self.bytes.put_i16(len as i16);
        }
        self.bytes.put_slice(text.unwrap_or_default().as_bytes());
    }

    fn no_tags(&mut self) {
        if self.flexible {
            self.bytes.put_u8(0);
        }
    }
}
