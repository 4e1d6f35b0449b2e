//! Compressing sealed batches. A little is done on the I/O task, where it saves a thread hop. The
//! rest is done in jobs, so that it never stalls other brokers' I/O.

use std::collections::VecDeque;
use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use kurier_protocol::{Compression, Compressor};

use super::topics::Topics;
use crate::accumulator::{Account, BatchId, Budget, Compressed, CompressedBatch, PartitionId};
use crate::config::Config;

const MAX_JOBS: usize = 4;
/// A job's output is held beside its input until the job ends, so a job takes only this much.
const JOB_BYTES: usize = 512 << 10;

/// The batches that wait to be compressed, and the compressors that are free.
pub(super) struct Compressions {
    codec: Compression,
    level: Option<i32>,
    budget: Arc<Budget>,
    backlog: VecDeque<(PartitionId, BatchId)>,
    idle: Vec<Compressor>,
    running_jobs: usize,
    max_jobs: usize,
    /// How many bytes the I/O task may compress in one run.
    inline_bytes: usize,
    /// How many of those are left in this run.
    allowance: usize,
}

/// A batch's body before compression.
struct Input {
    partition: PartitionId,
    id: BatchId,
    account: Account,
    body: Bytes,
}

/// Some batches to compress off the I/O task.
pub(super) struct CompressionJob {
    compressor: Option<Compressor>,
    inputs: Vec<Input>,
}

impl Compressions {
    pub(super) fn new(config: &Config, budget: Arc<Budget>) -> Self {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get);
        let max_jobs = match config.compression {
            Compression::None => 1,
            _ => config
                .compression_jobs
                .unwrap_or_else(|| cores().min(MAX_JOBS)),
        };
        // The defaults are about a third of a millisecond's work.
        let inline_bytes = match (config.compression, config.inline_compression_bytes) {
            (Compression::None, _) => usize::MAX,
            (_, Some(chosen)) => chosen,
            (Compression::Gzip, None) => 32 << 10,
            (Compression::Zstd, None) => 96 << 10,
            (_, None) => 272 << 10,
        };
        Self {
            codec: config.compression,
            level: config.compression_level(),
            budget,
            backlog: VecDeque::new(),
            idle: Vec::new(),
            running_jobs: 0,
            max_jobs,
            inline_bytes,
            allowance: 0,
        }
    }

    pub(super) fn add(&mut self, partition: PartitionId, id: BatchId) {
        self.backlog.push_back((partition, id));
    }

    pub(super) fn renew_allowance(&mut self) {
        self.allowance = self.inline_bytes;
    }

    /// Compresses the batch that has waited longest, if the allowance covers it, and returns its
    /// partition.
    pub(super) fn compress_oldest(&mut self, topics: &mut Topics) -> Option<PartitionId> {
        let &(partition, id) = self.backlog.front()?;
        if !self.compress_here(partition, id, topics) {
            return None;
        }
        self.backlog.pop_front();
        Some(partition)
    }

    /// Compresses the batch that has just been sealed, if the allowance covers it.
    pub(super) fn compress_newest(&mut self, topics: &mut Topics) {
        if let Some(&(partition, id)) = self.backlog.back()
            && self.compress_here(partition, id, topics)
        {
            self.backlog.pop_back();
        }
    }

    /// Returns whether the batch needs nothing more.
    fn compress_here(&mut self, partition: PartitionId, id: BatchId, topics: &mut Topics) -> bool {
        let Some(input) = Input::of(partition, id, topics) else {
            return true;
        };
        if input.body.len() > self.allowance {
            return false;
        }
        self.allowance -= input.body.len();
        let mut compressor = self.take_compressor();
        let output = input.compress(&mut compressor, &self.budget);
        self.idle.extend(compressor);
        self.install(output, topics);
        true
    }

    /// A job for the oldest batches, unless there are none or enough jobs are running.
    pub(super) fn next_job(&mut self, topics: &mut Topics) -> Option<CompressionJob> {
        if self.running_jobs >= self.max_jobs || self.backlog.is_empty() {
            return None;
        }
        let mut inputs = Vec::new();
        let mut bytes = 0;
        while bytes < JOB_BYTES
            && let Some((partition, id)) = self.backlog.pop_front()
        {
            if let Some(input) = Input::of(partition, id, topics) {
                bytes += input.body.len();
                inputs.push(input);
            }
        }
        self.running_jobs += 1;
        Some(CompressionJob {
            compressor: self.take_compressor(),
            inputs,
        })
    }

    /// Takes back a job's compressor, and returns its batches for [`Compressions::install`].
    pub(super) fn end_job(&mut self, done: Compressed) -> Vec<CompressedBatch> {
        self.running_jobs -= 1;
        self.idle.extend(done.compressor);
        done.batches
    }

    /// Puts a compressed body in its batch, which is then ready to be sent.
    pub(super) fn install(&self, output: CompressedBatch, topics: &mut Topics) {
        if let Some(queue) = topics.queue(output.partition) {
            queue.finish_compressing(output.id, output.body, self.codec);
        }
    }

    fn take_compressor(&mut self) -> Option<Compressor> {
        self.idle
            .pop()
            .or_else(|| Compressor::new(self.codec, self.level))
    }
}

impl Input {
    /// `None` if the batch has been given up since it joined the backlog.
    fn of(partition: PartitionId, id: BatchId, topics: &mut Topics) -> Option<Self> {
        let queue = topics.queue(partition)?;
        Some(Self {
            partition,
            id,
            account: Account::Broker(queue.leader()),
            body: queue.body_to_compress(id)?,
        })
    }

    fn compress(
        self,
        compressor: &mut Option<Compressor>,
        budget: &Arc<Budget>,
    ) -> CompressedBatch {
        let attempt = AssertUnwindSafe(|| {
            let packed = compressor.as_mut()?.compress(&self.body)?;
            (packed.len() < self.body.len()).then(|| budget.copy(packed, self.account))
        });
        let body = match catch_unwind(attempt) {
            Ok(body) => body,
            Err(_) => {
                // A compressor that has panicked may be in any state.
                *compressor = None;
                None
            }
        };
        CompressedBatch {
            partition: self.partition,
            id: self.id,
            body,
        }
    }
}

impl CompressionJob {
    pub(super) fn run(mut self, budget: &Arc<Budget>) -> Compressed {
        let mut batches = Vec::with_capacity(self.inputs.len());
        for input in self.inputs {
            batches.push(input.compress(&mut self.compressor, budget));
        }
        Compressed {
            compressor: self.compressor,
            batches,
        }
    }
}
