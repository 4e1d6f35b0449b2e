//! Where a partition's log begins and ends.

use std::ops::Range;

use kurier_cluster::machine::Peer;
use kurier_cluster::state::MetadataQuery;
use kurier_cluster::{Error, ErrorKind, Stage, TopicPartition};
use kurier_protocol::ErrorCode;
use kurier_protocol::list_offsets::{self, IsolationLevel, LogPoint, OffsetQuery};

use crate::core::Requester;
use crate::description::describe;

pub(crate) async fn range(
    mut requester: Requester,
    partition: TopicPartition,
    isolation: IsolationLevel,
) -> Result<Range<i64>, Error> {
    let query = MetadataQuery::topics([partition.topic.clone()]);
    loop {
        let metadata = requester.metadata(&query).await?;
        let topic = describe(&metadata, &partition.topic)?;
        let mut partitions = topic.partitions.iter();
        let Some(found) = partitions.find(|each| each.partition == partition.partition) else {
            let TopicPartition { topic, partition } = partition;
            let message = format!("topic {topic:?} has no partition {partition}");
            return Err(Error::new(ErrorKind::UnknownPartition, message));
        };
        let asked = match found.leader {
            Some(leader) => {
                ask_leader(&mut requester, Peer::Broker(leader), &partition, isolation).await
            }
            None => Err(refused(&partition, ErrorCode::LEADER_NOT_AVAILABLE)),
        };
        match asked {
            // A leader that denies a topic that metadata lists has yet to hear of it.
            Err(error)
                if Requester::may_pass(&error) || error.kind() == ErrorKind::UnknownTopic =>
            {
                requester.back_off(error).await?;
            }
            result => return result,
        }
    }
}

async fn ask_leader(
    requester: &mut Requester,
    leader: Peer,
    partition: &TopicPartition,
    isolation: IsolationLevel,
) -> Result<Range<i64>, Error> {
    let mut offsets = [0; 2];
    for (offset, point) in offsets.iter_mut().zip([LogPoint::Start, LogPoint::End]) {
        let query = OffsetQuery {
            topic: &partition.topic,
            partition: partition.partition,
            point,
            leader_epoch: None,
        };
        let request = list_offsets::request([query], isolation);
        let reply = requester.send(leader, |_| request).await;
        let response = reply.map_err(|lost| lost.error)?.response;
        let answer = list_offsets::answers(&response).next();
        let found = answer.map_or(Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION), |answer| {
            answer.offset
        });
        let found = found.and_then(|offset| offset.ok_or(ErrorCode::OFFSET_NOT_AVAILABLE));
        *offset = found.map_err(|code| refused(partition, code).on_broker(leader.broker()))?;
    }
    let [start, end] = offsets;
    Ok(start..end)
}

fn refused(partition: &TopicPartition, code: ErrorCode) -> Error {
    let what = format_args!("cannot find the offsets of {partition}");
    Error::rejected(what, code, None).at(Stage::Fetch)
}
