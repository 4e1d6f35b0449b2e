//! Committing offsets, and asking the cluster for them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use kurier::ErrorCode;
use kurier_consumer::manual::{CommitOutcome, StoredOffsets};
use kurier_protocol::list_offsets::LogPoint;

use super::{BaseConsumer, CommitMode, ConsumerContext};
use crate::client::timeout_code;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use crate::topic_partition_list::{Offset, TopicPartitionList};
use crate::translate;
use crate::util::Timeout;

/// The first failure, and every partition with its offset and its own failure.
pub(super) fn commit_result(outcome: &CommitOutcome) -> (KafkaResult<()>, TopicPartitionList) {
    let failures = BTreeMap::from_iter(
        outcome
            .failures
            .iter()
            .map(|(id, why)| (id, translate::commit(*why))),
    );
    let mut list = TopicPartitionList::new();
    for (id, stored) in &outcome.offsets {
        let mut element = list.add_id(id);
        element.set_absolute(Some(stored.offset));
        element.set_metadata(&stored.metadata);
        element.set_error(failures.get(id).copied());
    }
    let first = failures.into_values().next();
    (
        first.map_or(Ok(()), |code| Err(KafkaError::ConsumerCommit(code))),
        list,
    )
}

impl<C: ConsumerContext> BaseConsumer<C> {
    /// A call that does not wait has no error to give for offsets that cannot be committed.
    pub(super) fn commit_offsets(
        &self,
        offsets: Result<StoredOffsets, Code>,
        mode: CommitMode,
    ) -> KafkaResult<()> {
        self.group_id().map_err(KafkaError::ConsumerCommit)?;
        let offsets = offsets.and_then(|offsets| {
            if offsets.is_empty() {
                Err(Code::NoOffset)
            } else {
                Ok(offsets)
            }
        });
        if let CommitMode::Async = mode {
            if let Ok(offsets) = offsets {
                self.consumer.commit_in_background(offsets);
            }
            return Ok(());
        }
        let committing = self
            .consumer
            .commit(offsets.map_err(KafkaError::ConsumerCommit)?);
        let outcome = self.client.callbacks.wait_for(committing);
        commit_result(&outcome.ok_or(KafkaError::ConsumerCommit(Code::BrokerDestroy))?).0
    }

    pub(super) fn fill_in_committed(
        &self,
        list: &TopicPartitionList,
        mut timeout: Timeout,
    ) -> Result<(), Code> {
        let group = self.group_id()?;
        let partitions = BTreeSet::from_iter(list.iter().map(|element| element.id()));
        if partitions.is_empty() {
            return Ok(());
        }
        // The question goes over another connection, and must not pass the program's own commits.
        let started = Instant::now();
        let earlier_commits = self.consumer.commit(StoredOffsets::new());
        let ended = self
            .client
            .callbacks
            .wait_until(timeout.deadline(), earlier_commits);
        ended.ok_or(Code::OperationTimedOut)?;
        timeout -= started.elapsed().into();

        let asked = self
            .client
            .ask(timeout, |client| client.stored_offsets(group, partitions));
        let answers = asked.map_err(|error| timeout_code(&error))?;
        for mut element in list.iter() {
            let answer = answers.get(&element.id()).cloned().unwrap_or(Ok(None));
            element.set_error(answer.as_ref().err().map(translate::partition_code));
            let stored = answer.ok().flatten();
            element.set_absolute(stored.as_ref().map(|stored| stored.offset));
            element.set_metadata(stored.unwrap_or_default().metadata);
        }
        Ok(())
    }

    pub(super) fn fill_in_offsets_for_times(
        &self,
        list: &TopicPartitionList,
        timeout: Timeout,
    ) -> Result<(), Code> {
        let mut points = BTreeMap::new();
        for element in list.iter() {
            let point = match element.offset() {
                Offset::Offset(millis) => LogPoint::Time(millis),
                Offset::Beginning => LogPoint::Start,
                Offset::End => LogPoint::End,
                _ => return Err(Code::InvalidArgument),
            };
            points.insert(element.id(), point);
        }
        if points.is_empty() {
            return Err(Code::InvalidArgument);
        }
        let isolation = self.client.isolation();
        let asked = self
            .client
            .ask(timeout, |client| client.offsets_of(points, isolation));
        let answers = asked.map_err(|error| timeout_code(&error))?;
        let code_of = |error: &kurier::Error| match error.code() {
            Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => Code::UnknownPartition,
            _ => translate::partition_code(error),
        };
        if let Some(Err(error)) = answers.values().next()
            && answers.values().all(Result::is_err)
        {
            return Err(code_of(error));
        }
        for mut element in list.iter() {
            match answers.get(&element.id()) {
                Some(Ok(offset)) => {
                    drop(element.set_offset(offset.map_or(Offset::End, Offset::Offset)))
                }
                Some(Err(error)) => element.set_error(Some(code_of(error))),
                None => {}
            }
        }
        Ok(())
    }
}
