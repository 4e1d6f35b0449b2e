use std::borrow::Cow;
use std::sync::OnceLock;

use bytes::Bytes;
use kurier_protocol::{BatchHeader, Record, decompress};

/// Which of a batch's records named their own partition. The wire format has no place for it.
#[derive(Clone, Debug, Default)]
pub(crate) struct ExplicitPartitions {
    /// The index of each record whose choice differs from that of the record before it.
    changes: Vec<(u32, Option<u32>)>,
    last: Option<u32>,
}

impl ExplicitPartitions {
    #[inline]
    pub(crate) fn push(&mut self, index: u32, partition: Option<u32>) {
        if partition != self.last {
            self.changes.push((index, partition));
            self.last = partition;
        }
    }

    fn get(&self, index: u32) -> Option<u32> {
        let count = self.changes.partition_point(|change| change.0 <= index);
        let &(_, partition) = self.changes[..count].last()?;
        partition
    }
}

/// A sealed batch's records, read back as they were sent. Nothing is decoded until it is asked for.
pub(crate) struct Contents {
    header: BatchHeader,
    body: Bytes,
    explicit_partitions: ExplicitPartitions,
    index: OnceLock<Index>,
}

#[derive(Default)]
struct Index {
    decompressed: Option<Vec<u8>>,
    /// Where each record begins in the body, after decompression.
    starts: Vec<u32>,
}

impl Contents {
    pub(crate) fn new(
        header: BatchHeader,
        body: Bytes,
        explicit_partitions: ExplicitPartitions,
    ) -> Self {
        Self {
            header,
            body,
            explicit_partitions,
            index: OnceLock::new(),
        }
    }

    pub(crate) fn count(&self) -> u32 {
        self.header.count
    }

    /// False only if a codec cannot read its own output.
    pub(crate) fn is_readable(&self) -> bool {
        self.index().starts.len() == self.count() as usize
    }

    pub(crate) fn record(&self, index: u32) -> Record<'_> {
        let Index {
            decompressed,
            starts,
        } = self.index();
        let body = decompressed.as_deref().unwrap_or(&self.body);
        let read = starts
            .get(index as usize)
            .and_then(|&start| self.header.records(&body[start as usize..]).next()?.ok());
        read.map_or(Record::from_parts(None, None), |(_, record)| record)
            .partition(self.explicit_partitions.get(index))
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| {
            let body = match decompress(self.header.compression, &self.body, i32::MAX as usize) {
                Ok(body) => body,
                Err(error) => {
                    tracing::error!(%error, "a batch's records cannot be handed back");
                    return Index::default();
                }
            };
            let mut records = self.header.records(&body);
            let mut starts = Vec::new();
            loop {
                let start = body.len() - records.remaining_len();
                let Some(Ok(_)) = records.next() else { break };
                starts.push(start as u32);
            }
            let decompressed = match body {
                Cow::Owned(body) => Some(body),
                Cow::Borrowed(_) => None,
            };
            Index {
                decompressed,
                starts,
            }
        })
    }
}
