//! When to ask for metadata, and about which topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use kurier_protocol::messages::MetadataRequest;
use kurier_protocol::messages::metadata_request::MetadataRequestTopic;
use kurier_protocol::wire_topic_name;

use crate::config::ClientConfig;
use crate::types::Time;

/// The first version in which a client can decline to create topics.
const CREATE_FLAG_SINCE: i16 = 4;

pub(crate) fn metadata_request<'a>(
    topics: impl IntoIterator<Item = &'a str>,
    create: bool,
    version: i16,
) -> MetadataRequest {
    let entry = |name| MetadataRequestTopic::default().with_name(Some(wire_topic_name(name)));
    MetadataRequest::default()
        .with_topics(Some(topics.into_iter().map(entry).collect()))
        .with_allow_auto_topic_creation(create || version < CREATE_FLAG_SINCE)
}

/// One Metadata request.
#[derive(Debug)]
pub(crate) struct Question {
    pub(crate) topics: BTreeSet<Arc<str>>,
    /// Whether the broker may create them. It holds for the whole request.
    pub(crate) create: bool,
    pub(crate) asked_at: Time,
}

#[derive(Debug, Default)]
pub(crate) struct Refresh {
    watched: BTreeSet<Arc<str>>,
    /// Topics to ask about, without and with leave to create them.
    wanted: [BTreeSet<Arc<str>>; 2],
    /// When to ask about everything, the brokers included.
    all_at: Time,
    /// A topic that was never asked about skips the backoff.
    urgent: bool,
    in_flight: bool,
    created_last: bool,
    not_before: Time,
    /// Answers in a row that brought nothing new.
    pub(crate) fruitless: u32,
}

impl Refresh {
    pub(crate) fn watch(&mut self, topic: &Arc<str>) {
        if self.watched.insert(topic.clone()) {
            self.urgent = true;
            self.want(topic, false);
        }
    }

    pub(crate) fn unwatch(&mut self, topic: &str) {
        for set in self.wanted.iter_mut().chain([&mut self.watched]) {
            set.remove(topic);
        }
    }

    pub(crate) fn is_watched(&self, topic: &str) -> bool {
        self.watched.contains(topic)
    }

    pub(crate) fn want(&mut self, topic: &Arc<str>, create: bool) {
        if self.is_watched(topic) {
            self.wanted[usize::from(create)].insert(topic.clone());
        }
    }

    /// Lets the next request skip the backoff.
    pub(crate) fn hurry(&mut self) {
        self.urgent = true;
    }

    pub(crate) fn want_all(&mut self) {
        self.all_at = Time::ZERO;
    }

    /// When the next request is due.
    pub(crate) fn due(&self) -> Time {
        match self.wanted.iter().any(|topics| !topics.is_empty()) {
            _ if self.in_flight => Time::NEVER,
            true if self.urgent => Time::ZERO,
            true => self.not_before,
            false => self.not_before.max(self.all_at),
        }
    }

    pub(crate) fn ask(&mut self, config: &ClientConfig, now: Time) -> Question {
        if self.all_at <= now {
            self.wanted[0].clone_from(&self.watched);
            self.all_at = now + config.metadata_max_age;
        }
        if now > self.not_before + config.retry_backoff.max {
            self.fruitless = 0;
        }
        let [plain, creating] = &mut self.wanted;
        plain.retain(|topic| !creating.contains(topic));
        // The two kinds take turns, so that neither starves the other.
        let create = !creating.is_empty() && (plain.is_empty() || !self.created_last);
        let topics = std::mem::take(if create { creating } else { plain });
        self.urgent = false;
        self.created_last = create;
        self.in_flight = true;
        Question {
            topics,
            create,
            asked_at: now,
        }
    }

    pub(crate) fn answered(
        &mut self,
        changed: bool,
        config: &ClientConfig,
        now: Time,
        random: &mut fastrand::Rng,
    ) {
        self.in_flight = false;
        self.fruitless = if changed {
            0
        } else {
            self.fruitless.saturating_add(1)
        };
        self.not_before = now + config.retry_backoff.after(self.fruitless, random);
    }

    /// The question got no usable answer. The connection's own backoff paces the next try.
    pub(crate) fn ask_again(&mut self, question: &Question) {
        self.in_flight = false;
        self.want_all();
        question
            .topics
            .iter()
            .for_each(|topic| self.want(topic, question.create));
    }
}
