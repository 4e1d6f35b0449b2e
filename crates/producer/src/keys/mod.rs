//! What a producer can be asked to do about keys beyond hashing them: hold their partition count,
//! watch their load, and spread hot ones.

mod load;
mod resize;
mod spreader;
mod watch;

use kurier_keys::KeyHash;
use kurier_protocol::Record;

pub use load::{HotKey, KeyLoad};
pub use resize::ResizePolicy;
pub use spreader::Spreader;

use crate::accumulator::RecordAccumulator;
use crate::config::Config;
pub(crate) use resize::{KeyCount, adopt};
pub(crate) use watch::KeyWatch;

/// A topic has these only if a setting asks, so that other producers pay one branch for them all.
pub(crate) struct KeyRules {
    pub(crate) count: KeyCount,
    pub(crate) watch: Option<KeyWatch>,
}

impl KeyRules {
    /// A record has gone to this partition, of this many.
    #[inline(always)]
    pub(crate) fn note(
        &self,
        topic: (&RecordAccumulator, u32),
        record: &Record<'_>,
        place: (u32, u32),
    ) {
        if let (Some(watch), Some(key)) = (&self.watch, record.key_bytes())
            && let Some(weight) = watch.draw()
        {
            watch.count(topic, key, place, weight);
        }
    }

    pub(crate) fn for_topic(config: &Config, topic: &str) -> Option<Box<Self>> {
        let count = KeyCount::new(
            config.on_resize,
            config.pinned_partitions.get(topic).copied(),
        );
        // A ring has a limit, past which keyed records must be refused.
        let needed =
            !count.follows() || config.track_hot_keys || config.key_hash == KeyHash::Ketama;
        needed.then(|| {
            Box::new(Self {
                count,
                watch: config.track_hot_keys.then(KeyWatch::new),
            })
        })
    }
}
