//! Fetch sessions (KIP-227): a broker remembers what a client reads, so both list only changes.

use std::collections::BTreeMap;

use kurier_protocol::messages::fetch_request::FetchPartition;
use kurier_protocol::messages::fetch_response::PartitionData;
use kurier_protocol::messages::{FetchRequest, TopicName};
use kurier_protocol::{ErrorCode, Uuid};

use super::Call;

/// The first version of Fetch that names a topic by its id.
pub(super) const TOPIC_IDS_SINCE: i16 = 13;
const NO_SESSION: i32 = 0;
/// The epoch of a request that lists every partition and asks for a session.
const OPENING_EPOCH: i32 = 0;
/// The epoch of a request that wants no session.
const SESSIONLESS_EPOCH: i32 = -1;
/// A session that has been idle for this long gives way to a new one when the cache is full.
const EVICTABLE_AFTER_MILLIS: i64 = 120_000;

/// A topic as a Fetch gives it. The version decides which of the two is set.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct FetchedTopic {
    pub(super) name: TopicName,
    pub(super) id: Uuid,
}

/// A partition that a Fetch reads, whether the request lists it or its session does.
#[derive(Clone, Debug)]
pub(super) struct Wanted {
    pub(super) topic: FetchedTopic,
    pub(super) at: FetchPartition,
    /// The log's start and high watermark, as the client was last told them.
    told: Option<(i64, i64)>,
}

impl Wanted {
    /// Takes note of what was read, and returns whether an incremental response must have it.
    pub(super) fn note_read(&mut self, data: &PartitionData) -> bool {
        let bounds = (data.log_start_offset, data.high_watermark);
        let have_bounds_moved = self.told.replace(bounds) != Some(bounds);
        have_bounds_moved
            || data.error_code != 0
            || *data.preferred_read_replica >= 0
            || has_records(data)
    }
}

pub(super) fn has_records(data: &PartitionData) -> bool {
    data.records.as_ref().is_some_and(|bytes| !bytes.is_empty())
}

pub(super) fn is_incremental(request: &FetchRequest) -> bool {
    ![OPENING_EPOCH, SESSIONLESS_EPOCH].contains(&request.session_epoch)
}

#[derive(Clone, Debug)]
struct Session {
    next_epoch: i32,
    has_topic_ids: bool,
    /// In the order in which they are read.
    partitions: Vec<Wanted>,
    used_at: i64,
}

/// One broker's sessions.
#[derive(Clone, Debug, Default)]
pub(super) struct FetchSessions {
    by_id: BTreeMap<i32, Session>,
    ids_given: i32,
}

impl FetchSessions {
    /// The partitions to read, in order. Nothing changes before [`FetchSessions::note_answer`], since
    /// a Fetch that waits is offered again.
    pub(super) fn wanted(
        &self,
        call: Call,
        request: &FetchRequest,
    ) -> Result<Vec<Wanted>, ErrorCode> {
        let listed = request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|at| Wanted {
                topic: FetchedTopic {
                    name: topic.topic.clone(),
                    id: topic.topic_id,
                },
                at: at.clone(),
                told: None,
            })
        });
        if !is_incremental(request) {
            return Ok(listed.collect());
        }
        let session = self.by_id.get(&request.session_id);
        let session = session.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        if request.session_epoch != session.next_epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        } else if session.has_topic_ids != (call.version >= TOPIC_IDS_SINCE) {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        let mut wanted = session.partitions.clone();
        let key = |each: &Wanted| (each.topic.clone(), each.at.partition);
        let mut places: BTreeMap<_, _> = wanted.iter().map(key).zip(0..).collect();
        for each in listed {
            let place = *places.entry(key(&each)).or_insert(wanted.len());
            match wanted.get_mut(place) {
                Some(known) => known.at = each.at,
                None => wanted.push(each),
            }
        }
        for forgotten in &request.forgotten_topics_data {
            let topic = FetchedTopic {
                name: forgotten.topic.clone(),
                id: forgotten.topic_id,
            };
            for &partition in &forgotten.partitions {
                places.remove(&(topic.clone(), partition));
            }
        }
        wanted.retain(|each| places.contains_key(&key(each)));
        Ok(wanted)
    }

    /// Opens, updates or closes the request's session, and returns the id for the response.
    pub(super) fn note_answer(
        &mut self,
        call: Call,
        request: &FetchRequest,
        partitions: Vec<Wanted>,
        slots: usize,
    ) -> i32 {
        self.by_id.remove(&request.session_id);
        if request.session_epoch == SESSIONLESS_EPOCH || partitions.is_empty() {
            return NO_SESSION;
        }
        let mut id = request.session_id;
        if request.session_epoch == OPENING_EPOCH {
            if self.by_id.len() >= slots {
                let stale_before = call.now_millis - EVICTABLE_AFTER_MILLIS;
                self.by_id
                    .retain(|_, session| session.used_at > stale_before);
            }
            if self.by_id.len() >= slots {
                return NO_SESSION;
            }
            self.ids_given = self.ids_given.checked_add(1).unwrap_or(1);
            id = self.ids_given;
        }
        let session = Session {
            next_epoch: request.session_epoch.checked_add(1).unwrap_or(1),
            has_topic_ids: call.version >= TOPIC_IDS_SINCE,
            partitions,
            used_at: call.now_millis,
        };
        self.by_id.insert(id, session);
        id
    }

    pub(super) fn clear(&mut self) {
        self.by_id.clear();
    }
}
