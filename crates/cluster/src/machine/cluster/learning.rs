//! Asking for metadata, and taking the answer in.

use std::collections::BTreeMap;
use std::time::Duration;

use kurier_protocol::messages::MetadataRequest;
use kurier_protocol::{ErrorCode, frame};

use super::{Cluster, Purpose};
use crate::machine::{Event, Peer, Reply};
use crate::state::{News, Question, metadata_request};
use crate::types::{Error, ErrorKind, Stage, Time};

impl<T> Cluster<T> {
    /// Sends a Metadata request if one is due. Call it after all that could have wanted one.
    pub fn request_metadata(&mut self, now: Time) {
        if self.config.stay_connected {
            self.reach_control(now);
        }
        if self.refresh.due() > now || !self.reach_control(now) {
            return;
        }
        let question = self.refresh.ask(&self.config, now);
        let version = self.highest::<MetadataRequest>(Peer::Control);
        let guess = *version.as_ref().unwrap_or(&0);
        let request =
            metadata_request(question.topics.iter().map(|t| &**t), question.create, guess);
        self.dispatch(
            Peer::Control,
            Purpose::Metadata(question),
            (guess, true),
            now,
            |header| version.and_then(|_| Ok(frame::encode_request(header, &request)?)),
        );
    }

    /// `None` if the answer was of no use.
    pub(super) fn take_metadata(
        &mut self,
        question: &Question,
        reply: Reply,
        now: Time,
    ) -> Option<()> {
        let Reply::Answer { frame, version } = reply else {
            return None;
        };
        let response = self
            .decode::<MetadataRequest>(Peer::Control, &frame, version, now)
            .ok()?;
        let brokers = match ErrorCode::new(response.error_code) {
            ErrorCode::NONE => self.metadata.set_brokers(&response.brokers),
            code => {
                if code == ErrorCode::REBOOTSTRAP_REQUIRED && self.config.rebootstrap {
                    self.metadata.forget_brokers();
                    self.close_moved_brokers(now);
                }
                Err(Error::rejected("Metadata was refused", code, None))
            }
        };
        let mut changed = brokers
            .map_err(|e| self.reject(Peer::Control, e.at(Stage::Metadata), now))
            .ok()?;
        if changed {
            *self.config.learned() = self.metadata.brokers().cloned().collect();
            self.close_moved_brokers(now);
        }
        self.links.get_mut(&Peer::Control)?.mark_healthy();
        self.throttle(Peer::Control, response.throttle_time_ms, now);

        let named = response
            .topics
            .iter()
            .filter_map(|t| Some((t.name.as_ref()?.as_str(), t)));
        let answers: BTreeMap<_, _> = named.collect();
        let mut doubtful = false;
        for name in question
            .topics
            .iter()
            .filter(|name| self.refresh.is_watched(name))
        {
            let news = self
                .metadata
                .apply_topic(name, answers.get(&**name).copied(), version);
            changed |= matches!(news, Ok(News::Changed));
            doubtful |= match news {
                Ok(news) => news == News::Stale,
                Err(_) => self.metadata.topic(name).is_some(),
            };
            let (name, asked_at) = (name.clone(), question.asked_at);
            self.events.push_back(Event::Topic {
                name,
                asked_at,
                error: news.err(),
            });
        }
        self.refresh
            .answered(changed, &self.config, now, &mut self.random);
        // A broker that is behind, or cut off from the controller, repeats itself for ever.
        if doubtful || self.refresh.fruitless >= 3 {
            self.try_another_broker(now);
        }
        Some(())
    }

    fn close_moved_brokers(&mut self, now: Time) {
        let forgotten = self.metadata.brokers().len() == 0;
        for (&peer, link) in &mut self.links {
            let Peer::Broker(id) = peer else { continue };
            if self
                .metadata
                .broker(id)
                .map_or(forgotten, |address| *address != link.address)
            {
                let moved = Error::new(ErrorKind::Connection, "the broker's address changed");
                link.close(
                    &link.address.blame(moved),
                    now + Duration::from_millis(1),
                    &mut self.outbox,
                );
                link.address = self.metadata.broker(id).unwrap_or(&link.address).clone();
            }
        }
    }
}
