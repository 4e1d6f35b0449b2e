//! The producer's decisions, as a state machine with no I/O: it takes inputs and the time, gives
//! actions and jobs, and draws its randomness from a seed.

mod compression;
mod drain;
mod partition_queue;
mod recovery_path;
mod replies;
mod review;
mod sequencing;
mod snapshot;
mod topics;
mod transaction_manager;
mod verdict;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use kurier_cluster::machine::{
    Action, ClientCore, Cluster, ConnectionId, Event, Input, Job, Peer, ProduceReply,
};
use kurier_cluster::{BrokerId, Error, ErrorKind, Time};

pub(crate) use compression::Compressed;
use compression::{CompressionJob, Compressions};
use drain::BrokerQueue;
use recovery_path::RecoveryCounts;
pub use recovery_path::RecoveryPath;
use replies::SentProduce;
use sequencing::{DrainRequest, Sequencing, SequencingReply};
pub use snapshot::{Amount, PartitionSnapshot, QueueSnapshot};
use topics::Topics;

use crate::accumulator::{Command, Mail, PartitionId, RecordAccumulator, TopicBuffer};

/// How often idle topics and pooled buffers are looked for.
const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
/// What callbacks get, after a close has timed out, to hear of the records that it failed.
const CALLBACK_GRACE: Duration = Duration::from_secs(1);

const CLOSED_FIRST: &str = "the producer closed first";

/// A request that has ended.
#[derive(Debug)]
enum Completed {
    Produce(SentProduce, ProduceReply),
    Sequencing(SequencingReply),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Life {
    Running,
    Closing {
        deadline: Time,
    },
    /// Every record has its outcome, and a callback still holds some.
    AwaitingCallbacks {
        until: Time,
    },
    Finished,
}

/// Everything that is decided for each batch: sequences, retries, leaders and deadlines.
pub struct Core {
    accumulator: Arc<RecordAccumulator>,
    cluster: Cluster<Completed>,
    sequencing: Box<dyn Sequencing>,
    topics: Topics,
    brokers: BTreeMap<i32, BrokerQueue>,
    /// Lanes to review at a time: for a backoff, a delivery timeout, or a batch grown old.
    timers: BTreeSet<(Time, PartitionId)>,
    /// Lanes that wait for [`Core::sequencing`].
    parked: Vec<PartitionId>,
    compressions: Compressions,
    jobs: VecDeque<Job>,
    mail: Mail,
    /// Batches opened up to this time do not linger.
    hurried: Option<Time>,
    /// While batches are filling fast, when to look for more without being woken.
    nap_until: Time,
    sweep_at: Time,
    /// The latest thing to have gone wrong, for senders that time out waiting for room.
    last_error: Option<Error>,
    life: Life,
    /// A new lane's serials start here, past those of any that the partition had before.
    batches_taken: u64,
    /// Attempts at a batch that did not succeed.
    refusals: u64,
    random: fastrand::Rng,
    recoveries: RecoveryCounts,
}

impl Core {
    pub(crate) fn new(accumulator: Arc<RecordAccumulator>, seed: u64) -> Self {
        let config = &accumulator.config;
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            cluster: Cluster::new(
                Arc::new(config.client.clone()),
                accumulator.meter.links.clone(),
                random.u64(..),
            ),
            sequencing: sequencing::for_producer(&accumulator, random.u64(..)),
            topics: Topics::default(),
            brokers: BTreeMap::new(),
            timers: BTreeSet::new(),
            parked: Vec::new(),
            compressions: Compressions::new(config),
            jobs: VecDeque::new(),
            mail: Mail::default(),
            hurried: None,
            nap_until: Time::ZERO,
            sweep_at: Time::NEVER,
            last_error: None,
            life: Life::Running,
            batches_taken: 0,
            refusals: 0,
            random,
            recoveries: RecoveryCounts::default(),
            accumulator,
        }
    }

    fn serve_transaction(&mut self, now: Time) {
        let (discard, wants_quiet) = match self.sequencing.drain_request() {
            DrainRequest::Nothing => return,
            DrainRequest::Discard(reason) => (Some(reason), false),
            DrainRequest::Quiet(reason) => (reason, true),
        };
        if let Some(reason) = discard {
            self.abandon_all(&reason, false, now);
            self.unpark(now);
        }
        if wants_quiet
            && self.accumulator.incomplete.is_empty()
            && self.topics.lanes().all(|lane| lane.queue.is_empty())
        {
            self.sequencing
                .take_quiet(&mut self.topics.lanes().map(|lane| lane.sequence_state(0)));
        }
    }

    /// How often a way of recovering has been taken.
    pub fn times_taken(&self, path: RecoveryPath) -> u64 {
        self.recoveries.get(path)
    }

    fn is_working(&self) -> bool {
        matches!(self.life, Life::Running | Life::Closing { .. })
    }

    fn next_deadline(&self, now: Time) -> Time {
        // What is overdue here waits for a connection, which has deadlines and inputs of its own.
        let waiting = self.brokers.values().map(|queue| queue.due);
        let waiting = waiting
            .chain([self.nap_until, self.sequencing.due(now)])
            .filter(|&due| due > now);
        let timer = self.timers.first().map_or(Time::NEVER, |&(at, _)| at);
        let line = self.accumulator.budget.wait_queue.deadline();
        waiting
            .chain([timer, line, self.sweep_at])
            .fold(self.cluster.deadline(now), Time::min)
    }

    fn read_mail(&mut self, now: Time) {
        let mut mail = std::mem::take(&mut self.mail);
        self.accumulator.inbox.collect(&mut mail);
        if std::mem::take(&mut mail.full_bytes) > 0 {
            self.nap_until = now + self.accumulator.inbox.nap;
        }
        if !mail.lanes.is_empty() || !mail.refresh.is_empty() {
            self.sweep_at = self.sweep_at.min(now + SWEEP_INTERVAL);
        }
        for topic in std::mem::take(&mut mail.refresh) {
            self.refresh_topic(topic, now);
        }
        for (at, &key) in mail.lanes.iter().enumerate() {
            self.topics
                .look_ahead(|turns| mail.lanes.get(at + turns).copied());
            self.notice(key, now);
        }
        mail.lanes.clear();
        if let Some(until) = mail.hurry.take() {
            self.hurry(until);
        }
        for command in mail.commands.drain(..) {
            match command {
                Command::Close { deadline } => {
                    self.hurry(Time::NEVER);
                    self.life = match self.life {
                        Life::Closing { deadline: earlier } if earlier < deadline => self.life,
                        _ => Life::Closing { deadline },
                    };
                }
                Command::QueueSnapshot(reply) => _ = reply.send(self.queue_snapshot()),
                Command::Purge { in_flight, done } => {
                    let reason = Error::new(ErrorKind::Purged, "it was withdrawn by a purge");
                    self.abandon_all(&reason, in_flight, now);
                    let _ = done.send(());
                }
                Command::Compressed(done) => self.take_compressed(done, now),
                Command::Placed { topic } => self.placed(topic, now),
                Command::Skewed { topic, partition } => {
                    if let Some(topic) = self.accumulator.topics.by_index(topic) {
                        topic.warn_of_skew(partition, self.accumulator.config.log_hot_keys, now);
                    }
                }
            }
        }
        self.mail = mail;
    }

    fn hurry(&mut self, until: Time) {
        self.hurried = self.hurried.max(Some(until));
        self.brokers.values_mut().for_each(BrokerQueue::hurry);
    }

    fn take_events(&mut self, now: Time) {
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

    fn run_timers(&mut self, now: Time) {
        while let Some(&(at, key)) = self.timers.first().filter(|&&(at, _)| at <= now) {
            self.timers.pop_first();
            self.topics.disarm(key, at);
            self.review(key, now);
        }
        let RecordAccumulator {
            budget,
            config,
            topics,
            meter,
            ..
        } = &*self.accumulator;
        if budget.wait_queue.deadline() <= now {
            let cause = self
                .cluster
                .any_error()
                .or(self.last_error.as_ref())
                .cloned();
            let message = format!(
                "no room for the record came in {:?} (max.block.ms): records are being sent faster \
                 than the cluster takes them, and fill their share of buffer.memory ({} bytes)",
                config.max_block, config.buffer_memory
            );
            budget.wait_queue.dismiss(now, || {
                Error::new(ErrorKind::BufferFull, message).caused_by(cause)
            });
        }
        if self.sweep_at <= now {
            let holding = budget.trim_pool();
            let next_idle =
                self.topics
                    .retire_idle(config, &mut self.cluster, &mut *self.sequencing, now);
            topics.remove_unused(|topic| meter.retire(topic));
            self.sweep_at = (now + SWEEP_INTERVAL).max(if holding { now } else { next_idle });
        }
    }

    /// Whether a broker that is still connected has asked for a pause, under a quota.
    fn is_throttled(&self, now: Time) -> bool {
        let mut peers = self.brokers.keys().map(|&id| Peer::Broker(BrokerId(id)));
        peers.any(|peer| {
            self.cluster.is_throttled(peer, now) && self.cluster.versions(peer).is_some()
        })
    }

    fn advance_close(&mut self, now: Time) {
        if matches!(self.life, Life::Closing { .. }) && self.is_throttled(now) {
            self.accumulator.note_progress();
        }
        let drained = || self.accumulator.incomplete.is_empty() && self.sequencing.is_settled();
        if let Life::Closing { deadline } = self.life
            && (deadline <= now || drained())
        {
            self.abandon_all(&Error::new(ErrorKind::Closed, CLOSED_FIRST), true, now);
            self.life = Life::AwaitingCallbacks {
                until: now + CALLBACK_GRACE,
            };
            // Nothing more may be written, as what was unsent has been reported so.
            self.cluster.close_all(now);
            while self.cluster.next_event(now).is_some() {}
        }
        if let Life::AwaitingCallbacks { until } = self.life {
            self.accumulator.inbox.collect(&mut Mail::default());
            // A job that was placing records may have put more in the slots since.
            self.fail_leftovers();
            if until <= now || self.accumulator.incomplete.is_empty() {
                self.finish();
            }
        }
    }

    fn finish(&mut self) {
        self.life = Life::Finished;
        self.accumulator.finish();
        self.fail_leftovers();
    }

    fn fail_leftovers(&self) {
        let reason = Error::new(ErrorKind::Closed, CLOSED_FIRST);
        for topic in self.accumulator.topics.all() {
            self.accumulator.fail_slots(&topic, &reason);
        }
    }

    /// Why requests to `broker` are not getting through, if they are not.
    fn connection_error(&self, broker: Option<i32>) -> Option<&Error> {
        self.cluster
            .last_error(broker.map_or(Peer::AnyBroker, |id| Peer::Broker(BrokerId(id))))
    }
}

impl ClientCore for Core {
    fn handle(&mut self, id: ConnectionId, input: Input, now: Time) {
        self.cluster.handle(id, input, now);
    }

    fn run(&mut self, now: Time) {
        if let Some(deadlock_detector) = &self.accumulator.deadlock_detector {
            deadlock_detector.beat();
        }
        if self.is_working() {
            self.take_events(now);
            self.read_mail(now);
            self.cluster.run_timers(now);
            self.take_events(now);
            self.run_timers(now);
            self.serve_transaction(now);
        }
        self.advance_close(now);
        if self.is_working() {
            self.compress_backlog(now);
            self.drain(now);
            // After the drain, which is where a lane finds that it needs a new id.
            self.sequencing.request(&mut self.cluster, now);
            self.start_compression_jobs();
            self.cluster.request_metadata(now);
        }
    }

    fn next_action(&mut self) -> Option<Action> {
        self.cluster.next_action()
    }

    fn next_job(&mut self) -> Option<Job> {
        self.jobs.pop_front()
    }

    fn sleep(&self, now: Time, waker: &Waker) -> Time {
        let deadline = match self.life {
            Life::Finished => Time::NEVER,
            Life::AwaitingCallbacks { until } => until,
            Life::Closing { deadline } => deadline.min(self.next_deadline(now)),
            Life::Running => self.next_deadline(now),
        };
        self.accumulator.inbox.sleep(deadline, waker)
    }

    fn leave_runtime(&mut self) {
        if let Some(detector) = &self.accumulator.deadlock_detector {
            detector.switch_off();
        }
    }

    fn is_finished(&self) -> bool {
        self.life == Life::Finished
    }
}

impl Drop for Core {
    fn drop(&mut self) {
        if !self.is_finished() {
            self.accumulator.refuse_records();
            let message = "the producer's I/O task stopped: it panicked, or its runtime shut down \
                           and no thread could be started in its place";
            let now = self.accumulator.clock.now();
            self.abandon_all(&Error::new(ErrorKind::Closed, message), true, now);
            self.finish();
        }
    }
}

impl fmt::Debug for Core {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Core")
            .field("life", &self.life)
            .finish_non_exhaustive()
    }
}

/// Work that could stall the I/O task.
enum Work {
    Compress(CompressionJob),
    /// Placing staged records with the user's partitioner.
    Place {
        topic: Arc<TopicBuffer>,
        partitions: u32,
    },
}

impl Work {
    /// The job's result comes back through the core's inbox.
    fn into_job(self, accumulator: Arc<RecordAccumulator>) -> Job {
        Job::new(move || self.run(&accumulator))
    }

    fn run(self, accumulator: &RecordAccumulator) {
        accumulator.inbox.command(match self {
            Work::Compress(job) => Command::Compressed(job.run(&accumulator.budget)),
            Work::Place { topic, partitions } => {
                accumulator.place_staged(&topic, partitions);
                accumulator.fail_if_abandoned(&topic);
                Command::Placed { topic: topic.index }
            }
        });
    }
}
