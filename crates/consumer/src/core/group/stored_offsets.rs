//! Asking the group where each newly owned partition starts.

use std::collections::BTreeMap;
use std::sync::Arc;

use kurier_cluster::machine::Reply;
use kurier_cluster::{Error, ErrorKind, Stage, Time, TopicPartition};
use kurier_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kurier_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use kurier_protocol::{ErrorCode, wire_topic_name};

use super::Parts;
use super::coordinator::CoordinatorCalls;
use super::ownership::Ownership;
use super::topics::Topics;
use crate::config::{GroupProtocol, OffsetReset};
use crate::core::partition::Start;
use crate::core::request::Completed;
use crate::notice::{Notice, NoticeKind};
use crate::position::{LogPosition, Position};
use crate::progress::{CommitPoint, DoneRanges};
use crate::report::GroupMember;

/// The first version that can wait for offsets which an open transaction holds.
const REQUIRE_STABLE_SINCE: i16 = 7;
/// The first version that lists groups.
const GROUPS_SINCE: i16 = 8;

/// A partition's stored offset if it has one, or why the coordinator does not say.
type Stored = Result<Option<CommitPoint>, ErrorCode>;

#[derive(Debug)]
pub(super) struct StoredOffsets {
    calls: CoordinatorCalls,
    /// The serial number of the request in flight, which its partitions hold too.
    in_flight: Option<u64>,
    requests_sent: u64,
}

impl StoredOffsets {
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
        let request = request(&waiting, member, parts.config.protocol, version);
        let options = CoordinatorCalls::prompt(parts);
        parts
            .cluster
            .send(peer, &request, options, parts.now, Completed::OffsetFetch);
    }

    /// Only a clear answer of no offset leads to `auto.offset.reset`. An error ends the consumer.
    pub(super) fn take_reply(
        &mut self,
        reply: Reply<OffsetFetchResponse>,
        ownership: &mut Ownership,
        topics: &Topics,
        parts: &mut Parts<'_>,
    ) -> Result<(), Error> {
        let serial = self.in_flight.take();
        let Some(response) = self.calls.take_reply(reply, parts)? else {
            return Ok(());
        };
        let (whole_error, mut answers) = read_response(&response);
        let asked = parts
            .assignment
            .partitions()
            .filter(|state| state.offset_request == serial && state.awaits_stored_offset());
        let asked: Vec<_> = asked.map(|state| state.id.clone()).collect();
        let mut refusal = None;
        for id in &asked {
            let answer = match whole_error {
                ErrorCode::NONE => answers
                    .remove(id)
                    .unwrap_or(Err(ErrorCode::UNKNOWN_SERVER_ERROR)),
                code => Err(code),
            };
            match answer {
                Ok(stored) => start(id, stored, ownership, topics, parts),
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
            return Ok(());
        };
        match error.code() {
            // The next heartbeat brings the new epoch, or the news that the member is fenced.
            Some(
                ErrorCode::STALE_MEMBER_EPOCH
                | ErrorCode::UNKNOWN_MEMBER_ID
                | ErrorCode::FENCED_MEMBER_EPOCH
                | ErrorCode::GROUP_ID_NOT_FOUND
                | ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            ) => {
                self.calls.back_off(error, parts);
                Ok(())
            }
            _ => self.calls.retry_if_passing(error, parts),
        }
    }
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

pub(super) fn start(
    id: &TopicPartition,
    stored: Option<CommitPoint>,
    ownership: &mut Ownership,
    topics: &Topics,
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
    let last_position = ownership.last_positions.remove(id);
    queue.committed = stored.as_ref().map(|point| point.position.offset);
    if let Some(owned) = ownership.owned.get_mut(id) {
        owned.committed = stored.clone().map(|point| (point, parts.now));
    }
    if let Some(point) = stored {
        queue.progress.inherited = Arc::new(point.done_after);
        return state.start(Start::resuming(point.position), parts.config);
    }
    let (start, place) = match (last_position, parts.config.offset_reset) {
        // An idle group's offsets can expire while its members live on.
        (Some(position), _) => (Start::resuming(position), "where this member left it"),
        (None, OffsetReset::Latest) if !topics.is_new(id) => {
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
            return buffer.push_error(Error::new(ErrorKind::Config, message).at(Stage::Group));
        }
    };
    state.start(start, parts.config);
    let text = format!("{id} has no stored offset, so it starts {place}");
    buffer.notify(Notice::new(NoticeKind::NoStoredOffset, text).about(id, None));
}

/// `partitions` must be in order.
fn request(
    partitions: &[TopicPartition],
    member: &GroupMember,
    protocol: GroupProtocol,
    version: i16,
) -> OffsetFetchRequest {
    let by_topic = partitions
        .chunk_by(|a, b| a.topic == b.topic)
        .map(|of_topic| {
            let numbers = of_topic.iter().map(|id| id.partition as i32);
            (wire_topic_name(&of_topic[0].topic), numbers.collect())
        });
    let group_id = kurier_protocol::StrBytes::from(member.group_id.to_string()).into();
    // Without the flag, an offset that an open transaction is about to replace would be given.
    let request =
        OffsetFetchRequest::default().with_require_stable(version >= REQUIRE_STABLE_SINCE);
    if version < GROUPS_SINCE {
        let topics = by_topic.map(|(name, numbers)| {
            OffsetFetchRequestTopic::default()
                .with_name(name)
                .with_partition_indexes(numbers)
        });
        return request
            .with_group_id(group_id)
            .with_topics(Some(topics.collect()));
    }
    let topics = by_topic.map(|(name, numbers)| {
        OffsetFetchRequestTopics::default()
            .with_name(name)
            .with_partition_indexes(numbers)
    });
    let mut group = OffsetFetchRequestGroup::default()
        .with_group_id(group_id)
        .with_topics(Some(topics.collect()));
    if protocol == GroupProtocol::Consumer && member.generation >= 0 {
        group.member_id = Some(member.member_id.clone().into());
        group.member_epoch = member.generation;
    }
    request.with_groups(vec![group])
}

fn read_response(response: &OffsetFetchResponse) -> (ErrorCode, BTreeMap<TopicPartition, Stored>) {
    let mut answers = BTreeMap::new();
    // The two layouts have the same fields in different types.
    macro_rules! read_topics {
        ($topics:expr) => {
            for topic in $topics {
                let name = Arc::<str>::from(topic.name.as_str());
                for each in &topic.partitions {
                    let id = TopicPartition::new(name.clone(), each.partition_index as u32);
                    let stored = match ErrorCode::new(each.error_code) {
                        ErrorCode::NONE => Ok(commit_point(
                            each.committed_offset,
                            each.committed_leader_epoch,
                            each.metadata.as_deref(),
                        )),
                        code => Err(code),
                    };
                    answers.insert(id, stored);
                }
            }
        };
    }
    read_topics!(&response.topics);
    let mut whole_error = response.error_code;
    if let Some(group) = response.groups.first() {
        read_topics!(&group.topics);
        whole_error = group.error_code;
    }
    (ErrorCode::new(whole_error), answers)
}

fn commit_point(offset: i64, epoch: i32, metadata: Option<&str>) -> Option<CommitPoint> {
    (offset >= 0).then(|| CommitPoint {
        position: LogPosition {
            offset,
            epoch: (epoch >= 0).then_some(epoch),
        },
        done_after: DoneRanges::decode(metadata.unwrap_or_default(), offset),
    })
}
