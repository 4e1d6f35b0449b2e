//! Giving each partition its part of a broker's reply.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::{Answer, Cluster, NoAnswer};
use kurier_cluster::{Address, BrokerId, Error, ErrorKind, Stage, Time, TopicPartition};
use kurier_protocol::ErrorCode;
use kurier_protocol::messages::FetchResponse;

use super::Fetcher;
use super::offsets::{self, Offsets};
use super::records::{ResponseReader, TOPIC_IDS_SINCE};
use super::session::is_session_error;
use crate::core::assignment::Assignment;
use crate::core::partition::{Failure, PartitionState};
use crate::core::request::{Asked, Completed, PartitionsReply, SentRequest};
use crate::memory::{Charge, Pool};

/// A broker that answers at once with nothing must not make the core spin.
const EMPTY_FETCH_INTERVAL: Duration = Duration::from_millis(10);

type Failures<'a> = Vec<(&'a Asked, Failure)>;

impl Fetcher {
    /// Returns the failures that trying again will not mend.
    pub(in crate::core) fn take_reply(
        &mut self,
        sent: &SentRequest,
        reply: PartitionsReply,
        assignment: &mut Assignment,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) -> Vec<(TopicPartition, Failure)> {
        self.brokers.entry(sent.broker).or_default().is_in_flight = false;
        let failures = match reply {
            PartitionsReply::ListOffsets(Ok(answer)) => {
                let found = offsets::listed_offsets(&answer.response);
                settle(sent, assignment, |state, asked| {
                    let offset = offset_for(state, &found)?;
                    state.take_offset(offset, asked.leader, &self.config, now)
                })
            }
            PartitionsReply::EpochCheck(Ok(answer)) => {
                let found = offsets::epoch_ends(&answer.response);
                settle(sent, assignment, |state, asked| {
                    let epoch_end = offset_for(state, &found)?;
                    state.take_epoch_end(epoch_end, asked.leader, &self.config)
                })
            }
            PartitionsReply::Fetch(Ok(answer), reserved) => {
                self.take_fetch(sent, answer, &reserved, assignment, cluster, now)
            }
            PartitionsReply::Fetch(Err(lost), _) => {
                self.brokers
                    .entry(sent.broker)
                    .or_default()
                    .session
                    .reopen();
                fail_all(sent, lost, assignment)
            }
            PartitionsReply::ListOffsets(Err(lost)) | PartitionsReply::EpochCheck(Err(lost)) => {
                fail_all(sent, lost, assignment)
            }
        };
        if !failures.is_empty() {
            self.buffer.lock().metrics.fetch_errors += failures.len() as u64;
        }
        let mut lasting = Vec::new();
        for (asked, failure) in failures {
            match failure {
                Failure::Passing(error) => self.retry_later(
                    asked,
                    error.on_broker(sent.broker),
                    assignment,
                    cluster,
                    now,
                ),
                Failure::Fatal(error) => lasting.push((
                    asked.id.clone(),
                    Failure::Fatal(error.on_broker(sent.broker)),
                )),
                gap @ Failure::Gap(_) => lasting.push((asked.id.clone(), gap)),
            }
        }
        lasting
    }

    fn retry_later(
        &mut self,
        asked: &Asked,
        error: Error,
        assignment: &mut Assignment,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) {
        tracing::debug!(%error, "{} could not be read", asked.id);
        let topic = cluster.metadata().topic(&asked.id.topic);
        let has_new_leader =
            topic.is_some_and(|topic| topic.leader(asked.id.partition).epoch > asked.leader.epoch);
        cluster.refresh(&asked.id.topic, false);
        let Some(state) = assignment.get_mut(&asked.id) else {
            return;
        };
        state.wants_quick_answer = true;
        state.forget_replica();
        let is_first_failure = state.stall.is_none();
        let stall = state.note_stall(error, &self.config, now);
        if !(has_new_leader && is_first_failure) {
            stall.back_off(&self.config, now, &mut self.random);
        }
    }

    fn take_fetch<'a>(
        &mut self,
        sent: &'a SentRequest,
        answer: Answer<FetchResponse>,
        reserved: &Charge,
        assignment: &mut Assignment,
        cluster: &mut Cluster<Completed>,
        now: Time,
    ) -> Failures<'a> {
        let Answer { response, version } = answer;
        for node in &response.node_endpoints {
            if let Some(address) = Address::advertised(*node.node_id, &node.host, node.port) {
                cluster.learn_broker(address);
            }
        }
        let whole_error = ErrorCode::new(response.error_code);
        let broker = self.brokers.entry(sent.broker).or_default();
        let is_incremental = broker.session.is_incremental();
        if !self.config.stop_at_end {
            broker
                .session
                .take_response(response.session_id, whole_error);
        }

        let has_ids = version >= TOPIC_IDS_SINCE;
        let mut by_partition = BTreeMap::new();
        let mut record_bytes = 0;
        for topic in &response.responses {
            let name = if has_ids {
                &topic.topic_id.as_bytes()[..]
            } else {
                topic.topic.as_bytes()
            };
            for data in &topic.partitions {
                record_bytes += data.records.as_ref().map_or(0, |records| records.len());
                by_partition.insert((name, data.partition_index as u32), data);
            }
        }
        let mut reader =
            ResponseReader::new(&self.config, sent, reserved.bytes(), record_bytes, now);
        let failures = settle(sent, assignment, |state, asked| {
            let name = match &asked.topic_id {
                Some(id) if has_ids => &id.as_bytes()[..],
                _ => asked.id.topic.as_bytes(),
            };
            let data = match by_partition.get(&(name, asked.id.partition)) {
                _ if is_incremental && is_session_error(whole_error) => return Ok(()),
                _ if whole_error != ErrorCode::NONE => return Err(state.refusal(whole_error)),
                Some(data) => data,
                // A broker that throttles a Fetch answers it with no partitions.
                None if response.throttle_time_ms > 0 => return Ok(()),
                None if is_incremental => {
                    state.stall = None;
                    reader.note_fetched(state, asked);
                    return Ok(());
                }
                None => return Err(left_out(state)),
            };
            if let Some(leader) = BrokerId::from_wire(*data.current_leader.leader_id)
                && data.error_code != ErrorCode::NONE.number()
            {
                cluster.learn_leader(
                    &asked.id.topic,
                    asked.id.partition,
                    leader,
                    data.current_leader.leader_epoch,
                );
            }
            reader.take_partition(state, asked, data)
        });
        if !reader.made_progress {
            broker.next_fetch_at = sent.sent_at + EMPTY_FETCH_INTERVAL;
        }
        for topic in assignment
            .topics
            .values_mut()
            .filter(|topic| !topic.is_bound_to_id)
        {
            topic.is_bound_to_id = topic.partitions.values().any(|state| state.is_confirmed);
        }

        let memory = &self.buffer.memory;
        let response_charge = Arc::new(memory.charge(Pool::Fetched, reader.held_bytes()));
        let with_records = reader.fetched.iter_mut();
        let mut with_records =
            Vec::from_iter(with_records.filter(|(_, each)| !each.batches.is_empty()));
        let is_shared = with_records.len() > 1;
        for (partition, fetched) in &mut with_records {
            // Streams go at their own pace, and a slow one would keep the whole response from the others.
            if is_shared && self.buffer.lock().has_stream(*partition) {
                fetched.copy_out(memory);
            } else {
                fetched.response = Some(response_charge.clone());
            }
        }
        let mut buffer = self.buffer.lock();
        buffer.metrics.fetches += 1;
        buffer.metrics.fetched_bytes += record_bytes as u64;
        for (partition, fetched) in reader.fetched {
            buffer.push(partition, fetched);
        }
        failures
    }
}

/// Calls `take` for each partition that still waits for this request, and returns the failures.
fn settle<'a>(
    sent: &'a SentRequest,
    assignment: &mut Assignment,
    mut take: impl FnMut(&mut PartitionState, &Asked) -> Result<(), Failure>,
) -> Failures<'a> {
    let mut failures = Vec::new();
    for asked in &sent.asked {
        let Some(state) = assignment.get_mut(&asked.id) else {
            continue;
        };
        if state.in_flight != Some(sent.serial) {
            continue;
        }
        state.in_flight = None;
        if let Err(failure) = take(state, asked) {
            failures.push((asked, failure));
        }
    }
    failures
}

fn fail_all<'a>(
    sent: &'a SentRequest,
    lost: NoAnswer,
    assignment: &mut Assignment,
) -> Failures<'a> {
    let failure = match lost.error.kind() {
        ErrorKind::Unsupported => Failure::Fatal(lost.error),
        _ => Failure::Passing(lost.error),
    };
    settle(sent, assignment, |_, _| Err(failure.clone()))
}

fn offset_for(state: &PartitionState, found: &Offsets<'_>) -> Result<Option<i64>, Failure> {
    let answer = found.get(&(&*state.id.topic, state.id.partition)).copied();
    answer
        .ok_or_else(|| left_out(state))?
        .map_err(|code| state.refusal(code))
}

fn left_out(state: &PartitionState) -> Failure {
    let message = format!("the broker left {} out of its response", state.id);
    Failure::Passing(Error::new(ErrorKind::Protocol, message).at(Stage::Fetch))
}
