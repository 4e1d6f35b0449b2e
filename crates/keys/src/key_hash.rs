//! The maps from a key to its partition.

use std::fmt;

use crate::{consistent, hash};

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
/// | `Jump`, `Ketama` | no other client, unless it follows `docs/keys.md` | keyless | hashed |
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
    /// Jump hash over murmur2. Added partitions take an even share of keys, and no other key moves.
    Jump,
    /// A Ketama ring, for up to 16,384 partitions. It too moves keys only to added partitions, but
    /// it is slower and less even than [`KeyHash::Jump`].
    Ketama,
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
        Self::Jump,
        Self::Ketama,
    ];

    /// The partition of `key` in a topic with this many. `None` if the hash treats the key as
    /// absent, or if `partitions` is 0 or more than the hash supports.
    #[inline(always)]
    pub fn partition(self, key: Option<&[u8]>, partitions: u32) -> Option<u32> {
        // Records without a key are spared the call.
        if key.is_none() && !self.places(None) {
            None
        } else {
            self.hash_to(key, partitions)
        }
    }

    #[inline(never)]
    fn hash_to(self, key: Option<&[u8]>, partitions: u32) -> Option<u32> {
        let hash = match self {
            Self::Murmur2 => hash::murmur2(key?) & 0x7fff_ffff,
            Self::Crc32 => crc32fast::hash(key.filter(|key| !key.is_empty())?),
            Self::Fnv1a => hash::fnv1a(key?),
            Self::Murmur2All => hash::murmur2(key.unwrap_or_default()) & 0x7fff_ffff,
            Self::Crc32All => crc32fast::hash(key.unwrap_or_default()),
            Self::Fnv1aAll => hash::fnv1a(key.unwrap_or_default()),
            Self::Jump | Self::Ketama => return self.consistent_partition(key?, partitions),
        };
        hash.checked_rem(partitions)
    }

    fn consistent_partition(self, key: &[u8], partitions: u32) -> Option<u32> {
        match self {
            _ if partitions == 0 => None,
            Self::Ketama => consistent::ketama(key, partitions),
            _ => Some(consistent::jump(hash::murmur2(key).into(), partitions)),
        }
    }

    /// Whether the hash gives this key a partition. If not, it takes the key as absent.
    #[doc(hidden)]
    #[inline]
    pub fn places(self, key: Option<&[u8]>) -> bool {
        match self {
            Self::Murmur2All | Self::Crc32All | Self::Fnv1aAll => true,
            Self::Crc32 => key.is_some_and(|key| !key.is_empty()),
            Self::Murmur2 | Self::Fnv1a | Self::Jump | Self::Ketama => key.is_some(),
        }
    }

    /// The most partitions that the hash can choose among.
    #[doc(hidden)]
    pub fn max_partitions(self) -> u32 {
        if self == Self::Ketama {
            consistent::MAX_RING_PARTITIONS
        } else {
            u32::MAX
        }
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
            Self::Jump => "jump",
            Self::Ketama => "ketama",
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
    fn consistent_hashes_keep_their_partitions() {
        let places = |hash: super::KeyHash| {
            [6, 12, 13, 1000].map(|count| hash.partition(Some(b"order-1001"), count).unwrap())
        };
        assert_eq!(Murmur2.partition(Some(b"order-1001"), 6), Some(0));
        assert_eq!(
            (places(Jump), places(Ketama)),
            ([1, 1, 1, 537], [4, 10, 10, 721])
        );
        assert_eq!(
            Ketama.partition(Some(b"k"), Ketama.max_partitions() + 1),
            None
        );
        assert_eq!(
            (Jump.partition(Some(b"k"), 0), Jump.partition(None, 6)),
            (None, None)
        );
    }

    #[test]
    fn a_thirteenth_partition_moves_few_keys_only_under_a_consistent_hash() {
        for (hash, expected) in [(Jump, 720..820), (Ketama, 500..1200), (Murmur2, 9150..9310)] {
            let places = (0..20_000).map(|n| {
                [12, 13].map(|count| hash.partition(Some(format!("order-{n}").as_bytes()), count))
            });
            let moved: Vec<_> = places.filter(|[before, after]| before != after).collect();
            assert!(
                expected.contains(&(moved.len() / 2)),
                "{hash}: {}",
                moved.len()
            );
            assert_eq!(
                moved.iter().all(|[_, after]| *after == Some(12)),
                hash != Murmur2
            );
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
        assert_eq!(
            place(Fnv1aAll),
            (Some(0x7ee3_623b % 12), Some(0x7ee3_623b % 12))
        );
        assert_eq!(Murmur2.partition(Some(b"k"), 0), None);
        for (hash, key) in super::KeyHash::ALL
            .iter()
            .flat_map(|h| [(h, None), (h, Some(&[][..]))])
        {
            assert_eq!(hash.places(key), hash.partition(key, 12).is_some());
        }
    }
}
