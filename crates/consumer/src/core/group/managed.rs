//! A consumer's life in its group: which partitions it owns, where they start, what it commits,
//! and how it leaves.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::Event;
use kurier_cluster::{Error, ErrorKind, Time};

use super::caller_watch::{CallerWatch, Verdict};
use super::commits::Commits;
use super::coordinator::CoordinatorCalls;
use super::growth::GrowthOrder;
use super::member::{Context, Intent, Member, Outsider, Owner};
use super::ownership::Ownership;
use super::stored_offsets::{self, Answer, StartingOffsets, Starts};
use super::topics::Topics;
use super::{Group, Parts, new_member, take_cluster_event};
use crate::buffer::Command;
use crate::config::{ConsumerConfig, Wanted};
use crate::core::UNATTENDED_CLOSE_TIMEOUT;
use crate::core::request::Completed;
use crate::notice::{Notice, NoticeKind};
use crate::progress::CommitPoint;
use crate::report::CommitReport;

#[derive(Debug)]
enum Life {
    Running,
    /// The caller has outlasted `max.poll.interval.ms`, so the member is out of the group.
    Stalled,
    Closing {
        deadline: Time,
        /// Why the last commit did not come off, if it did not.
        failure: Option<Error>,
    },
}

/// The requests about offsets, which need a `group.id`.
#[derive(Debug)]
struct Offsets {
    stored: StartingOffsets,
    commits: Commits,
    growth: GrowthOrder,
}

#[derive(Debug)]
pub(in crate::core) struct ManagedGroup {
    member: Box<dyn Member>,
    /// Whether the consumer chose its own partitions.
    is_outsider: bool,
    offsets: Option<Offsets>,
    ownership: Ownership,
    topics: Topics,
    life: Life,
    caller: CallerWatch,
    outcome: Option<Result<CommitReport, Error>>,
}

impl ManagedGroup {
    pub(in crate::core) fn new(
        config: &Arc<ConsumerConfig>,
        wanted: Wanted,
        mut random: fastrand::Rng,
    ) -> Self {
        let group_id = config.group_id.as_deref().unwrap_or_default();
        let [fetching, committing, watching] =
            [(); 3].map(|()| CoordinatorCalls::new(group_id, random.fork()));
        let mut ownership = Ownership::default();
        let member: Box<dyn Member> = match &wanted {
            Wanted::Partitions(chosen) => {
                ownership.set_target(chosen.clone());
                let group_id = config.group_id.clone();
                Box::new(Outsider { group_id })
            }
            _ => new_member(config, &mut random),
        };
        Self {
            member,
            is_outsider: matches!(wanted, Wanted::Partitions(_)),
            offsets: config.group_id.is_some().then(|| Offsets {
                stored: StartingOffsets::new(fetching),
                commits: Commits::new(committing),
                growth: GrowthOrder::new(watching),
            }),
            ownership,
            topics: Topics::new(wanted),
            life: Life::Running,
            caller: CallerWatch::default(),
            outcome: None,
        }
    }

    fn with_member<T>(
        &mut self,
        parts: &mut Parts<'_>,
        work: impl FnOnce(&mut dyn Member, &mut Context<'_, '_>) -> T,
    ) -> T {
        let mut context = Context {
            parts,
            ownership: &mut self.ownership,
            topics: &mut self.topics,
            intent: match self.life {
                Life::Running => Intent::Stay,
                Life::Stalled | Life::Closing { .. } => Intent::Leave,
            },
        };
        work(&mut *self.member, &mut context)
    }

    fn take_reply(&mut self, completed: Completed, parts: &mut Parts<'_>) -> Result<(), Error> {
        match (completed, &mut self.offsets) {
            (Completed::Member(reply), _) => {
                self.with_member(parts, |member, context| member.take_reply(reply, context))
            }
            (Completed::OffsetFetch(reply), Some(offsets)) => {
                let starts = offsets.stored.take_reply(reply, parts)?;
                self.start(starts, parts);
                Ok(())
            }
            (Completed::Growth(reply), Some(offsets)) => {
                offsets.growth.take_reply(reply, &mut self.ownership, parts);
                Ok(())
            }
            (Completed::OffsetCommit(reply), Some(offsets)) => {
                let Some(refused) =
                    offsets
                        .commits
                        .take_reply(reply, &mut self.ownership, parts)?
                else {
                    return Ok(());
                };
                self.with_member(parts, |member, context| {
                    member.take_commit_refusal(refused, context)
                })
            }
            _ => Ok(()),
        }
    }

    fn start(&mut self, starts: Starts, parts: &mut Parts<'_>) {
        for Answer {
            id,
            stored,
            old_count,
        } in starts
        {
            let stored = stored.as_ref().map(CommitPoint::of);
            if let Some(owned) = self.ownership.owned.get_mut(&id) {
                owned.committed = stored.clone().map(|point| (point, parts.now));
                if let Some(offsets) = &mut self.offsets
                    && parts.config.orders_growth()
                    && !self.is_outsider
                {
                    offsets.growth.begin(&id, owned, old_count, parts);
                }
            }
            let last_position = self.ownership.last_positions.remove(&id);
            let is_new = old_count.is_some() || self.topics.is_new(&id);
            stored_offsets::start(&id, stored, last_position, is_new, parts);
        }
    }

    /// Half of the time is for the messages in hand, and half for committing and leaving.
    fn close(&mut self, timeout: Duration, ending: Result<(), Error>, parts: &mut Parts<'_>) {
        let mut deadline = parts.now + timeout;
        let mut drain_until = parts.now + timeout / 2;
        let mut failure = None;
        if let Life::Closing {
            deadline: earlier,
            failure: earlier_failure,
        } = &mut self.life
        {
            deadline = deadline.min(*earlier);
            drain_until = drain_until.min(self.ownership.give_up_all_by.unwrap_or(Time::NEVER));
            failure = earlier_failure.take();
        } else {
            self.ownership.left_undone.clear();
        }
        self.life = Life::Closing { deadline, failure };
        self.ownership.give_up_all(Some(drain_until));
        parts.buffer.lock().stop_delivery(ending);
    }

    /// The broker cannot see that a program has stopped reading, so the member leaves by itself.
    fn check_caller(&mut self, parts: &mut Parts<'_>) {
        let limit = parts.config.max_poll_interval;
        if self.is_outsider {
            return;
        }
        match (&self.life, self.caller.check(parts)) {
            (Life::Stalled, Verdict::HasPolled) if self.member.has_left() => {
                self.life = Life::Running;
                self.ownership.give_up_all(None);
                self.ownership.left_undone.clear();
            }
            (Life::Running, Verdict::HasStalled) => {
                let mut buffer = parts.buffer.lock();
                self.life = Life::Stalled;
                self.ownership.give_up_all(Some(parts.now));
                let count = self.ownership.owned.len();
                buffer.metrics.partitions_lost += count as u64;
                let text = format!(
                    "the program has asked for no record in {limit:?} (max.poll.interval.ms), so the \
                     consumer has lost its {count} partitions; it joins again at the next call"
                );
                buffer.notify(Notice::new(NoticeKind::Lost, text));
            }
            _ => {}
        }
    }

    fn report_uncommitted(&mut self, parts: &mut Parts<'_>) {
        let Some((_, why)) = std::mem::take(&mut self.ownership.uncommitted).pop() else {
            return;
        };
        if let Life::Closing { failure, .. } = &mut self.life {
            failure.get_or_insert(why);
        } else if why.kind() == ErrorKind::TimedOut {
            let text = format!(
                "partitions were given up without their last commit, so finished work may be repeated: {why}"
            );
            parts
                .buffer
                .lock()
                .notify(Notice::new(NoticeKind::CommitFailed, text));
        }
    }

    fn finish_if_closed(&mut self, parts: &mut Parts<'_>) {
        let Life::Closing { deadline, failure } = &mut self.life else {
            return;
        };
        if *deadline <= parts.now {
            let error = commit_timeout_error(self.offsets.as_ref());
            self.ownership.lose_all(&error, parts);
            if !self.ownership.uncommitted.is_empty()
                && self.offsets.is_some()
                && parts.config.auto_commit
            {
                failure.get_or_insert(error);
            }
        } else if !self.ownership.owned.is_empty() || !self.member.has_left() {
            return;
        }
        let undone = std::mem::take(&mut self.ownership.left_undone);
        self.outcome = Some(match failure.take() {
            None => Ok(CommitReport { undone }),
            Some(cause) => {
                let message =
                    "the consumer closed without its last commit, so finished work may be repeated";
                Err(Error::new(cause.kind(), message).caused_by(cause))
            }
        });
    }
}

impl Group for ManagedGroup {
    fn take_command(&mut self, command: Command, parts: &mut Parts<'_>) {
        match (command, &mut self.offsets) {
            (Command::Commit(reply), Some(offsets)) => {
                offsets
                    .commits
                    .add_waiter(reply, &mut self.ownership, parts)
            }
            (Command::Commit(reply), None) => {
                let message = "offsets are committed to a group; call .group(…) or set group.id";
                let _ = reply.send(Err(Error::new(ErrorKind::Config, message)));
            }
            (Command::Subscribe(wanted), _) => self.topics.subscribe(wanted),
            (Command::Close(timeout), _) => self.close(timeout, Ok(()), parts),
            (Command::Manual(_), _) => {}
        }
    }

    fn take_event(&mut self, event: Event<Completed>, parts: &mut Parts<'_>) {
        let taken = match event {
            Event::Reply(completed) => self.take_reply(completed, parts),
            other => take_cluster_event(other, &mut self.topics, parts),
        };
        if let Err(error) = taken {
            // What is done is still committed, if the coordinator will have it.
            self.close(UNATTENDED_CLOSE_TIMEOUT, Err(error), parts);
        }
    }

    fn update(&mut self, parts: &mut Parts<'_>) {
        self.check_caller(parts);
        self.topics.update(parts);
        self.with_member(parts, |member, context| member.update(context));
        // A caller that sees a new partition must also see the generation that it came with.
        parts.buffer.lock().member = self.member.identity();
        let commits = self.offsets.as_mut().map(|offsets| &mut offsets.commits);
        let commits_by_itself = commits.is_some() && parts.config.auto_commit;
        let mut awaited = BTreeSet::new();
        if let Some(commits) = commits {
            commits.run_timer(&mut self.ownership, parts);
            awaited = commits.awaited();
        }
        let timeout_error = || commit_timeout_error(self.offsets.as_ref());
        self.ownership
            .reconcile(commits_by_itself, &awaited, timeout_error, parts);
        if self.offsets.is_none() {
            let waiting = stored_offsets::waiting_partitions(&self.topics, parts);
            let starts = waiting.into_iter().map(|id| Answer {
                id,
                stored: None,
                old_count: None,
            });
            self.start(starts.collect(), parts);
        }
    }

    fn send_requests(&mut self, parts: &mut Parts<'_>) {
        self.with_member(parts, |member, context| member.send(context));
        let identity = self.member.identity();
        if let Some(offsets) = &mut self.offsets {
            if let Some(member) = &identity {
                offsets.stored.send(member, &self.topics, parts);
                offsets
                    .growth
                    .run(&mut self.ownership, &mut offsets.commits, parts);
                offsets.commits.send(member, &mut self.ownership, parts);
            }
            offsets.commits.answer_waiters(&self.ownership, parts);
        }
        parts.buffer.lock().member = identity;
        self.report_uncommitted(parts);
        self.finish_if_closed(parts);
    }

    fn take_outcome(&mut self) -> Option<Result<CommitReport, Error>> {
        self.outcome.take()
    }

    fn deadline(&self, now: Time) -> Time {
        let mut timers = Vec::from(self.member.timers());
        timers.extend([
            self.ownership.deadline(),
            self.topics.deadline(),
            self.caller.deadline(),
        ]);
        if let Some(offsets) = &self.offsets {
            timers.extend([offsets.stored.deadline(), offsets.commits.deadline(now)]);
            timers.extend(offsets.growth.timers(now));
        }
        if let Life::Closing { deadline, .. } = self.life {
            timers.push(deadline);
        }
        super::earliest(timers, now)
    }
}

fn commit_timeout_error(offsets: Option<&Offsets>) -> Error {
    match offsets {
        Some(offsets) => offsets.commits.timeout_error(),
        None => Error::new(ErrorKind::Closed, "the consumer closed"),
    }
}
