use std::collections::BTreeMap;
use std::fmt;

use kurier_keys::SaltPlan;
use kurier_protocol::Record;

use crate::partitioner::{Partitioner, TopicView};

type HashCodeOf = dyn Fn(&Record<'_>) -> Option<i32> + Send + Sync;

/// A [`Partitioner`] that spreads a plan's hot keys and leaves their bytes alone: each record goes
/// where its salted key would have gone. Readers need no plan, and other topics are left alone.
///
/// A hot key is then in several partitions, so compaction keeps a value in each, and a tombstone
/// deletes from only one.
#[derive(Default)]
#[must_use]
pub struct Spreader {
    topics: BTreeMap<String, (SaltPlan, Box<HashCodeOf>)>,
}

impl Spreader {
    /// Spreads nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps each sub-key of this topic's hot keys in order. `hash_code` gives a record's sub-key's
    /// [`java_hash_code`](kurier_keys::SubKey::java_hash_code). It is asked only about hot keys,
    /// and a record for which it gives `None` goes by its plain key.
    pub fn by_sub_key(
        mut self,
        topic: impl Into<String>,
        plan: SaltPlan,
        hash_code: impl Fn(&Record<'_>) -> Option<i32> + Send + Sync + 'static,
    ) -> Self {
        self.topics
            .insert(topic.into(), (plan, Box::new(hash_code)));
        self
    }

    /// Spreads this topic's hot keys at random, so their records are **in no order**.
    pub fn unordered(self, topic: impl Into<String>, plan: SaltPlan) -> Self {
        self.by_sub_key(topic, plan, |_| Some(fastrand::i32(..)))
    }
}

impl Partitioner for Spreader {
    fn partition(&self, record: &Record<'_>, topic: &TopicView<'_>) -> Option<u32> {
        let (plan, hash_code) = self.topics.get(topic.name())?;
        topic.partition_of(plan.form_for(record.key_bytes()?, || hash_code(record))?)
    }
}

impl fmt::Debug for Spreader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spreader")
            .field("topics", &self.topics.keys())
            .finish()
    }
}
