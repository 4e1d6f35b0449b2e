//! Compressing sealed batches: a little on the I/O task, where it saves a thread hop, and the rest
//! in jobs, so that it never stalls other brokers' I/O.

use std::collections::VecDeque;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use kurier_cluster::Time;
use kurier_protocol::{Compression, Compressor};

use super::partition_queue::{BatchId, Phase};
use super::{Core, RecoveryPath, Work};
use crate::accumulator::{Account, Budget, PartitionId};
use crate::config::Config;

const MAX_JOBS: usize = 4;
/// A job's output is held beside its input until it ends, so a job takes only this much.
const JOB_BYTES: usize = 512 << 10;

pub(super) struct Compressions {
    codec: Compression,
    level: Option<i32>,
    backlog: VecDeque<(PartitionId, BatchId)>,
    idle: Vec<Compressor>,
    running: usize,
    max_running: usize,
    inline_bytes: usize,
    /// What the I/O task may still compress in this run.
    allowance: usize,
}

struct Item {
    key: PartitionId,
    id: BatchId,
    account: Account,
    body: Bytes,
}

pub(super) struct CompressionJob {
    compressor: Option<Compressor>,
    items: Vec<Item>,
}

/// A job's result. A body is `None` if the batch goes out as it is.
pub(crate) struct Compressed {
    compressor: Option<Compressor>,
    bodies: Vec<(PartitionId, BatchId, Option<Bytes>)>,
}

impl Compressions {
    pub(super) fn new(config: &Config) -> Self {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        Self {
            codec: config.compression,
            level: config.compression_level(),
            backlog: VecDeque::new(),
            idle: Vec::new(),
            running: 0,
            max_running: match config.compression {
                Compression::None => 1,
                _ => config
                    .compression_jobs
                    .unwrap_or_else(|| cores().min(MAX_JOBS)),
            },
            // About a third of a millisecond's work.
            inline_bytes: config
                .inline_compression_bytes
                .unwrap_or(match config.compression {
                    Compression::Gzip => 32 << 10,
                    Compression::Zstd => 96 << 10,
                    _ => 272 << 10,
                }),
            allowance: 0,
        }
    }

    pub(super) fn add(&mut self, key: PartitionId, id: BatchId) {
        self.backlog.push_back((key, id));
    }

    fn compressor(&mut self) -> Option<Compressor> {
        self.idle
            .pop()
            .or_else(|| Compressor::new(self.codec, self.level))
    }
}

/// `None` if the body did not shrink. A compressor that panics is not used again.
fn compress(
    compressor: &mut Option<Compressor>,
    item: &Item,
    budget: &Arc<Budget>,
) -> Option<Bytes> {
    let attempt = AssertUnwindSafe(|| {
        let packed = compressor.as_mut()?.compress(&item.body)?;
        (packed.len() < item.body.len()).then(|| budget.copy(packed, item.account))
    });
    catch_unwind(attempt).unwrap_or_else(|_| {
        *compressor = None;
        None
    })
}

impl CompressionJob {
    pub(super) fn run(mut self, budget: &Arc<Budget>) -> Compressed {
        let packed = |item: Item| {
            (
                item.key,
                item.id,
                compress(&mut self.compressor, &item, budget),
            )
        };
        Compressed {
            bodies: self.items.into_iter().map(packed).collect(),
            compressor: self.compressor,
        }
    }
}

impl Core {
    /// Starts a run with a fresh allowance, and spends it on the backlog.
    pub(super) fn compress_backlog(&mut self, now: Time) {
        self.compressions.allowance = match self.compressions.codec {
            Compression::None => usize::MAX,
            _ => self.compressions.inline_bytes,
        };
        while let Some(&(key, id)) = self.compressions.backlog.front()
            && self.compress_here(key, id)
        {
            self.compressions.backlog.pop_front();
            self.review(key, now);
        }
    }

    /// Compresses the batch that a drain has just sealed, if the allowance covers it.
    pub(super) fn compress_newest(&mut self) {
        if let Some(&(key, id)) = self.compressions.backlog.back()
            && self.compress_here(key, id)
        {
            self.compressions.backlog.pop_back();
        }
    }

    /// Returns whether the batch needs nothing more.
    fn compress_here(&mut self, key: PartitionId, id: BatchId) -> bool {
        let Some(item) = self.item(key, id) else {
            return true;
        };
        let Some(left) = self.compressions.allowance.checked_sub(item.body.len()) else {
            return false;
        };
        self.compressions.allowance = left;
        let mut compressor = self.compressions.compressor();
        let body = compress(&mut compressor, &item, &self.accumulator.budget);
        self.compressions.idle.extend(compressor);
        self.install(key, id, body);
        true
    }

    pub(super) fn start_compression_jobs(&mut self) {
        while self.compressions.running < self.compressions.max_running
            && !self.compressions.backlog.is_empty()
        {
            let (mut items, mut bytes) = (Vec::new(), 0);
            while bytes < JOB_BYTES
                && let Some((key, id)) = self.compressions.backlog.pop_front()
            {
                items.extend(self.item(key, id).inspect(|item| bytes += item.body.len()));
            }
            self.recoveries.note(RecoveryPath::CompressedElsewhere);
            self.compressions.running += 1;
            let work = Work::Compress(CompressionJob {
                compressor: self.compressions.compressor(),
                items,
            });
            self.jobs.push_back(work.into_job(self.accumulator.clone()));
        }
    }

    pub(super) fn take_compressed(&mut self, done: Compressed, now: Time) {
        self.compressions.running -= 1;
        self.compressions.idle.extend(done.compressor);
        for (key, id, body) in done.bodies {
            self.install(key, id, body);
            self.review(key, now);
        }
    }

    /// `None` if the batch has since been given up.
    fn item(&mut self, key: PartitionId, id: BatchId) -> Option<Item> {
        let lane = self.topics.lane(key)?;
        let entry = Some(&lane.queue[lane.position(id)?])
            .filter(|entry| entry.phase == Phase::Compressing)?;
        Some(Item {
            key,
            id,
            account: Account::Broker(lane.leader()),
            body: entry.batch.as_ref()?.body.clone(),
        })
    }

    fn install(&mut self, key: PartitionId, id: BatchId, body: Option<Bytes>) -> Option<()> {
        let lane = self.topics.lane(key)?;
        let index = lane.position(id)?;
        let entry =
            Some(&mut lane.queue[index]).filter(|entry| entry.phase == Phase::Compressing)?;
        entry.phase = Phase::Ready;
        let batch = entry.batch.as_mut()?;
        batch.body = body?;
        batch.info.header.compression = self.compressions.codec;
        Some(())
    }
}
