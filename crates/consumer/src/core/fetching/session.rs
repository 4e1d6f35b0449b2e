//! A fetch session (KIP-227): the broker remembers the partitions, so a Fetch lists only changes.

use std::collections::BTreeMap;

use kurier_cluster::TopicPartition;
use kurier_protocol::{ErrorCode, Uuid};

use crate::core::partition::Need;
use crate::core::request::Asked;

const NO_SESSION: i32 = 0;
/// The epoch of a request that lists every partition and opens a session.
const OPENING_EPOCH: i32 = 0;
/// The epoch of a request that wants no session.
const SESSIONLESS_EPOCH: i32 = -1;

/// What the broker remembers of a partition.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
struct Remembered {
    topic_id: Option<Uuid>,
    need: Need,
    leader_epoch: Option<i32>,
}

/// What one Fetch must say.
#[derive(Debug)]
pub(super) struct Listing<'a> {
    pub(super) session_id: i32,
    pub(super) epoch: i32,
    pub(super) listed: Vec<&'a Asked>,
    /// A partition that is merely left out would still be fetched.
    pub(super) forgotten: Vec<(TopicPartition, Option<Uuid>)>,
}

impl<'a> Listing<'a> {
    pub(super) fn without_session(asked: &'a [Asked]) -> Self {
        Self {
            session_id: NO_SESSION,
            epoch: SESSIONLESS_EPOCH,
            listed: asked.iter().collect(),
            forgotten: Vec::new(),
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct FetchSession {
    id: i32,
    /// The epoch of the request in flight, or else of the next.
    epoch: i32,
    /// Each with the number of the last request that wanted it.
    remembered: BTreeMap<TopicPartition, (Remembered, u64)>,
    requests: u64,
    /// A session cannot change between naming topics and giving their ids.
    uses_topic_ids: bool,
}

impl FetchSession {
    pub(super) fn list<'a>(&mut self, asked: &'a [Asked], uses_topic_ids: bool) -> Listing<'a> {
        let needs_new_session = |each: &Asked| {
            self.remembered
                .get(&each.id)
                .is_some_and(|(remembered, _)| {
                    // Forgetting the old topic would not do: a broker that fetches by name would drop
                    // the new one. And a broker does not repeat an end that it gave an earlier ownership.
                    remembered.topic_id != each.topic_id || !each.has_end
                })
        };
        if uses_topic_ids != self.uses_topic_ids || asked.iter().any(needs_new_session) {
            self.uses_topic_ids = uses_topic_ids;
            self.reopen();
        }
        self.requests += 1;
        let mut listing = Listing {
            session_id: self.id,
            epoch: self.epoch,
            listed: Vec::new(),
            forgotten: Vec::new(),
        };
        for each in asked {
            let wanted = Remembered {
                topic_id: each.topic_id,
                need: each.need,
                leader_epoch: each.leader.epoch,
            };
            let before = self
                .remembered
                .insert(each.id.clone(), (wanted, self.requests));
            let before = before.map(|(remembered, _)| remembered);
            if before != Some(wanted) {
                listing.listed.push(each);
            }
        }
        self.remembered.retain(|id, (remembered, last_wanted)| {
            if *last_wanted != self.requests {
                listing.forgotten.push((id.clone(), remembered.topic_id));
            }
            *last_wanted == self.requests
        });
        listing
    }

    /// Whether the response to the request in flight leaves out partitions that have no news.
    pub(super) fn is_incremental(&self) -> bool {
        self.epoch != OPENING_EPOCH
    }

    /// A broker with no room for a session gives none, and is then asked again each time.
    pub(super) fn take_response(&mut self, session_id: i32, error: ErrorCode) {
        if error == ErrorCode::NONE && session_id != NO_SESSION {
            self.id = session_id;
            self.epoch = self.epoch.checked_add(1).unwrap_or(1);
            return;
        }
        if matches!(
            error,
            ErrorCode::NONE | ErrorCode::FETCH_SESSION_ID_NOT_FOUND
        ) {
            self.id = NO_SESSION;
        }
        self.reopen();
    }

    /// The next request closes the session, if the broker still has it, and opens another.
    pub(super) fn reopen(&mut self) {
        self.epoch = OPENING_EPOCH;
        self.remembered.clear();
    }
}

/// Whether the error concerns only the session, so that a full Fetch mends it.
pub(super) fn is_session_error(code: ErrorCode) -> bool {
    matches!(
        code,
        ErrorCode::FETCH_SESSION_ID_NOT_FOUND | ErrorCode::INVALID_FETCH_SESSION_EPOCH
    )
}

#[cfg(test)]
mod tests {
    use kurier_cluster::state::Leader;

    use super::*;

    #[test]
    fn a_topic_that_is_made_again_gets_a_new_session_and_is_not_forgotten() {
        let asked = |topic_id| Asked {
            id: TopicPartition::new("orders", 0),
            topic_id: Some(Uuid::from_u128(topic_id)),
            need: Need::Records { offset: 0 },
            leader: Leader {
                broker: None,
                epoch: None,
            },
            has_end: true,
        };
        let mut session = FetchSession::default();
        session.list(&[asked(1)], true);
        session.take_response(7, ErrorCode::NONE);
        let made_again = [asked(2)];
        let listing = session.list(&made_again, true);
        assert_eq!((listing.epoch, listing.listed.len()), (OPENING_EPOCH, 1));
        assert!(listing.forgotten.is_empty());
    }
}
