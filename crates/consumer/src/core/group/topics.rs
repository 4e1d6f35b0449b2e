//! Which topics a consumer subscribes to, and what is known of those that its group needs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::state::TopicInfo;
use kurier_cluster::{Error, ErrorKind, Time, TopicPartition};
use kurier_protocol::{ErrorCode, Uuid};

use super::Parts;
use crate::config::Wanted;
use crate::notice::{Notice, NoticeKind};

/// How often a topic that is missing is asked about.
const MISSING_TOPIC_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
struct Watched {
    /// When the request was sent that last brought an answer.
    asked_at: Option<Time>,
    /// Whether the last answer said that the topic does not exist or may not be read.
    is_unavailable: bool,
    /// Whether the last answer had any error.
    needs_refresh: bool,
    /// How many partitions the topic had when it was subscribed to.
    first_count: Option<u32>,
}

/// What an assignment is made from. A leader whose topics change shape must assign again.
pub(super) type TopicShapes = BTreeMap<Arc<str>, (Option<Uuid>, u32)>;

#[derive(Debug)]
pub(super) struct Topics {
    wanted: Wanted,
    /// The topics that the member tells its group of. `None` until a pattern has been matched.
    subscribed: Option<BTreeSet<Arc<str>>>,
    /// Whether a listing has been matched against the present pattern. Later matches are new topics.
    has_matched: bool,
    /// The other members' topics, while this member leads a classic group.
    of_others: BTreeSet<Arc<str>>,
    watched: BTreeMap<Arc<str>, Watched>,
    /// Whether `watched` may lack a topic that is needed, or have one that is not.
    is_outdated: bool,
    refresh_at: Time,
}

impl Topics {
    pub(super) fn new(wanted: Wanted) -> Self {
        let mut topics = Self {
            wanted: wanted.clone(),
            subscribed: None,
            has_matched: false,
            of_others: BTreeSet::new(),
            watched: BTreeMap::new(),
            is_outdated: true,
            refresh_at: Time::NEVER,
        };
        topics.subscribe(wanted);
        topics
    }

    pub(super) fn subscribe(&mut self, wanted: Wanted) {
        if !matches!(wanted, Wanted::Pattern(..)) {
            self.subscribed = Some(wanted.named_topics());
        }
        self.wanted = wanted;
        self.has_matched = false;
        self.is_outdated = true;
    }

    /// Forgets the subscription, so that the next one starts afresh.
    pub(super) fn unsubscribe(&mut self) {
        self.subscribe(Wanted::Topics(BTreeSet::new()));
        self.subscribed = None;
        self.of_others.clear();
    }

    /// The caller has assigned or unassigned partitions, of any topics.
    pub(super) fn note_assignment(&mut self) {
        self.is_outdated = true;
    }

    /// Whether a topic that is subscribed to is known to exist.
    pub(super) fn has_any(&self, parts: &Parts<'_>) -> bool {
        let mut subscribed = self.subscribed.iter().flatten();
        subscribed.any(|name| parts.cluster.metadata().topic(name).is_some())
    }

    pub(super) fn subscribed(&self) -> Option<&BTreeSet<Arc<str>>> {
        self.subscribed.as_ref()
    }

    pub(super) fn is_subscribed(&self, topic: &str) -> bool {
        self.subscribed()
            .is_some_and(|topics| topics.contains(topic))
    }

    pub(super) fn set_topics_of_others(&mut self, topics: BTreeSet<Arc<str>>) {
        self.of_others = topics;
        self.is_outdated = true;
    }

    /// Has the cluster watch the topics that are needed, and no others.
    pub(super) fn update(&mut self, parts: &mut Parts<'_>) {
        if std::mem::take(&mut self.is_outdated) {
            if !self.has_matched && self.subscribed.is_some() {
                // A pattern may have replaced another, and only a new watch brings a listing at once.
                parts.cluster.watch_all(false);
            }
            parts
                .cluster
                .watch_all(matches!(self.wanted, Wanted::Pattern(..)));
            let needed: BTreeSet<_> = self
                .subscribed
                .iter()
                .flatten()
                .chain(&self.of_others)
                .chain(parts.assignment.topics.keys())
                .collect();
            self.watched.retain(|name, _| {
                let is_needed = needed.contains(name);
                if !is_needed {
                    parts.cluster.unwatch(name);
                }
                is_needed
            });
            for name in needed {
                let is_new = self
                    .watched
                    .entry(name.clone())
                    .or_default()
                    .asked_at
                    .is_none();
                parts.cluster.watch(name);
                // Only librdkafka's consumers ask for a topic to be made.
                if is_new && parts.config.manual.is_some() && self.is_subscribed(name) {
                    parts.cluster.refresh(name, true);
                }
            }
        }
        if self.refresh_at <= parts.now {
            self.refresh_at = Time::NEVER;
            for (name, _) in self.watched.iter().filter(|(_, topic)| topic.needs_refresh) {
                parts.cluster.refresh(name, false);
            }
        }
    }

    /// Asks about every topic as soon as the backoff allows.
    pub(super) fn refresh_all(&mut self, parts: &mut Parts<'_>) {
        self.update(parts);
        for name in self.watched.keys() {
            parts.cluster.refresh(name, false);
        }
    }

    pub(super) fn deadline(&self) -> Time {
        self.refresh_at
    }

    pub(super) fn take_answer(
        &mut self,
        name: &Arc<str>,
        asked_at: Time,
        error: Option<Error>,
        parts: &mut Parts<'_>,
    ) {
        let is_assigned_by_hand =
            parts.config.manual.is_some() && parts.assignment.topics.contains_key(name);
        let is_subscribed = self.is_subscribed(name);
        let Some(topic) = self.watched.get_mut(name) else {
            return;
        };
        topic.asked_at = Some(asked_at);
        topic.needs_refresh = error.is_some();
        let Some(error) = error else {
            topic.is_unavailable = false;
            let found = parts.cluster.metadata().topic(name);
            topic.first_count = topic
                .first_count
                .or(found.map(|found| found.partition_count()));
            return;
        };
        self.refresh_at = self.refresh_at.min(parts.now + MISSING_TOPIC_INTERVAL);
        let may_pass = error
            .code()
            .is_some_and(|code| code.is_retriable() || code == ErrorCode::UNKNOWN_SERVER_ERROR);
        if may_pass && error.kind() != ErrorKind::UnknownTopic {
            return;
        }
        topic.first_count.get_or_insert(0);
        // A topic that is assigned by hand may only just have been made, so its absence is no error.
        let is_reported =
            is_subscribed || is_assigned_by_hand && error.kind() != ErrorKind::UnknownTopic;
        if !std::mem::replace(&mut topic.is_unavailable, true) && is_reported {
            let text = format!("{error}; the topic will be read as soon as it can be");
            parts
                .buffer
                .lock()
                .notify(Notice::new(NoticeKind::TopicUnavailable, text).caused_by(error));
        }
    }

    pub(super) fn take_listing(&mut self, listed: &[TopicInfo], parts: &mut Parts<'_>) {
        let Wanted::Pattern(pattern, names) = &self.wanted else {
            return;
        };
        let excludes_internal = parts.config.excludes_internal_topics;
        let is_match = |topic: &&TopicInfo| {
            pattern.matches(&topic.name) && !(topic.is_internal && excludes_internal)
        };
        let matched: BTreeSet<_> = listed
            .iter()
            .filter(is_match)
            .map(|topic| topic.name.clone())
            .chain(names.iter().cloned())
            .collect();
        let had_matched = std::mem::replace(&mut self.has_matched, true);
        if had_matched && let Some(before) = &self.subscribed {
            for name in matched
                .difference(before)
                .filter(|&name| !names.contains(name))
            {
                self.watched.entry(name.clone()).or_default().first_count = Some(0);
            }
        }
        self.is_outdated |= self.subscribed.as_ref() != Some(&matched);
        self.subscribed = Some(matched);
    }

    /// Whether it is known which of the topic's partitions came after the subscription.
    pub(super) fn has_first_count(&self, topic: &str) -> bool {
        self.watched
            .get(topic)
            .is_none_or(|topic| topic.first_count.is_some())
    }

    /// Whether the partition came after the subscription, so that all its records did too.
    pub(super) fn is_new(&self, id: &TopicPartition) -> bool {
        let first_count = self
            .watched
            .get(&id.topic)
            .and_then(|topic| topic.first_count);
        first_count.is_some_and(|count| id.partition >= count)
    }

    /// Whether every topic has been answered for by a request sent at this time or later.
    pub(super) fn are_known_since(&self, time: Time) -> bool {
        self.watched
            .values()
            .all(|topic| topic.asked_at >= Some(time))
    }

    /// A topic that was seen once keeps its shape while it is missing, since one broker that is
    /// behind would otherwise take its partitions from the whole group.
    pub(super) fn shapes(&self, parts: &Parts<'_>) -> TopicShapes {
        let found = self.of_others.iter().filter_map(|name| {
            let topic = parts.cluster.metadata().topic(name)?;
            Some((name.clone(), (topic.id(), topic.partition_count())))
        });
        found.collect()
    }
}
