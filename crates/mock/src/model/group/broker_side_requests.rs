//! ConsumerGroupHeartbeat.

use std::collections::BTreeMap;

use kurier_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kurier_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kurier_protocol::{ErrorCode, Uuid};
use regex_lite::Regex;

use super::assignors::Partitions;
use super::broker_side::{
    BrokerSideGroup, Heartbeat, Instruction, JOINING_EPOCH, STATIC_LEAVING_EPOCH,
};
use super::{Group, Sender};
use crate::model::{Answer, Call, Model};

const INVALID_REGULAR_EXPRESSION: ErrorCode = ErrorCode::new(128);
/// Before this version the coordinator makes a new member's id.
const OWN_MEMBER_ID_SINCE: i16 = 1;

impl Model {
    pub(in crate::model) fn consumer_group_heartbeat(
        &mut self,
        call: Call,
        mut request: ConsumerGroupHeartbeatRequest,
    ) -> Option<Answer> {
        if call.version < OWN_MEMBER_ID_SINCE
            && request.member_epoch == JOINING_EPOCH
            && request.member_id.is_empty()
        {
            request.member_id = self.groups.new_member_id(None).into();
        }
        let response =
            ConsumerGroupHeartbeatResponse::default().with_throttle_time_ms(call.throttle_millis);
        let response = match self.instruct(call, &request) {
            Ok(instruction) => response
                .with_member_id(Some(request.member_id))
                .with_member_epoch(instruction.epoch)
                .with_heartbeat_interval_ms(self.consumer_heartbeat_millis)
                .with_assignment(instruction.assignment.map(wire_assignment)),
            Err(code) => response.with_error_code(code.number()),
        };
        call.reply::<ConsumerGroupHeartbeatRequest>(&response)
    }

    fn instruct(
        &mut self,
        call: Call,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<Instruction, ErrorCode> {
        self.coordinates(call)?;
        if !is_well_formed(request) {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let heartbeat = self.read_heartbeat(call, request)?;
        let group_id = request.group_id.as_str();
        let is_free = match self.groups.by_id.get(group_id) {
            Some(Group::Classic(group)) => group.member_ids().next().is_none(),
            Some(Group::BrokerSide(_)) => false,
            None => true,
        };
        if is_free && request.member_epoch == JOINING_EPOCH {
            let group = Group::BrokerSide(BrokerSideGroup::default());
            self.groups.by_id.insert(group_id.to_owned(), group);
        }
        match self.groups.by_id.get_mut(group_id) {
            Some(Group::BrokerSide(group)) => group.heartbeat(&heartbeat, &self.topics),
            Some(Group::Classic(_)) | None => Err(ErrorCode::GROUP_ID_NOT_FOUND),
        }
    }

    fn read_heartbeat<'a>(
        &self,
        call: Call,
        request: &'a ConsumerGroupHeartbeatRequest,
    ) -> Result<Heartbeat<'a>, ErrorCode> {
        let wants_range = match request.server_assignor.as_deref() {
            None => None,
            Some("range") => Some(true),
            Some("uniform") => Some(false),
            Some(_) => return Err(ErrorCode::UNSUPPORTED_ASSIGNOR),
        };
        let pattern = match request.subscribed_topic_regex.as_deref() {
            None => None,
            Some("") => Some(None),
            Some(pattern) => {
                let whole_name = Regex::new(&format!("^(?:{pattern})$"));
                Some(Some(whole_name.map_err(|_| INVALID_REGULAR_EXPRESSION)?))
            }
        };
        let names = request.subscribed_topic_names.as_ref();
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let each = topics.iter().flat_map(|topic| {
                topic
                    .partitions
                    .iter()
                    .map(|&number| (topic.topic_id, number))
            });
            each.collect()
        });
        Ok(Heartbeat {
            sender: Sender {
                member_id: &request.member_id,
                instance_id: request.instance_id.as_deref(),
                generation: request.member_epoch,
            },
            rebalance_millis: Some(request.rebalance_timeout_ms).filter(|&millis| millis >= 0),
            topic_names: names.map(|names| names.iter().map(|name| name.to_string()).collect()),
            pattern,
            wants_range,
            owned,
            now_millis: call.now_millis,
            session_ends_at: self.broker_side_session_end(call.now_millis),
        })
    }
}

fn is_well_formed(request: &ConsumerGroupHeartbeatRequest) -> bool {
    let suits_epoch = match request.member_epoch {
        JOINING_EPOCH => {
            request.rebalance_timeout_ms >= 0
                && request.topic_partitions.as_ref().is_some_and(Vec::is_empty)
                && (request.subscribed_topic_names.is_some()
                    || request.subscribed_topic_regex.is_some())
        }
        STATIC_LEAVING_EPOCH => request.instance_id.is_some(),
        epoch => epoch > STATIC_LEAVING_EPOCH,
    };
    suits_epoch
        && !request.group_id.is_empty()
        && !request.member_id.is_empty()
        && request.instance_id.as_deref() != Some("")
        && request.rack_id.as_deref() != Some("")
}

fn wire_assignment(partitions: Partitions) -> Assignment {
    let mut by_topic = BTreeMap::<Uuid, Vec<i32>>::new();
    for (topic, number) in partitions {
        by_topic.entry(topic).or_default().push(number);
    }
    let topics = by_topic.into_iter().map(|(id, numbers)| {
        TopicPartitions::default()
            .with_topic_id(id)
            .with_partitions(numbers)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
