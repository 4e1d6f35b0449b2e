use std::fmt;

use crate::hash;

/// How a key picks its partition. Every writer of a topic must use the same one.
///
/// | Hash | The same partitions as | Null key | Empty key |
/// |---|---|---|---|
/// | `Murmur2` | Java, franz-go, librdkafka's `murmur2_random` | keyless | hashed |
/// | `Crc32` | librdkafka's default, `consistent_random` | keyless | keyless |
/// | `Fnv1a` | sarama, librdkafka's `fnv1a_random` | keyless | hashed |
/// | `Murmur2All` | librdkafka's `murmur2` | hashed as empty | hashed |
/// | `Crc32All` | librdkafka's `consistent` | hashed as empty | hashed |
/// | `Fnv1aAll` | librdkafka's `fnv1a` | hashed as empty | hashed |
#[derive(Clone, Copy, Debug, Default, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum KeyHash {
    /// The Java client's hash.
    #[default]
    Murmur2,
    /// IEEE CRC-32, the default of librdkafka, rdkafka and kcat.
    Crc32,
    /// FNV-1a, sarama's default.
    Fnv1a,
    /// [`KeyHash::Murmur2`], with all null keys on one partition.
    Murmur2All,
    /// [`KeyHash::Crc32`], with all null and empty keys on partition 0.
    Crc32All,
    /// [`KeyHash::Fnv1a`], with all null keys on one partition.
    Fnv1aAll,
}

impl KeyHash {
    /// Every hash.
    #[doc(hidden)]
    pub const ALL: &[Self] = &[
        Self::Murmur2,
        Self::Crc32,
        Self::Fnv1a,
        Self::Murmur2All,
        Self::Crc32All,
        Self::Fnv1aAll,
    ];

    /// The partition of `key` in a topic with this many. `None` if the hash treats the key as
    /// absent, or if `partitions` is 0.
    #[inline]
    pub fn partition(self, key: Option<&[u8]>, partitions: u32) -> Option<u32> {
        let hash = match self {
            Self::Murmur2 => hash::murmur2(key?) & 0x7fff_ffff,
            Self::Crc32 => crc32fast::hash(key.filter(|key| !key.is_empty())?),
            Self::Fnv1a => hash::fnv1a(key?),
            Self::Murmur2All => hash::murmur2(key.unwrap_or_default()) & 0x7fff_ffff,
            Self::Crc32All => crc32fast::hash(key.unwrap_or_default()),
            Self::Fnv1aAll => hash::fnv1a(key.unwrap_or_default()),
        };
        hash.checked_rem(partitions)
    }

    /// The name in the `partitioner.key.hash` setting.
    pub fn name(self) -> &'static str {
        match self {
            Self::Murmur2 => "murmur2",
            Self::Crc32 => "crc32",
            Self::Fnv1a => "fnv1a",
            Self::Murmur2All => "murmur2-all",
            Self::Crc32All => "crc32-all",
            Self::Fnv1aAll => "fnv1a-all",
        }
    }
}

impl fmt::Display for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::KeyHash::*;

    #[test]
    fn known_keys_keep_their_partitions() {
        for (key, java, librdkafka) in [("21", 0, 4), ("foobar", 6, 5), ("abc", 3, 6)] {
            assert_eq!(Murmur2.partition(Some(key.as_bytes()), 12), Some(java));
            assert_eq!(Crc32.partition(Some(key.as_bytes()), 12), Some(librdkafka));
        }
    }

    #[test]
    fn null_and_empty_keys_follow_each_clients_rule() {
        let place =
            |hash: super::KeyHash| (hash.partition(None, 12), hash.partition(Some(b""), 12));
        assert_eq!(place(Murmur2), (None, Some(9)));
        assert_eq!(place(Crc32), (None, None));
        assert_eq!(place(Fnv1a), (None, Some(0x7ee3_623b % 12)));
        assert_eq!(place(Murmur2All), (Some(9), Some(9)));
        assert_eq!(place(Crc32All), (Some(0), Some(0)));
        assert_eq!(place(Fnv1aAll), (Some(0x7ee3_623b % 12), Some(0x7ee3_623b % 12)));
        assert_eq!(Murmur2.partition(Some(b"k"), 0), None);
    }
}
