//! A consumer's decisions, as a state machine with no I/O. A reader is the same core with no group.

mod assignment;
mod cursor;
mod fetching;
mod gaps;
mod group;
mod lookup;
mod partition;
mod request;
mod retry;
mod upkeep;
mod whole_topic;

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use kurier_cluster::machine::{Action, ClientCore, Cluster, ConnectionId, Event, Input, Peer};
use kurier_cluster::{Address, Error, ErrorKind, Stage, Time, TopicPartition};

use crate::buffer::{Command, FetchBuffer};
use crate::config::{ConsumerConfig, GapPolicy, TopicAssignment, Wanted};
use crate::report::CommitReport;
use assignment::{Assignment, TopicIdentity};
use fetching::Fetcher;
use group::{Group, ManagedGroup, ManualGroup, Parts};
use partition::Failure;
use request::Completed;
use upkeep::Upkeep;
use whole_topic::WholeTopic;

/// How long a consumer that has failed, or has been dropped, may take to commit and to leave.
pub(crate) const UNATTENDED_CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a partition of a consumer repeats an error that trying again is unlikely to mend.
const LASTING_ERROR_INTERVAL: Duration = Duration::from_secs(10);

/// What decides which partitions are read.
#[derive(Debug)]
enum Source {
    Reader(WholeTopic),
    Consumer(Box<dyn Group>),
}

/// Everything that is decided for a consumer or a reader.
#[derive(Debug)]
pub struct ConsumerCore {
    config: Arc<ConsumerConfig>,
    buffer: Arc<FetchBuffer>,
    cluster: Cluster<Completed>,
    source: Source,
    assignment: Assignment,
    fetcher: Fetcher,
    upkeep: Upkeep,
    is_finished: bool,
}

impl ConsumerCore {
    pub(crate) fn for_reader(
        config: ConsumerConfig,
        wanted: TopicAssignment,
        buffer: Arc<FetchBuffer>,
        known_brokers: Vec<Address>,
        seed: u64,
    ) -> Self {
        let topic = WholeTopic::new(wanted);
        let mut assignment = Assignment::default();
        let begun = topic.begin(&mut assignment);
        let name = topic.name().clone();
        let mut core = Self::new(Arc::new(config), buffer, Source::Reader(topic), seed);
        core.assignment = assignment;
        for address in known_brokers {
            core.cluster.learn_broker(address);
        }
        core.cluster.watch(&name);
        if let Err(error) = begun {
            core.finish(Err(error), Time::ZERO);
        }
        core
    }

    pub(crate) fn for_consumer(
        config: ConsumerConfig,
        wanted: Wanted,
        buffer: Arc<FetchBuffer>,
        seed: u64,
    ) -> Self {
        let config = Arc::new(config);
        let mut random = fastrand::Rng::with_seed(seed);
        let group: Box<dyn Group> = match config.manual {
            Some(_) => Box::new(ManualGroup::new(config.clone(), random.fork())),
            None => Box::new(ManagedGroup::new(&config, wanted, random.fork())),
        };
        let mut core = Self::new(config, buffer, Source::Consumer(group), random.u64(..));
        // Chosen partitions are owned from the start, so that the caller can seek in them at once.
        core.with_group(Time::ZERO, |group, parts| group.update(parts));
        core
    }

    fn new(
        config: Arc<ConsumerConfig>,
        buffer: Arc<FetchBuffer>,
        source: Source,
        seed: u64,
    ) -> Self {
        Self {
            cluster: Cluster::new(Arc::new(config.client.clone()), buffer.links.clone(), seed),
            source,
            assignment: Assignment::default(),
            fetcher: Fetcher::new(config.clone(), buffer.clone(), !seed),
            upkeep: Upkeep::default(),
            config,
            buffer,
            is_finished: false,
        }
    }

    /// `None` for a reader.
    fn with_group<T>(
        &mut self,
        now: Time,
        work: impl FnOnce(&mut dyn Group, &mut Parts<'_>) -> T,
    ) -> Option<T> {
        let Source::Consumer(group) = &mut self.source else {
            return None;
        };
        let mut parts = Parts {
            config: &self.config,
            buffer: &self.buffer,
            cluster: &mut self.cluster,
            assignment: &mut self.assignment,
            now,
        };
        Some(work(&mut **group, &mut parts))
    }

    /// An error ends a reader. A consumer's group deals with its own errors.
    fn work(&mut self, now: Time) -> Result<(), Error> {
        self.take_commands(now);
        self.take_events(now)?;
        self.cluster.run_timers(now);
        self.take_events(now)?;
        if matches!(self.source, Source::Reader(_)) {
            for state in self.assignment.partitions() {
                state.check_retry_timeout(&self.config, now)?;
            }
        }
        self.with_group(now, |group, parts| group.follow_caller(parts));
        if self.needs_upkeep() {
            let is_short_of_room = self.fetcher.lacks_room;
            self.upkeep.run(
                &self.config,
                &self.buffer,
                &mut self.assignment,
                is_short_of_room,
                now,
            );
        }
        self.with_group(now, |group, parts| group.update(parts));
        self.fetcher
            .send_requests(&mut self.assignment, &mut self.cluster, now);
        self.with_group(now, |group, parts| group.send_requests(parts));
        self.cluster.request_metadata(now);
        Ok(())
    }

    fn needs_upkeep(&self) -> bool {
        matches!(self.source, Source::Consumer(_)) || self.buffer.lock().held_back > 0
    }

    fn take_commands(&mut self, now: Time) {
        let commands = std::mem::take(&mut self.buffer.lock().commands);
        for command in commands {
            match (&self.source, command) {
                (Source::Reader(_), Command::Close(_)) => {
                    self.finish(Ok(CommitReport::default()), now)
                }
                (_, command) => {
                    self.with_group(now, |group, parts| group.take_command(command, parts));
                }
            }
        }
    }

    fn take_events(&mut self, now: Time) -> Result<(), Error> {
        while let Some(event) = self.cluster.next_event(now) {
            match event {
                Event::Reply(Completed::Partitions(sent, reply)) => {
                    let lasting = self.fetcher.take_reply(
                        &sent,
                        reply,
                        &mut self.assignment,
                        &mut self.cluster,
                        now,
                    );
                    for (id, failure) in lasting {
                        self.take_lasting_failure(&id, failure, now)?;
                    }
                }
                Event::Topic {
                    ref name,
                    ref error,
                    ..
                } => {
                    self.take_metadata(name, error.clone(), now)?;
                    self.with_group(now, |group, parts| group.take_event(event, parts));
                }
                // A cluster that has never answered is more likely a wrong setting than an outage.
                Event::Unreachable { error, .. } | Event::Refused { error, .. } if matches!(&self.source, Source::Reader(topic) if !topic.has_started()) =>
                {
                    return Err(error);
                }
                Event::Unreachable { peer, error } => self.take_unreachable(peer, &error, now),
                event => {
                    self.with_group(now, |group, parts| group.take_event(event, parts));
                }
            }
        }
        Ok(())
    }

    fn take_lasting_failure(
        &mut self,
        id: &TopicPartition,
        failure: Failure,
        now: Time,
    ) -> Result<(), Error> {
        let Some(topic) = self.assignment.topics.get_mut(&id.topic) else {
            return Ok(());
        };
        let Some(state) = topic.partitions.get_mut(&id.partition) else {
            return Ok(());
        };
        let error = match failure {
            Failure::Gap(gap) if self.config.gap_policy() == GapPolicy::Report => {
                gaps::pass(
                    &gap,
                    state,
                    topic.id,
                    &mut self.buffer.lock(),
                    &self.config,
                    now,
                );
                return Ok(());
            }
            Failure::Gap(gap) if self.config.manual.is_some() => {
                state.await_seek();
                self.buffer.lock().push_error(gap.into_error(state));
                return Ok(());
            }
            Failure::Gap(gap) => gap.into_error(state),
            Failure::Fatal(error) | Failure::Passing(error) => error,
        };
        if let Source::Reader(_) = self.source {
            return Err(error);
        }
        // The partition keeps its position, and the consumer's other partitions go on.
        state.note_stall(error.clone(), &self.config, now).retry_at = now + LASTING_ERROR_INTERVAL;
        self.buffer.lock().push_error(error);
        Ok(())
    }

    fn take_metadata(
        &mut self,
        name: &Arc<str>,
        error: Option<Error>,
        now: Time,
    ) -> Result<(), Error> {
        let Some(topic) = self.assignment.topics.get_mut(name) else {
            return Ok(());
        };
        let mut is_in_doubt = false;
        let mut is_incomplete = true;
        if let Some(mut error) = error {
            if let Some(code) = error.code() {
                error = Error::rejected(format_args!("cannot read topic {name:?}"), code, None)
                    .at(Stage::Metadata);
            }
            for stall in topic
                .partitions
                .values_mut()
                .filter_map(|state| state.stall.as_mut())
            {
                stall.last_error = error.clone();
            }
            match &mut self.source {
                Source::Reader(whole) => whole.take_error(error, &self.config, now)?,
                // The group asks about its missing topics by itself, at a slower pace.
                Source::Consumer(_) => is_incomplete = false,
            }
        } else if let Some(found) = self.cluster.metadata().topic(name) {
            let identity = topic.take_identity(found);
            is_in_doubt = identity == TopicIdentity::Doubtful;
            let mut buffer = self.buffer.lock();
            match &mut self.source {
                _ if is_in_doubt => {}
                Source::Reader(whole) => {
                    gaps::follow_reader_topic(identity, whole, topic, &mut buffer, &self.config)?;
                    whole.add_partitions(found, topic, &mut buffer, &self.config)?;
                }
                Source::Consumer(_) => {
                    gaps::follow_consumer_topic(identity, topic, &mut buffer, &self.config)
                }
            }
            drop(buffer);
            is_incomplete = is_in_doubt || topic.note_leaderless(found, &self.config, now);
        }
        is_in_doubt |= matches!(&self.source, Source::Reader(whole) if whole.is_in_doubt());
        if is_in_doubt || is_incomplete {
            self.cluster.refresh(name, false);
        }
        if is_in_doubt {
            self.cluster.try_another_broker(now);
        }
        Ok(())
    }

    /// Takes note of it for the partitions that wait for this peer.
    fn take_unreachable(&mut self, peer: Peer, error: &Error, now: Time) {
        if !matches!(peer, Peer::AnyBroker | Peer::Broker(_)) {
            return;
        }
        let cache = self.cluster.metadata();
        for (name, topic) in &mut self.assignment.topics {
            let found = topic.metadata(name, cache);
            for (&partition, state) in &mut topic.partitions {
                let leader = found.and_then(|found| found.leader(partition).broker);
                let leader = leader.filter(|&id| cache.broker(id).is_some());
                let source = state.replica_to_read(cache, now).or(leader);
                if source == peer.broker() && !state.is_finished() {
                    state.wants_quick_answer = true;
                    state.forget_replica();
                    state.note_stall(error.clone(), &self.config, now);
                }
            }
        }
    }

    /// How the work has ended, if it has.
    fn outcome(&mut self) -> Option<Result<CommitReport, Error>> {
        match &mut self.source {
            Source::Consumer(group) => group.take_outcome(),
            Source::Reader(topic) => {
                let is_at_end = topic.has_started()
                    && self
                        .assignment
                        .partitions()
                        .all(|state| state.is_finished());
                is_at_end.then(|| Ok(CommitReport::default()))
            }
        }
    }

    fn finish(&mut self, outcome: Result<CommitReport, Error>, now: Time) {
        self.is_finished = true;
        self.cluster.close_all(now);
        let mut buffer = self.buffer.lock();
        buffer.end_delivery(outcome.clone().map(drop));
        buffer.finish(outcome);
    }
}

impl ClientCore for ConsumerCore {
    fn handle(&mut self, id: ConnectionId, input: Input, now: Time) {
        self.cluster.handle(id, input, now);
    }

    fn run(&mut self, now: Time) {
        if self.is_finished {
            return;
        }
        self.buffer.core.start_run();
        let outcome = match self.work(now) {
            Ok(()) => self.outcome(),
            Err(error) => Some(Err(error)),
        };
        match outcome {
            Some(outcome) => self.finish(outcome, now),
            None if self.is_finished => self.cluster.close_all(now),
            None => {}
        }
    }

    fn next_action(&mut self) -> Option<Action> {
        self.cluster.next_action()
    }

    fn sleep(&self, now: Time, waker: &Waker) -> Time {
        if self.is_finished {
            return Time::NEVER;
        }
        if self.buffer.core.sleep(waker) {
            return now;
        }
        let mut deadline = self.fetcher.deadline(now).min(self.cluster.deadline(now));
        if let Source::Consumer(group) = &self.source {
            deadline = deadline.min(group.deadline(now));
        }
        if self.needs_upkeep() {
            deadline = deadline.min(self.upkeep.deadline());
        }
        let partitions = self.assignment.partitions();
        partitions
            .map(|state| state.deadline(now))
            .fold(deadline, Time::min)
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}

impl Drop for ConsumerCore {
    /// A core that stops early, as by a panic, must not look as if it had reached the end.
    fn drop(&mut self) {
        let error = Error::new(
            ErrorKind::System,
            "the I/O task stopped before the end; start reading again",
        );
        let mut buffer = self.buffer.lock();
        if let Source::Consumer(_) = self.source {
            // With no heartbeats, the partitions will soon be another member's.
            for partition in buffer.ids() {
                buffer.remove(partition);
            }
        }
        buffer.end_delivery(Err(error.clone()));
        buffer.finish(Err(error));
    }
}
