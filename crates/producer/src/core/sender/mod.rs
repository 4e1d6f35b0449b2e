//! Takes batches from the accumulator to their brokers, and gives each its outcome.
//!
//! Whatever touches a partition ends by reviewing it (`review`), which decides where the partition
//! waits next. The other files each handle one kind of event.

mod abandon;
mod drain;
mod growth;
mod metadata;
mod replies;
mod review;

use std::collections::VecDeque;
use std::sync::Arc;

use kurier_cluster::machine::{Action, Cluster, ConnectionId, Event, Input, Job, Peer};
use kurier_cluster::{Error, Time};

use super::Completed;
use super::compression::Compressions;
use super::idempotence::{Idempotence, Unsequenced};
use super::partition_queue::{Env, InFlight, PartitionQueue};
use super::ready::ReadyPartitions;
use super::recovery_path::{RecoveryCounts, RecoveryPath};
use super::sequencing::{DrainRequest, Sequencing};
use super::topics::Topics;
use super::transaction_manager::TransactionManager;
use crate::accumulator::{
    Command, Compressed, PartitionId, PartitionSnapshot, QueueSnapshot, RecordAccumulator, STAGING,
};

pub(super) struct Sender {
    accumulator: Arc<RecordAccumulator>,
    cluster: Cluster<Completed>,
    sequencing: Box<dyn Sequencing>,
    topics: Topics,
    ready: ReadyPartitions,
    compressions: Compressions,
    /// Partitions that wait for `sequencing`, or for one of `growths`.
    parked: Vec<PartitionId>,
    growths: Vec<growth::Growth>,
    jobs: VecDeque<Job>,
    /// Why the latest attempt at a batch failed, unless one has succeeded since.
    last_batch_error: Option<Error>,
    /// A new queue's serials start here, past those of any queue that the partition had before.
    batches_taken: u64,
    random: fastrand::Rng,
    recoveries: RecoveryCounts,
}

impl Sender {
    pub(super) fn new(accumulator: Arc<RecordAccumulator>, seed: u64) -> Self {
        let config = &accumulator.config;
        let mut random = fastrand::Rng::with_seed(seed);
        let links = accumulator.meter.links.clone();
        let cluster = Cluster::new(Arc::new(config.client.clone()), links, random.u64(..));
        let sequencing_seed = random.u64(..);
        let sequencing: Box<dyn Sequencing> = match accumulator.transactions.clone() {
            Some(shared) => Box::new(TransactionManager::new(
                accumulator.clone(),
                shared,
                sequencing_seed,
            )),
            None if config.idempotence == Some(false) => Box::new(Unsequenced),
            None => Box::new(Idempotence::new(config, sequencing_seed)),
        };
        Self {
            cluster,
            sequencing,
            topics: Topics::default(),
            ready: ReadyPartitions::default(),
            compressions: Compressions::new(config, accumulator.budget.clone()),
            parked: Vec::new(),
            growths: Vec::new(),
            jobs: VecDeque::new(),
            last_batch_error: None,
            batches_taken: 0,
            random,
            recoveries: RecoveryCounts::default(),
            accumulator,
        }
    }

    pub(super) fn handle(&mut self, id: ConnectionId, input: Input, now: Time) {
        self.cluster.handle(id, input, now);
    }

    pub(super) fn next_action(&mut self) -> Option<Action> {
        self.cluster.next_action()
    }

    pub(super) fn next_job(&mut self) -> Option<Job> {
        self.jobs.pop_front()
    }

    pub(super) fn times_taken(&self, path: RecoveryPath) -> u64 {
        self.recoveries.get(path)
    }

    /// The latest thing to have gone wrong, for callers who time out waiting for room.
    pub(super) fn last_error(&self) -> Option<&Error> {
        self.cluster.any_error().or(self.last_batch_error.as_ref())
    }

    /// When to run again if no input comes first.
    pub(super) fn deadline(&self, now: Time) -> Time {
        let mut deadline = self
            .cluster
            .deadline(now)
            .min(self.topics.next_timer())
            .min(self.ready.deadline(now));
        // A request that is overdue waits for a connection, which has deadlines of its own.
        let sequencing_due = self.sequencing.due(now);
        if sequencing_due > now {
            deadline = deadline.min(sequencing_due);
        }
        deadline
    }

    pub(super) fn take_events(&mut self, now: Time) {
        while let Some(event) = self.cluster.next_event(now) {
            match event {
                Event::Topic {
                    name,
                    asked_at,
                    error,
                } => self.take_metadata(&name, asked_at, error, now),
                Event::Refused { peer, error } => self.take_refusal(peer, &error, now),
                Event::Reply(Completed::Produce(sent, reply)) => {
                    self.take_produce_reply(&sent, reply, now)
                }
                Event::Reply(Completed::Sequencing(reply)) => {
                    self.sequencing.take_reply(&mut self.cluster, reply, now);
                    self.unpark(now);
                }
                Event::NoCoordinator { key, error } => {
                    self.sequencing.take_lookup_failure(&key, error, now);
                    self.unpark(now);
                }
                // Records wait for their brokers until their delivery timeout.
                Event::Unreachable { .. } | Event::AllTopics(_) => {}
            }
        }
    }

    pub(super) fn run_timers(&mut self, now: Time) {
        self.cluster.run_timers(now);
        self.take_events(now);
        while let Some(partition) = self.topics.pop_due(now) {
            self.review(partition, now);
        }
    }

    /// Makes every batch due that was opened up to `until`.
    pub(super) fn end_linger(&mut self, until: Time) {
        self.ready.end_linger(until);
    }

    /// Does with the queued batches what the transaction needs, if there is one.
    pub(super) fn serve_transaction(&mut self, now: Time) {
        let DrainRequest {
            discard_with,
            wants_notice,
        } = self.sequencing.drain_request();
        if let Some(reason) = discard_with {
            self.abandon_all(&reason, InFlight::Keep, now);
            self.unpark(now);
        }
        if wants_notice
            && self.accumulator.incomplete.is_empty()
            && self.topics.queues().all(PartitionQueue::is_empty)
        {
            let mut states = self.topics.queues().map(|queue| queue.sequence_state(0));
            self.sequencing.note_drained(&mut states);
        }
    }

    /// Sends every request that is due, and starts the jobs that will make more batches ready.
    pub(super) fn send_requests(&mut self, now: Time) {
        self.compressions.renew_allowance();
        while let Some(partition) = self.compressions.compress_oldest(&mut self.topics) {
            self.review(partition, now);
        }
        self.drain(now);
        while self.release_new_partitions(now) {
            self.drain(now);
        }
        // This follows the drain, which is where a partition finds that it needs a new producer id.
        self.sequencing.request(&mut self.cluster, now);
        while let Some(job) = self.compressions.next_job(&mut self.topics) {
            self.recoveries.note(RecoveryPath::CompressedElsewhere);
            self.start_job(|accumulator| Command::Compressed(job.run(&accumulator.budget)));
        }
        self.cluster.request_metadata(now);
    }

    pub(super) fn take_compressed(&mut self, done: Compressed, now: Time) {
        for batch in self.compressions.end_job(done) {
            let partition = batch.partition;
            self.compressions.install(batch, &mut self.topics);
            self.review(partition, now);
        }
    }

    /// Forgets the topics that have long had no record. Returns when the next one could be due.
    pub(super) fn retire_idle_topics(&mut self, now: Time) -> Time {
        let max_idle = self.accumulator.config.metadata_max_idle;
        for name in self
            .topics
            .retire_idle(max_idle, &mut *self.sequencing, now)
        {
            self.cluster.unwatch(&name);
        }
        self.topics.next_expiry(max_idle)
    }

    /// Whether a broker that is still connected has asked for a pause, under a quota.
    pub(super) fn is_throttled(&self, now: Time) -> bool {
        let mut peers = self.ready.brokers().map(Peer::Broker);
        peers.any(|peer| {
            self.cluster.is_throttled(peer, now) && self.cluster.versions(peer).is_some()
        })
    }

    /// Whether a close has nothing left to wait for.
    pub(super) fn is_drained(&self) -> bool {
        self.accumulator.incomplete.is_empty() && self.sequencing.is_settled()
    }

    /// Ends every connection, and ignores what that does to their requests.
    pub(super) fn disconnect(&mut self, now: Time) {
        self.cluster.close_all(now);
        while self.cluster.next_event(now).is_some() {}
    }

    pub(super) fn queue_snapshot(&mut self) -> QueueSnapshot {
        let mut snapshot = QueueSnapshot {
            identity: self.sequencing.identity(),
            ..QueueSnapshot::default()
        };
        for topic in self.accumulator.topics.all() {
            let mut partitions = Vec::new();
            for buffer in topic.partition_buffers() {
                if buffer.partition != STAGING && buffer.partition >= topic.partition_count() {
                    continue;
                }
                let mut partition = PartitionSnapshot {
                    partition: buffer.number(),
                    leader: buffer.leader().map(|id| id.0),
                    gathering: buffer.lock().amount(),
                    ..PartitionSnapshot::default()
                };
                if let Some(queue) = self.topics.queue(topic.partition_id(buffer.partition)) {
                    queue.add_to_snapshot(&mut partition);
                }
                partitions.push(partition);
            }
            snapshot.partitions.insert(topic.name.clone(), partitions);
        }
        for (broker, records) in self.cluster.unwritten_records() {
            snapshot.unwritten_records.insert(broker.0, records);
        }
        snapshot
    }

    /// Runs `work` off the I/O task. The command that it returns comes back through the inbox.
    fn start_job(&mut self, work: impl FnOnce(&RecordAccumulator) -> Command + Send + 'static) {
        let accumulator = self.accumulator.clone();
        let job = Job::new(move || accumulator.inbox.command(work(&accumulator)));
        self.jobs.push_back(job);
    }

    /// A partition's queue, with what it needs to give its batches their outcomes.
    fn queue_in_env(
        &mut self,
        partition: PartitionId,
        now: Time,
    ) -> Option<(&mut PartitionQueue, Env<'_>)> {
        let (queue, topic) = self.topics.queue_and_topic(partition)?;
        let env = Env {
            accumulator: &self.accumulator,
            topic,
            now,
            random: &mut self.random,
            recoveries: &mut self.recoveries,
            tolerates_duplicates: self.sequencing.tolerates_duplicates(),
        };
        Some((queue, env))
    }
}
