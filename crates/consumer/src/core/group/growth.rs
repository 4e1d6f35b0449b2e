//! Keeping each key's order when a topic grows: a new partition hands out a record only after the
//! group has finished what the old partitions held when that record was written.
//!
//! Writers learn of the new count at different times, so one look at the old partitions' ends is not
//! enough. For `group.growth.order.ms`, a new partition goes in rounds:
//!
//! 1. Note where its log ends.
//! 2. Ask where the old partitions end. Whatever was stored before step 1 is before those ends.
//! 3. Wait until the group's stored offsets have reached them, whoever owns those partitions.
//! 4. Let the partition be read up to the end of step 1.
//!
//! The first round that starts after that time frees the partition for good.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::{Peer, RequestOptions};
use kurier_cluster::{Time, TopicPartition};
use kurier_protocol::list_offsets::{self, IsolationLevel, LogPoint, OffsetQuery};
use kurier_protocol::messages::{ListOffsetsResponse, OffsetFetchRequest, OffsetFetchResponse};
use kurier_protocol::offset_fetch::{self, OffsetsQuery};

use super::Parts;
use super::commits::Commits;
use super::coordinator::CoordinatorCalls;
use super::ownership::{GrowthWait, Owned, Ownership, PartitionGrowth};
use crate::buffer::BufferId;
use crate::core::request::{Completed, GrowthReply};
use crate::notice::{Notice, NoticeKind};

/// The pause between a round's questions. It also comes before the first, for a writer that still had
/// a record for an old partition on its way when it began on the new ones.
const PAUSE: Duration = Duration::from_millis(500);
/// A round that gets no further for this long is reported. It then asks for the ends again, in case a
/// log was cut back.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// The leader's connection may have a Fetch on it.
const MAX_IN_FLIGHT: usize = 2;

/// A topic, and the count that it grew from.
type Growth = (Arc<str>, u32);

#[derive(Debug)]
struct Round {
    /// The new partitions, each with how far it may then be read. `None` is without limit.
    releases: Vec<(TopicPartition, BufferId, Option<i64>)>,
    /// The old partitions whose end is still to be asked for.
    unasked: BTreeSet<u32>,
    /// The old partitions that the group has yet to finish, each with its end.
    unfinished: BTreeMap<u32, i64>,
    next_step_at: Time,
    /// The sum of the stored offsets that are waited for, and when it last changed.
    progress: (i64, Time),
}

#[derive(Debug)]
pub(super) struct GrowthOrder {
    calls: CoordinatorCalls,
    /// The partitions that may be waiting, so that the others cost nothing.
    waiting: BTreeSet<TopicPartition>,
    rounds: BTreeMap<Growth, Round>,
    /// The round whose request is in flight. It is not replaced until the reply has come.
    asking: Option<Growth>,
    /// When the next wait reaches its last round.
    next_end_at: Time,
}

impl GrowthOrder {
    pub(super) fn new(calls: CoordinatorCalls) -> Self {
        Self {
            calls,
            waiting: BTreeSet::new(),
            rounds: BTreeMap::new(),
            asking: None,
            next_end_at: Time::NEVER,
        }
    }

    pub(super) fn timers(&self, now: Time) -> [Time; 3] {
        let steps = self.rounds.values().map(|round| round.next_step_at);
        [
            super::earliest(steps, now),
            self.calls.retry_at(),
            self.next_end_at,
        ]
    }

    /// Takes on a partition whose stored offset has just been fetched. `old_count` is given if the
    /// group has never stored one because the partition is new.
    pub(super) fn begin(
        &mut self,
        id: &TopicPartition,
        owned: &mut Owned,
        old_count: Option<u32>,
        parts: &mut Parts<'_>,
    ) {
        let mark = owned.committed.as_ref().and_then(|(point, _)| point.growth);
        let whole_time = parts.config.growth_order_time;
        let inherited = mark.and_then(|mark| mark.wait).map(|wait| {
            let time_left = Duration::from_secs(wait.seconds.into());
            (wait.old_count, time_left.min(whole_time))
        });
        let wait = inherited.or(old_count.map(|count| (count, whole_time)));
        // A partition that waited for itself, or for a higher one, would wait for ever.
        let wait = wait.filter(|&(old_count, _)| old_count <= id.partition);
        owned.growth = Some(PartitionGrowth {
            first_count: mark.map(|mark| mark.partitions),
            wait: wait.map(|(old_count, time_left)| GrowthWait {
                old_count,
                until: parts.now + time_left,
            }),
        });
        if let Some((old_count, _)) = wait
            && let Some(state) = parts.assignment.get_mut(id)
        {
            tracing::info!(
                "{id} is new, so it is read in step with partitions 0 to {}",
                old_count.saturating_sub(1)
            );
            state.hold_from(Some(0));
            self.waiting.insert(id.clone());
        }
    }

    pub(super) fn run(
        &mut self,
        ownership: &mut Ownership,
        commits: &mut Commits,
        parts: &mut Parts<'_>,
    ) {
        if self.asking.is_some() || self.waiting.is_empty() && self.rounds.is_empty() {
            return;
        }
        self.start_rounds(ownership, parts);
        let due = self
            .rounds
            .iter()
            .filter(|(_, round)| round.next_step_at <= parts.now);
        let due: Vec<_> = due.map(|(growth, _)| growth.clone()).collect();
        for growth in due {
            let was_sent = if self.rounds[&growth].unasked.is_empty() {
                self.ask_for_stored(&growth, ownership, commits, parts)
            } else {
                self.ask_for_ends(&growth, parts)
            };
            if was_sent {
                self.asking = Some(growth);
                return;
            }
        }
    }

    fn start_rounds(&mut self, ownership: &Ownership, parts: &Parts<'_>) {
        let wait_of = |id: &TopicPartition| ownership.owned.get(id)?.growth_wait();
        self.waiting.retain(|id| wait_of(id).is_some());
        self.rounds.retain(|_, round| {
            let mut releases = round.releases.iter();
            releases.any(|(id, buffer, _)| {
                ownership
                    .owned
                    .get(id)
                    .is_some_and(|owned| owned.buffer == *buffer)
            })
        });
        self.next_end_at = Time::NEVER;
        let mut releases = BTreeMap::<Growth, Vec<_>>::new();
        let mut needed = BTreeSet::new();
        for id in &self.waiting {
            let (Some(wait), Some(state)) = (wait_of(id), parts.assignment.get(id)) else {
                continue;
            };
            let growth = (id.topic.clone(), wait.old_count);
            let is_last = wait.until <= parts.now;
            if !is_last {
                self.next_end_at = self.next_end_at.min(wait.until);
            }
            if self.rounds.contains_key(&growth) {
                continue;
            }
            if is_last || state.is_held_back {
                needed.insert(growth.clone());
            }
            let limit = (!is_last).then(|| state.high_watermark.unwrap_or(0));
            releases
                .entry(growth)
                .or_default()
                .push((id.clone(), state.buffer, limit));
        }
        for (growth, releases) in releases
            .into_iter()
            .filter(|(growth, _)| needed.contains(growth))
        {
            let round = Round {
                releases,
                unasked: (0..growth.1).collect(),
                unfinished: BTreeMap::new(),
                next_step_at: parts.now + PAUSE,
                progress: (0, parts.now),
            };
            self.rounds.insert(growth, round);
        }
    }

    /// Asks one leader that can take a request. Returns whether there was one.
    fn ask_for_ends(&mut self, growth: &Growth, parts: &mut Parts<'_>) -> bool {
        let Some(round) = self.rounds.get_mut(growth) else {
            return false;
        };
        let topic = &growth.0;
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        if let Some(found) = parts.cluster.metadata().topic(topic) {
            for &partition in &round.unasked {
                let leader = found.leader(partition);
                by_leader
                    .entry(leader.broker)
                    .or_default()
                    .push(OffsetQuery {
                        topic,
                        partition,
                        point: LogPoint::End,
                        leader_epoch: leader.epoch,
                    });
            }
        }
        let mut is_connecting = false;
        for (leader, queries) in by_leader {
            let Some(peer) = leader.map(Peer::Broker) else {
                continue;
            };
            if parts.cluster.reach(peer, MAX_IN_FLIGHT, parts.now) {
                // An open transaction's records count too, so this asks for the high watermark.
                let request = list_offsets::request(queries, IsolationLevel::ReadUncommitted);
                let on_reply = |reply| Completed::Growth(GrowthReply::Ends(reply));
                parts.cluster.send(
                    peer,
                    &request,
                    RequestOptions::default(),
                    parts.now,
                    on_reply,
                );
                return true;
            }
            is_connecting |= parts.cluster.last_error(peer).is_none();
        }
        if !is_connecting {
            parts.cluster.refresh(topic, false);
        }
        round.next_step_at = parts.now + PAUSE;
        false
    }

    fn ask_for_stored(
        &mut self,
        growth: &Growth,
        ownership: &mut Ownership,
        commits: &mut Commits,
        parts: &mut Parts<'_>,
    ) -> bool {
        let Some(peer) = self.calls.reach(parts) else {
            return false;
        };
        let topic = &growth.0;
        // Other members wait for this one's old partitions too, so all of those are committed early.
        let owned = ownership.owned.iter_mut();
        for (_, owned) in owned.filter(|(id, _)| id.topic == *topic && id.partition < growth.1) {
            commits.hasten(owned);
        }
        let unfinished = self.rounds[growth].unfinished.keys();
        let query = OffsetsQuery {
            group: &self.calls.group_id(),
            member: None,
            partitions: unfinished.map(|&partition| (&**topic, partition)).collect(),
            requires_stable: false,
        };
        let version = parts.cluster.version::<OffsetFetchRequest>(peer);
        let request = query.request(version.unwrap_or(0));
        let options = CoordinatorCalls::prompt(parts);
        let on_reply = |reply| Completed::Growth(GrowthReply::Stored(reply));
        parts
            .cluster
            .send(peer, &request, options, parts.now, on_reply);
        true
    }

    /// A failure only means asking again. The member's other requests report one that lasts.
    pub(super) fn take_reply(
        &mut self,
        reply: GrowthReply,
        ownership: &mut Ownership,
        parts: &mut Parts<'_>,
    ) {
        let Some((growth, mut round)) = self
            .asking
            .take()
            .and_then(|growth| self.rounds.remove_entry(&growth))
        else {
            return;
        };
        let topic = &growth.0;
        let has_learned_ends = match reply {
            GrowthReply::Ends(reply) => {
                let has_learned =
                    reply.is_ok_and(|answer| round.take_ends(topic, &answer.response));
                if !has_learned {
                    parts.cluster.refresh(topic, false);
                }
                has_learned
            }
            GrowthReply::Stored(reply) => {
                if let Ok(Some(response)) = self.calls.take_reply(reply, parts) {
                    self.calls.succeeded();
                    round.take_stored(topic, &response, parts.now);
                }
                false
            }
        };
        if !has_learned_ends {
            round.next_step_at = parts.now + PAUSE;
        }
        if round.unasked.is_empty() && round.unfinished.is_empty() {
            round.release(ownership, parts);
            return;
        }
        if round.progress.1 + STUCK_AFTER <= parts.now {
            round.report_stuck(topic, parts);
            round.progress.1 = parts.now;
            round.unasked.extend(round.unfinished.keys());
        }
        self.rounds.insert(growth, round);
    }
}

impl Round {
    /// Returns whether the response gave any end.
    fn take_ends(&mut self, topic: &str, response: &ListOffsetsResponse) -> bool {
        let count_before = self.unasked.len();
        for answer in list_offsets::answers(response).filter(|answer| answer.topic == topic) {
            if let Ok(Some(end)) = answer.offset
                && self.unasked.remove(&answer.partition)
            {
                // An end that is asked for again must not move out, or a slow group would never reach it.
                let earlier = self.unfinished.remove(&answer.partition);
                let end = earlier.map_or(end, |earlier| earlier.min(end));
                self.unfinished
                    .extend((end > 0).then_some((answer.partition, end)));
            }
        }
        self.unasked.len() < count_before
    }

    fn take_stored(&mut self, topic: &str, response: &OffsetFetchResponse, now: Time) {
        let mut sum = 0_i64;
        for answer in offset_fetch::answers(response).unwrap_or_default() {
            if let Ok(Some(stored)) = answer.stored
                && answer.topic == topic
                && let Some(&end) = self.unfinished.get(&answer.partition)
            {
                sum = sum.wrapping_add(stored.offset);
                if stored.offset >= end {
                    self.unfinished.remove(&answer.partition);
                }
            }
        }
        if sum != self.progress.0 {
            self.progress = (sum, now);
        }
    }

    fn release(self, ownership: &mut Ownership, parts: &mut Parts<'_>) {
        for (id, buffer, limit) in self.releases {
            let owned = ownership
                .owned
                .get_mut(&id)
                .filter(|owned| owned.buffer == buffer);
            let Some(growth) = owned.and_then(|owned| owned.growth.as_mut()) else {
                continue;
            };
            if limit.is_none() {
                growth.wait = None;
            }
            if let Some(state) = parts.assignment.get_mut(&id) {
                state.hold_from(limit);
            }
        }
    }

    fn report_stuck(&self, topic: &Arc<str>, parts: &Parts<'_>) {
        let awaited = self.unfinished.keys().chain(&self.unasked).next();
        let awaited = TopicPartition::new(topic.clone(), awaited.copied().unwrap_or(0));
        let text = format!(
            "the new partitions of topic {topic:?} wait for the group to finish {awaited}, whose stored \
             offset has not moved for {STUCK_AFTER:?}; to give up the order of moved keys, set \
             group.growth.order.ms=0"
        );
        let end = self.unfinished.get(&awaited.partition).copied();
        let notice = Notice::new(NoticeKind::GrowthStalled, text).about(&awaited, end);
        parts.buffer.lock().notify(notice);
    }
}
