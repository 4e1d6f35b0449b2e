//! The partitions that a member owns, and the one order in which it gives a partition up: stop
//! delivering, wait for the messages that are in hand, commit, and only then let go.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kurier_cluster::{Error, Time, TopicPartition};
use kurier_protocol::growth_mark::{GrowthMark, StoredWait};

use super::Parts;
use super::member::Owner;
use crate::buffer::{BufferId, State};
use crate::core::partition::PartitionState;
use crate::notice::{Notice, NoticeKind};
use crate::position::LogPosition;
use crate::progress::CommitPoint;
use crate::report::Undone;

/// Marking a message done wakes nobody, so a revoke looks this often, at first and at most.
const DRAIN_POLL: std::ops::Range<Duration> = Duration::from_millis(1)..Duration::from_millis(50);
/// How long a partition's last commit may take before it is given up without one.
const FINAL_COMMIT_TIMEOUT: Duration = Duration::from_secs(10);
/// How many partitions' last positions are remembered after they have been given up.
const MAX_REMEMBERED: usize = 100_000;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Phase {
    Active,
    /// Delivery has stopped, and messages in hand may still be marked done.
    Draining {
        since: Time,
    },
    /// The last commit is due or under way.
    Committing {
        until: Time,
    },
    /// The last commit has had its outcome.
    Released,
}

#[derive(Debug)]
pub(super) struct Owned {
    pub(super) buffer: BufferId,
    pub(super) phase: Phase,
    /// What the group has stored, as far as this member knows, and since when it knows.
    pub(super) committed: Option<(CommitPoint, Time)>,
    /// Whether the partition belongs in the next commit.
    pub(super) is_commit_due: bool,
    /// `None` if the partition's commits carry no [`GrowthMark`].
    pub(super) growth: Option<PartitionGrowth>,
}

/// Where a partition stands in its topic's growth.
#[derive(Debug)]
pub(super) struct PartitionGrowth {
    /// [`GrowthMark::partitions`], once it is known.
    pub(super) first_count: Option<u32>,
    pub(super) wait: Option<GrowthWait>,
}

/// A new partition's wait for the partitions that were there before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct GrowthWait {
    pub(super) old_count: u32,
    /// Until when a writer may still be placing keys by the old count.
    pub(super) until: Time,
}

impl Owned {
    pub(super) fn growth_wait(&self) -> Option<GrowthWait> {
        self.growth.as_ref()?.wait
    }

    /// The mark for the partition's next commit.
    pub(super) fn growth_mark(
        &mut self,
        id: &TopicPartition,
        parts: &Parts<'_>,
    ) -> Option<GrowthMark> {
        let growth = self.growth.as_mut()?;
        let topic = parts.cluster.metadata().topic(&id.topic);
        let count = topic.map(|topic| topic.partition_count());
        growth.first_count = growth
            .first_count
            .or(count.filter(|&count| count > id.partition));
        let wait = growth.wait.map(|wait| StoredWait {
            old_count: wait.old_count,
            seconds: (wait.until - parts.now).as_secs_f64().ceil() as u32,
        });
        Some(GrowthMark {
            partitions: growth.first_count?,
            wait,
        })
    }
}

#[derive(Debug, Default)]
pub(super) struct Ownership {
    pub(super) owned: BTreeMap<TopicPartition, Owned>,
    /// What the group says that the member should own.
    target: BTreeSet<TopicPartition>,
    /// While this is set, the member is to own nothing, and waits for messages until this time.
    pub(super) give_up_all_by: Option<Time>,
    /// Whether `owned` is what it should be.
    is_settled: bool,
    /// Changes whenever a partition is added to `owned` or removed from it.
    version: u64,
    next_check_at: Option<Time>,
    /// Where each partition stood when it was given up, in case the group's offsets expire.
    pub(super) last_positions: BTreeMap<TopicPartition, LogPosition>,
    /// The messages that were not done when the member gave up everything.
    pub(super) left_undone: Vec<Undone>,
    /// The partitions that have gone with work that was done and not committed, and why.
    pub(super) uncommitted: Vec<(BufferId, Error)>,
}

impl Owner for Ownership {
    fn owned(&self) -> Vec<&TopicPartition> {
        self.owned.keys().collect()
    }

    fn owns_any(&self) -> bool {
        !self.owned.is_empty()
    }

    fn version(&self) -> u64 {
        self.version
    }

    fn target(&self) -> &BTreeSet<TopicPartition> {
        &self.target
    }

    fn set_target(&mut self, target: BTreeSet<TopicPartition>) {
        self.is_settled &= target == self.target;
        self.target = target;
    }

    fn is_settled(&self) -> bool {
        self.is_settled
    }

    fn lose_all(&mut self, why: &Error, parts: &mut Parts<'_>) {
        self.set_target(BTreeSet::new());
        if self.owned.is_empty() {
            return;
        }
        let mut buffer = parts.buffer.lock();
        let count = self.owned.len();
        buffer.metrics.partitions_lost += count as u64;
        let text = format!(
            "the consumer has lost its {count} partitions, and work since their last commit may be repeated: {why}"
        );
        buffer.notify(Notice::new(NoticeKind::Lost, text));
        for (id, owned) in std::mem::take(&mut self.owned) {
            parts.assignment.remove(&id);
            self.note_if_uncommitted(&owned, &buffer, || why.clone());
            self.remove(&id, owned.buffer, &mut buffer);
        }
        self.is_settled = false;
    }
}

impl Ownership {
    pub(super) fn give_up_all(&mut self, drain_until: Option<Time>) {
        self.give_up_all_by = drain_until;
        self.is_settled = false;
    }

    /// A partition has reached [`Phase::Released`].
    pub(super) fn note_release(&mut self) {
        self.is_settled = false;
    }

    pub(super) fn deadline(&self) -> Time {
        self.next_check_at.unwrap_or(Time::NEVER)
    }

    fn note_if_uncommitted(&mut self, owned: &Owned, buffer: &State, why: impl FnOnce() -> Error) {
        let Some(done) = buffer
            .get(owned.buffer)
            .and_then(|queue| queue.commit_point())
        else {
            return;
        };
        let is_stored = owned.committed.as_ref().is_some_and(|(stored, _)| {
            stored.position.offset == done.position.offset && stored.done_after == done.done_after
        });
        if !is_stored {
            self.uncommitted.push((owned.buffer, why()));
        }
    }

    fn remove(&mut self, id: &TopicPartition, partition: BufferId, buffer: &mut State) {
        if let Some(queue) = buffer.get(partition) {
            if self.last_positions.len() >= MAX_REMEMBERED {
                self.last_positions.pop_first();
            }
            if let Some(position) = queue.done_before() {
                self.last_positions.insert(id.clone(), position);
            }
            if self.give_up_all_by.is_some() {
                self.left_undone.extend(queue.first_undone());
            }
        }
        buffer.remove(partition);
        self.version += 1;
    }

    /// Moves `owned` toward the target. The `awaited` partitions get a last commit even if the
    /// consumer makes none by itself. `commit_failure` says why a last commit has not come off.
    pub(super) fn reconcile(
        &mut self,
        commits: bool,
        awaited: &BTreeSet<BufferId>,
        commit_failure: impl Fn() -> Error,
        parts: &mut Parts<'_>,
    ) {
        self.next_check_at = None;
        if self.is_settled {
            return;
        }
        let mut buffer = parts.buffer.lock();
        let mut owned = std::mem::take(&mut self.owned);
        owned.retain(|id, owned| {
            let is_wanted = self.give_up_all_by.is_none() && self.target.contains(id);
            if owned.phase == Phase::Active && !is_wanted {
                parts.assignment.remove(id);
                buffer.revoke(owned.buffer);
                owned.phase = Phase::Draining { since: parts.now };
            }
            let needs_last_commit = commits || awaited.contains(&owned.buffer);
            self.drain(owned, needs_last_commit, &buffer, parts);
            match owned.phase {
                Phase::Active | Phase::Draining { .. } => return true,
                Phase::Committing { until } if parts.now < until => {
                    self.check_at(until);
                    return true;
                }
                Phase::Committing { .. } => {
                    self.note_if_uncommitted(owned, &buffer, &commit_failure)
                }
                Phase::Released => {}
            }
            report_undone(owned.buffer, &mut buffer);
            buffer.metrics.partitions_revoked += 1;
            self.remove(id, owned.buffer, &mut buffer);
            false
        });
        self.owned = owned;
        self.is_settled = self
            .owned
            .values()
            .all(|owned| owned.phase == Phase::Active);
        if self.give_up_all_by.is_none() {
            self.add_missing(commits, &mut buffer, parts);
        }
    }

    fn drain(&mut self, owned: &mut Owned, commits: bool, buffer: &State, parts: &Parts<'_>) {
        let Phase::Draining { since } = owned.phase else {
            return;
        };
        let queue = buffer.get(owned.buffer);
        let until =
            (since + parts.config.revoke_timeout).min(self.give_up_all_by.unwrap_or(Time::NEVER));
        if parts.now < until && queue.is_some_and(|queue| queue.is_in_use()) {
            let pause = ((parts.now - since) / 4).clamp(DRAIN_POLL.start, DRAIN_POLL.end);
            self.check_at(until.min(parts.now + pause));
        } else if commits && queue.is_some_and(|queue| queue.position().is_some()) {
            let timeout = FINAL_COMMIT_TIMEOUT.min(parts.config.max_poll_interval / 3);
            owned.phase = Phase::Committing {
                until: parts.now + timeout,
            };
            owned.is_commit_due = true;
        } else {
            owned.phase = Phase::Released;
        }
    }

    fn check_at(&mut self, time: Time) {
        self.next_check_at = Some(self.next_check_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// A partition that comes back while it is being given up is added once that is over, so that
    /// nothing outlives an ownership.
    fn add_missing(&mut self, commits: bool, buffer: &mut State, parts: &mut Parts<'_>) {
        for id in &self.target {
            if self.owned.contains_key(id) {
                continue;
            }
            let partition = buffer.add(id.clone(), parts.config.has_streams);
            parts
                .assignment
                .insert(PartitionState::new(id.clone(), partition));
            let owned = Owned {
                buffer: partition,
                phase: Phase::Active,
                committed: None,
                // A start that `auto.offset.reset` chose is stored at once. Otherwise the next owner
                // would choose again, and could pass over what was written meanwhile.
                is_commit_due: commits,
                growth: None,
            };
            self.owned.insert(id.clone(), owned);
            buffer.metrics.partitions_assigned += 1;
            self.version += 1;
        }
    }
}

fn report_undone(partition: BufferId, buffer: &mut State) {
    let Some(queue) = buffer.get(partition) else {
        return;
    };
    let Some(undone) = queue.first_undone() else {
        return;
    };
    let (kind, fate) = match undone.was_dropped {
        true if queue.has_reported_drop => return,
        true => (NoticeKind::Dropped, "was dropped without done()"),
        false => (
            NoticeKind::Undone,
            "was not done when the partition was given up",
        ),
    };
    let text = format!(
        "{}: the message at offset {} {fate}, so the partition's next owner will read it again",
        undone.id, undone.offset
    );
    buffer.notify(Notice::new(kind, text).about(&undone.id, Some(undone.offset)));
}
