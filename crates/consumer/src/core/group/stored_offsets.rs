//! Asking the group where each newly owned partition starts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kurier_cluster::machine::Reply;
use kurier_cluster::state::MAX_PARTITIONS;
use kurier_cluster::{Error, ErrorKind, Stage, Time, TopicPartition};
use kurier_protocol::ErrorCode;
use kurier_protocol::growth_mark::{GrowthMark, count_before};
use kurier_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use kurier_protocol::offset_fetch::{self, OffsetsQuery, StoredOffset};

use super::Parts;
use super::coordinator::CoordinatorCalls;
use super::topics::Topics;
use crate::config::{GroupProtocol, OffsetReset};
use crate::core::partition::Start;
use crate::core::request::Completed;
use crate::notice::{Notice, NoticeKind};
use crate::position::{LogPosition, Position};
use crate::progress::CommitPoint;
use crate::report::GroupMember;

/// What the group has stored for a partition that can now start.
pub(super) struct Answer {
    pub(super) id: TopicPartition,
    pub(super) stored: Option<StoredOffset>,
    /// If nothing is stored because the partition is new to the group, the count before it was added.
    pub(super) old_count: Option<u32>,
}

pub(super) type Starts = Vec<Answer>;

#[derive(Debug)]
pub(super) struct StartingOffsets {
    calls: CoordinatorCalls,
    /// The serial number of the request in flight, which its partitions hold too.
    in_flight: Option<u64>,
    requests_sent: u64,
}

impl StartingOffsets {
    pub(super) fn new(calls: CoordinatorCalls) -> Self {
        Self {
            calls,
            in_flight: None,
            requests_sent: 0,
        }
    }

    pub(super) fn deadline(&self) -> Time {
        self.calls.retry_at()
    }

    pub(super) fn send(&mut self, member: &GroupMember, topics: &Topics, parts: &mut Parts<'_>) {
        if self.in_flight.is_some() {
            return;
        }
        let waiting = waiting_partitions(topics, parts);
        if waiting.is_empty() {
            return;
        }
        let Some(peer) = self.calls.reach(parts) else {
            return;
        };
        self.requests_sent += 1;
        self.in_flight = Some(self.requests_sent);
        for id in &waiting {
            if let Some(state) = parts.assignment.get_mut(id) {
                state.offset_request = self.in_flight;
            }
        }
        let version = parts
            .cluster
            .version::<OffsetFetchRequest>(peer)
            .unwrap_or(0);
        let is_known_by_epoch =
            parts.config.protocol == GroupProtocol::Consumer && member.generation >= 0;
        let asked = if parts.config.orders_growth() {
            with_lower_partitions(&waiting)
        } else {
            waiting
        };
        let query = OffsetsQuery {
            group: &member.group_id,
            member: is_known_by_epoch.then_some((&member.member_id, member.generation)),
            partitions: asked.iter().map(|id| (&*id.topic, id.partition)).collect(),
            requires_stable: true,
        };
        let request = query.request(version);
        let options = CoordinatorCalls::prompt(parts);
        parts
            .cluster
            .send(peer, &request, options, parts.now, Completed::OffsetFetch);
    }

    /// Only a clear answer of no offset leads to `auto.offset.reset`. An error ends the consumer.
    pub(super) fn take_reply(
        &mut self,
        reply: Reply<OffsetFetchResponse>,
        parts: &mut Parts<'_>,
    ) -> Result<Starts, Error> {
        let serial = self.in_flight.take();
        let Some(response) = self.calls.take_reply(reply, parts)? else {
            return Ok(Starts::new());
        };
        let mut answers = offset_fetch::answers(&response).map(|answers| {
            let each = answers
                .into_iter()
                .map(|each| (TopicPartition::new(each.topic, each.partition), each.stored));
            BTreeMap::from_iter(each)
        });
        let counts = answers.as_ref().map(marked_counts).unwrap_or_default();
        let asked = parts
            .assignment
            .partitions()
            .filter(|state| state.offset_request == serial && state.awaits_stored_offset());
        let asked: Vec<_> = asked.map(|state| state.id.clone()).collect();
        let mut refusal = None;
        let mut starts = Starts::new();
        for id in asked {
            let answer = match &mut answers {
                Ok(answers) => answers
                    .remove(&id)
                    .unwrap_or(Err(ErrorCode::UNKNOWN_SERVER_ERROR)),
                Err(code) => Err(*code),
            };
            match answer {
                Ok(stored) => {
                    let marked = counts.get(&id.topic).filter(|_| stored.is_none());
                    starts.push(Answer {
                        old_count: marked.and_then(|counts| count_before(id.partition, counts)),
                        id,
                        stored,
                    });
                }
                Err(code) => {
                    refusal = Some(self.calls.refusal(
                        "cannot get the stored offsets of",
                        code,
                        None,
                    ))
                }
            }
        }
        let Some(error) = refusal else {
            self.calls.succeeded();
            return Ok(starts);
        };
        match error.code() {
            // The next heartbeat brings the new epoch, or the news that the member is fenced.
            Some(
                ErrorCode::STALE_MEMBER_EPOCH
                | ErrorCode::UNKNOWN_MEMBER_ID
                | ErrorCode::FENCED_MEMBER_EPOCH
                | ErrorCode::GROUP_ID_NOT_FOUND
                | ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            ) => self.calls.back_off(error, parts),
            _ => {
                if let Err(error) = self.calls.retry_if_passing(error, parts) {
                    self.calls.back_off(error.clone(), parts);
                    return Err(error);
                }
            }
        }
        Ok(starts)
    }
}

/// The marks of lower partitions tell whether a partition is new. `partitions` must be in order.
fn with_lower_partitions(partitions: &[TopicPartition]) -> Vec<TopicPartition> {
    let by_topic = partitions.chunk_by(|a, b| a.topic == b.topic);
    let highest = by_topic.filter_map(<[_]>::last);
    // A broker can assign any number at all, and no topic has more than this.
    let up_to = |id: &TopicPartition| {
        let topic = id.topic.clone();
        let numbers = 0..id.partition.min(MAX_PARTITIONS);
        numbers.map(move |partition| TopicPartition::new(topic.clone(), partition))
    };
    let all: BTreeSet<_> = highest
        .flat_map(up_to)
        .chain(partitions.iter().cloned())
        .collect();
    all.into_iter().collect()
}

type Answers = BTreeMap<TopicPartition, Result<Option<StoredOffset>, ErrorCode>>;

/// The partition counts that the group has seen each topic have.
fn marked_counts(answers: &Answers) -> BTreeMap<Arc<str>, BTreeSet<u32>> {
    let mut counts = BTreeMap::<_, BTreeSet<_>>::new();
    for (id, answer) in answers {
        if let Ok(Some(stored)) = answer
            && let (Some(mark), _) = GrowthMark::split_off(&stored.metadata)
        {
            counts
                .entry(id.topic.clone())
                .or_default()
                .insert(mark.partitions);
        }
    }
    counts
}

/// The partitions that need a start, and whose topic is known well enough to choose one.
pub(super) fn waiting_partitions(topics: &Topics, parts: &Parts<'_>) -> Vec<TopicPartition> {
    let waiting = parts
        .assignment
        .partitions()
        .filter(|state| state.awaits_stored_offset());
    let ready = waiting.filter(|state| topics.has_first_count(&state.id.topic));
    ready.map(|state| state.id.clone()).collect()
}

/// `last_position` is where this member left the partition, if it has owned it before. `is_new`
/// says that the partition was added while the group was reading its topic.
pub(super) fn start(
    id: &TopicPartition,
    stored: Option<CommitPoint>,
    last_position: Option<LogPosition>,
    is_new: bool,
    parts: &mut Parts<'_>,
) {
    let Some(state) = parts.assignment.get_mut(id) else {
        return;
    };
    let mut buffer = parts.buffer.lock();
    let Some(queue) = buffer.get_mut(state.buffer) else {
        return;
    };
    if queue.seek.is_some() {
        return;
    }
    queue.committed = stored.as_ref().map(|point| point.position.offset);
    if let Some(point) = stored {
        queue.progress.inherited = Arc::new(point.done_after);
        return state.start(Start::resuming(point.position), parts.config);
    }
    let (start, place) = match (last_position, parts.config.offset_reset) {
        // An idle group's offsets can expire while its members live on.
        (Some(position), _) => (Start::resuming(position), "where this member left it"),
        (None, OffsetReset::Latest) if !is_new => {
            (Start::at(Position::End), "at its end (auto.offset.reset)")
        }
        (None, OffsetReset::Earliest | OffsetReset::Latest) => {
            (Start::at(Position::Beginning), "at its beginning")
        }
        (None, OffsetReset::Fail) => {
            state.await_seek();
            let message = format!(
                "{id} has no stored offset, and auto.offset.reset is none; seek to choose its start"
            );
            return buffer.push_error(Error::new(ErrorKind::Config, message).at(Stage::Fetch));
        }
    };
    state.start(start, parts.config);
    let text = format!("{id} has no stored offset, so it starts {place}");
    buffer.notify(Notice::new(NoticeKind::NoStoredOffset, text).about(id, None));
}
