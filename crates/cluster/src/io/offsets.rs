//! Asking a leader for offsets.

use std::collections::BTreeMap;

use kurier_protocol::messages::ListOffsetsRequest;
use kurier_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kurier_protocol::{ErrorCode, wire_topic_name};

use super::Session;
use crate::types::Error;

/// A place in a partition's log.
#[derive(Clone, Copy, Debug)]
pub enum LogPoint {
    /// The oldest record.
    Start,
    /// Past the newest record.
    End,
    /// The first record at or after these milliseconds since 1970. Its offset is -1 if there is none.
    Time(i64),
}

impl Session {
    /// The offset of one point in each partition. `committed` ends a log at its first open transaction.
    pub async fn list_offsets(
        &mut self,
        topic: &str,
        points: impl IntoIterator<Item = (u32, LogPoint)>,
        committed: bool,
    ) -> Result<BTreeMap<u32, Result<i64, ErrorCode>>, Error> {
        let entry = |(partition, point): (u32, LogPoint)| {
            let time = match point {
                LogPoint::Start => -2,
                LogPoint::End => -1,
                LogPoint::Time(millis) => millis.max(0),
            };
            ListOffsetsPartition::default()
                .with_partition_index(partition as i32)
                .with_timestamp(time)
        };
        let topic = ListOffsetsTopic::default()
            .with_name(wire_topic_name(topic))
            .with_partitions(points.into_iter().map(entry).collect());
        let request = ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(committed.into())
            .with_topics(vec![topic]);
        let answers = self
            .call(&request)
            .await?
            .topics
            .into_iter()
            .flat_map(|t| t.partitions);
        let found = answers.map(|answer| match ErrorCode::new(answer.error_code) {
            ErrorCode::NONE => (answer.partition_index as u32, Ok(answer.offset)),
            code => (answer.partition_index as u32, Err(code)),
        });
        Ok(found.collect())
    }
}
