//! Maps that move few keys when partitions are added. Stored records depend on their exact results,
//! which `docs/keys.md` specifies and which never change.

use std::sync::OnceLock;

use md5::{Digest, Md5};

/// The most partitions on a ring, whose points then take 20 MiB.
pub(crate) const MAX_RING_PARTITIONS: u32 = 1 << 14;
/// Each digest gives four points.
const DIGESTS_PER_PARTITION: u32 = 40;

/// Lamping and Veach's jump hash. `partitions` is at least 1.
pub(crate) fn jump(mut state: u64, partitions: u32) -> u32 {
    let mut partition = 0;
    let mut next = 0;
    while next < u64::from(partitions) {
        partition = next;
        state = state
            .wrapping_mul(2_862_933_555_777_941_757)
            .wrapping_add(1);
        let stride = (1_u64 << 31) as f64 / ((state >> 33) + 1) as f64;
        next = ((partition + 1) as f64 * stride) as u64;
    }
    partition as u32
}

/// A point on the ring. Points sort by position, and at one position the lower partition is first.
#[derive(Eq, Ord, PartialEq, PartialOrd)]
struct Point {
    position: u32,
    partition: u32,
}

/// The owner of the first point at or after the key's.
pub(crate) fn ketama(key: &[u8], partitions: u32) -> Option<u32> {
    // A smaller ring is a larger one less some points, so a ring for each power of two serves all.
    const SIZES: usize = MAX_RING_PARTITIONS.ilog2() as usize + 1;
    static RINGS: [OnceLock<Vec<Point>>; SIZES] = [const { OnceLock::new() }; SIZES];

    let size = partitions.checked_next_power_of_two()?;
    let ring = RINGS.get(size.ilog2() as usize)?.get_or_init(|| ring(size));
    let [position, ..] = points(key);
    let (before, after) = ring.split_at(ring.partition_point(|point| point.position < position));
    after
        .iter()
        .chain(before)
        .map(|point| point.partition)
        .find(|&owner| owner < partitions)
}

fn ring(partitions: u32) -> Vec<Point> {
    let mut ring = Vec::new();
    for partition in 0..partitions {
        for digest in 0..DIGESTS_PER_PARTITION {
            for position in points(format!("{partition}-{digest}").as_bytes()) {
                ring.push(Point {
                    position,
                    partition,
                });
            }
        }
    }
    ring.sort_unstable();
    ring
}

/// The four positions in the MD5 digest of `bytes`.
fn points(bytes: &[u8]) -> [u32; 4] {
    let digest = u128::from_le_bytes(Md5::digest(bytes).into());
    [0, 32, 64, 96].map(|shift| (digest >> shift) as u32)
}
