//! Committing what is done. One commit is in flight at a time, and each is made from the progress
//! at the moment it is sent, so an older one is never repeated after a newer.

use std::collections::BTreeSet;
use std::time::Duration;

use kurier_cluster::machine::Reply;
use kurier_cluster::{Error, ErrorKind, Stage, Time, TopicPartition};
use kurier_protocol::ErrorCode;
use kurier_protocol::messages::OffsetCommitResponse;

use super::Parts;
use super::coordinator::CoordinatorCalls;
use super::member::{MemberRefused, Owner};
use super::offset_commit::{self, error_codes};
use super::ownership::{Owned, Ownership, Phase};
use crate::buffer::{BufferId, CommitWaiter};
use crate::core::request::Completed;
use crate::notice::{Notice, NoticeKind};
use crate::progress::{CommitPoint, DoneRanges};
use crate::report::{CommitReport, GroupMember};

/// An offset that has not changed is stored again after this long, so that it does not expire.
const RECOMMIT_AFTER: Duration = Duration::from_secs(3600);

/// A commit that got no answer may still reach the coordinator, and undo a later one. So after this
/// long every offset is stored again.
const LATE_COMMIT_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug)]
struct Entry {
    id: TopicPartition,
    buffer: BufferId,
    point: CommitPoint,
    /// Whether it is the partition's last commit.
    is_final: bool,
}

#[derive(Debug)]
struct InFlight {
    serial: u64,
    member: GroupMember,
    entries: Vec<Entry>,
}

/// A call of `commit` that has no outcome yet.
#[derive(Debug)]
struct Waiter {
    reply: CommitWaiter,
    /// The partitions that no commit made after the call has stored yet.
    pending: BTreeSet<BufferId>,
    /// The last commit that was made before the call.
    after: u64,
    deadline: Time,
}

#[derive(Debug)]
pub(super) struct Commits {
    calls: CoordinatorCalls,
    in_flight: Option<InFlight>,
    commits_made: u64,
    next_auto_commit_at: Option<Time>,
    waiters: Vec<Waiter>,
    /// Whether any partition may have [`Owned::is_commit_due`] set.
    may_be_due: bool,
    ownership_version: u64,
    /// Whether the broker has refused the metadata that lists later finished offsets.
    omits_metadata: bool,
    /// From this time, what was stored before it is in doubt.
    doubts_from: Time,
}

impl Commits {
    pub(super) fn new(calls: CoordinatorCalls) -> Self {
        Self {
            calls,
            in_flight: None,
            commits_made: 0,
            next_auto_commit_at: None,
            waiters: Vec::new(),
            may_be_due: false,
            ownership_version: 0,
            omits_metadata: false,
            doubts_from: Time::NEVER,
        }
    }

    pub(super) fn deadline(&self, now: Time) -> Time {
        let waiters = self.waiters.iter().map(|waiter| waiter.deadline);
        let timers = waiters
            .chain(self.next_auto_commit_at)
            .chain([self.calls.retry_at()]);
        timers.filter(|&at| at > now).min().unwrap_or(Time::NEVER)
    }

    /// Why a commit has not come off in time.
    pub(super) fn timeout_error(&self) -> Error {
        let error = Error::new(
            ErrorKind::TimedOut,
            "the offsets were not committed in time",
        );
        error
            .at(Stage::Group)
            .caused_by(self.calls.last_error.clone())
    }

    pub(super) fn add_waiter(
        &mut self,
        reply: CommitWaiter,
        ownership: &mut Ownership,
        parts: &Parts<'_>,
    ) {
        let buffer = parts.buffer.lock();
        let mut pending = BTreeSet::new();
        for owned in ownership.owned.values_mut() {
            if buffer
                .get(owned.buffer)
                .is_some_and(|queue| queue.position().is_some())
            {
                owned.is_commit_due = true;
                pending.insert(owned.buffer);
            }
        }
        self.may_be_due = true;
        self.waiters.retain(|waiter| !waiter.reply.is_closed());
        self.waiters.push(Waiter {
            reply,
            pending,
            after: self.commits_made,
            deadline: parts.now + parts.config.commit_timeout,
        });
    }

    /// The partitions that a call of `commit` waits for.
    pub(super) fn awaited(&self) -> BTreeSet<BufferId> {
        self.waiters
            .iter()
            .flat_map(|waiter| &waiter.pending)
            .copied()
            .collect()
    }

    /// Makes the automatic commit due when its time has come.
    pub(super) fn run_timer(&mut self, ownership: &mut Ownership, parts: &Parts<'_>) {
        if !parts.config.auto_commit || self.next_auto_commit_at.is_some_and(|at| parts.now < at) {
            return;
        }
        self.next_auto_commit_at = Some(parts.now + parts.config.auto_commit_interval);
        for owned in ownership.owned.values_mut() {
            owned.is_commit_due = true;
        }
        self.may_be_due = true;
    }

    /// Puts the partition in the next commit, without waiting for the timer.
    pub(super) fn hasten(&mut self, owned: &mut Owned) {
        owned.is_commit_due = true;
        self.may_be_due = true;
    }

    /// Gives each call of `commit` its outcome, once it has one.
    pub(super) fn answer_waiters(&mut self, ownership: &Ownership, parts: &Parts<'_>) {
        for (buffer, why) in &ownership.uncommitted {
            let message = "a partition was given up or lost before its offset was committed";
            self.fail_waiters(
                *buffer,
                &Error::new(ErrorKind::NotOwned, message).caused_by(why.clone()),
            );
        }
        if self.waiters.is_empty() {
            return;
        }
        let buffer = parts.buffer.lock();
        let mut outcomes = Vec::new();
        for mut waiter in std::mem::take(&mut self.waiters) {
            waiter
                .pending
                .retain(|&partition| buffer.get(partition).is_some());
            if waiter.pending.is_empty() {
                let undone = buffer
                    .all()
                    .filter_map(|queue| queue.first_undone())
                    .collect();
                outcomes.push((waiter.reply, Ok(CommitReport { undone })));
            } else if waiter.deadline <= parts.now {
                outcomes.push((waiter.reply, Err(self.timeout_error())));
            } else {
                self.waiters.push(waiter);
            }
        }
        drop(buffer);
        for (reply, outcome) in outcomes {
            let _ = reply.send(outcome);
        }
    }

    fn fail_waiters(&mut self, partition: BufferId, error: &Error) {
        for waiter in self
            .waiters
            .extract_if(.., |waiter| waiter.pending.contains(&partition))
        {
            let _ = waiter.reply.send(Err(error.clone()));
        }
    }

    /// The partition's progress is stored, as of the commit with this serial number.
    fn note_stored(&mut self, partition: BufferId, serial: u64) {
        for waiter in self
            .waiters
            .iter_mut()
            .filter(|waiter| waiter.after < serial)
        {
            waiter.pending.remove(&partition);
        }
    }

    pub(super) fn send(
        &mut self,
        member: &GroupMember,
        ownership: &mut Ownership,
        parts: &mut Parts<'_>,
    ) {
        self.may_be_due |= !ownership.is_settled() || self.ownership_version != ownership.version();
        self.ownership_version = ownership.version();
        if self.in_flight.is_some() || !self.may_be_due || parts.now < self.calls.retry_at() {
            return;
        }
        let entries = self.due_entries(ownership, parts);
        if entries.is_empty() {
            return;
        }
        let Some(peer) = self.calls.reach(parts) else {
            return;
        };
        for entry in &entries {
            if let Some(owned) = ownership.owned.get_mut(&entry.id) {
                owned.is_commit_due = false;
            }
        }
        let offsets = entries
            .iter()
            .map(|entry| (entry.id.clone(), entry.point.to_stored()));
        let request = offset_commit::request(member, &offsets.collect());
        self.commits_made += 1;
        self.in_flight = Some(InFlight {
            serial: self.commits_made,
            member: member.clone(),
            entries,
        });
        let options = CoordinatorCalls::prompt(parts);
        parts
            .cluster
            .send(peer, &request, options, parts.now, Completed::OffsetCommit);
    }

    /// A partition that is due and has nothing new to store is settled here, without a request.
    fn due_entries(&mut self, ownership: &mut Ownership, parts: &Parts<'_>) -> Vec<Entry> {
        let buffer = parts.buffer.lock();
        let mut entries = Vec::new();
        self.may_be_due = false;
        for (id, owned) in ownership
            .owned
            .iter_mut()
            .filter(|(_, owned)| owned.is_commit_due)
        {
            self.may_be_due = true;
            // A partition with no position yet stays due until it has one.
            let Some(mut point) = buffer
                .get(owned.buffer)
                .and_then(|queue| queue.commit_point())
            else {
                continue;
            };
            if self.omits_metadata {
                point.done_after = DoneRanges::default();
            } else {
                point.growth = owned.growth_mark(id, parts);
            }
            let is_final = matches!(owned.phase, Phase::Committing { .. });
            if !is_final && self.is_stored(owned, &point, parts.now) {
                owned.is_commit_due = false;
                self.note_stored(owned.buffer, u64::MAX);
                continue;
            }
            entries.push(Entry {
                id: id.clone(),
                buffer: owned.buffer,
                point,
                is_final,
            });
        }
        entries
    }

    fn is_stored(&self, owned: &Owned, point: &CommitPoint, now: Time) -> bool {
        let Some((stored, since)) = &owned.committed else {
            return false;
        };
        let is_in_doubt = *since < self.doubts_from && self.doubts_from <= now;
        stored == point && !is_in_doubt && now - *since < RECOMMIT_AFTER
    }

    /// Returns a refusal that concerns the member, and not only this commit.
    pub(super) fn take_reply(
        &mut self,
        reply: Reply<OffsetCommitResponse>,
        ownership: &mut Ownership,
        parts: &mut Parts<'_>,
    ) -> Result<Option<MemberRefused>, Error> {
        let Some(InFlight {
            serial,
            member,
            entries,
        }) = self.in_flight.take()
        else {
            return Ok(None);
        };
        if reply.as_ref().is_err_and(|lost| lost.was_sent) {
            self.doubts_from = parts.now + LATE_COMMIT_WAIT;
        }
        let response = self.calls.take_reply(reply, parts)?;
        let codes = response.as_ref().map(error_codes);
        let mut retried = None;
        let mut any_stored = false;
        let mut any_failed = false;
        for entry in &entries {
            let Some(owned) = ownership
                .owned
                .get_mut(&entry.id)
                .filter(|owned| owned.buffer == entry.buffer)
            else {
                continue;
            };
            let code = codes.as_ref().map(|codes| {
                let code = codes.get(&(&*entry.id.topic, entry.id.partition));
                code.copied().unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR)
            });
            any_failed |= code != Some(ErrorCode::NONE);
            let mut failure = None;
            match code {
                Some(ErrorCode::NONE) => {
                    any_stored = true;
                    self.note_stored(entry.buffer, serial);
                    if let Some(queue) = parts.buffer.lock().get_mut(entry.buffer) {
                        queue.committed = Some(entry.point.position.offset);
                    }
                    owned.committed = Some((entry.point.clone(), parts.now));
                }
                Some(code) if !self.may_succeed_later(code, &member) => {
                    failure = Some(self.give_up(entry, code, parts));
                }
                _ => {
                    // A commit with no answer may have been stored, so what is stored is unknown.
                    if owned
                        .committed
                        .as_ref()
                        .is_some_and(|(point, _)| *point != entry.point)
                    {
                        owned.committed = None;
                    }
                    owned.is_commit_due = true;
                    self.may_be_due = true;
                    retried = code.or(retried);
                    continue;
                }
            }
            if entry.is_final && failure.is_none() && self.has_more_done(entry, parts) {
                owned.is_commit_due = true;
                self.may_be_due = true;
            } else if entry.is_final {
                owned.phase = Phase::Released;
                ownership.note_release();
                ownership
                    .uncommitted
                    .extend(failure.map(|error| (entry.buffer, error)));
            }
        }
        let mut buffer = parts.buffer.lock();
        buffer.metrics.commits += u64::from(any_stored);
        buffer.metrics.commit_errors += u64::from(any_failed);
        drop(buffer);

        let Some(code) = retried else {
            if response.is_some() {
                self.calls.succeeded();
            }
            return Ok(None);
        };
        let error = self.calls.refusal("cannot commit offsets to", code, None);
        let Err(error) = self.calls.retry_if_passing(error, parts) else {
            return Ok(None);
        };
        self.calls.back_off(error.clone(), parts);
        Ok(Some(MemberRefused { member, error }))
    }

    /// A message that outlasted the wait for it can still be marked done while the last commit is
    /// under way.
    fn has_more_done(&self, entry: &Entry, parts: &Parts<'_>) -> bool {
        let buffer = parts.buffer.lock();
        let point = buffer
            .get(entry.buffer)
            .and_then(|queue| queue.commit_point());
        point.is_some_and(|point| {
            point.position != entry.point.position
                || !self.omits_metadata && point.done_after != entry.point.done_after
        })
    }

    fn may_succeed_later(&mut self, code: ErrorCode, member: &GroupMember) -> bool {
        match code {
            ErrorCode::OFFSET_METADATA_TOO_LARGE | ErrorCode::INVALID_COMMIT_OFFSET_SIZE => {
                !std::mem::replace(&mut self.omits_metadata, true)
            }
            // The member hears of these, and the commit is repeated if it keeps the partition.
            ErrorCode::REBALANCE_IN_PROGRESS
            | ErrorCode::ILLEGAL_GENERATION
            | ErrorCode::UNKNOWN_MEMBER_ID
            | ErrorCode::GROUP_ID_NOT_FOUND
            | ErrorCode::STALE_MEMBER_EPOCH
            | ErrorCode::FENCED_MEMBER_EPOCH
            | ErrorCode::FENCED_INSTANCE_ID => member.generation >= 0,
            // The topic may have been deleted, and a handover must not wait for it.
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID => false,
            code => code.is_retriable() || code == ErrorCode::UNKNOWN_SERVER_ERROR,
        }
    }

    fn give_up(&mut self, entry: &Entry, code: ErrorCode, parts: &Parts<'_>) -> Error {
        let mut error = self.calls.refusal(
            &format!("cannot commit the offset of {} to", entry.id),
            code,
            None,
        );
        if code == ErrorCode::UNKNOWN_MEMBER_ID {
            error = error.advising("a consumer that chooses its own partitions can commit only while the group has no members");
        }
        self.fail_waiters(entry.buffer, &error);
        let notice = Notice::new(NoticeKind::CommitFailed, &error);
        parts
            .buffer
            .lock()
            .notify(notice.about(&entry.id, Some(entry.point.position.offset)));
        error
    }
}
