//! Requests that go to the leader of each of several partitions.

use std::collections::{BTreeMap, BTreeSet};

use kurier_cluster::machine::Peer;
use kurier_cluster::state::{MetadataQuery, MetadataSnapshot};
use kurier_cluster::{BrokerId, Error, Stage, TopicPartition, wire_millis};
use kurier_protocol::list_offsets::{self, IsolationLevel, LogPoint, OffsetQuery};
use kurier_protocol::messages::DeleteRecordsRequest;
use kurier_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kurier_protocol::{Api, ErrorCode, wire_topic_name};

use crate::core::Requester;

/// A result for each partition.
pub type ByPartition<T> = BTreeMap<TopicPartition, Result<T, ErrorCode>>;

/// `None` where no record is as late as the time.
pub(crate) async fn offsets_of(
    requester: Requester,
    points: BTreeMap<TopicPartition, LogPoint>,
    isolation: IsolationLevel,
) -> Result<ByPartition<Option<i64>>, Error> {
    let build = |entries: &[(TopicPartition, LogPoint)]| {
        let queries = entries.iter().map(|(id, point)| OffsetQuery {
            topic: &id.topic,
            partition: id.partition,
            point: *point,
            leader_epoch: None,
        });
        list_offsets::request(queries, isolation)
    };
    ask_leaders(requester, points, build, |response| {
        let answers = list_offsets::answers(&response);
        answers
            .map(|each| (TopicPartition::new(each.topic, each.partition), each.offset))
            .collect()
    })
    .await
}

/// Deletes the records before each offset, or with `None` all, and gives each log's new start.
pub(crate) async fn delete_records(
    requester: Requester,
    offsets: BTreeMap<TopicPartition, Option<i64>>,
) -> Result<ByPartition<i64>, Error> {
    const HIGH_WATERMARK: i64 = -1;
    let timeout = wire_millis(requester.config.request_timeout / 2);
    let build = |entries: &[(TopicPartition, Option<i64>)]| {
        let topics = entries
            .chunk_by(|a, b| a.0.topic == b.0.topic)
            .map(|of_topic| {
                let partitions = of_topic.iter().map(|(id, offset)| {
                    DeleteRecordsPartition::default()
                        .with_partition_index(id.partition as i32)
                        .with_offset(offset.unwrap_or(HIGH_WATERMARK))
                });
                DeleteRecordsTopic::default()
                    .with_name(wire_topic_name(&of_topic[0].0.topic))
                    .with_partitions(partitions.collect())
            });
        DeleteRecordsRequest::default()
            .with_topics(topics.collect())
            .with_timeout_ms(timeout)
    };
    ask_leaders(requester, offsets, build, |response| {
        let mut starts = ByPartition::new();
        for topic in &response.topics {
            for each in &topic.partitions {
                let start = match ErrorCode::new(each.error_code) {
                    ErrorCode::NONE => Ok(each.low_watermark),
                    code => Err(code),
                };
                starts.insert(
                    TopicPartition::new(topic.name.as_str(), each.partition_index as u32),
                    start,
                );
            }
        }
        starts
    })
    .await
}

/// Sends each leader one request, and asks again for the partitions whose failure may pass.
async fn ask_leaders<Q: Copy, A: Api<Response: Send> + Send + 'static, T>(
    mut requester: Requester,
    mut wanted: BTreeMap<TopicPartition, Q>,
    build: impl Fn(&[(TopicPartition, Q)]) -> A,
    read: impl Fn(A::Response) -> ByPartition<T>,
) -> Result<ByPartition<T>, Error> {
    let mut results = ByPartition::new();
    while !wanted.is_empty() {
        let topics = BTreeSet::from_iter(wanted.keys().map(|id| id.topic.clone()));
        let metadata = requester.metadata(&MetadataQuery::topics(topics)).await?;
        let mut failure = None;
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (id, question) in std::mem::take(&mut wanted) {
            match leader_of(&id, &metadata) {
                Ok(leader) => by_leader.entry(leader).or_default().push((id, question)),
                Err(code @ ErrorCode::LEADER_NOT_AVAILABLE) => {
                    failure = Some(refusal(&id, code));
                    wanted.insert(id, question);
                }
                Err(code) => drop(results.insert(id, Err(code))),
            }
        }
        for (leader, entries) in by_leader {
            let request = build(&entries);
            let mut answers = match requester.send(Peer::Broker(leader), |_| request).await {
                Ok(answer) => read(answer.response),
                Err(lost) if Requester::may_pass(&lost.error) => {
                    failure = Some(lost.error);
                    wanted.extend(entries);
                    continue;
                }
                Err(lost) => return Err(lost.error),
            };
            for (id, question) in entries {
                match answers
                    .remove(&id)
                    .unwrap_or(Err(ErrorCode::UNKNOWN_SERVER_ERROR))
                {
                    Err(code) if code.is_retriable() => {
                        failure = Some(refusal(&id, code));
                        wanted.insert(id, question);
                    }
                    result => drop(results.insert(id, result)),
                }
            }
        }
        if let Some(error) = failure {
            requester.back_off(error).await?;
        }
    }
    Ok(results)
}

fn leader_of(id: &TopicPartition, metadata: &MetadataSnapshot) -> Result<BrokerId, ErrorCode> {
    let mut partitions = metadata.described_topic(&id.topic)?.partitions.iter();
    let found = partitions.find(|each| each.partition == id.partition);
    let found = found.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
    found.leader.ok_or(ErrorCode::LEADER_NOT_AVAILABLE)
}

fn refusal(id: &TopicPartition, code: ErrorCode) -> Error {
    Error::rejected(format_args!("{id} is not served"), code, None).at(Stage::Admin)
}
