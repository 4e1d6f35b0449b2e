//! When to ask for metadata, and about which topics.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::snapshot::MetadataQuery;
use crate::config::ClientConfig;
use crate::types::Time;

/// One Metadata request that keeps the cache fresh.
#[derive(Debug)]
pub(crate) struct RefreshRequest {
    /// The watched topics that the answer will settle.
    pub(crate) topics: BTreeSet<Arc<str>>,
    /// Whether the broker may create those topics. The flag holds for a whole request.
    pub(crate) create: bool,
    /// Whether the request asks about every topic of the cluster.
    pub(crate) lists_all: bool,
    pub(crate) asked_at: Time,
}

impl RefreshRequest {
    pub(crate) fn query(&self) -> MetadataQuery {
        if self.lists_all {
            return MetadataQuery::all_topics();
        }
        MetadataQuery {
            create_topics: self.create,
            ..MetadataQuery::topics(self.topics.iter().cloned())
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Refresh {
    watched: BTreeSet<Arc<str>>,
    /// Whether each full refresh lists every topic of the cluster.
    watches_all: bool,
    /// Topics to ask about.
    wanted: BTreeSet<Arc<str>>,
    /// Topics to ask about, with leave to create them.
    wanted_created: BTreeSet<Arc<str>>,
    /// When to ask about the brokers and all the watched topics.
    full_refresh_at: Time,
    /// Whether the next request skips the backoff, as it does for a topic that is new.
    is_urgent: bool,
    is_in_flight: bool,
    /// Whether the last request let the broker create topics.
    last_created: bool,
    not_before: Time,
    /// Answers in a row that brought nothing new.
    pub(crate) unchanged_answers: u32,
}

impl Refresh {
    pub(crate) fn watch(&mut self, topic: &Arc<str>) {
        if self.watched.insert(topic.clone()) {
            self.is_urgent = true;
            self.want(topic, false);
        }
    }

    pub(crate) fn unwatch(&mut self, topic: &str) {
        self.watched.remove(topic);
        self.wanted.remove(topic);
        self.wanted_created.remove(topic);
    }

    pub(crate) fn watch_all(&mut self, watches_all: bool) {
        if watches_all && !self.watches_all {
            self.want_all();
        }
        self.watches_all = watches_all;
    }

    pub(crate) fn is_watched(&self, topic: &str) -> bool {
        self.watched.contains(topic)
    }

    pub(crate) fn want(&mut self, topic: &Arc<str>, create: bool) {
        if !self.is_watched(topic) {
            return;
        }
        if create {
            self.wanted_created.insert(topic.clone());
        } else {
            self.wanted.insert(topic.clone());
        }
    }

    /// Lets the next request skip the backoff.
    pub(crate) fn hurry(&mut self) {
        self.is_urgent = true;
    }

    pub(crate) fn want_all(&mut self) {
        self.full_refresh_at = Time::ZERO;
    }

    /// When the next request is due.
    pub(crate) fn due(&self) -> Time {
        if self.is_in_flight {
            Time::NEVER
        } else if self.wanted.is_empty() && self.wanted_created.is_empty() {
            self.not_before.max(self.full_refresh_at)
        } else if self.is_urgent {
            Time::ZERO
        } else {
            self.not_before
        }
    }

    /// The request that is due. [`Refresh::answered`] or [`Refresh::failed`] must follow.
    pub(crate) fn start(&mut self, config: &ClientConfig, now: Time) -> RefreshRequest {
        let is_full = self.full_refresh_at <= now;
        if is_full {
            self.wanted.clone_from(&self.watched);
        }
        if now > self.not_before + config.retry_backoff.max {
            self.unchanged_answers = 0;
        }
        self.wanted
            .retain(|topic| !self.wanted_created.contains(topic));
        // Requests that may create topics take turns with the others, so that neither kind starves.
        let owes_listing = is_full && self.watches_all;
        let others_wait = owes_listing || !self.wanted.is_empty();
        let may_create = !(others_wait && self.last_created);
        let create = may_create && !self.wanted_created.is_empty();
        if is_full && !(owes_listing && create) {
            self.full_refresh_at = now + config.metadata_max_age;
        }
        let topics = if create {
            std::mem::take(&mut self.wanted_created)
        } else {
            std::mem::take(&mut self.wanted)
        };
        self.is_urgent = false;
        self.last_created = create;
        self.is_in_flight = true;
        RefreshRequest {
            topics,
            create,
            lists_all: owes_listing && !create,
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
        self.is_in_flight = false;
        self.unchanged_answers = if changed {
            0
        } else {
            self.unchanged_answers.saturating_add(1)
        };
        self.not_before = now + config.retry_backoff.after(self.unchanged_answers, random);
    }

    /// The request got no usable answer. The connection's own backoff paces the next try.
    pub(crate) fn failed(&mut self, request: &RefreshRequest) {
        self.is_in_flight = false;
        self.want_all();
        for topic in &request.topics {
            self.want(topic, request.create);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_watch_on_all_topics_lists_them_at_each_full_refresh_and_never_creates_one() {
        let config = ClientConfig::default();
        let mut random = fastrand::Rng::with_seed(1);
        let mut refresh = Refresh::default();
        let topic = Arc::from("orders");
        refresh.watch(&topic);
        refresh.watch_all(true);
        refresh.want(&topic, true);
        let mut next = |refresh: &mut Refresh| {
            let now = refresh.due();
            let query = refresh.start(&config, now).query();
            refresh.answered(false, &config, now, &mut random);
            (query.topics.is_none(), query.create_topics)
        };
        assert_eq!(next(&mut refresh), (false, true));
        assert_eq!(next(&mut refresh), (true, false));
        assert!(refresh.due() >= Time::ZERO + Duration::from_secs(300));
        assert_eq!(next(&mut refresh), (true, false));
        refresh.watch_all(false);
        assert_eq!(next(&mut refresh), (false, false));
    }
}
