//! Sending a caller's commits, one at a time and in the order of its calls.

use std::collections::{BTreeSet, VecDeque};

use kurier_cluster::machine::Reply;
use kurier_cluster::{Time, TopicPartition};
use kurier_protocol::ErrorCode;
use kurier_protocol::messages::OffsetCommitResponse;

use crate::buffer::{CommitOrder, Report};
use crate::core::group::Parts;
use crate::core::group::coordinator::CoordinatorCalls;
use crate::core::group::member::{MemberRefused, Owner};
use crate::core::group::offset_commit::{self, error_codes};
use crate::core::request::Completed;
use crate::event::{CommitFailure, CommitOutcome, Event};
use crate::notice::{Notice, NoticeKind};
use crate::report::GroupMember;

#[derive(Debug)]
struct Queued {
    order: CommitOrder,
    serial: u64,
    give_up_at: Time,
    /// What the commit fails with if its time runs out.
    obstacle: CommitFailure,
    /// Whether it has waited for a rebalance, which may have given its partitions to another member.
    has_met_rebalance: bool,
}

#[derive(Debug)]
pub(super) struct CommitQueue {
    calls: CoordinatorCalls,
    queue: VecDeque<Queued>,
    /// Who the first of the queue was sent as, while it awaits its answer.
    in_flight: Option<GroupMember>,
    last_serial: u64,
}

impl CommitQueue {
    pub(super) fn new(calls: CoordinatorCalls) -> Self {
        Self {
            calls,
            queue: VecDeque::new(),
            in_flight: None,
            last_serial: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn has_any_of(&self, partitions: &[TopicPartition]) -> bool {
        let has = |queued: &Queued| {
            partitions
                .iter()
                .any(|id| queued.order.offsets.contains_key(id))
        };
        self.queue.iter().any(has)
    }

    pub(super) fn last_serial(&self) -> u64 {
        self.last_serial
    }

    /// Every commit up to this serial number has ended.
    pub(super) fn ended_serial(&self) -> u64 {
        self.queue
            .front()
            .map_or(self.last_serial, |first| first.serial - 1)
    }

    pub(super) fn timers(&self) -> [Time; 2] {
        let give_up_at = self
            .queue
            .front()
            .map_or(Time::NEVER, |first| first.give_up_at);
        [give_up_at, self.calls.retry_at()]
    }

    /// A commit that nobody waits for joins one of its kind that has not been sent. A program that
    /// commits each record then costs one request at a time, and bounded memory.
    pub(super) fn push(&mut self, mut order: CommitOrder, parts: &Parts<'_>) {
        let has_unsent = self.queue.len() > usize::from(self.in_flight.is_some());
        if has_unsent
            && let Some(last) = self.queue.back_mut()
            && let (Report::Log, Report::Log) | (Report::Event, Report::Event) =
                (&last.order.report, &order.report)
        {
            last.order.offsets.append(&mut order.offsets);
            return;
        }
        self.last_serial += 1;
        self.queue.push_back(Queued {
            order,
            serial: self.last_serial,
            give_up_at: parts.now + parts.config.session_timeout,
            obstacle: CommitFailure::NoCoordinator,
            has_met_rebalance: false,
        });
    }

    /// `member` is `None` during a rebalance.
    pub(super) fn send(
        &mut self,
        member: Option<&GroupMember>,
        owner: &dyn Owner,
        parts: &mut Parts<'_>,
    ) {
        let rebalancing = CommitFailure::Refused(ErrorCode::REBALANCE_IN_PROGRESS);
        if member.is_none() {
            for queued in &mut self.queue {
                queued.has_met_rebalance = true;
            }
        }
        while self.in_flight.is_none()
            && let Some(first) = self.queue.front_mut()
        {
            let offsets = &first.order.offsets;
            if offsets.is_empty() || first.give_up_at <= parts.now {
                let obstacle = first.obstacle;
                self.end_first(|_| Some(obstacle), parts);
                continue;
            }
            // An eager member owns nothing during a rebalance, so waiting would not help.
            let may_have_moved = first.has_met_rebalance && {
                let mut own = BTreeSet::from_iter(owner.owned());
                own.extend(owner.target());
                offsets.keys().any(|id| !own.contains(id))
            };
            if may_have_moved {
                self.end_first(|_| Some(rebalancing), parts);
                continue;
            }
            let Some(member) = member else {
                first.obstacle = rebalancing;
                return;
            };
            let Some(peer) = self.calls.reach(parts) else {
                return;
            };
            let request = offset_commit::request(member, offsets);
            self.in_flight = Some(member.clone());
            let options = CoordinatorCalls::prompt(parts);
            parts
                .cluster
                .send(peer, &request, options, parts.now, Completed::OffsetCommit);
        }
    }

    /// Returns a refusal that may concern the member, and not only this commit.
    pub(super) fn take_reply(
        &mut self,
        reply: Reply<OffsetCommitResponse>,
        parts: &mut Parts<'_>,
    ) -> Option<MemberRefused> {
        let member = self.in_flight.take()?;
        let first = self.queue.front_mut()?;
        let response = match self.calls.take_reply(reply, parts) {
            Ok(Some(response)) => response,
            Ok(None) => {
                first.obstacle = CommitFailure::TimedOut;
                return None;
            }
            Err(_) => {
                self.end_first(
                    |_| Some(CommitFailure::Refused(ErrorCode::UNSUPPORTED_VERSION)),
                    parts,
                );
                return None;
            }
        };
        let codes = error_codes(&response);
        let refusal = codes
            .values()
            .copied()
            .find(|&code| code != ErrorCode::NONE);
        let error = refusal.map(|code| self.calls.refusal("cannot commit offsets to", code, None));
        match (refusal, error.clone()) {
            (Some(code), Some(error)) if may_succeed_later(code) => {
                first.obstacle = CommitFailure::Refused(code);
                if let Err(error) = self.calls.retry_if_passing(error, parts) {
                    self.calls.back_off(error, parts);
                }
            }
            _ => {
                self.calls.succeeded();
                self.end_first(
                    |id| match codes.get(&(&*id.topic, id.partition)).copied() {
                        Some(ErrorCode::NONE) => None,
                        code => Some(CommitFailure::Refused(
                            code.unwrap_or(ErrorCode::UNKNOWN_SERVER_ERROR),
                        )),
                    },
                    parts,
                );
            }
        }
        Some(MemberRefused {
            member,
            error: error?,
        })
    }

    /// Fails every commit. The answer to one that is in flight is ignored.
    pub(super) fn fail_all(&mut self, failure: CommitFailure, parts: &Parts<'_>) {
        self.in_flight = None;
        while !self.queue.is_empty() {
            self.end_first(|_| Some(failure), parts);
        }
    }

    fn end_first(
        &mut self,
        failure_of: impl Fn(&TopicPartition) -> Option<CommitFailure>,
        parts: &Parts<'_>,
    ) {
        let Some(Queued { order, .. }) = self.queue.pop_front() else {
            return;
        };
        let CommitOrder { offsets, report } = order;
        let mut buffer = parts.buffer.lock();
        let mut failures = Vec::new();
        for (id, stored) in &offsets {
            if let Some(failure) = failure_of(id) {
                failures.push((id.clone(), failure));
            } else if let Some(partition) = buffer.assigned_mut(id) {
                partition.committed = Some(stored.offset);
            }
        }
        let outcome = CommitOutcome { offsets, failures };
        match report {
            Report::Reply(reply) => {
                drop(buffer);
                let _ = reply.send(outcome);
            }
            Report::Event => buffer.push_event(Event::Committed(outcome)),
            Report::Log => {
                if let Some((id, failure)) = outcome.failures.first() {
                    let text = format!("the offset of {id} was not committed: {failure:?}");
                    buffer.notify(Notice::new(NoticeKind::CommitFailed, text));
                }
            }
        }
    }
}

/// Under KIP-848 a member's epoch can rise while its commit is on the way.
fn may_succeed_later(code: ErrorCode) -> bool {
    let is_topic_missing = matches!(
        code,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION | ErrorCode::UNKNOWN_TOPIC_ID
    );
    code == ErrorCode::STALE_MEMBER_EPOCH || code.is_retriable() && !is_topic_missing
}
