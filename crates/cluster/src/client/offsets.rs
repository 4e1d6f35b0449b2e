//! Where a partition's log begins and ends.

use std::sync::Arc;

use kurier_protocol::messages::ListOffsetsRequest;
use kurier_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kurier_protocol::{ErrorCode, wire_topic_name};

use super::admin::Admin;
use super::{BrokerDescription, TopicDescription};
use crate::io::dial;
use crate::{Error, ErrorKind, Stage};

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

impl Admin {
    pub(super) async fn offsets(mut self, partition: u32) -> Result<std::ops::Range<i64>, Error> {
        let name = &self.topic;
        let refused = |code| {
            let what = format_args!("cannot find the offsets of {name:?}, partition {partition}");
            Error::rejected(what, code, None).at(Stage::Fetch)
        };
        let metadata = self.entry.metadata(&[name]).await?;
        let topic = TopicDescription::read(name, &metadata)?;
        let Some(found) = topic.partitions().iter().find(|p| p.partition() == partition) else {
            let message = format!("topic {name:?} has no partition {partition}");
            return Err(Error::new(ErrorKind::UnknownPartition, message));
        };
        let leader = (BrokerDescription::list(&metadata).into_iter())
            .find(|broker| Some(broker.id()) == found.leader())
            .ok_or_else(|| refused(ErrorCode::LEADER_NOT_AVAILABLE))?;
        let patience = self.config.setup_timeout.base;
        let mut session = dial(Arc::clone(&self.config), leader.address, patience).await?;
        let mut ends = [EARLIEST, LATEST];
        for end in &mut ends {
            let entry = ListOffsetsPartition::default()
                .with_partition_index(partition as i32)
                .with_timestamp(*end);
            let topic = ListOffsetsTopic::default()
                .with_name(wire_topic_name(name))
                .with_partitions(vec![entry]);
            let request =
                ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
            let answer = session.call(&request).await?.topics.pop();
            *end = match answer.and_then(|mut topic| topic.partitions.pop()) {
                Some(answer) if answer.error_code == 0 => answer.offset,
                Some(answer) => return Err(refused(ErrorCode::new(answer.error_code))),
                None => return Err(refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)),
            };
        }
        Ok(ends[0]..ends[1])
    }
}
