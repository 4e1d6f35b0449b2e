//! Asking for metadata, and taking the answer in.

use std::sync::Arc;
use std::time::Duration;

use kurier_protocol::ErrorCode;
use kurier_protocol::messages::{MetadataRequest, MetadataResponse};

use super::Cluster;
use crate::machine::{Event, Peer, Reply, RequestOptions};
use crate::state::{Metadata, MetadataQuery, MetadataSnapshot, RefreshRequest, TopicUpdate};
use crate::types::{Address, BrokerId, Error, ErrorKind, Stage, Time};

/// A broker that is behind, or cut off from the controller, repeats itself for ever. After this
/// many answers with nothing new, another broker is asked.
const UNCHANGED_ANSWERS_TOLERATED: u32 = 3;

impl<T: 'static> Cluster<T> {
    /// The cache.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Starts keeping a topic's metadata fresh. Each answer gives an [`Event::Topic`].
    pub fn watch(&mut self, topic: &Arc<str>) {
        self.refresh.watch(topic);
    }

    /// Stops keeping a topic's metadata, and forgets it.
    pub fn unwatch(&mut self, topic: &str) {
        self.refresh.unwatch(topic);
        self.metadata.forget_topic(topic);
    }

    /// Starts or stops listing every topic at each full refresh, as [`Event::AllTopics`]. Only
    /// the topics that are watched by name are cached.
    pub fn watch_all(&mut self, watches_all: bool) {
        self.refresh.watch_all(watches_all);
    }

    /// Asks about a watched topic as soon as the backoff allows. `create` lets the broker make it.
    pub fn refresh(&mut self, topic: &Arc<str>, create: bool) {
        self.refresh
            .want(topic, create && self.config.auto_create_topics);
    }

    /// Lets the next refresh skip its backoff.
    pub fn hurry_refresh(&mut self) {
        self.refresh.hurry();
    }

    /// Takes a broker's address from a response other than Metadata, or from another client.
    pub fn learn_broker(&mut self, address: Address) {
        self.metadata.add_broker(address);
    }

    /// Takes a leader from a Produce or Fetch response. Returns whether it was news.
    pub fn learn_leader(
        &mut self,
        topic: &str,
        partition: u32,
        broker: BrokerId,
        epoch: i32,
    ) -> bool {
        self.metadata.apply_hint(topic, partition, broker, epoch)
    }

    /// Sends a Metadata request if one is due. Call it after all that could have wanted one.
    pub fn request_metadata(&mut self, now: Time) {
        if self.config.stay_connected {
            self.reach_any_broker(now);
        }
        if self.refresh.due() > now || !self.reach_any_broker(now) {
            return;
        }
        let request = self.refresh.start(&self.config, now);
        self.query_then(
            &request.query(),
            now,
            move |cluster, answer, now| match answer {
                Ok(fresh) => cluster.take_topics(&request, fresh, now),
                Err(_) => cluster.refresh.failed(&request),
            },
        );
    }

    /// Asks once, when [`Cluster::reach_any_broker`] has just accepted. The answer's brokers enter
    /// the cache, and its topics do not. One [`Event::Reply`] follows, as for [`Cluster::send`].
    pub fn query_metadata(
        &mut self,
        query: &MetadataQuery,
        now: Time,
        on_reply: impl FnOnce(Result<MetadataSnapshot, Error>) -> T + Send + 'static,
    ) {
        self.query_then(query, now, |cluster, answer, _| {
            let snapshot = answer.map(|fresh| fresh.snapshot);
            cluster.events.push_back(Event::Reply(on_reply(snapshot)));
        });
    }

    fn query_then(
        &mut self,
        query: &MetadataQuery,
        now: Time,
        then: impl FnOnce(&mut Self, Result<FreshMetadata, Error>, Time) + Send + 'static,
    ) {
        let peer = Peer::AnyBroker;
        let version = self
            .version::<MetadataRequest>(peer)
            .unwrap_or_else(|error| {
                // Without metadata the connection is of no use. The request then ends as lost.
                self.reject(peer, error.into(), now);
                0
            });
        let options = match query.topics {
            Some(_) => RequestOptions::default(),
            // A large cluster takes a while to list its topics.
            None => RequestOptions::with_timeout(self.config.request_timeout),
        };
        self.send_then(
            peer,
            &query.request(version),
            options,
            now,
            |cluster, reply, now| {
                let answer = cluster.take_brokers(reply, now);
                then(cluster, answer, now);
            },
        );
    }

    fn take_brokers(
        &mut self,
        reply: Reply<MetadataResponse>,
        now: Time,
    ) -> Result<FreshMetadata, Error> {
        let peer = Peer::AnyBroker;
        let answer = reply.map_err(|lost| lost.error.or_at(Stage::Metadata))?;
        let Some(origin) = self.links.get(&peer).map(|link| link.address.clone()) else {
            return Err(Error::new(ErrorKind::Connection, "not connected"));
        };
        let read = MetadataSnapshot::read(answer.response, answer.version, origin);
        let snapshot = read.map_err(|error| {
            if error.code() == Some(ErrorCode::REBOOTSTRAP_REQUIRED) && self.config.rebootstrap {
                self.metadata.forget_brokers();
                self.close_moved_brokers(now);
            }
            self.reject(peer, error, now)
        })?;
        let brokers_changed = self.metadata.apply_cluster(&snapshot);
        if brokers_changed {
            self.close_moved_brokers(now);
        }
        let addresses = self.metadata.addresses().cloned().collect();
        self.outbox.board.set_known_brokers(addresses);
        self.search.succeeded();
        if let Some(link) = self.links.get_mut(&peer) {
            link.mark_healthy();
        }
        Ok(FreshMetadata {
            snapshot,
            brokers_changed,
        })
    }

    fn take_topics(&mut self, request: &RefreshRequest, fresh: FreshMetadata, now: Time) {
        let mut changed = fresh.brokers_changed;
        let mut contradicts_cache = false;
        for name in &request.topics {
            if !self.refresh.is_watched(name) {
                continue;
            }
            let update = self
                .metadata
                .apply_topic(name, fresh.snapshot.described_topic(name));
            changed |= matches!(update, Ok(TopicUpdate::Changed));
            contradicts_cache |= match update {
                Ok(update) => update == TopicUpdate::Stale,
                Err(_) => self.metadata.topic(name).is_some(),
            };
            self.events.push_back(Event::Topic {
                name: name.clone(),
                asked_at: request.asked_at,
                error: update.err(),
            });
        }
        if request.lists_all {
            self.events
                .push_back(Event::AllTopics(fresh.snapshot.topics));
        }
        self.refresh
            .answered(changed, &self.config, now, &mut self.random);
        if contradicts_cache || self.refresh.unchanged_answers >= UNCHANGED_ANSWERS_TOLERATED {
            self.try_another_broker(now);
        }
    }

    fn close_moved_brokers(&mut self, now: Time) {
        let all_are_forgotten = !self.metadata.has_brokers();
        for (peer, link) in &mut self.links {
            let Some(id) = peer.broker() else { continue };
            let listed = self.metadata.broker(id).map(|broker| &broker.address);
            let has_moved = listed.map_or(all_are_forgotten, |address| *address != link.address);
            if !has_moved {
                continue;
            }
            let reason = Error::new(ErrorKind::Connection, "the broker's address changed");
            let retry_at = now + Duration::from_millis(1);
            link.close(&link.address.blame(reason), retry_at, &mut self.outbox);
            if let Some(address) = listed {
                link.address = address.clone();
            }
        }
    }
}

/// An answer whose brokers have entered the cache.
struct FreshMetadata {
    snapshot: MetadataSnapshot,
    brokers_changed: bool,
}
