//! Requests that go to the leader of each of several partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use kurier_cluster::machine::Peer;
use kurier_cluster::state::{MetadataQuery, MetadataSnapshot};
use kurier_cluster::{BrokerId, Error, Stage, TopicPartition, wire_millis};
use kurier_protocol::list_offsets::{self, IsolationLevel, LogPoint, OffsetQuery};
use kurier_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kurier_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kurier_protocol::messages::{DeleteRecordsRequest, DescribeLogDirsRequest};
use kurier_protocol::{Api, ErrorCode, wire_topic_name};

use crate::core::Requester;

/// A result for each partition.
pub type ByPartition<T> = BTreeMap<TopicPartition, Result<T, Error>>;

/// A broker's answer for each partition.
pub(crate) type Answers<T> = BTreeMap<TopicPartition, Result<T, ErrorCode>>;

/// How long a partition or a broker that fails is tried again. It is enough for an election.
pub(crate) const PARTIAL_RESULTS_AFTER: Duration = Duration::from_secs(10);

/// From each partition's oldest offset to its high watermark.
pub(crate) async fn ranges_of(
    requester: &mut Requester,
    partitions: &[TopicPartition],
) -> Result<ByPartition<Range<i64>>, Error> {
    let isolation = IsolationLevel::ReadUncommitted;
    let at = |point| partitions.iter().map(|id| (id.clone(), point)).collect();
    let starts = offsets_of(requester, at(LogPoint::Start), isolation).await?;
    let ends = offsets_of(requester, at(LogPoint::End), isolation).await?;
    let ranges = starts
        .into_iter()
        .zip(ends.into_values())
        .map(|((id, start), end)| {
            let missing = || refusal(&id, ErrorCode::OFFSET_NOT_AVAILABLE);
            let range =
                start.and_then(|start| Ok(start.ok_or_else(missing)?..end?.ok_or_else(missing)?));
            (id, range)
        });
    Ok(ranges.collect())
}

/// The bytes of each partition's log on its leader.
pub(crate) async fn sizes_of(
    requester: &mut Requester,
    partitions: Vec<TopicPartition>,
) -> Result<ByPartition<u64>, Error> {
    let build = |entries: &[(TopicPartition, ())]| {
        let topics = entries
            .chunk_by(|a, b| a.0.topic == b.0.topic)
            .map(|of_topic| {
                DescribableLogDirTopic::default()
                    .with_topic(wire_topic_name(&of_topic[0].0.topic))
                    .with_partitions(
                        of_topic
                            .iter()
                            .map(|(id, ())| id.partition as i32)
                            .collect(),
                    )
            });
        DescribeLogDirsRequest::default().with_topics(Some(topics.collect()))
    };
    let wanted: BTreeMap<_, _> = partitions.into_iter().map(|id| (id, ())).collect();
    // A broker that refuses the request lists no partition, and an old one gives no code either.
    let refused = |id: &TopicPartition| (id.clone(), Err(ErrorCode::CLUSTER_AUTHORIZATION_FAILED));
    let all_refused: Answers<u64> = wanted.keys().map(refused).collect();
    ask_leaders(requester, wanted, build, |response| {
        if response.results.is_empty() {
            return all_refused.clone();
        }
        let mut sizes = Answers::new();
        for topic in response.results.iter().flat_map(|folder| &folder.topics) {
            for each in topic.partitions.iter().filter(|each| !each.is_future_key) {
                let id = TopicPartition::new(topic.name.as_str(), each.partition_index as u32);
                sizes.insert(id, Ok(each.partition_size.max(0) as u64));
            }
        }
        sizes
    })
    .await
}

/// `None` where no record is as late as the time.
pub(crate) async fn offsets_of(
    requester: &mut Requester,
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
    requester: &mut Requester,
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
        let mut starts = Answers::new();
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
pub(crate) async fn ask_leaders<Q: Copy, A: Api<Response: Send> + Send + 'static, T>(
    requester: &mut Requester,
    mut wanted: BTreeMap<TopicPartition, Q>,
    build: impl Fn(&[(TopicPartition, Q)]) -> A,
    read: impl Fn(A::Response) -> Answers<T>,
) -> Result<ByPartition<T>, Error> {
    requester.settle_for_partial_results_after(PARTIAL_RESULTS_AFTER);
    let mut results = ByPartition::new();
    while !wanted.is_empty() {
        let topics = BTreeSet::from_iter(wanted.keys().map(|id| id.topic.clone()));
        let metadata = requester.metadata(&MetadataQuery::topics(topics)).await?;
        let asked = std::mem::take(&mut wanted);
        let mut failure = None;
        // A partition's latest failure stands as its result until a later answer replaces it.
        let mut settle = |id: TopicPartition, question, result: Result<T, Error>, may_pass| {
            if let (Err(error), true) = (&result, may_pass) {
                failure = Some(error.clone());
                wanted.insert(id.clone(), question);
            }
            results.insert(id, result);
        };
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for (id, question) in asked {
            match leader_of(&id, &metadata) {
                Ok(leader) => by_leader.entry(leader).or_default().push((id, question)),
                Err(code) => {
                    let error = refusal(&id, code);
                    settle(
                        id,
                        question,
                        Err(error),
                        code == ErrorCode::LEADER_NOT_AVAILABLE,
                    );
                }
            }
        }
        for (leader, entries) in by_leader {
            let request = build(&entries);
            let mut answers = match requester.ask(Peer::Broker(leader), |_| request).await {
                Err(error) if !Requester::may_pass(&error) => return Err(error),
                answered => answered.map(&read),
            };
            for (id, question) in entries {
                match answers.as_mut().map(|answers| answers.remove(&id)) {
                    Ok(Some(Ok(value))) => settle(id, question, Ok(value), false),
                    Ok(refused) => {
                        let code = refused.and_then(Result::err);
                        let code = code.unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR);
                        let error = refusal(&id, code);
                        settle(id, question, Err(error), code.is_retriable());
                    }
                    Err(error) => settle(id, question, Err(error.clone()), true),
                }
            }
        }
        if let Some(error) = failure
            && let Err(error) = requester.back_off(error).await
        {
            return if requester.has_deadline() {
                Err(error)
            } else {
                Ok(results)
            };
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

pub(crate) fn refusal(id: &TopicPartition, code: ErrorCode) -> Error {
    Error::rejected(format_args!("the request for {id} was refused"), code, None).at(Stage::Admin)
}
