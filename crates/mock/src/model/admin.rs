//! The requests that create, grow and delete topics.

use kurier_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kurier_protocol::messages::create_topics_request::CreatableTopic;
use kurier_protocol::messages::create_topics_response::CreatableTopicResult;
use kurier_protocol::messages::delete_topics_response::DeletableTopicResult;
use kurier_protocol::messages::*;
use kurier_protocol::{ErrorCode, StrBytes};

use super::topic::Denial;
use super::{Answer, Call, Model, TopicConfig};

impl Model {
    /// Makes a change unless the script refuses it, and gives the code and words for the response.
    fn change(
        &mut self,
        call: Call,
        topic: &str,
        change: impl FnOnce(&mut Self) -> Result<(), Denial>,
    ) -> (i16, Option<StrBytes>) {
        match self
            .scripted(call, Some(topic), None)
            .map(|()| change(self))
        {
            Ok(Ok(())) => (0, None),
            Ok(Err((code, words))) => (code.number(), Some(words.into())),
            Err(code) => (code.number(), None),
        }
    }

    pub(super) fn create_topics(
        &mut self,
        call: Call,
        request: CreateTopicsRequest,
    ) -> Option<Answer> {
        let results = request.topics.into_iter().map(|topic| {
            let (code, words) = self.change(call, &topic.name, |model| {
                model.create_as_asked(&topic)?;
                if request.validate_only {
                    model.delete_topic(&topic.name).map(drop)
                } else {
                    Ok(())
                }
            });
            CreatableTopicResult::default()
                .with_name(topic.name)
                .with_error_code(code)
                .with_error_message(words)
        });
        call.reply::<CreateTopicsRequest>(
            &CreateTopicsResponse::default().with_topics(results.collect()),
        )
    }

    fn create_as_asked(&mut self, topic: &CreatableTopic) -> Result<(), Denial> {
        let brokers = self.brokers.len();
        if topic.replication_factor != -1
            && !(1..=brokers).contains(&(topic.replication_factor as usize))
        {
            let words = format!(
                "the replication factor must be from 1 to {brokers}, the number of brokers"
            );
            return Err((ErrorCode::INVALID_REPLICATION_FACTOR, words));
        }
        let mut config = TopicConfig::default();
        for setting in &topic.configs {
            (config.set(&setting.name, setting.value.as_deref().unwrap_or_default()))
                .map_err(|error| (ErrorCode::INVALID_CONFIG, error.0))?;
        }
        let partitions = match topic.num_partitions {
            -1 if topic.assignments.is_empty() => self.auto_create_partitions.max(1),
            -1 => topic.assignments.len() as u32,
            count => count.max(0) as u32,
        };
        self.create_topic(&topic.name, partitions, config)
    }

    pub(super) fn create_partitions(
        &mut self,
        call: Call,
        request: CreatePartitionsRequest,
    ) -> Option<Answer> {
        let results = request.topics.into_iter().map(|topic| {
            let (code, words) = self.change(call, &topic.name, |model| {
                let old = model
                    .topics
                    .get(&**topic.name)
                    .map_or(0, |old| old.partitions.len());
                model.grow_topic(&topic.name, topic.count.max(0) as u32)?;
                if request.validate_only
                    && let Some(topic) = model.topics.get_mut(&**topic.name)
                {
                    topic.partitions.truncate(old);
                }
                Ok(())
            });
            CreatePartitionsTopicResult::default()
                .with_name(topic.name)
                .with_error_code(code)
                .with_error_message(words)
        });
        call.reply::<CreatePartitionsRequest>(
            &CreatePartitionsResponse::default().with_results(results.collect()),
        )
    }

    pub(super) fn delete_topics(
        &mut self,
        call: Call,
        request: DeleteTopicsRequest,
    ) -> Option<Answer> {
        let results = request.topic_names.into_iter().map(|name| {
            let (code, words) =
                self.change(call, &name, |model| model.delete_topic(&name).map(drop));
            DeletableTopicResult::default()
                .with_name(Some(name))
                .with_error_code(code)
                .with_error_message(words)
        });
        call.reply::<DeleteTopicsRequest>(
            &DeleteTopicsResponse::default().with_responses(results.collect()),
        )
    }
}
