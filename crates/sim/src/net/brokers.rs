//! The broker model, with the brokers' health and the faults that strike single requests.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kurier_cluster::{Address, Time};
use kurier_mock::model::{Answer, Model, Topic};
use kurier_mock::{ErrorCode, Fault, RequestKind};

use super::connections::Request;
use super::faults::{AFTER_APPEND, BEFORE_APPEND, InjectedError, RequestFault};
use super::plan::{ClusterPlan, GATEWAY, Release, TOPICS};
use super::{NetEvent, Observation, Program, Scheduler, pick};

pub fn kind_of(request: &Bytes) -> Option<RequestKind> {
    RequestKind::from_key(i16::from_be_bytes([request[0], request[1]]))
}

/// The highest version of a request in Kafka 2.1, 2.8, 3.9 and 4.
const HIGHEST_VERSIONS: &[(RequestKind, [i16; 4])] = &[
    (RequestKind::Produce, [7, 9, 11, 13]),
    (RequestKind::Fetch, [10, 12, 17, 18]),
    (RequestKind::ListOffsets, [4, 6, 9, 10]),
    (RequestKind::OffsetForLeaderEpoch, [2, 4, 4, 4]),
    (RequestKind::Metadata, [7, 11, 12, 13]),
    (RequestKind::InitProducerId, [1, 4, 5, 5]),
    (RequestKind::JoinGroup, [3, 7, 9, 9]),
    (RequestKind::SyncGroup, [2, 5, 5, 5]),
    (RequestKind::Heartbeat, [2, 4, 4, 4]),
    (RequestKind::LeaveGroup, [2, 4, 5, 5]),
    (RequestKind::OffsetCommit, [6, 8, 9, 9]),
    (RequestKind::OffsetFetch, [5, 7, 9, 9]),
];

pub struct Brokers {
    pub model: Model,
    /// With their names, in the order of their deletion.
    pub deleted_topics: Vec<(String, Topic)>,
    pub(super) down: BTreeSet<i32>,
    pub(super) paused_until: BTreeMap<i32, Time>,
}

impl Brokers {
    pub fn new(plan: &ClusterPlan) -> Self {
        let mut model = Model::new((1..=plan.brokers).map(|id| (format!("broker-{id}"), 9092)));
        for &(kind, highest) in HIGHEST_VERSIONS {
            model.offer_versions(kind, 0..=highest[plan.release as usize]);
        }
        model.refuse_unknown_producers = plan.release == Release::V2_1;
        model.auto_create_partitions = if plan.auto_create { 2 } else { 0 };
        model.has_kip_890 = plan.has_kip_890;
        model.verifies_transactions = plan.release.verifies_transactions();
        model.first_epoch = plan.first_epoch;
        model.followers_lag = plan.followers_lag;
        for (name, topic) in TOPICS.iter().zip(&plan.topics) {
            let _absent = model.create_topic(name, topic.partitions, topic.config);
        }
        Self {
            model,
            deleted_topics: Vec::new(),
            down: BTreeSet::new(),
            paused_until: BTreeMap::new(),
        }
    }

    /// The broker that listens here, if it is running.
    pub fn at(&self, address: &Address) -> Option<i32> {
        let listening = self
            .model
            .brokers
            .iter()
            .find(|&(&id, broker)| match &*address.host {
                GATEWAY => id == i32::from(address.port),
                host => (host, address.port) == (&broker.host, broker.port),
            });
        listening
            .map(|(&id, _)| id)
            .filter(|id| !self.down.contains(id))
    }

    pub fn reads_from(&self, broker: i32) -> Time {
        self.paused_until
            .get(&broker)
            .copied()
            .unwrap_or(Time::ZERO)
    }

    /// A new leader may lack what the old one had not yet copied, and may have restarted lately.
    pub fn elect(
        &mut self,
        topic: &str,
        index: u32,
        leader: Option<i32>,
        scheduler: &mut Scheduler,
        program: &mut dyn Program,
    ) -> Option<()> {
        let partition = self.model.partition(topic, index).ok()?;
        if partition.leader == leader {
            return None;
        }
        partition.elect(leader);
        let log = &mut partition.log;
        if scheduler.random.bool()
            && let Some(offset) = log.first_unreplicated_offset()
        {
            program.observe(Observation::Truncating { log, offset });
            log.lose_unreplicated();
            scheduler.counts.note(NetEvent::UnreplicatedBatchLost);
        }
        if scheduler.one_in(3) {
            log.shrink_windows();
        }
        Some(())
    }

    pub fn replace_dead_leaders(&mut self, scheduler: &mut Scheduler, program: &mut dyn Program) {
        let live: Vec<_> = self
            .model
            .brokers
            .keys()
            .copied()
            .filter(|id| !self.down.contains(id))
            .collect();
        if self.down.contains(&self.model.coordinator) {
            self.model.coordinator = live.first().copied().unwrap_or(self.model.coordinator);
        }
        for topic in TOPICS {
            for index in 0.. {
                let Ok(partition) = self.model.partition(topic, index) else {
                    break;
                };
                if partition
                    .leader
                    .is_none_or(|leader| !live.contains(&leader))
                {
                    let leader = scheduler.random.choice(&live).copied();
                    self.elect(topic, index, leader, scheduler, program);
                }
            }
        }
    }

    /// Has the model handle a request, under the request's fault.
    pub(super) fn handle(
        &mut self,
        broker: i32,
        request: &Request,
        scheduler: &mut Scheduler,
    ) -> Answer {
        let now_millis = scheduler.elapsed().as_millis() as i64;
        if let Some(ticket) = request.ticket {
            return self.model.resume(ticket, now_millis);
        }
        let kind = kind_of(&request.bytes);
        let scripted = match (request.fault, kind) {
            (Some(fault), Some(kind)) => script(fault, kind, scheduler),
            _ => None,
        };
        if let Some(Scripted { fault, .. }) = &scripted {
            // The second copy strikes another of the request's partitions, if it has one.
            self.model
                .inject(fault.clone().after(scheduler.one_in(4).into()));
            self.model
                .inject(fault.clone().times(scheduler.random.u64(..2)));
        }
        let armed = self.model.pending_faults();
        let is_overdue = request
            .held_until
            .is_some_and(|until| until <= scheduler.now);
        let answer = self
            .model
            .handle(broker, &request.bytes, now_millis, is_overdue);
        if let Some(fault) = request.fault
            && let Some(Scripted { error, .. }) = scripted
            && self.model.pending_faults() < armed
        {
            tracing::trace!("FAULT {fault:?} {error:?} at broker {broker}");
            scheduler.counts.note(fault);
            if let Some(error) = error {
                scheduler.counts.note(error);
            }
        }
        self.model.clear_faults();
        if kind == Some(RequestKind::InitProducerId) && scheduler.random.bool() {
            self.model.first_epoch = 0;
        }
        answer
    }
}

/// The model's own form of a fault.
struct Scripted {
    fault: Fault,
    /// The error that it gives, if that is counted.
    error: Option<InjectedError>,
}

/// `None` if the model has no such fault for this kind of request.
fn script(fault: RequestFault, kind: RequestKind, scheduler: &mut Scheduler) -> Option<Scripted> {
    use RequestKind::*;
    // The errors that brokers really give are drawn as often as all the others.
    let mut code = |usual: &[i16], all: &[i16]| {
        let codes = if scheduler.random.bool() { usual } else { all };
        ErrorCode::new(pick(&mut scheduler.random, codes))
    };
    let mut error = None;
    let script = match (fault, kind) {
        (RequestFault::ErrorBeforeAppend, Produce) => {
            let code = code(&[3, 6, 19, 100], BEFORE_APPEND);
            error = Some(InjectedError::BeforeAppend(code));
            Fault::error(code)
        }
        (RequestFault::ErrorAfterAppend, Produce) => {
            let code = code(&[6, 7, 20], AFTER_APPEND);
            error = Some(InjectedError::AfterAppend(code));
            Fault::error_after_append(code)
        }
        // A new leader whose high watermark lags can call a good offset out of range.
        (RequestFault::ReadError, Fetch) => {
            Fault::error(code(&[-1, 1, 6], &[3, 5, 9, 56, 74, 75, 78, 100, 103]))
        }
        (RequestFault::ReadError, ListOffsets | OffsetForLeaderEpoch) => {
            Fault::error(code(&[6, 78], &[-1, 3, 5, 9, 56, 74, 75]))
        }
        (RequestFault::MetadataError, Metadata) => Fault::error(code(&[3, 5], &[-1, 17, 29])),
        (RequestFault::ProducerIdError, InitProducerId) => Fault::error(code(&[14], &[-1, 15, 16])),
        (RequestFault::CoordinatorError, FindCoordinator | InitProducerId) => {
            Fault::error(code(&[15], &[7, 14]))
        }
        (RequestFault::CoordinatorError, EndTxn) => Fault::error(code(&[51], &[7, 14, 15, 16])),
        (
            RequestFault::CoordinatorError,
            AddPartitionsToTxn | AddOffsetsToTxn | TxnOffsetCommit,
        ) => Fault::error(code(&[51], &[-1, 3, 7, 14, 15, 16, 22, 29, 30, 120])),
        (
            RequestFault::CoordinatorError,
            JoinGroup
            | SyncGroup
            | Heartbeat
            | LeaveGroup
            | DescribeGroups
            | ConsumerGroupHeartbeat
            | OffsetCommit
            | OffsetFetch,
        ) => Fault::error(code(&[14, 16], &[-1, 7, 15])),
        (RequestFault::ProducerIdDenied, InitProducerId) => Fault::error(code(&[31], &[35])),
        (RequestFault::LostRequest, _) => Fault::lose_request(),
        (RequestFault::LostReply, _) => Fault::lose_reply(),
        (RequestFault::Silence, _) => Fault::stall(),
        (RequestFault::LateReply, _) => Fault::delay(scheduler.span(1000..=3_000_000)),
        (RequestFault::Throttle, _) => Fault::throttle(scheduler.span(1000..=1_000_000)),
        _ => return None,
    };
    Some(Scripted {
        fault: script.request(kind),
        error,
    })
}
