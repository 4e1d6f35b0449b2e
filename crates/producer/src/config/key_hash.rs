//! Which key hash is meant when none is stated.
//!
//! Java and librdkafka put a key on different partitions. A file says whose it is, but settings
//! given one by one do not. Guessing either way would move some program's keys, so when such
//! settings look like librdkafka's, records with a key are refused until the hash is stated.

use kurier_cluster::config::Dialect;
use kurier_cluster::{Error, ErrorKind};
use kurier_keys::KeyHash;
use kurier_protocol::Record;

use super::Config;

const FIX: &str = "set partitioner.key.hash to crc32 to put keys where librdkafka and kcat do, or to \
                   murmur2 to put them where Java does and kurier does by default";

/// Whether this name of librdkafka's is also what a program written for kurier would use, because
/// the setting has no other name or Java's way to give it is clumsy.
fn is_adopted(key: &str) -> bool {
    key.starts_with("ssl.")
        || matches!(
            key,
            "enable.ssl.certificate.verification"
                | "sasl.username"
                | "sasl.password"
                | "batch.num.messages"
                | "queue.buffering.max.messages"
                | "sticky.partitioning.linger.ms"
                | "topic.metadata.propagation.max.ms"
        )
}

impl Config {
    /// The hash that a producer with these settings would use.
    pub fn chosen_key_hash(&self) -> Result<KeyHash, Error> {
        let mut settled = self.clone();
        let outcome = settled.settle_key_hash();
        outcome.map_err(|why| Error::new(ErrorKind::Config, why))?;
        Ok(settled.key_hash)
    }

    pub(super) fn settle_key_hash(&mut self) -> Result<(), String> {
        let given = &self.client.given;
        if self.key_hash_is_set {
            return Ok(());
        }
        if given.dialect == Dialect::Librdkafka {
            if given.has_java_file {
                return Err(format!(
                    "files of the Java client and of librdkafka are both loaded, and the two put keys \
                     on different partitions; {FIX}"
                ));
            }
            self.key_hash = KeyHash::Crc32;
            return Ok(());
        }
        if given.has_java_file || self.ignore_keys {
            return Ok(());
        }
        let keys = &given.librdkafka_keys;
        self.key_hash_doubt = keys.iter().copied().find(|key| !is_adopted(key));
        if let Some(key) = self.key_hash_doubt {
            tracing::warn!(
                "{key} is librdkafka's name, so records with a key will be refused; {FIX}"
            );
        } else if let Some(key) = keys.first() {
            tracing::warn!(
                "{key} is also librdkafka's name, but keys are hashed with murmur2; {FIX}"
            );
        }
        Ok(())
    }

    /// Whether this record's partition may depend on a key hash that is in doubt.
    #[inline(always)]
    pub(crate) fn doubts_partition_of(&self, record: &Record<'_>) -> bool {
        self.key_hash_doubt.is_some()
            && record.key_bytes().is_some()
            && record.explicit_partition().is_none()
    }

    /// Why a record for which [`Config::doubts_partition_of`] holds is refused.
    #[cold]
    pub(crate) fn key_hash_refusal(&self) -> Error {
        let key = self.key_hash_doubt.unwrap_or_default();
        let message = format!(
            "the record has a key, and it is not clear how to hash it: {key} is librdkafka's name for \
             a setting, and librdkafka puts keys on other partitions than Java does; {FIX}"
        );
        Error::new(ErrorKind::Config, message)
    }
}
