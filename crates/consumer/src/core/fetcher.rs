//! Choosing each leader's next request, and giving each partition its part of the reply.

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::{Answer, Cluster, NoAnswer, Peer, RequestOptions};
use kurier_cluster::{Address, BrokerId, Error, ErrorKind, Stage, Time};
use kurier_protocol::ErrorCode;
use kurier_protocol::messages::fetch_response::PartitionData;
use kurier_protocol::messages::{FetchResponse, OffsetForLeaderEpochRequest};

use super::fetch::{self, ResponseReader, TOPIC_IDS_SINCE};
use super::offsets::{self, EPOCH_CHECK_VERSIONS, Offsets};
use super::partition::{Failure, Need, PartitionState};
use super::request::{Asked, Completed, SentRequest};
use super::subscription::Subscription;
use crate::buffer::FetchBuffer;
use crate::config::ConsumerConfig;

/// A broker serves a connection's requests one at a time, so a second would only wait.
const MAX_IN_FLIGHT: usize = 1;
/// A broker that answers at once with nothing must not make the core spin.
const EMPTY_FETCH_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
struct LeaderState {
    is_in_flight: bool,
    /// The leader's last Fetch. When room is short, the leader that has waited longest gets it.
    last_fetch: u64,
    next_fetch_at: Time,
}

#[derive(Debug)]
pub(super) struct Fetcher {
    config: Arc<ConsumerConfig>,
    buffer: Arc<FetchBuffer>,
    leaders: BTreeMap<BrokerId, LeaderState>,
    requests_sent: u64,
    /// The part of the buffer that is set aside for the Fetch requests in flight.
    reserved_bytes: usize,
    /// How far the buffer must fall before a Fetch that is waiting for room can go.
    awaited_buffer_level: Option<usize>,
    random: fastrand::Rng,
}

/// Sending.
impl Fetcher {
    pub(super) fn new(config: Arc<ConsumerConfig>, buffer: Arc<FetchBuffer>, seed: u64) -> Self {
        Self {
            config,
            buffer,
            leaders: BTreeMap::new(),
            requests_sent: 0,
            reserved_bytes: 0,
            awaited_buffer_level: None,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub(super) fn awaited_buffer_level(&self) -> Option<usize> {
        self.awaited_buffer_level
    }

    pub(super) fn deadline(&self, now: Time) -> Time {
        let pauses = self.leaders.values().map(|leader| leader.next_fetch_at);
        pauses.filter(|&at| at > now).min().unwrap_or(Time::NEVER)
    }

    pub(super) fn send_requests(
        &mut self,
        subscription: &mut Subscription,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) {
        self.awaited_buffer_level = None;
        let mut needs: Vec<_> = self
            .needs_by_leader(subscription, cluster, now)
            .into_iter()
            .collect();
        needs.sort_by_key(|(broker, _)| self.leaders.get(broker).map(|leader| leader.last_fetch));
        // Leaders with nothing to send hold their Fetch open, and together tie up at most half.
        let share = self.config.buffer_memory / (2 * self.leaders.len().max(1));
        let fetch_bytes = share.min(self.config.fetch_max_bytes).max(1);
        for (broker, mut asked) in needs {
            // Each request is of one kind, and those that place a partition go first.
            let mut kinds = asked.iter().map(|each| each.need);
            let placing = kinds.find(|need| !matches!(need, Need::Records { .. }));
            if let Some(need) = placing {
                asked.retain(|each| discriminant(&each.need) == discriminant(&need));
            } else if !self.may_fetch(broker, fetch_bytes, &asked, subscription, now) {
                continue;
            }
            for each in &asked {
                if let Some(stall) = subscription.stall_mut(each.partition) {
                    stall.release(&self.config, now);
                }
            }
            if !cluster.reach(Peer::Broker(broker), MAX_IN_FLIGHT, now) {
                continue;
            }
            match placing {
                Some(Need::Offset(_)) => {
                    self.send_list_offsets(broker, asked, subscription, cluster, now)
                }
                Some(_) => self.send_epoch_check(broker, asked, subscription, cluster, now),
                None => self.send_fetch(broker, asked, fetch_bytes, subscription, cluster, now),
            }
        }
    }

    /// What the partitions need of each leader that has no request in flight.
    fn needs_by_leader(
        &mut self,
        subscription: &mut Subscription,
        cluster: &Cluster<Completed>,
        now: Time,
    ) -> BTreeMap<BrokerId, Vec<Asked>> {
        let mut needs = BTreeMap::<_, Vec<_>>::new();
        let cache = cluster.metadata();
        self.leaders
            .retain(|&id, leader| leader.is_in_flight || cache.broker(id).is_some());
        let Some(topic) = subscription.metadata(cache) else {
            return needs;
        };
        for (&partition, state) in &mut subscription.partitions {
            let leader = topic.leader(partition);
            let Some(broker) = leader.broker else {
                continue;
            };
            if state.is_finished() || self.leaders.entry(broker).or_default().is_in_flight {
                continue;
            }
            if let Some(offered) = cluster.versions(Peer::Broker(broker))
                && matches!(state.need(leader, now), Some(Need::TruncationCheck { .. }))
                && offered
                    .highest_within::<OffsetForLeaderEpochRequest>(EPOCH_CHECK_VERSIONS)
                    .is_err()
            {
                state.skip_truncation_check(leader);
            }
            if let Some(need) = state.need(leader, now) {
                let asked = Asked {
                    partition,
                    need,
                    leader,
                };
                needs.entry(broker).or_default().push(asked);
            }
        }
        needs
    }

    /// If the buffer lacks the room, it arranges to be woken when there is some.
    fn may_fetch(
        &mut self,
        broker: BrokerId,
        bytes: usize,
        asked: &[Asked],
        subscription: &mut Subscription,
        now: Time,
    ) -> bool {
        if self
            .leaders
            .get(&broker)
            .is_some_and(|leader| now < leader.next_fetch_at)
        {
            return false;
        }
        let level = self
            .config
            .buffer_memory
            .saturating_sub(self.reserved_bytes + bytes);
        if self.buffer.bytes() <= level {
            return true;
        }
        self.awaited_buffer_level = Some(level);
        for each in asked {
            if let Some(stall) = subscription.stall_mut(each.partition) {
                stall.hold(now);
            }
        }
        false
    }

    fn start_request(
        &mut self,
        broker: BrokerId,
        asked: Vec<Asked>,
        subscription: &mut Subscription,
        now: Time,
    ) -> SentRequest {
        self.requests_sent += 1;
        self.leaders.entry(broker).or_default().is_in_flight = true;
        for each in &asked {
            if let Some(state) = subscription.partitions.get_mut(&each.partition) {
                state.in_flight = Some(self.requests_sent);
            }
        }
        SentRequest {
            serial: self.requests_sent,
            broker,
            sent_at: now,
            asked,
            reserved_bytes: 0,
        }
    }

    fn send_list_offsets(
        &mut self,
        broker: BrokerId,
        asked: Vec<Asked>,
        subscription: &mut Subscription,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) {
        let request = offsets::list_offsets_request(subscription.topic(), &asked);
        let sent = self.start_request(broker, asked, subscription, now);
        let on_reply = |reply| Completed::ListOffsets(sent, reply);
        cluster.send(
            Peer::Broker(broker),
            &request,
            RequestOptions::default(),
            now,
            on_reply,
        );
    }

    fn send_epoch_check(
        &mut self,
        broker: BrokerId,
        asked: Vec<Asked>,
        subscription: &mut Subscription,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) {
        let request = offsets::epoch_check_request(subscription.topic(), &asked);
        let sent = self.start_request(broker, asked, subscription, now);
        let options = RequestOptions::with_versions(EPOCH_CHECK_VERSIONS);
        let on_reply = |reply| Completed::EpochCheck(sent, reply);
        cluster.send(Peer::Broker(broker), &request, options, now, on_reply);
    }

    fn send_fetch(
        &mut self,
        broker: BrokerId,
        mut asked: Vec<Asked>,
        max_bytes: usize,
        subscription: &mut Subscription,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) {
        let state = |each: &Asked| subscription.partitions.get(&each.partition);
        asked.sort_by_cached_key(|each| state(each).map(|state| state.last_served));
        let is_urgent = asked
            .iter()
            .filter_map(state)
            .any(|state| state.wants_quick_answer);
        let max_wait = if is_urgent {
            Duration::ZERO
        } else {
            self.config.fetch_max_wait
        };
        // The cache has no id if the brokers give none, whatever a checkpoint says.
        let topic_id = subscription
            .metadata(cluster.metadata())
            .and_then(|topic| topic.id());
        let request = fetch::request(
            subscription.topic(),
            topic_id,
            &asked,
            max_bytes,
            max_wait,
            &self.config,
        );
        let options = RequestOptions {
            versions: if topic_id.is_some() {
                0..=i16::MAX
            } else {
                0..=TOPIC_IDS_SINCE - 1
            },
            timeout: Some(self.config.client.request_timeout.saturating_add(max_wait)),
        };
        let mut sent = self.start_request(broker, asked, subscription, now);
        sent.reserved_bytes = max_bytes;
        self.reserved_bytes += max_bytes;
        self.leaders.entry(broker).or_default().last_fetch = sent.serial;
        let on_reply = |reply| Completed::Fetch(sent, reply);
        cluster.send(Peer::Broker(broker), &request, options, now, on_reply);
    }
}

/// Taking replies. An error ends the reading.
impl Fetcher {
    pub(super) fn take_reply(
        &mut self,
        completed: Completed,
        subscription: &mut Subscription,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) -> Result<(), Error> {
        let config = self.config.clone();
        let topic = subscription.topic().clone();
        let (sent, failures) = match completed {
            Completed::ListOffsets(sent, Ok(answer)) => {
                let found = offsets::listed_offsets(&topic, &answer.response);
                let failures = settle(&sent, subscription, |state, asked| {
                    let offset = offset_for(state, &found)?;
                    state.take_offset(offset, asked.leader, &config)
                });
                (sent, failures)
            }
            Completed::EpochCheck(sent, Ok(answer)) => {
                let found = offsets::epoch_ends(&topic, &answer.response);
                let failures = settle(&sent, subscription, |state, asked| {
                    let epoch_end = offset_for(state, &found)?;
                    state.take_epoch_end(epoch_end, asked.leader, &config)
                });
                (sent, failures)
            }
            Completed::Fetch(sent, Ok(answer)) => {
                let failures = self.take_fetch(&sent, answer, subscription, cluster, now);
                (sent, failures)
            }
            Completed::ListOffsets(sent, Err(NoAnswer { error, .. }))
            | Completed::EpochCheck(sent, Err(NoAnswer { error, .. }))
            | Completed::Fetch(sent, Err(NoAnswer { error, .. })) => {
                let failure = match error.kind() {
                    ErrorKind::Unsupported => Failure::Fatal(error),
                    _ => Failure::Passing(error),
                };
                let failures = settle(&sent, subscription, |_, _| Err(failure.clone()));
                (sent, failures)
            }
        };
        self.reserved_bytes -= sent.reserved_bytes;
        self.leaders.entry(sent.broker).or_default().is_in_flight = false;
        for (asked, failure) in failures {
            let error = match failure {
                Failure::Fatal(error) => return Err(error.on_broker(sent.broker)),
                Failure::Passing(error) => error.on_broker(sent.broker),
            };
            self.retry_later(&asked, error, subscription, cluster, now);
        }
        Ok(())
    }

    fn retry_later(
        &mut self,
        asked: &Asked,
        error: Error,
        subscription: &mut Subscription,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) {
        tracing::debug!(asked.partition, %error, "a partition could not be read");
        let topic = subscription.metadata(cluster.metadata());
        let has_new_leader =
            topic.is_some_and(|topic| topic.leader(asked.partition).epoch > asked.leader.epoch);
        cluster.refresh(subscription.topic(), false);
        let Some(state) = subscription.partitions.get_mut(&asked.partition) else {
            return;
        };
        state.wants_quick_answer = true;
        let is_first_failure = state.stall.is_none();
        let stall = state.note_stall(error, &self.config, now);
        if !(has_new_leader && is_first_failure) {
            stall.back_off(&self.config, now, &mut self.random);
        }
    }

    fn take_fetch(
        &mut self,
        sent: &SentRequest,
        answer: Answer<FetchResponse>,
        subscription: &mut Subscription,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) -> Vec<(Asked, Failure)> {
        let Answer { response, version } = answer;
        for node in &response.node_endpoints {
            if let Some(address) = Address::advertised(*node.node_id, &node.host, node.port) {
                cluster.learn_broker(address);
            }
        }
        let name = subscription.topic().clone();
        let topic_id = subscription.topic_id();
        let topics = response.responses.into_iter().filter(|topic| {
            if version >= TOPIC_IDS_SINCE {
                Some(topic.topic_id) == topic_id
            } else {
                topic.topic.as_str() == &*name
            }
        });
        let mut by_partition: BTreeMap<u32, PartitionData> = topics
            .flat_map(|topic| topic.partitions)
            .map(|data| (data.partition_index as u32, data))
            .collect();
        let mut records = by_partition
            .values()
            .filter_map(|data| data.records.as_ref());
        let mut reader = ResponseReader {
            config: &self.config,
            topic_id,
            serial: sent.serial,
            now,
            room: sent.reserved_bytes.saturating_mul(2),
            has_records: records.any(|records| !records.is_empty()),
            made_progress: false,
            fetched: Vec::new(),
        };
        let whole_error = ErrorCode::new(response.error_code);
        let failures = settle(sent, subscription, |state, asked| {
            if whole_error != ErrorCode::NONE {
                return Err(state.refusal(whole_error));
            }
            let data = match by_partition.remove(&asked.partition) {
                Some(data) => data,
                // A broker that throttles a Fetch answers it with no partitions.
                None if response.throttle_time_ms > 0 => return Ok(()),
                None => return Err(left_out(state)),
            };
            if let Some(leader) = BrokerId::from_wire(*data.current_leader.leader_id)
                && data.error_code != ErrorCode::NONE.number()
            {
                cluster.learn_leader(
                    &name,
                    asked.partition,
                    leader,
                    data.current_leader.leader_epoch,
                );
            }
            reader.take_partition(state, asked, data)
        });
        self.buffer.push(reader.fetched);
        if !reader.made_progress {
            let leader = self.leaders.entry(sent.broker).or_default();
            leader.next_fetch_at = sent.sent_at + EMPTY_FETCH_INTERVAL;
        }
        failures
    }
}

/// Calls `take` for each partition that still waits for this request, and returns the failures.
fn settle(
    sent: &SentRequest,
    subscription: &mut Subscription,
    mut take: impl FnMut(&mut PartitionState, &Asked) -> Result<(), Failure>,
) -> Vec<(Asked, Failure)> {
    let mut failures = Vec::new();
    for asked in &sent.asked {
        let Some(state) = subscription.partitions.get_mut(&asked.partition) else {
            continue;
        };
        if state.in_flight != Some(sent.serial) {
            continue;
        }
        state.in_flight = None;
        if let Err(failure) = take(state, asked) {
            failures.push((*asked, failure));
        }
    }
    failures
}

fn offset_for(state: &PartitionState, found: &Offsets) -> Result<Option<i64>, Failure> {
    let answer = found
        .get(&state.id.partition)
        .ok_or_else(|| left_out(state))?;
    answer.map_err(|code| state.refusal(code))
}

fn left_out(state: &PartitionState) -> Failure {
    let message = format!("the leader left {} out of its response", state.id);
    Failure::Passing(Error::new(ErrorKind::Protocol, message).at(Stage::Fetch))
}
