//! The brokers' behaviour, with no I/O: a request frame goes in and an [`Answer`] comes out. The
//! TCP server and kurier's simulator both run it.

mod admin;
mod coordinator;
mod fetch;
mod fetch_sessions;
mod group;
mod log;
mod metadata;
mod offsets;
mod produce;
mod sequences;
mod topic;
mod transactions;
mod validate;

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use kurier_protocol::frame::{IncomingRequest, encode_response};
use kurier_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey};
use kurier_protocol::messages::*;
use kurier_protocol::{Api, Encodable, ErrorCode, for_each_api};

pub use group::Ticket;
pub use log::Log;
use metadata::View;
pub use topic::{Partition, Topic, TopicConfig};

use crate::fault::{Mishap, Refusal, Script};
use crate::{Error, Fault, RequestKind, Verdict};

/// What a broker does about a request.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Waits for `delay`, writes the frame, and then reads nothing for `pause`.
    #[allow(missing_docs)]
    Reply {
        frame: Bytes,
        delay: Duration,
        pause: Duration,
    },
    /// Writes nothing and goes on, as with `acks=0`.
    Nothing,
    /// Closes the connection.
    HangUp,
    /// Never reads or writes on the connection again.
    Stall,
    /// A Fetch found nothing. Offer it again after an append, or as `overdue` after this long.
    Wait(Duration),
    /// The coordinator has taken a JoinGroup or SyncGroup, and holds the answer. Call
    /// [`Model::resume`] after any other request has been taken or answered, and after `wait`.
    #[allow(missing_docs)]
    Held { ticket: Ticket, wait: Duration },
}

/// One broker.
#[derive(Clone, Debug)]
pub struct Broker {
    /// The host that metadata names.
    pub host: String,
    /// The port that metadata names.
    pub port: u16,
    /// The rack that metadata names.
    pub rack: Option<String>,
    /// Whether metadata lists it.
    pub listed: bool,
    /// Whether leaders may send readers to it.
    pub is_running: bool,
    /// The broker that it names as the coordinator, while it has yet to hear of a move.
    pub stale_coordinator: Option<i32>,
    fetch_sessions: fetch_sessions::FetchSessions,
    /// The metadata that it answers with while it is behind the others.
    frozen: Option<View>,
    requests: BTreeMap<RequestKind, u64>,
}

/// A cluster's whole state.
#[derive(Debug)]
pub struct Model {
    /// By id, from 1.
    pub brokers: BTreeMap<i32, Broker>,
    /// By name.
    pub topics: BTreeMap<String, Topic>,
    /// The partitions of a topic that is made on first mention; 0 makes none.
    pub auto_create_partitions: u32,
    /// Counts batches without checking or keeping their records.
    pub discard: bool,
    /// Past this many stored bytes, an append drops its partition's oldest batches.
    pub retention_bytes: usize,
    /// How many fetch sessions each broker keeps.
    pub fetch_session_slots: usize,
    /// The epoch that comes with a new producer id.
    pub first_epoch: i16,
    /// Up to Kafka 2.4, an unknown producer must start at sequence 0.
    pub refuse_unknown_producers: bool,
    /// Whether a batch that did not wait for replicas is still on the leader alone.
    pub followers_lag: bool,
    /// The broker that coordinates every transaction and group.
    pub coordinator: i32,
    /// `group.consumer.heartbeat.interval.ms`, for groups of KIP-848.
    pub consumer_heartbeat_millis: i32,
    /// `group.consumer.session.timeout.ms`, for groups of KIP-848.
    pub consumer_session_millis: i32,
    /// Whether `transaction.version` is 2.
    pub has_kip_890: bool,
    /// From Kafka 3.6, a leader checks that a partition is part of the transaction.
    pub verifies_transactions: bool,
    /// Whether the answer that creates a topic already shows it, as Kafka's does not.
    pub creates_at_once: bool,
    /// What becomes of the next requests of each kind, one each.
    pub verdicts: BTreeMap<RequestKind, VecDeque<Verdict>>,
    /// The error that metadata gives for a topic.
    pub topic_errors: BTreeMap<String, ErrorCode>,
    transactions: BTreeMap<String, transactions::Transaction>,
    groups: group::Groups,
    offsets: group::OffsetStore,
    /// The highest producer id that is no longer honoured, and the error for it.
    revoked: Option<(i64, ErrorCode)>,
    versions: BTreeMap<i16, RangeInclusive<i16>>,
    script: Script,
    stored_bytes: usize,
    ids_given: i64,
}

/// One request being handled.
#[derive(Clone, Copy, Debug)]
struct Call {
    kind: RequestKind,
    broker: i32,
    version: i16,
    correlation_id: i32,
    now_millis: i64,
    throttle_millis: i32,
    /// The error for every entry, if the whole request is refused.
    refusal: Option<ErrorCode>,
    mishap: Option<Mishap>,
}

impl Call {
    fn reply<A: Api<Response: Encodable>>(self, response: &A::Response) -> Option<Answer> {
        let frame = encode_response::<A>(self.correlation_id, self.version, response).ok()?;
        Some(self.after_mishap(Answer::Reply {
            frame,
            delay: Duration::ZERO,
            pause: Duration::ZERO,
        }))
    }

    /// What the request's scripted fault makes of its answer.
    fn after_mishap(self, mut answer: Answer) -> Answer {
        match (self.mishap, &mut answer) {
            (Some(Mishap::LoseReply), _) => return Answer::HangUp,
            (Some(Mishap::Stall), _) => return Answer::Stall,
            (Some(Mishap::Delay(time)), Answer::Reply { delay, .. }) => *delay = time,
            (Some(Mishap::Throttle(time)), Answer::Reply { pause, .. }) => *pause = time,
            _ => {}
        }
        answer
    }
}

impl Model {
    /// Brokers 1, 2, … at these addresses, and no topics.
    pub fn new(addresses: impl IntoIterator<Item = (String, u16)>) -> Self {
        fn offer<A: Api>(versions: &mut BTreeMap<i16, RangeInclusive<i16>>) {
            versions.extend(RequestKind::from_key(A::KEY).map(|_| (A::KEY, A::VERSIONS)));
        }
        let mut versions = BTreeMap::new();
        for_each_api!(offer(&mut versions));
        // As in Kafka 4: librdkafka infers features from v0, which is offered and never served.
        versions.insert(ProduceRequest::KEY, 0..=*ProduceRequest::VERSIONS.end());
        let broker = |(host, port)| Broker {
            host,
            port,
            rack: None,
            listed: true,
            is_running: true,
            stale_coordinator: None,
            fetch_sessions: Default::default(),
            frozen: None,
            requests: BTreeMap::new(),
        };
        Self {
            brokers: (1..).zip(addresses.into_iter().map(broker)).collect(),
            topics: BTreeMap::new(),
            auto_create_partitions: 0,
            discard: false,
            retention_bytes: usize::MAX,
            fetch_session_slots: 1000,
            first_epoch: 0,
            refuse_unknown_producers: false,
            followers_lag: false,
            coordinator: 1,
            consumer_heartbeat_millis: 100,
            consumer_session_millis: 45_000,
            has_kip_890: true,
            verifies_transactions: true,
            creates_at_once: false,
            verdicts: BTreeMap::new(),
            topic_errors: BTreeMap::new(),
            transactions: BTreeMap::new(),
            groups: group::Groups::default(),
            offsets: group::OffsetStore::default(),
            revoked: None,
            versions,
            script: Script::default(),
            stored_bytes: 0,
            ids_given: 0,
        }
    }

    /// Adds to the script.
    pub fn inject(&mut self, fault: Fault) {
        self.script.add(fault);
    }

    /// Empties the script.
    pub fn clear_faults(&mut self) {
        self.script.clear();
    }

    /// The faults that have yet to strike for the last time.
    pub fn pending_faults(&self) -> usize {
        self.script.len()
    }

    /// Refuses every producer id given so far, as some Kafka-compatible services do.
    pub fn revoke_producer_ids(&mut self, code: ErrorCode) {
        self.revoked = Some((self.ids_given, code));
    }

    /// Changes the versions that brokers advertise and accept.
    pub fn offer_versions(&mut self, request: RequestKind, versions: RangeInclusive<i16>) {
        self.versions.insert(request as i16, versions);
    }

    /// How many such requests all brokers have read.
    pub fn requests(&self, kind: RequestKind) -> u64 {
        self.brokers
            .values()
            .filter_map(|broker| broker.requests.get(&kind))
            .sum()
    }

    /// A broker, or the error for an id that is none.
    pub fn broker(&mut self, id: i32) -> Result<&mut Broker, Error> {
        let count = self.brokers.len();
        let missing = || {
            Error(format!(
                "there is no broker {id}; they are numbered 1 to {count}"
            ))
        };
        self.brokers.get_mut(&id).ok_or_else(missing)
    }

    /// What a broker that has just started remembers: each producer's last batch alone, and no
    /// fetch session.
    pub fn restart(&mut self, broker: i32) {
        if let Some(broker) = self.brokers.get_mut(&broker) {
            broker.is_running = true;
            broker.fetch_sessions.clear();
        }
        let partitions = self
            .topics
            .values_mut()
            .flat_map(|topic| &mut topic.partitions);
        for partition in partitions {
            if partition.leader == Some(broker) {
                partition.log.shrink_windows();
            }
        }
    }

    /// What a broker says in answer to ApiVersions.
    pub fn api_versions(&self) -> ApiVersionsResponse {
        let offered = self.versions.iter().filter(|(_, range)| !range.is_empty());
        let entry = |(&key, range): (&i16, &RangeInclusive<i16>)| {
            ApiVersion::default()
                .with_api_key(key)
                .with_min_version(*range.start())
                .with_max_version(*range.end())
        };
        let feature = |name: &'static str, level| {
            FinalizedFeatureKey::default()
                .with_name(name.into())
                .with_min_version_level(level)
                .with_max_version_level(level)
        };
        let mut features = vec![feature("group.version", 1)];
        if self.has_kip_890 {
            features.push(feature("transaction.version", 2));
        }
        ApiVersionsResponse::default()
            .with_api_keys(offered.map(entry).collect())
            .with_finalized_features(features)
    }

    /// Handles a frame that `broker` has read. `overdue` says that [`Answer::Wait`] has run out.
    pub fn handle(&mut self, broker: i32, frame: &Bytes, now_millis: i64, overdue: bool) -> Answer {
        // Kafka closes the connection on whatever it cannot parse or does not serve.
        self.try_handle(broker, frame, now_millis, overdue)
            .unwrap_or(Answer::HangUp)
    }

    fn try_handle(
        &mut self,
        broker: i32,
        frame: &Bytes,
        now_millis: i64,
        overdue: bool,
    ) -> Option<Answer> {
        let request = IncomingRequest::parse(frame).ok()?;
        let IncomingRequest {
            key,
            version,
            correlation_id,
            ..
        } = request;
        let kind = RequestKind::from_key(key)?;
        let mut call = Call {
            kind,
            broker,
            version,
            correlation_id,
            now_millis,
            throttle_millis: 0,
            refusal: None,
            mishap: None,
        };
        if !self.versions.get(&key)?.contains(&version) {
            if kind != RequestKind::ApiVersions {
                return None;
            }
            call.version = 0;
            let code = ErrorCode::UNSUPPORTED_VERSION.number();
            return call.reply::<ApiVersionsRequest>(&self.api_versions().with_error_code(code));
        }
        self.expire_transactions(now_millis);
        self.advance_groups(now_millis);
        if kind == RequestKind::Fetch
            && !overdue
            && let Some(wait) = self.fetch_wait(call, &request.decode().ok()?)
        {
            return Some(Answer::Wait(wait));
        }
        *self
            .brokers
            .get_mut(&broker)?
            .requests
            .entry(kind)
            .or_default() += 1;

        match self
            .verdicts
            .get_mut(&kind)
            .and_then(|queue| queue.pop_front())
        {
            Some(Verdict::HangUp) => return None,
            Some(Verdict::Refuse(code)) => call.refusal = Some(code),
            Some(Verdict::Serve) | None => {}
        }
        let produce = match kind {
            RequestKind::Produce => Some(self.name_topics(call, request.decode().ok()?)),
            _ => None,
        };
        call.mishap = self.script.mishap(
            call.kind,
            call.broker,
            produce.iter().flat_map(produce::entries),
        );
        match call.mishap {
            Some(Mishap::LoseRequest) => return None,
            Some(Mishap::Throttle(pause)) => {
                call.throttle_millis = pause.as_millis().try_into().unwrap_or(i32::MAX);
            }
            _ => {}
        }
        let answer = match produce {
            Some(produce) => self.produce(call, produce),
            None => self.dispatch(call, &request),
        }?;
        // A reply has met its fault already, and a held request meets it when it is answered.
        Some(match answer {
            Answer::Reply { .. } | Answer::Held { .. } => answer,
            unanswered => call.after_mishap(unanswered),
        })
    }

    fn dispatch(&mut self, call: Call, request: &IncomingRequest) -> Option<Answer> {
        match call.kind {
            RequestKind::Produce => None,
            RequestKind::Fetch => self.fetch(call, request.decode().ok()?),
            RequestKind::ListOffsets => self.list_offsets(call, request.decode().ok()?),
            RequestKind::OffsetForLeaderEpoch => self.epoch_ends(call, request.decode().ok()?),
            RequestKind::Metadata => self.metadata(call, request.decode().ok()?),
            RequestKind::CreateTopics => self.create_topics(call, request.decode().ok()?),
            RequestKind::DeleteTopics => self.delete_topics(call, request.decode().ok()?),
            RequestKind::CreatePartitions => self.create_partitions(call, request.decode().ok()?),
            RequestKind::FindCoordinator => self.find_coordinator(call, request.decode().ok()?),
            RequestKind::InitProducerId => self.init_producer_id(call, request.decode().ok()?),
            RequestKind::AddPartitionsToTxn => self.add_partitions(call, request.decode().ok()?),
            RequestKind::AddOffsetsToTxn => self.add_offsets(call, request.decode().ok()?),
            RequestKind::TxnOffsetCommit => {
                self.commit_offsets_in_transaction(call, request.decode().ok()?)
            }
            RequestKind::OffsetCommit => self.commit_offsets(call, request.decode().ok()?),
            RequestKind::OffsetFetch => self.fetch_offsets(call, request.decode().ok()?),
            RequestKind::JoinGroup => Some(self.join_group(call, &request.decode().ok()?)),
            RequestKind::SyncGroup => Some(self.sync_group(call, &request.decode().ok()?)),
            RequestKind::DescribeGroups => self.describe_groups(call, request.decode().ok()?),
            RequestKind::ListGroups => self.list_groups(call, request.decode().ok()?),
            RequestKind::DeleteGroups => self.delete_groups(call, request.decode().ok()?),
            RequestKind::Heartbeat => self.heartbeat(call, request.decode().ok()?),
            RequestKind::LeaveGroup => self.leave_group(call, request.decode().ok()?),
            RequestKind::ConsumerGroupHeartbeat => {
                self.consumer_group_heartbeat(call, request.decode().ok()?)
            }
            RequestKind::ConsumerGroupDescribe => {
                self.describe_broker_side_groups(call, request.decode().ok()?)
            }
            RequestKind::EndTxn => self.end_txn(call, request.decode().ok()?),
            RequestKind::ApiVersions => {
                request.decode::<ApiVersionsRequest>().ok()?;
                let code = self
                    .scripted(call, None, None)
                    .err()
                    .unwrap_or(ErrorCode::NONE);
                let response = self.api_versions().with_error_code(code.number());
                call.reply::<ApiVersionsRequest>(&response)
            }
        }
    }

    /// The error that the script has for this entry of a request.
    fn scripted(
        &mut self,
        call: Call,
        topic: Option<&str>,
        partition: Option<u32>,
    ) -> Result<(), ErrorCode> {
        self.struck(call, topic, partition)
            .map_or(Ok(()), |fault| Err(fault.code))
    }

    /// The error that the script has for one entry of a request that it has let pass as a whole.
    fn scripted_for_entry(
        &mut self,
        call: Call,
        topic: &str,
        partition: u32,
    ) -> Result<(), ErrorCode> {
        self.script
            .narrowed_refusal(call.kind, call.broker, topic, partition)
            .map_or(Ok(()), |fault| Err(fault.code))
    }

    fn struck(
        &mut self,
        call: Call,
        topic: Option<&str>,
        partition: Option<u32>,
    ) -> Option<Refusal> {
        let whole = call.refusal.map(|code| Refusal {
            code,
            after_append: false,
        });
        whole.or_else(|| {
            self.script
                .refusal(call.kind, call.broker, topic, partition)
        })
    }
}
