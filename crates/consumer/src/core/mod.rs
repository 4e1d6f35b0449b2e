//! A consumer's decisions, as a state machine with no I/O. It keeps one request going with each
//! leader, and fetches only for room that the buffer has.

mod cursor;
mod fetch;
mod fetcher;
mod lookup;
mod offsets;
mod partition;
mod request;
mod retry;
mod subscription;

use std::sync::Arc;
use std::task::Waker;

use kurier_cluster::machine::{
    Action, ClientCore, Cluster, ConnectionId, Event, Input, LinkBoard, Peer,
};
use kurier_cluster::{Address, Error, ErrorKind, Time};

use crate::buffer::FetchBuffer;
use crate::config::{ConsumerConfig, TopicAssignment};
use fetcher::Fetcher;
use request::Completed;
use subscription::{MetadataNeed, Subscription};

/// Everything that is decided for a reader: positions, leaders, retries and the end.
#[derive(Debug)]
pub struct ConsumerCore {
    config: Arc<ConsumerConfig>,
    cluster: Cluster<Completed>,
    subscription: Subscription,
    fetcher: Fetcher,
    buffer: Arc<FetchBuffer>,
    is_finished: bool,
}

impl ConsumerCore {
    pub(crate) fn new(
        config: ConsumerConfig,
        assignment: TopicAssignment,
        buffer: Arc<FetchBuffer>,
        known_brokers: Vec<Address>,
        seed: u64,
    ) -> Self {
        let config = Arc::new(config);
        let mut cluster = Cluster::new(config.client.clone(), LinkBoard::default(), seed);
        for address in known_brokers {
            cluster.learn_broker(address);
        }
        cluster.watch(&assignment.topic);
        let mut core = Self {
            cluster,
            subscription: Subscription::new(assignment),
            fetcher: Fetcher::new(config.clone(), buffer.clone(), !seed),
            config,
            buffer,
            is_finished: false,
        };
        if let Err(error) = core.subscription.check() {
            core.finish(Err(error), Time::ZERO);
        }
        core
    }

    /// An error ends the reading.
    fn work(&mut self, now: Time) -> Result<(), Error> {
        self.take_events(now)?;
        self.cluster.run_timers(now);
        self.take_events(now)?;
        for state in self.subscription.partitions.values() {
            state.check_retry_timeout(&self.config, now)?;
        }
        self.fetcher
            .send_requests(&mut self.subscription, &mut self.cluster, now);
        self.cluster.request_metadata(now);
        Ok(())
    }

    fn take_events(&mut self, now: Time) -> Result<(), Error> {
        while let Some(event) = self.cluster.next_event(now) {
            match event {
                Event::Reply(completed) => {
                    self.fetcher.take_reply(
                        completed,
                        &mut self.subscription,
                        &mut self.cluster,
                        now,
                    )?;
                }
                Event::Topic { error, .. } => self.take_metadata(error, now)?,
                // A cluster that has never answered is more likely a wrong setting than an outage.
                Event::Unreachable { error, .. } | Event::Refused { error, .. }
                    if !self.subscription.has_started() =>
                {
                    return Err(error);
                }
                Event::Unreachable { peer, error } => self.take_unreachable(peer, &error, now),
                Event::Refused { .. } | Event::AllTopics(_) | Event::NoCoordinator { .. } => {}
            }
        }
        Ok(())
    }

    fn take_metadata(&mut self, error: Option<Error>, now: Time) -> Result<(), Error> {
        let topic = self.subscription.topic().clone();
        let answer = match (error, self.cluster.metadata().topic(&topic)) {
            (Some(error), _) => Err(error),
            (None, Some(found)) => Ok(found),
            (None, None) => return Ok(()),
        };
        let need = self.subscription.take_metadata(answer, &self.config, now)?;
        if need != MetadataNeed::Satisfied {
            self.cluster.refresh(&topic, false);
        }
        if need == MetadataNeed::AskAnotherBroker {
            self.cluster.try_another_broker(now);
        }
        Ok(())
    }

    /// Takes note of it for the partitions that wait for this peer.
    fn take_unreachable(&mut self, peer: Peer, error: &Error, now: Time) {
        let topic = self.subscription.metadata(self.cluster.metadata());
        for (&partition, state) in &mut self.subscription.partitions {
            let leader = topic.and_then(|topic| topic.leader(partition).broker);
            let leader = leader.filter(|&id| self.cluster.metadata().broker(id).is_some());
            if leader == peer.broker() && !state.is_finished() {
                state.wants_quick_answer = true;
                state.note_stall(error.clone(), &self.config, now);
            }
        }
    }

    fn finish(&mut self, ending: Result<(), Error>, now: Time) {
        self.is_finished = true;
        self.cluster.close_all(now);
        self.buffer.finish(ending);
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
        if self.buffer.is_abandoned() {
            return self.finish(Ok(()), now);
        }
        match self.work(now) {
            Ok(()) if !self.subscription.is_finished() => {}
            ending => self.finish(ending, now),
        }
    }

    fn next_action(&mut self) -> Option<Action> {
        self.cluster.next_action()
    }

    fn sleep(&self, now: Time, waker: &Waker) -> Time {
        if self.is_finished {
            return Time::NEVER;
        }
        if self
            .buffer
            .wake_core_at(self.fetcher.awaited_buffer_level(), waker)
        {
            return now;
        }
        let partitions = self.subscription.partitions.values();
        let deadlines = partitions.map(|state| state.deadline(now));
        deadlines.fold(
            self.fetcher.deadline(now).min(self.cluster.deadline(now)),
            Time::min,
        )
    }

    fn is_finished(&self) -> bool {
        self.is_finished
    }
}

impl Drop for ConsumerCore {
    /// A core that stops early, as by a panic, must not look as if it had reached the end.
    fn drop(&mut self) {
        let message = "the reader's I/O task stopped before the end; open a new reader";
        self.buffer
            .finish(Err(Error::new(ErrorKind::System, message)));
    }
}
