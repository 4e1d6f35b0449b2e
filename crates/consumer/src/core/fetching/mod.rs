//! Keeping one request going with each broker that holds partitions.

mod offsets;
mod order;
mod records;
mod replies;
mod session;

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::{Cluster, Peer, RequestOptions};
use kurier_cluster::state::Leader;
use kurier_cluster::{BrokerId, Time};
use kurier_protocol::list_offsets::LogPoint;
use kurier_protocol::messages::OffsetForLeaderEpochRequest;

use super::assignment::Assignment;
use super::partition::{Need, PartitionState};
use super::request::{Asked, Completed, PartitionsReply, SentRequest};
use crate::buffer::{Demand, FetchBuffer};
use crate::config::ConsumerConfig;
use crate::memory::Pool;
use offsets::EPOCH_CHECK_VERSIONS;
use records::TOPIC_IDS_SINCE;
use session::{FetchSession, Listing};

/// A broker serves a connection's requests one at a time, so a second would only wait.
const MAX_IN_FLIGHT: usize = 1;
/// How long a broker may hold a Fetch that leaves out a partition which will soon be wanted.
const SHORT_WAIT: Duration = Duration::from_millis(25);

#[derive(Debug, Default)]
struct BrokerState {
    is_in_flight: bool,
    /// The broker's last Fetch. When room is short, the broker that has waited longest gets it.
    last_fetch: u64,
    next_fetch_at: Time,
    session: FetchSession,
}

/// What the partitions need of one broker.
#[derive(Debug, Default)]
struct Needs {
    asked: Vec<Asked>,
    /// Whether a partition has been left out that will soon be wanted.
    has_more_soon: bool,
    /// Whether any partition in `asked` is stalled.
    has_stalls: bool,
}

#[derive(Debug)]
pub(super) struct Fetcher {
    config: Arc<ConsumerConfig>,
    buffer: Arc<FetchBuffer>,
    brokers: BTreeMap<BrokerId, BrokerState>,
    requests_sent: u64,
    /// Whether a Fetch is waiting for room.
    pub(super) lacks_room: bool,
    /// The room that is kept, in this run, for brokers whose connection is being made. A connection
    /// that closes while it waits for room would otherwise never be ready at its turn.
    promised_bytes: usize,
    random: fastrand::Rng,
}

impl Fetcher {
    pub(super) fn new(config: Arc<ConsumerConfig>, buffer: Arc<FetchBuffer>, seed: u64) -> Self {
        Self {
            config,
            buffer,
            brokers: BTreeMap::new(),
            requests_sent: 0,
            lacks_room: false,
            promised_bytes: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub(super) fn deadline(&self, now: Time) -> Time {
        let pauses = self.brokers.values().map(|broker| broker.next_fetch_at);
        pauses.filter(|&at| at > now).min().unwrap_or(Time::NEVER)
    }

    pub(super) fn send_requests(
        &mut self,
        assignment: &mut Assignment,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) {
        self.lacks_room = false;
        self.promised_bytes = 0;
        let mut needs = Vec::from_iter(self.needs_by_broker(assignment, cluster, now));
        needs.sort_by_key(|(id, _)| self.brokers.get(id).map(|broker| broker.last_fetch));
        // Brokers with nothing to send hold their Fetch open, and together tie up at most half.
        let share = self.config.fetched_memory() / (2 * self.brokers.len().max(1));
        let fetch_bytes = share.min(self.config.fetch_max_bytes).max(1);
        for (broker, mut needs) in needs {
            self.choose_request(broker, &mut needs, fetch_bytes, assignment, now);
            let Some(need) = needs.asked.first().map(|first| first.need) else {
                continue;
            };
            let peer = Peer::Broker(broker);
            if !cluster.reach(peer, MAX_IN_FLIGHT, now) {
                if matches!(need, Need::Records { .. }) && cluster.last_error(peer).is_none() {
                    self.promised_bytes += fetch_bytes;
                }
                continue;
            }
            if let Need::Records { .. } = need {
                order::choose_partitions(
                    &mut needs.asked,
                    fetch_bytes,
                    &self.config,
                    assignment,
                    now,
                );
            }
            let sent = self.start_request(broker, needs.asked, assignment, now);
            match need {
                Need::Offset(_) => {
                    let request = offsets::list_offsets_request(&sent.asked);
                    let on_reply =
                        |reply| Completed::Partitions(sent, PartitionsReply::ListOffsets(reply));
                    cluster.send(peer, &request, RequestOptions::default(), now, on_reply);
                }
                Need::TruncationCheck { .. } => {
                    let request = offsets::epoch_check_request(&sent.asked);
                    let options = RequestOptions::with_versions(EPOCH_CHECK_VERSIONS);
                    let on_reply =
                        |reply| Completed::Partitions(sent, PartitionsReply::EpochCheck(reply));
                    cluster.send(peer, &request, options, now, on_reply);
                }
                Need::Records { .. } => {
                    let max_wait = self.choose_wait(&sent.asked, needs.has_more_soon, assignment);
                    self.send_fetch(sent, fetch_bytes, max_wait, cluster, now);
                }
            }
        }
    }

    /// What the partitions need of each broker that has no request in flight.
    fn needs_by_broker(
        &mut self,
        assignment: &mut Assignment,
        cluster: &Cluster<Completed>,
        now: Time,
    ) -> BTreeMap<BrokerId, Needs> {
        let mut needs = BTreeMap::<_, Needs>::new();
        let cache = cluster.metadata();
        self.brokers
            .retain(|&id, broker| broker.is_in_flight || cache.broker(id).is_some());
        let mut buffer = self.buffer.lock();
        for (name, topic) in &mut assignment.topics {
            let Some(found) = topic.metadata(name, cache) else {
                continue;
            };
            topic.id = found.id().or(topic.id);
            for (&partition, state) in &mut topic.partitions {
                if state.in_flight.is_some() {
                    continue;
                }
                let Some(queue) = buffer.get_mut(state.buffer) else {
                    continue;
                };
                queue.end_offset = state.high_watermark;
                if let Some(cursor) = state.cursor_mut() {
                    queue.start_at(cursor.delivered());
                }
                let leader = found.leader(partition);
                let Some(leader_id) = leader.broker else {
                    continue;
                };
                let Some(mut need) = next_need(state, leader, cluster, now) else {
                    continue;
                };
                let mut broker = leader_id;
                if let Need::Records { .. } = need {
                    let demand = queue.demand();
                    if demand == Demand::Wanted && !state.is_held_back {
                        broker = state.replica_to_read(cache, now).unwrap_or(leader_id);
                    } else if state.end_is_stale(now) {
                        need = Need::Offset(LogPoint::End);
                    } else {
                        needs.entry(broker).or_default().has_more_soon |= demand == Demand::Soon;
                        continue;
                    }
                }
                if !self.brokers.entry(broker).or_default().is_in_flight {
                    let needs = needs.entry(broker).or_default();
                    needs.has_stalls |= state.stall.is_some();
                    needs.asked.push(Asked {
                        id: state.id.clone(),
                        topic_id: found.id(),
                        need,
                        leader,
                        has_end: state.high_watermark.is_some(),
                    });
                }
            }
        }
        needs
    }

    /// Leaves in `asked` what the broker's next request is to hold, which may be nothing. Each
    /// request is of one kind, and those that place a partition go first.
    fn choose_request(
        &mut self,
        broker: BrokerId,
        Needs {
            asked, has_stalls, ..
        }: &mut Needs,
        fetch_bytes: usize,
        assignment: &mut Assignment,
        now: Time,
    ) {
        let mut kinds = asked.iter().map(|each| each.need);
        let mut lacks_room = false;
        if let Some(placing) = kinds.find(|need| !matches!(need, Need::Records { .. })) {
            asked.retain(|each| discriminant(&each.need) == discriminant(&placing));
        } else if self
            .brokers
            .get(&broker)
            .is_some_and(|state| now < state.next_fetch_at)
        {
            asked.clear();
        } else if !asked.is_empty() {
            let needed = self.promised_bytes + fetch_bytes;
            let is_all_promised = self.promised_bytes > 0 && needed > self.config.fetched_memory();
            lacks_room = is_all_promised || !self.buffer.memory.has_room_to_fetch(needed);
        }
        self.lacks_room |= lacks_room;
        if !lacks_room && !*has_stalls {
            return;
        }
        asked.retain_mut(|each| {
            let Some(state) = assignment.get_mut(&each.id) else {
                return false;
            };
            match &mut state.stall {
                Some(stall) if lacks_room => stall.hold(now),
                Some(stall) => stall.release(&self.config, now),
                None => {}
            }
            if lacks_room {
                // The lag of a consumer that has fallen behind matters most.
                each.need = Need::Offset(LogPoint::End);
                return each.leader.broker == Some(broker) && state.end_is_stale(now);
            }
            true
        });
    }

    fn start_request(
        &mut self,
        broker: BrokerId,
        asked: Vec<Asked>,
        assignment: &mut Assignment,
        now: Time,
    ) -> SentRequest {
        self.requests_sent += 1;
        self.brokers.entry(broker).or_default().is_in_flight = true;
        for each in &asked {
            if let Some(state) = assignment.get_mut(&each.id) {
                state.in_flight = Some(self.requests_sent);
            }
        }
        SentRequest {
            serial: self.requests_sent,
            broker,
            sent_at: now,
            asked,
        }
    }

    /// How long the broker may hold the Fetch.
    fn choose_wait(
        &self,
        asked: &[Asked],
        has_more_soon: bool,
        assignment: &Assignment,
    ) -> Duration {
        let mut states = asked.iter().filter_map(|each| assignment.get(&each.id));
        if states.any(|state| state.wants_quick_answer) {
            Duration::ZERO
        } else if has_more_soon {
            self.config.fetch_max_wait.min(SHORT_WAIT)
        } else {
            self.config.fetch_max_wait
        }
    }

    fn send_fetch(
        &mut self,
        sent: SentRequest,
        max_bytes: usize,
        max_wait: Duration,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) {
        let broker = self.brokers.entry(sent.broker).or_default();
        broker.last_fetch = sent.serial;
        let has_ids = sent.asked.iter().all(|each| each.topic_id.is_some());
        // A session would outlive a reader that soon ends, and take a place in the broker's cache.
        let listing = if self.config.stop_at_end {
            Listing::without_session(&sent.asked)
        } else {
            broker.session.list(&sent.asked, has_ids)
        };
        let request = records::request(listing, max_bytes, max_wait, &self.config);
        let options = RequestOptions {
            versions: if has_ids {
                0..=i16::MAX
            } else {
                0..=TOPIC_IDS_SINCE - 1
            },
            timeout: Some(self.config.client.request_timeout.saturating_add(max_wait)),
        };
        let reserved = self.buffer.memory.charge(Pool::Fetched, max_bytes);
        cluster.send(Peer::Broker(sent.broker), &request, options, now, |reply| {
            Completed::Partitions(sent, PartitionsReply::Fetch(reply, reserved))
        });
    }
}

/// [`PartitionState::need`], less a truncation check that the leader is too old for.
fn next_need(
    state: &mut PartitionState,
    leader: Leader,
    cluster: &Cluster<Completed>,
    now: Time,
) -> Option<Need> {
    let need = state.need(leader, now)?;
    if let Need::TruncationCheck { .. } = need
        && let Some(offered) = cluster.versions(Peer::Broker(leader.broker?))
        && offered
            .highest_within::<OffsetForLeaderEpochRequest>(EPOCH_CHECK_VERSIONS)
            .is_err()
    {
        state.skip_truncation_check(leader);
        return state.need(leader, now);
    }
    Some(need)
}
