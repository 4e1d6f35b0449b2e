//! Membership under the protocol of KIP-848, in which the coordinator assigns the partitions and one
//! request, ConsumerGroupHeartbeat, does everything.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::Reply;
use kurier_cluster::{Error, ErrorKind, Time, TopicPartition, wire_millis};
use kurier_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kurier_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kurier_protocol::{ErrorCode, StrBytes, Uuid, wire_topic_name};

use super::coordinator::CoordinatorCalls;
use super::member::{Context, Intent, Member, MemberRefused, session_expired};
use crate::config::ConsumerConfig;
use crate::core::request::{Completed, MemberReply};
use crate::report::GroupMember;

/// Version 0 is the preview of Kafka 3.7 to 3.9, in which the coordinator makes the member id.
const OWN_MEMBER_ID_SINCE: i16 = 1;
const JOINING_EPOCH: i32 = 0;
const LEAVING_EPOCH: i32 = -1;
/// A static member leaves with this epoch, and its partitions wait for it until the session ends.
const STATIC_LEAVING_EPOCH: i32 = -2;
/// A coordinator that asks for heartbeats at a higher rate is not obeyed.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const UNAVAILABLE: &str = "the cluster does not offer group.protocol=consumer, which needs Kafka 4.0 \
                           with group.version 1; use the default, classic";

/// What a heartbeat told the coordinator. A change is told at once.
#[derive(Clone, Debug, Eq, PartialEq)]
struct Told {
    topics: BTreeSet<Arc<str>>,
    ownership_version: u64,
}

/// Whether the coordinator has a static member's instance id down for this very member. If so, it
/// refuses a join with the words that it has for a second process.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum InstanceClaim {
    None,
    /// A join has been accepted, or has had no answer.
    Possible,
    /// A join was refused, so the member leaves before it tries again.
    ToRelease,
}

#[derive(Debug)]
struct InFlight {
    epoch: i32,
    sent_at: Time,
    told: Told,
}

#[derive(Debug)]
pub(super) struct BrokerSideMember {
    config: Arc<ConsumerConfig>,
    calls: CoordinatorCalls,
    /// The member makes its own id, and keeps it for its whole life.
    member_id: String,
    epoch: i32,
    /// Whether the coordinator may count the member as one of the group.
    is_known: bool,
    instance_claim: InstanceClaim,
    in_flight: Option<InFlight>,
    /// What the last heartbeat that was answered said.
    told: Option<Told>,
    next_heartbeat_at: Time,
    session_ends_at: Time,
    /// The partitions that the member is to own, by topic id.
    assigned: BTreeMap<Uuid, BTreeSet<u32>>,
    /// Whether the ownership's target lacks some of `assigned`, or has others.
    is_target_outdated: bool,
    /// The id under which each topic was last assigned.
    topic_ids: BTreeMap<Arc<str>, Uuid>,
}

impl BrokerSideMember {
    pub(super) fn new(
        config: Arc<ConsumerConfig>,
        calls: CoordinatorCalls,
        random: &mut fastrand::Rng,
    ) -> Self {
        Self {
            config,
            calls,
            member_id: Uuid::from_u128(random.u128(..)).to_string(),
            epoch: JOINING_EPOCH,
            is_known: false,
            instance_claim: InstanceClaim::None,
            in_flight: None,
            told: None,
            next_heartbeat_at: Time::ZERO,
            session_ends_at: Time::NEVER,
            assigned: BTreeMap::new(),
            is_target_outdated: false,
            topic_ids: BTreeMap::new(),
        }
    }

    /// The next heartbeat joins, and says that the member owns nothing.
    fn reset(&mut self) {
        self.epoch = JOINING_EPOCH;
        self.told = None;
        self.session_ends_at = Time::NEVER;
        self.assigned.clear();
        self.is_target_outdated = true;
    }

    fn lose(&mut self, why: &Error, context: &mut Context<'_, '_>) {
        self.reset();
        context.ownership.lose_all(why, context.parts);
    }

    /// Partitions of a topic whose id is not known yet are taken on once metadata has it.
    fn update_target(&mut self, context: &mut Context<'_, '_>) {
        let mut target = BTreeSet::new();
        let mut has_unknown_ids = false;
        for (&id, numbers) in &self.assigned {
            let known = self
                .topic_ids
                .iter()
                .find(|(_, known)| **known == id)
                .map(|(name, _)| name);
            let Some(name) = known
                .or(context.parts.cluster.metadata().topic_name(id))
                .cloned()
            else {
                has_unknown_ids = true;
                continue;
            };
            target.extend(
                numbers
                    .iter()
                    .map(|&number| TopicPartition::new(name.clone(), number)),
            );
            self.topic_ids.insert(name, id);
        }
        let owned_topics: BTreeSet<_> = context
            .ownership
            .owned()
            .into_iter()
            .map(|id| &id.topic)
            .collect();
        self.topic_ids
            .retain(|name, id| self.assigned.contains_key(id) || owned_topics.contains(name));
        if self.epoch == JOINING_EPOCH {
            context.ownership.set_target(target);
        } else {
            context.ownership.take_assignment(target);
        }
        self.is_target_outdated = has_unknown_ids;
        if has_unknown_ids {
            context.topics.refresh_all(context.parts);
        }
    }

    /// Every heartbeat gives every field. The coordinator then repeats the assignment each time,
    /// and a lost answer can neither hide an assignment nor get the member fenced.
    fn request(
        &self,
        epoch: i32,
        topics: &BTreeSet<Arc<str>>,
        context: &Context<'_, '_>,
    ) -> ConsumerGroupHeartbeatRequest {
        // A partition whose topic's name is still unknown may be taken on at any moment. Leaving it
        // out would tell the coordinator that it is free to move.
        let mut owned = self.assigned.clone();
        for id in context.ownership.owned() {
            if let Some(&topic_id) = self.topic_ids.get(&id.topic) {
                owned.entry(topic_id).or_default().insert(id.partition);
            }
        }
        let owned = owned.into_iter().map(|(id, numbers)| {
            TopicPartitions::default()
                .with_topic_id(id)
                .with_partitions(numbers.into_iter().map(|number| number as i32).collect())
        });
        let text = |text: &Option<String>| text.clone().map(StrBytes::from);
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(StrBytes::from(self.calls.group_id()).into())
            .with_member_id(self.member_id.clone().into())
            .with_member_epoch(epoch)
            .with_instance_id(text(&self.config.instance_id))
            .with_rack_id(text(&self.config.rack))
            .with_rebalance_timeout_ms(wire_millis(self.config.max_poll_interval))
            .with_subscribed_topic_names(Some(
                topics.iter().map(|name| wire_topic_name(name)).collect(),
            ))
            .with_server_assignor(text(&self.config.server_assignor))
            .with_topic_partitions(Some(owned.collect()))
    }

    /// The epoch of the heartbeat that is due, if one is.
    fn due_epoch(&self, topics: &BTreeSet<Arc<str>>, context: &Context<'_, '_>) -> Option<i32> {
        if context.intent == Intent::Leave && !context.ownership.owns_any() {
            let is_static = self.config.instance_id.is_some();
            return self.is_known.then_some(if is_static {
                STATIC_LEAVING_EPOCH
            } else {
                LEAVING_EPOCH
            });
        }
        if self.instance_claim == InstanceClaim::ToRelease {
            return Some(STATIC_LEAVING_EPOCH);
        }
        if self.epoch == JOINING_EPOCH {
            // Some brokers refuse a member that joins with no topics.
            return (context.intent == Intent::Stay && !topics.is_empty()).then_some(JOINING_EPOCH);
        }
        let has_news = self.told.as_ref().is_none_or(|told| {
            told.topics != *topics
                || told.ownership_version != context.ownership.version()
                    && context.ownership.is_settled()
        });
        (has_news || self.next_heartbeat_at <= context.parts.now).then_some(self.epoch)
    }

    fn take_heartbeat(
        &mut self,
        reply: Reply<ConsumerGroupHeartbeatResponse>,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        let Some(sent) = self.in_flight.take() else {
            return Ok(());
        };
        let has_no_answer = reply.as_ref().is_err_and(|lost| lost.was_sent);
        if sent.epoch == JOINING_EPOCH && has_no_answer {
            self.instance_claim = InstanceClaim::Possible;
        }
        if sent.epoch < JOINING_EPOCH {
            if self.instance_claim == InstanceClaim::ToRelease && context.intent == Intent::Stay {
                return self.take_release(reply, context);
            }
            self.is_known = false;
            self.reset();
            return Ok(());
        }
        let answer = self
            .calls
            .take_reply(reply, context.parts)
            .map_err(|error| {
                self.is_known = false;
                error.advising(UNAVAILABLE)
            });
        let Some(response) = answer? else {
            return Ok(());
        };
        let code = ErrorCode::new(response.error_code);
        // After these, too, the coordinator may have stored a join.
        if matches!(
            code,
            ErrorCode::NONE | ErrorCode::COORDINATOR_NOT_AVAILABLE | ErrorCode::NOT_COORDINATOR
        ) {
            self.instance_claim = InstanceClaim::Possible;
        }
        if sent.epoch != self.epoch {
            return Ok(());
        } else if code != ErrorCode::NONE {
            let error = self.calls.refusal(
                "a heartbeat was refused by",
                code,
                response.error_message.as_deref(),
            );
            return self.take_refusal(error, context);
        } else if response.member_epoch <= JOINING_EPOCH {
            return self.take_refusal(
                self.calls
                    .refusal("no epoch was given by", ErrorCode::UNKNOWN_MEMBER_ID, None),
                context,
            );
        }
        self.calls.succeeded();
        self.epoch = response.member_epoch;
        self.told = Some(sent.told);
        self.session_ends_at = sent.sent_at + self.config.session_timeout;
        let interval = Duration::from_millis(response.heartbeat_interval_ms.max(0) as u64);
        let interval = interval
            .min(self.config.session_timeout / 3)
            .max(SHORTEST_INTERVAL);
        self.next_heartbeat_at = sent.sent_at + interval;
        if let Some(assignment) = response.assignment {
            let numbers = |numbers: Vec<i32>| {
                numbers
                    .into_iter()
                    .filter_map(|number| u32::try_from(number).ok())
                    .collect()
            };
            let topics = assignment.topic_partitions.into_iter();
            let assigned = topics
                .map(|topic| (topic.topic_id, numbers(topic.partitions)))
                .collect();
            self.is_target_outdated |= assigned != self.assigned;
            self.assigned = assigned;
        }
        Ok(())
    }

    /// The coordinator refuses the leave if the instance id is another member's. The next join then
    /// fails for good.
    fn take_release(
        &mut self,
        reply: Reply<ConsumerGroupHeartbeatResponse>,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        let Some(response) = self.calls.take_reply(reply, context.parts)? else {
            return Ok(());
        };
        let code = ErrorCode::new(response.error_code);
        let error = self.calls.refusal("cannot leave", code, None);
        if code == ErrorCode::NONE || self.calls.retry_if_passing(error, context.parts).is_err() {
            self.instance_claim = InstanceClaim::None;
        }
        Ok(())
    }

    fn take_refusal(&mut self, error: Error, context: &mut Context<'_, '_>) -> Result<(), Error> {
        let id = self.config.instance_id.clone().unwrap_or_default();
        let fatal = match error.code() {
            Some(ErrorCode::FENCED_MEMBER_EPOCH | ErrorCode::UNKNOWN_MEMBER_ID) => {
                self.lose(&error, context);
                self.calls.back_off(error, context.parts);
                return Ok(());
            }
            // An empty group can be deleted under a member that has not been heard from.
            Some(ErrorCode::GROUP_ID_NOT_FOUND) if self.epoch != JOINING_EPOCH => {
                self.lose(&error, context);
                return Ok(());
            }
            Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED) => {
                self.calls.back_off(error, context.parts);
                return Ok(());
            }
            Some(ErrorCode::UNRELEASED_INSTANCE_ID)
                if self.instance_claim == InstanceClaim::Possible =>
            {
                self.instance_claim = InstanceClaim::ToRelease;
                self.calls.back_off(error, context.parts);
                return Ok(());
            }
            Some(ErrorCode::FENCED_INSTANCE_ID | ErrorCode::UNRELEASED_INSTANCE_ID) => {
                let message =
                    format!("another consumer has group.instance.id {id:?}; give each its own");
                Error::new(ErrorKind::Fenced, message).caused_by(error)
            }
            Some(ErrorCode::UNSUPPORTED_VERSION) => error.advising(UNAVAILABLE),
            _ => match self.calls.retry_if_passing(error, context.parts) {
                Ok(()) => return Ok(()),
                Err(error) => error,
            },
        };
        self.is_known = false;
        self.lose(&fatal, context);
        Err(fatal)
    }
}

impl Member for BrokerSideMember {
    fn identity(&self) -> Option<GroupMember> {
        if self.epoch == JOINING_EPOCH {
            return None;
        }
        Some(GroupMember {
            group_id: self.config.group_id.clone()?,
            member_id: self.member_id.clone(),
            generation: self.epoch,
            instance_id: self.config.instance_id.clone(),
        })
    }

    fn update(&mut self, context: &mut Context<'_, '_>) {
        if self.session_ends_at <= context.parts.now {
            self.lose(
                &session_expired(context.parts, self.calls.last_error.clone()),
                context,
            );
        }
        if self.is_target_outdated {
            self.update_target(context);
        }
    }

    fn send(&mut self, context: &mut Context<'_, '_>) {
        let Some(topics) = context.topics.subscribed() else {
            return;
        };
        if self.in_flight.is_some() {
            return;
        }
        let Some(epoch) = self.due_epoch(topics, context) else {
            return;
        };
        let topics = topics.clone();
        let Some(peer) = self.calls.reach(context.parts) else {
            return;
        };
        let request = self.request(epoch, &topics, context);
        self.is_known = true;
        self.in_flight = Some(InFlight {
            epoch,
            sent_at: context.parts.now,
            told: Told {
                topics,
                ownership_version: context.ownership.version(),
            },
        });
        let mut options = CoordinatorCalls::prompt(context.parts);
        options.versions = OWN_MEMBER_ID_SINCE..=i16::MAX;
        let on_reply = |reply| Completed::Member(MemberReply::ConsumerHeartbeat(reply));
        context
            .parts
            .cluster
            .send(peer, &request, options, context.parts.now, on_reply);
    }

    fn take_reply(
        &mut self,
        reply: MemberReply,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        match reply {
            MemberReply::ConsumerHeartbeat(reply) => self.take_heartbeat(reply, context),
            _ => Ok(()),
        }
    }

    /// A heartbeat settles whether the member only has a new epoch, or has been fenced.
    fn take_commit_refusal(
        &mut self,
        refused: MemberRefused,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        if refused.member.generation == self.epoch {
            self.next_heartbeat_at = self.next_heartbeat_at.min(context.parts.now);
        }
        Ok(())
    }

    fn has_left(&self) -> bool {
        !self.is_known
    }

    fn timers(&self) -> [Time; 3] {
        [
            self.next_heartbeat_at,
            self.session_ends_at,
            self.calls.retry_at(),
        ]
    }
}
