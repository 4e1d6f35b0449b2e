//! A record's way from `send` into kurier's queue.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use kurier::{Error, Header, Record, Topic};

use super::engine::Engine;
use super::records::RecordFields;
use crate::context::ClientContext;
use crate::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::sentinels::PARTITION_UA;
use crate::translate;

const CACHED_TOPICS: usize = 16;
/// What librdkafka allows for a record's own framing when it checks `message.max.bytes`.
const RECORD_OVERHEAD: usize = 36;

/// The first topics that were sent to, which are found with no lock. Later ones go through kurier's
/// registry.
#[derive(Default)]
pub(super) struct TopicCache([OnceLock<Topic>; CACHED_TOPICS]);

impl TopicCache {
    #[inline]
    fn get(&self, name: &str) -> Option<&Topic> {
        let mut cached = self.0.iter().map_while(OnceLock::get);
        cached.find(|topic| topic.name() == name)
    }

    /// Puts the topic in the first free place, unless another thread has just done so.
    fn insert(&self, topic: &Topic) {
        for place in &self.0 {
            if place.get_or_init(|| topic.clone()).name() == topic.name() {
                return;
            }
        }
    }
}

impl<C: ClientContext> Engine<C> {
    /// Checks a record, and hands it to `enqueue` with its topic.
    #[inline]
    pub(super) fn send<T>(
        &self,
        fields: RecordFields<'_>,
        enqueue: impl FnOnce(&Topic, Record<'_>) -> Result<T, Error>,
    ) -> KafkaResult<T> {
        let headers = fields.headers.map(|headers| headers.to_native());
        let headers = headers.as_deref().unwrap_or_default();
        if size_in_librdkafka(&fields, headers) > self.max_record_size {
            return Err(KafkaError::MessageProduction(Code::MessageSizeTooLarge));
        }
        if self.has_reported_fatal_error.load(Relaxed) {
            return Err(KafkaError::MessageProduction(Code::Fatal));
        }
        let uncached;
        let topic = match self.topics.get(fields.topic) {
            Some(topic) => topic,
            None => {
                uncached = self.look_up_topic(fields.topic)?;
                &uncached
            }
        };
        enqueue(topic, native_record(&fields, headers)).map_err(|error| self.refusal(&error))
    }

    #[inline(never)]
    fn look_up_topic(&self, name: &str) -> KafkaResult<Topic> {
        match self.producer().topic(name) {
            Ok(topic) => {
                self.topics.insert(&topic);
                Ok(topic)
            }
            Err(error) => {
                refuse_nul(name)?;
                Err(self.refusal(&error))
            }
        }
    }

    #[cold]
    fn refusal(&self, error: &Error) -> KafkaError {
        if self.client.fatal_error().is_some() {
            return KafkaError::MessageProduction(Code::Fatal);
        }
        KafkaError::MessageProduction(translate::refusal(error))
    }
}

#[inline]
fn size_in_librdkafka(fields: &RecordFields<'_>, headers: &[Header<'_>]) -> usize {
    let key = fields.key.map_or(0, <[u8]>::len);
    let payload = fields.payload.map_or(0, <[u8]>::len);
    let headers: usize = headers.iter().map(|header| header.encoded_len()).sum();
    RECORD_OVERHEAD + key + payload + headers
}

#[inline]
fn native_record<'a>(fields: &RecordFields<'a>, headers: &'a [Header<'a>]) -> Record<'a> {
    let partition = match fields.partition {
        None | Some(PARTITION_UA) => None,
        // Any other negative number becomes one that no topic has.
        Some(partition) => Some(partition as u32),
    };
    let record = Record::from_parts(fields.key, fields.payload)
        .headers(headers)
        .partition(partition);
    match fields.timestamp {
        None | Some(0) => record,
        Some(millis) => record.timestamp(millis),
    }
}
