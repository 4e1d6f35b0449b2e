//! The faults, and what each one does to the cluster.

use kurier::ErrorCode;

use crate::agenda::{Event, pick};
use crate::clerk::TRANSACTIONAL_ID;
use crate::counts::{Count, listed};
use crate::plan::TOPICS;
use crate::world::World;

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

listed! {
    /// What strikes one request.
    RequestFault {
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
    }
}

listed! {
    /// What strikes at a moment of its own.
    ClusterFault {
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
    }
}

impl RequestFault {
    /// Those that can strike a producer with transactions, or one without.
    pub fn all(transactions: bool) -> impl Iterator<Item = Self> {
        let other = if transactions {
            Self::ProducerIdDenied
        } else {
            Self::CoordinatorError
        };
        Self::ALL
            .iter()
            .copied()
            .filter(move |&fault| fault != other)
    }

    /// Whether it can end a transactional producer with an error that nothing else explains.
    pub fn may_be_fatal(self) -> bool {
        matches!(self, Self::GarbledReply | Self::ProducerIdError)
    }

    /// A fault that weakens the verdict comes in fewer seeds.
    pub fn rarity(self) -> u32 {
        match self {
            Self::GarbledReply | Self::ProducerIdDenied => 6,
            _ => 1,
        }
    }
}

impl ClusterFault {
    /// As [`RequestFault::all`]. A deleted topic takes its part of a transaction with it.
    pub fn all(transactions: bool) -> impl Iterator<Item = Self> {
        let others = match transactions {
            true => [Self::ProducerIdRevoked, Self::TopicRecreated],
            false => [Self::CoordinatorMoved, Self::RivalStarted],
        };
        Self::ALL
            .iter()
            .copied()
            .filter(move |fault| !others.contains(fault))
    }

    /// As [`RequestFault::rarity`].
    pub fn rarity(self) -> u32 {
        match self {
            Self::ProducersForgotten | Self::TopicRecreated | Self::RivalStarted => 2,
            _ => 1,
        }
    }
}

/// The end of a fault that lasts.
#[derive(Clone, Copy, Debug)]
pub enum Repair {
    Restart(i32),
    Thaw(i32),
    Elect,
    CreateTopics,
}

impl World {
    pub fn strike(&mut self) {
        let Some(fault) = self
            .agenda
            .random
            .choice(self.plan.cluster_faults.iter().copied())
        else {
            return;
        };
        if self.apply(fault).is_some() {
            self.agenda.counts.add(Count::Cluster(fault), 1);
        }
    }

    /// `None` if there was nothing for it to strike.
    fn apply(&mut self, fault: ClusterFault) -> Option<()> {
        let Self {
            agenda,
            brokers,
            network,
            plan,
            audit,
            ..
        } = self;
        let broker = agenda.random.i32(1..=plan.brokers.into());
        let topic = TOPICS[agenda.random.usize(..plan.topics.len())];
        let count = brokers
            .model
            .topics
            .get(topic)
            .map_or(0, |topic| topic.partitions.len() as u32);
        let partition = agenda.random.u32(..count.max(1));
        let until = agenda.later(1000..=2_000_000);
        tracing::trace!("FAULT {fault:?} (broker {broker}, {topic}-{partition}, until {until:?})");
        match fault {
            ClusterFault::LeaderMoved | ClusterFault::LeaderLost => {
                let leader = Some(broker).filter(|_| fault == ClusterFault::LeaderMoved);
                brokers.elect((topic, partition), leader, agenda, audit)?;
                agenda.add(until, Event::Repair(Repair::Elect));
            }
            ClusterFault::BrokerCrashed => {
                brokers.down.insert(broker).then_some(())?;
                network.reset_broker(broker, agenda);
                let noticed = agenda.later(1000..=500_000);
                agenda.add(noticed, Event::Repair(Repair::Elect));
                agenda.add(until, Event::Repair(Repair::Restart(broker)));
            }
            ClusterFault::BrokerRestartedAtOnce => {
                network.reset_broker(broker, agenda);
                brokers.model.restart(broker);
            }
            ClusterFault::BrokerPaused => drop(brokers.paused_until.insert(broker, until)),
            ClusterFault::BrokerMovedAddress => {
                network.reset_broker(broker, agenda);
                brokers.model.broker(broker).ok()?.port += 1;
            }
            ClusterFault::StaleMetadata => {
                brokers.model.freeze_metadata(broker, true).ok()?;
                agenda.add(until, Event::Repair(Repair::Thaw(broker)));
            }
            ClusterFault::FollowersLag => brokers.model.followers_lag ^= true,
            ClusterFault::ConnectionCut => network.cut_one(agenda)?,
            ClusterFault::ConnectionBlackHoled => network.black_hole_one(agenda)?,
            ClusterFault::SocketFull => network.clog_one(until, agenda)?,
            ClusterFault::ProducersForgotten => {
                let log = &mut brokers.model.partition(topic, partition).ok()?.log;
                audit.before_forgetting(topic, partition, log);
                log.forget_producers();
            }
            ClusterFault::ProducerIdRevoked => {
                let code = ErrorCode::new(pick(&mut agenda.random, &[47, 49, 90]));
                brokers.model.revoke_producer_ids(code);
            }
            ClusterFault::CoordinatorMoved => brokers.model.coordinator = broker,
            ClusterFault::RivalStarted => brokers.model.start_rival(TRANSACTIONAL_ID),
            ClusterFault::TopicGrown => {
                brokers
                    .model
                    .grow_topic(topic, count + agenda.random.u32(1..=2))
                    .ok()?;
            }
            ClusterFault::TopicRecreated => {
                audit.keep_deleted(topic, brokers.model.delete_topic(topic).ok()?);
                let at = if agenda.random.bool() {
                    agenda.now
                } else {
                    until
                };
                agenda.add(at, Event::Repair(Repair::CreateTopics));
            }
        }
        Some(())
    }

    pub fn repair(&mut self, repair: Repair) {
        tracing::trace!("REPAIR {repair:?}");
        let Self {
            agenda,
            brokers,
            plan,
            audit,
            ..
        } = self;
        match repair {
            Repair::Restart(broker) if brokers.down.remove(&broker) => {
                brokers.model.restart(broker);
                brokers.replace_dead_leaders(agenda, audit);
            }
            Repair::Restart(_) => {}
            Repair::Thaw(broker) => drop(brokers.model.freeze_metadata(broker, false)),
            Repair::Elect => brokers.replace_dead_leaders(agenda, audit),
            Repair::CreateTopics => {
                for (name, &(_, config)) in TOPICS.iter().zip(&plan.topics) {
                    let _exists =
                        brokers
                            .model
                            .create_topic(name, agenda.random.u32(1..=4), config);
                }
            }
        }
    }

    /// Ends the storm. Connections that have silently died stay so, for the producer to find.
    pub fn heal(&mut self) {
        self.storming = false;
        self.brokers.paused_until.clear();
        self.brokers.model.followers_lag = false;
        for broker in 1..=self.plan.brokers.into() {
            self.repair(Repair::Restart(broker));
            self.repair(Repair::Thaw(broker));
        }
        self.repair(Repair::CreateTopics);
        self.repair(Repair::Elect);
    }
}
