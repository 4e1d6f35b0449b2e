//! The broker model, with the brokers' health and the faults that strike single requests.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use kurier::ErrorCode;
use kurier_cluster::{Address, Time};
use kurier_mock::model::{Answer, Model};
use kurier_mock::{Fault, RequestKind};

use crate::agenda::{Agenda, pick};
use crate::audit::Audit;
use crate::counts::{Count, Seen};
use crate::faults::{AFTER_APPEND, BEFORE_APPEND, RequestFault};
use crate::plan::{GATEWAY, Plan, Release, TOPICS};

pub struct Brokers {
    pub model: Model,
    pub down: BTreeSet<i32>,
    pub paused_until: BTreeMap<i32, Time>,
}

impl Brokers {
    pub fn new(plan: &Plan) -> Self {
        let mut model = Model::new((1..=plan.brokers).map(|id| (format!("broker-{id}"), 9092)));
        let (produce, metadata, producer_id) = match plan.release {
            Release::V2_1 => (7, 7, 1),
            Release::V2_8 => (9, 11, 4),
            Release::V3_9 => (11, 12, 5),
            Release::V4 => (13, 13, 5),
        };
        model.offer_versions(RequestKind::Produce, 0..=produce);
        model.offer_versions(RequestKind::Metadata, 0..=metadata);
        model.offer_versions(RequestKind::InitProducerId, 0..=producer_id);
        model.refuse_unknown_producers = plan.release == Release::V2_1;
        model.auto_create_partitions = if plan.auto_create { 2 } else { 0 };
        (model.has_kip_890, model.verifies_transactions) =
            (plan.has_kip_890, plan.verifies_transactions());
        model.first_epoch = plan.first_epoch;
        for (name, &(partitions, config)) in TOPICS.iter().zip(&plan.topics) {
            let _absent = model.create_topic(name, partitions, config);
        }
        Self {
            model,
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
        (topic, index): (&str, u32),
        leader: Option<i32>,
        agenda: &mut Agenda,
        audit: &mut Audit,
    ) -> Option<()> {
        let partition = self
            .model
            .partition(topic, index)
            .ok()
            .filter(|p| p.leader != leader)?;
        partition.elect(leader);
        if agenda.random.bool() && audit.lose_unreplicated(&mut partition.log) {
            agenda.counts.note(Seen::UnreplicatedBatchLost);
        }
        if agenda.one_in(3) {
            partition.log.shrink_windows();
        }
        Some(())
    }

    pub fn replace_dead_leaders(&mut self, agenda: &mut Agenda, audit: &mut Audit) {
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
                    let leader = agenda.random.choice(&live).copied();
                    self.elect((topic, index), leader, agenda, audit);
                }
            }
        }
    }

    pub fn serve(
        &mut self,
        broker: i32,
        request: &Bytes,
        fault: Option<RequestFault>,
        agenda: &mut Agenda,
    ) -> Answer {
        let kind = RequestKind::from_key(i16::from_be_bytes([request[0], request[1]]));
        let scripted = fault
            .zip(kind)
            .and_then(|(fault, kind)| script(fault, kind, agenda));
        if let Some((script, _)) = &scripted {
            // The second copy strikes another of the request's partitions, if it has one.
            self.model
                .inject(script.clone().after(agenda.one_in(4).into()));
            self.model
                .inject(script.clone().times(agenda.random.u64(..2)));
        }
        let (armed, now) = (
            self.model.pending_faults(),
            agenda.elapsed().as_millis() as i64,
        );
        let answer = self.model.handle(broker, request, now, false);
        if let (Some(fault), Some((_, detail))) = (fault, scripted)
            && self.model.pending_faults() < armed
        {
            tracing::trace!("FAULT {fault:?} {detail:?} at broker {broker}");
            agenda.counts.add(Count::Request(fault), 1);
            detail
                .into_iter()
                .for_each(|detail| agenda.counts.add(detail, 1));
        }
        self.model.clear_faults();
        if kind == Some(RequestKind::InitProducerId) && agenda.random.bool() {
            self.model.first_epoch = 0;
        }
        answer
    }
}

/// The model's own form of a fault, if it has one for this kind of request.
fn script(
    fault: RequestFault,
    kind: RequestKind,
    agenda: &mut Agenda,
) -> Option<(Fault, Option<Count>)> {
    use RequestKind::*;
    // The errors that brokers really give are drawn as often as all the others.
    let mut code = |usual: &[i16], all: &[i16]| {
        let codes = if agenda.random.bool() { usual } else { all };
        ErrorCode::new(pick(&mut agenda.random, codes))
    };
    let script = match (fault, kind) {
        (RequestFault::ErrorBeforeAppend, Produce) => {
            let code = code(&[3, 6, 19, 100], BEFORE_APPEND);
            return Some((Fault::error(code), Some(Count::BeforeAppend(code))));
        }
        (RequestFault::ErrorAfterAppend, Produce) => {
            let code = code(&[6, 7, 20], AFTER_APPEND);
            return Some((
                Fault::error_after_append(code),
                Some(Count::AfterAppend(code)),
            ));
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
        (RequestFault::ProducerIdDenied, InitProducerId) => Fault::error(code(&[31], &[35])),
        (RequestFault::LostRequest, _) => Fault::lose_request(),
        (RequestFault::LostReply, _) => Fault::lose_reply(),
        (RequestFault::Silence, _) => Fault::stall(),
        (RequestFault::LateReply, _) => Fault::delay(agenda.span(1000..=3_000_000)),
        (RequestFault::Throttle, _) => Fault::throttle(agenda.span(1000..=1_000_000)),
        _ => return None,
    };
    Some((script.request(kind), None))
}
