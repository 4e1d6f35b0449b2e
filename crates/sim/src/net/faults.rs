//! The faults, and what each one does to the cluster.

use kurier_mock::ErrorCode;

use super::plan::{TOPICS, TRANSACTIONAL_ID};
use super::{Event, Net, Observation, Program, pick};

/// Every error that Produce can give without appending, and one that no release has yet. The three
/// that refuse a producer id come with [`ClusterFault::ProducerIdRevoked`].
pub const BEFORE_APPEND: &[i16] = &[
    -1, 2, 3, 5, 6, 7, 8, 9, 10, 13, 14, 15, 16, 17, 18, 19, 21, 29, 31, 32, 35, 42, 43, 44, 45,
    48, 51, 53, 56, 59, 72, 74, 75, 76, 87, 89, 100, 103, 120, 999,
];
/// Every error that does not rule out an append.
pub const AFTER_APPEND: &[i16] = &[
    -1, 3, 5, 6, 7, 8, 9, 13, 14, 15, 16, 20, 46, 56, 72, 74, 75, 89, 103, 999,
];

/// What strikes one request.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum RequestFault {
    ErrorBeforeAppend,
    ErrorAfterAppend,
    LostRequest,
    LateRequest,
    LostReply,
    LateReply,
    CutReply,
    GarbledReply,
    Silence,
    Throttle,
    MetadataError,
    ProducerIdError,
    ProducerIdDenied,
    CoordinatorError,
    /// Fetch, ListOffsets or OffsetForLeaderEpoch gets an error that passes.
    ReadError,
}

/// What strikes at a moment of its own.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum ClusterFault {
    LeaderMoved,
    LeaderLost,
    BrokerCrashed,
    BrokerRestartedAtOnce,
    BrokerPaused,
    BrokerMovedAddress,
    StaleMetadata,
    FollowersLag,
    ConnectionCut,
    ConnectionBlackHoled,
    SocketFull,
    ProducersForgotten,
    ProducerIdRevoked,
    TopicGrown,
    TopicRecreated,
    CoordinatorMoved,
    RivalStarted,
    /// Retention or DeleteRecords moves a log's start.
    RecordsDeleted,
}

/// An error code that a request fault has made a broker give.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum InjectedError {
    BeforeAppend(ErrorCode),
    AfterAppend(ErrorCode),
}

/// The end of a fault that lasts.
#[derive(Clone, Copy, Debug)]
pub enum Repair {
    Restart(i32),
    Thaw(i32),
    Elect,
    CreateTopics,
}

impl Net {
    pub(super) fn strike(&mut self, program: &mut dyn Program) {
        if self.is_storming()
            && let Some(&fault) = self.scheduler.random.choice(&self.plan.cluster_faults)
            && self.apply(fault, program).is_some()
        {
            self.scheduler.counts.note(fault);
            self.has_had_faults = true;
            self.note_change(program);
        }
    }

    /// `None` if there was nothing for the fault to strike.
    fn apply(&mut self, fault: ClusterFault, program: &mut dyn Program) -> Option<()> {
        let Self {
            scheduler,
            brokers,
            connections,
            plan,
            ..
        } = self;
        let broker = scheduler.random.i32(1..=plan.brokers.into());
        let topic = TOPICS[scheduler.random.usize(..plan.topics.len())];
        let count = brokers
            .model
            .topics
            .get(topic)
            .map_or(0, |topic| topic.partitions.len() as u32);
        let partition = scheduler.random.u32(..count.max(1));
        let until = scheduler.later(1000..=2_000_000);
        tracing::trace!("FAULT {fault:?} (broker {broker}, {topic}-{partition}, until {until:?})");
        match fault {
            ClusterFault::LeaderMoved | ClusterFault::LeaderLost => {
                let leader = (fault == ClusterFault::LeaderMoved).then_some(broker);
                brokers.elect(topic, partition, leader, scheduler, program)?;
                scheduler.add(until, Event::Repair(Repair::Elect));
            }
            ClusterFault::BrokerCrashed => {
                if !brokers.down.insert(broker) {
                    return None;
                }
                connections.reset_broker(broker, scheduler);
                let noticed = scheduler.later(1000..=500_000);
                scheduler.add(noticed, Event::Repair(Repair::Elect));
                scheduler.add(until, Event::Repair(Repair::Restart(broker)));
            }
            ClusterFault::BrokerRestartedAtOnce => {
                connections.reset_broker(broker, scheduler);
                brokers.model.restart(broker);
            }
            ClusterFault::BrokerPaused => {
                brokers.paused_until.insert(broker, until);
            }
            ClusterFault::BrokerMovedAddress => {
                connections.reset_broker(broker, scheduler);
                brokers.model.broker(broker).ok()?.port += 1;
            }
            ClusterFault::StaleMetadata => {
                brokers.model.freeze_metadata(broker, true).ok()?;
                scheduler.add(until, Event::Repair(Repair::Thaw(broker)));
            }
            ClusterFault::FollowersLag => brokers.model.followers_lag ^= true,
            ClusterFault::ConnectionCut => connections.cut_one(scheduler)?,
            ClusterFault::ConnectionBlackHoled => connections.black_hole_one(scheduler)?,
            ClusterFault::SocketFull => connections.clog_one(until, scheduler)?,
            ClusterFault::ProducersForgotten => {
                let log = &mut brokers.model.partition(topic, partition).ok()?.log;
                program.observe(Observation::ForgettingProducers {
                    topic,
                    partition,
                    log,
                });
                log.forget_producers();
            }
            ClusterFault::ProducerIdRevoked => {
                let code = ErrorCode::new(pick(&mut scheduler.random, &[47, 49, 90]));
                brokers.model.revoke_producer_ids(code);
            }
            ClusterFault::CoordinatorMoved => brokers.model.coordinator = broker,
            ClusterFault::RivalStarted => brokers.model.start_rival(TRANSACTIONAL_ID),
            ClusterFault::RecordsDeleted => {
                let log = &mut brokers.model.partition(topic, partition).ok()?.log;
                log.advance_start(scheduler.random.i64(0..=log.end_offset()));
            }
            ClusterFault::TopicGrown => {
                brokers
                    .model
                    .grow_topic(topic, count + scheduler.random.u32(1..=2))
                    .ok()?;
            }
            ClusterFault::TopicRecreated => {
                let deleted = brokers.model.delete_topic(topic).ok()?;
                program.observe(Observation::TopicDeleted {
                    name: topic,
                    topic: &deleted,
                });
                brokers.deleted_topics.push((topic.to_owned(), deleted));
                let at = if scheduler.random.bool() {
                    scheduler.now
                } else {
                    until
                };
                scheduler.add(at, Event::Repair(Repair::CreateTopics));
            }
        }
        Some(())
    }

    pub(super) fn repair(&mut self, repair: Repair, program: &mut dyn Program) {
        tracing::trace!("REPAIR {repair:?}");
        let Self {
            scheduler,
            brokers,
            plan,
            ..
        } = self;
        match repair {
            Repair::Restart(broker) => {
                if brokers.down.remove(&broker) {
                    brokers.model.restart(broker);
                    brokers.replace_dead_leaders(scheduler, program);
                }
            }
            Repair::Thaw(broker) => drop(brokers.model.freeze_metadata(broker, false)),
            Repair::Elect => brokers.replace_dead_leaders(scheduler, program),
            Repair::CreateTopics => {
                for (name, topic) in TOPICS.iter().zip(&plan.topics) {
                    let partitions = scheduler.random.u32(1..=4);
                    let _exists = brokers.model.create_topic(name, partitions, topic.config);
                }
            }
        }
    }

    /// Ends the storm. Connections that have silently died stay so, for the clients to find.
    pub fn heal(&mut self, program: &mut dyn Program) {
        self.healed_at = Some(self.scheduler.now);
        self.brokers.paused_until.clear();
        self.brokers.model.followers_lag = false;
        for broker in 1..=self.plan.brokers.into() {
            self.repair(Repair::Restart(broker), program);
            self.repair(Repair::Thaw(broker), program);
        }
        self.repair(Repair::CreateTopics, program);
        self.repair(Repair::Elect, program);
        self.note_change(program);
    }
}
