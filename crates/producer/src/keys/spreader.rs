use std::fmt;

use kurier_keys::{SaltPlan, SubKey};
use kurier_protocol::Record;

use crate::{Partitioner, TopicView};

type HashCodeOf = dyn Fn(&Record<'_>) -> Option<i32> + Send + Sync;

/// A [`Partitioner`] that spreads a plan's hot keys and leaves their bytes alone: each record goes
/// where its salted key would have gone. Readers need no plan.
///
/// A hot key is then in several partitions, so compaction keeps a value in each, and a tombstone
/// deletes from only one.
pub struct Spreader {
    plan: SaltPlan,
    /// `None` picks at random.
    hash_code_of: Option<Box<HashCodeOf>>,
}

impl Spreader {
    /// Keeps each sub-key in order. `sub_key` is asked only about hot keys' records; one for which
    /// it gives `None` goes by its plain key.
    pub fn by_sub_key<K: SubKey>(
        plan: SaltPlan,
        sub_key: impl Fn(&Record<'_>) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        let hash_code_of = move |record: &Record<'_>| Some(sub_key(record)?.java_hash_code());
        Self { plan, hash_code_of: Some(Box::new(hash_code_of)) }
    }

    /// Spreads at random, so a hot key's records are **in no order**.
    pub fn unordered(plan: SaltPlan) -> Self {
        Self { plan, hash_code_of: None }
    }
}

impl Partitioner for Spreader {
    fn partition(&self, record: &Record<'_>, topic: &TopicView<'_>) -> Option<u32> {
        let hash_code = || match &self.hash_code_of {
            Some(hash_code_of) => hash_code_of(record),
            None => Some(fastrand::i32(..)),
        };
        topic.partition_of(self.plan.form_for(record.key_bytes()?, hash_code)?)
    }
}

impl fmt::Debug for Spreader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Spreader").field("plan", &self.plan).finish_non_exhaustive()
    }
}
