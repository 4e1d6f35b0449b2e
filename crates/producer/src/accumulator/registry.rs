//! The topics that a producer has handles to, or records for.

use std::collections::HashMap;
use std::sync::Arc;

use kurier_cluster::{Error, ErrorKind};
use kurier_protocol::check_topic_name;

use super::TopicBuffer;
use crate::config::Config;
use crate::sync::Mutex;

const MAX_TOPICS: usize = 100_000;

/// The topics in use, by name for callers and by index for the core.
pub(crate) struct Registry(Mutex<State>);

struct State {
    indexes: HashMap<Arc<str>, u32>,
    topics: Vec<Option<Arc<TopicBuffer>>>,
    vacant: Vec<u32>,
    random: fastrand::Rng,
}

impl Registry {
    pub(super) fn new(seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        Self(Mutex::new(State {
            indexes: HashMap::new(),
            topics: Vec::new(),
            vacant: Vec::new(),
            random,
        }))
    }

    /// The topic, and whether this call added it.
    pub(crate) fn get_or_add(
        &self,
        name: &str,
        config: &Config,
    ) -> Result<(Arc<TopicBuffer>, bool), Error> {
        let mut state = self.0.lock();
        if let Some(topic) = state
            .indexes
            .get(name)
            .and_then(|&i| state.topics[i as usize].clone())
        {
            return Ok((topic, false));
        }
        check_topic_name(name).map_err(|why| Error::new(ErrorKind::InvalidTopic, why))?;
        if state.indexes.len() >= MAX_TOPICS {
            let message = format!(
                "a producer can use {MAX_TOPICS} topics at once; drop some handles, and lower \
                 metadata.max.idle.ms to forget them sooner"
            );
            return Err(Error::new(ErrorKind::InvalidTopic, message));
        }
        let index = match state.vacant.pop() {
            Some(index) => index,
            None => {
                state.topics.push(None);
                state.topics.len() as u32 - 1
            }
        };
        let topic = Arc::new(TopicBuffer::new(
            name.into(),
            index,
            config,
            state.random.u64(..),
        ));
        state.indexes.insert(topic.name.clone(), index);
        state.topics[index as usize] = Some(topic.clone());
        Ok((topic, true))
    }

    pub(crate) fn by_index(&self, index: u32) -> Option<Arc<TopicBuffer>> {
        self.0.lock().topics.get(index as usize)?.clone()
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<u32> {
        self.0.lock().indexes.get(name).copied()
    }

    pub(crate) fn all(&self) -> Vec<Arc<TopicBuffer>> {
        self.all_with(|| ()).1
    }

    /// All topics, and what `read` returns while no topic can be added or removed.
    pub(crate) fn all_with<T>(&self, read: impl FnOnce() -> T) -> (T, Vec<Arc<TopicBuffer>>) {
        let state = self.0.lock();
        (read(), state.topics.iter().flatten().cloned().collect())
    }

    /// Removes the topics that have no handle, record, stop or held count. No handle can appear
    /// meanwhile.
    pub(crate) fn remove_unused(&self, mut removed: impl FnMut(&TopicBuffer)) {
        let State {
            indexes,
            topics,
            vacant,
            ..
        } = &mut *self.0.lock();
        let unused = |topic: &mut Arc<TopicBuffer>| {
            Arc::strong_count(topic) == 1
                && topic.stops.is_empty()
                && topic
                    .key_rules
                    .as_ref()
                    .is_none_or(|rules| rules.count.held().is_none())
                && topic
                    .partition_buffers()
                    .all(|target| target.lock().oldest().is_none())
        };
        for topic in topics.iter_mut().filter_map(|entry| entry.take_if(unused)) {
            removed(&topic);
            indexes.remove(&topic.name);
            vacant.push(topic.index);
        }
    }
}
