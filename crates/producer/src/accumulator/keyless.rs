//! The state of the keyless strategies for one topic.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use super::{RecordAccumulator, TopicBuffer};
use crate::config::Config;
use crate::partitioner::KeylessStrategy;
use crate::sync::{AtomicU32, AtomicU64, Mutex};

/// How many sticky partitions a topic can have at once when threads collide.
const STRIPES: usize = 8;
/// Weights cost a look at every partition, so on a wide topic they serve several picks.
const PARTITIONS_PER_PICK: u32 = 16;
const UNSET: u32 = u32::MAX;

static CALLERS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(1);

thread_local! {
    static CALLER: Cell<Caller> = const { Cell::new(Caller { id: 0, stripe: 0 }) };
}

/// A sending thread. All start on stripe 0, and so share one sticky partition.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub(super) id: u32,
    stripe: u32,
}

impl Caller {
    #[inline(always)]
    pub(super) fn current() -> Self {
        let caller = CALLER.get();
        if caller.id == 0 {
            return Self::enrol();
        }
        caller
    }

    #[cold]
    fn enrol() -> Self {
        let caller = Self {
            id: CALLERS.fetch_add(1, Relaxed),
            stripe: 0,
        };
        CALLER.set(caller);
        caller
    }

    /// This thread met another sender at a partition's lock, so it takes the next stripe.
    pub(super) fn step_aside(self) {
        CALLER.set(Self {
            stripe: (self.stripe + 1) % STRIPES as u32,
            ..self
        });
    }

    /// The partition's turn is over, so this thread tries sharing the first stripe again.
    pub(super) fn rejoin(self) {
        CALLER.set(Self { stripe: 0, ..self });
    }
}

pub(super) struct Keyless {
    stripes: [Stripe; STRIPES],
    rotation: AtomicU32,
    picker: Mutex<Picker>,
}

/// One sticky partition.
pub(super) struct Stripe {
    partition: AtomicU32,
    /// When the partition was picked, for the timed strategy.
    picked_at_millis: AtomicU64,
}

struct Picker {
    random: fastrand::Rng,
    /// Candidates, each with the sum of the weights up to and including its own.
    table: Vec<(u32, u64)>,
    partitions: u32,
    picks_left: u32,
    /// How many picks each partition sits out. Partitions past the end owe none.
    turns_owed: Vec<u32>,
}

impl Stripe {
    /// `None` if no partition has been picked yet, or if its time is up.
    #[inline(always)]
    pub(super) fn partition(
        &self,
        config: &Config,
        partitions: u32,
        now_millis: i64,
    ) -> Option<u32> {
        // The wall clock can step back, so the distance counts in either direction.
        let age = self
            .picked_at_millis
            .load(Relaxed)
            .abs_diff(now_millis as u64);
        let expired =
            config.keyless == KeylessStrategy::TimedSticky && age >= config.sticky_linger_millis;
        let partition = self.partition.load(Relaxed);
        (partition < partitions && !expired).then_some(partition)
    }

    pub(super) fn set(&self, partition: u32, now_millis: i64) {
        self.partition.store(partition, Relaxed);
        self.picked_at_millis.store(now_millis as u64, Relaxed);
    }
}

impl Keyless {
    pub(super) fn new(seed: u64) -> Self {
        let stripe = |_| Stripe {
            partition: AtomicU32::new(UNSET),
            picked_at_millis: AtomicU64::new(0),
        };
        let random = fastrand::Rng::with_seed(seed);
        Self {
            stripes: std::array::from_fn(stripe),
            rotation: AtomicU32::new(0),
            picker: Mutex::new(Picker {
                random,
                table: Vec::new(),
                partitions: 0,
                picks_left: 0,
                turns_owed: Vec::new(),
            }),
        }
    }

    #[inline]
    pub(super) fn stripe(&self, caller: Caller) -> &Stripe {
        &self.stripes[caller.stripe as usize % STRIPES]
    }

    #[inline]
    pub(super) fn turn(&self) -> u32 {
        self.rotation.load(Relaxed)
    }

    /// Returns false if another sender has taken this turn.
    #[inline]
    pub(super) fn take_turn(&self, turn: u32) -> bool {
        self.rotation
            .compare_exchange(turn, turn.wrapping_add(1), Relaxed, Relaxed)
            .is_ok()
    }

    pub(super) fn invalidate(&self) {
        self.picker.lock().picks_left = 0;
    }
}

impl RecordAccumulator {
    /// The next partition in turn that has a leader.
    #[inline]
    pub(super) fn next_in_rotation(&self, topic: &TopicBuffer, partitions: u32) -> u32 {
        let partition = topic.keyless.rotation.fetch_add(1, Relaxed) % partitions;
        if topic.partition_buffer(partition).leader().is_some() {
            return partition;
        }
        // A random stand-in keeps the spread even at a cost that does not grow with the outage.
        self.pick_partition(topic, partitions, None)
    }

    /// A turn lasts until its batch ends, which on a slow broker can be many windows later. The
    /// partition sits out a pick for each whole window past the first, or it would be fed the most.
    pub(super) fn charge_for_turn(&self, topic: &TopicBuffer, partition: u32, bytes: usize) {
        use KeylessStrategy::{AdaptiveSticky, UniformSticky};
        let Config {
            keyless,
            batch_size,
            sticky_window,
            ..
        } = self.config;
        // The cap bounds the debt, and leaves KIP-794 as it is when the window is the batch size.
        let windows = bytes
            .min(batch_size)
            .checked_div(sticky_window)
            .unwrap_or(0) as u32;
        if windows > 1 && matches!(keyless, UniformSticky | AdaptiveSticky) {
            let mut picker = topic.keyless.picker.lock();
            let turns_owed = &mut picker.turns_owed;
            let at = partition as usize;
            if turns_owed.len() <= at {
                turns_owed.resize(at + 1, 0);
            }
            turns_owed[at] = windows - 1;
        }
    }

    /// A partition with a leader, or any if none has one. It is not `avoid` if there is a choice.
    pub(super) fn pick_partition(
        &self,
        topic: &TopicBuffer,
        partitions: u32,
        avoid: Option<u32>,
    ) -> u32 {
        let mut picker = topic.keyless.picker.lock();
        if picker.picks_left == 0 || picker.partitions != partitions {
            self.weigh(topic, partitions, &mut picker.table);
            picker.partitions = partitions;
            picker.picks_left = partitions.div_ceil(PARTITIONS_PER_PICK);
        }
        picker.picks_left -= 1;
        let Picker {
            random,
            table,
            turns_owed,
            ..
        } = &mut *picker;
        loop {
            let Some(&(_, total)) = table.last() else {
                return random.u32(..partitions);
            };
            let point = random.u64(..total);
            let (partition, _) = table[table.partition_point(|&(_, sum)| sum <= point)];
            if let Some(owed @ 1..) = turns_owed.get_mut(partition as usize) {
                *owed -= 1;
                continue;
            }
            // Only the classic strategy avoids, and its weights are equal, so this soon ends.
            if Some(partition) != avoid || table.len() == 1 {
                return partition;
            }
        }
    }

    /// KIP-794: a partition weighs the longest queue, plus one, less its own.
    fn weigh(&self, topic: &TopicBuffer, partitions: u32, table: &mut Vec<(u32, u64)>) {
        let adaptive = self.config.keyless == KeylessStrategy::AdaptiveSticky;
        let unavailable = self.unavailable_brokers.lock().clone();
        // If every leader is unavailable, the second round takes them all.
        for avoided in [&unavailable[..], &[]] {
            table.clear();
            for partition in 0..partitions {
                let buffer = topic.partition_buffer(partition);
                if buffer
                    .leader()
                    .is_some_and(|leader| !avoided.contains(&leader))
                {
                    let queued = if adaptive {
                        buffer.queued.load(Relaxed)
                    } else {
                        0
                    };
                    table.push((partition, queued.into()));
                }
            }
            if !table.is_empty() {
                break;
            }
        }
        let longest = table.iter().map(|&(_, queued)| queued).max().unwrap_or(0);
        let mut sum = 0;
        for (_, weight) in table {
            sum += longest + 1 - *weight;
            *weight = sum;
        }
    }

    /// A partition that neither a cap nor a waiting sender would hold a record of `len` bytes back
    /// from.
    pub(super) fn partition_with_room(
        &self,
        topic: &TopicBuffer,
        partitions: u32,
        len: usize,
    ) -> Option<u32> {
        let full = self.budget.full_brokers(len);
        let start = topic.keyless.picker.lock().random.u32(..partitions);
        (start..partitions).chain(0..start).find(|&partition| {
            let target = topic.partition_buffer(partition);
            target.leader().is_some()
                && !full.contains(&target.leader())
                && target.held.load(Relaxed) == 0
        })
    }
}
