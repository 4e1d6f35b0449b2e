//! What a producer can be asked to do about keys beyond hashing them: hold their partition count,
//! watch their load, and spread hot ones.

mod load;
mod resize;
mod spreader;
mod watch;

use kurier_keys::KeyHash;

pub use load::{HotKey, KeyLoad};
pub use spreader::Spreader;

use crate::config::Config;
pub(crate) use resize::KeyCount;
pub(crate) use watch::{KeyWatch, Sample};

/// A topic has these only if a setting asks, so that other producers pay one branch for them all.
pub(crate) struct KeyRules {
    pub(crate) count: KeyCount,
    pub(crate) watch: Option<KeyWatch>,
}

impl KeyRules {
    pub(crate) fn for_topic(config: &Config, topic: &str) -> Option<Box<Self>> {
        let count = KeyCount::new(
            config.on_resize,
            config.pinned_partitions.get(topic).copied(),
        );
        // Ketama's ring has a limit, past which keyed records must be refused.
        let has_limit = config.key_hash == KeyHash::Ketama;
        if count.follows() && !config.track_hot_keys && !has_limit {
            return None;
        }
        let watch = config
            .track_hot_keys
            .then(|| KeyWatch::new(config.skew_warning_ratio));
        Some(Box::new(Self { count, watch }))
    }
}
