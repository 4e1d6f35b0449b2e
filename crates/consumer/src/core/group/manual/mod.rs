//! The group of a manual consumer. It joins while the caller is subscribed, turns each change of its
//! share into an event, and fetches whatever the caller assigns.

mod commit_queue;
mod rebalances;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

use kurier_cluster::machine::Event as ClusterEvent;
use kurier_cluster::state::CoordinatorKey;
use kurier_cluster::{Error, ErrorKind, Time};

use super::caller_watch::{CallerWatch, Verdict};
use super::coordinator::CoordinatorCalls;
use super::member::{Context, Intent, Member, Outsider, Owner};
use super::stored_offsets::{self, StartingOffsets};
use super::topics::Topics;
use super::{Group, Parts, earliest, new_member, take_cluster_event};
use crate::buffer::{Command, ManualCommand};
use crate::config::{ConsumerConfig, Wanted};
use crate::core::partition::PartitionState;
use crate::core::request::Completed;
use crate::event::{CommitFailure, Event, GroupSnapshot, JoinState};
use crate::position::LogPosition;
use crate::progress::{CommitPoint, DoneRanges};
use crate::report::{CommitReport, GroupMember};
use commit_queue::CommitQueue;
use rebalances::Rebalances;

/// How long a member that its group has refused waits before it tries again.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
/// The same failure is reported once in this time.
const REPEAT_AFTER: Duration = Duration::from_secs(30);

#[derive(Debug)]
enum Membership {
    /// There is no subscription. Offsets are fetched and committed as by an outsider.
    None,
    /// It joins once one of its topics exists.
    AwaitingTopics,
    Joined,
    /// It gives its partitions up and leaves, and then takes up the next subscription if there is one.
    Leaving(Option<Wanted>),
    /// The caller has outlasted `max.poll.interval.ms`, so the member is out until its next poll.
    Stalled,
    Fenced,
}

#[derive(Debug)]
struct Closing {
    patience: Duration,
    /// The time that the caller takes over its events does not count.
    deadline: Option<Time>,
}

#[derive(Debug)]
pub(in crate::core) struct ManualGroup {
    config: Arc<ConsumerConfig>,
    member: Box<dyn Member>,
    membership: Membership,
    /// The member sends nothing before this time.
    paused_until: Time,
    rebalances: Rebalances,
    topics: Topics,
    starts: StartingOffsets,
    commits: CommitQueue,
    caller: CallerWatch,
    next_auto_commit_at: Time,
    next_snapshot_at: Time,
    /// Whether the coordinator is known, and since when that has been so.
    coordinator: (bool, Time),
    last_failure: Option<(String, Time)>,
    closing: Option<Closing>,
    has_closed: bool,
}

impl ManualGroup {
    pub(in crate::core) fn new(config: Arc<ConsumerConfig>, mut random: fastrand::Rng) -> Self {
        let group_id = config.group_id.as_deref().unwrap_or_default();
        let mut topics = Topics::new(Wanted::Topics(Default::default()));
        topics.unsubscribe();
        let snapshot_interval = config.manual.and_then(|manual| manual.snapshot_interval);
        let has_timer = config.auto_commit
            && config
                .manual
                .is_some_and(|manual| manual.commits_at_intervals);
        Self {
            member: new_member(&config, &mut random),
            membership: Membership::None,
            paused_until: Time::ZERO,
            rebalances: Rebalances::new(&config),
            topics,
            starts: StartingOffsets::new(CoordinatorCalls::new(group_id, random.fork())),
            commits: CommitQueue::new(CoordinatorCalls::new(group_id, random.fork())),
            caller: CallerWatch::default(),
            next_auto_commit_at: if has_timer {
                Time::ZERO + config.auto_commit_interval
            } else {
                Time::NEVER
            },
            next_snapshot_at: snapshot_interval
                .map_or(Time::NEVER, |interval| Time::ZERO + interval),
            coordinator: (false, Time::ZERO),
            last_failure: None,
            closing: None,
            has_closed: false,
            config,
        }
    }

    fn with_member<T>(
        &mut self,
        parts: &mut Parts<'_>,
        work: impl FnOnce(&mut dyn Member, &mut Context<'_, '_>) -> T,
    ) -> T {
        let mut context = Context {
            parts,
            ownership: &mut self.rebalances,
            topics: &mut self.topics,
            intent: match self.membership {
                Membership::Joined => Intent::Stay,
                _ => Intent::Leave,
            },
        };
        work(&mut *self.member, &mut context)
    }

    /// As whom offsets are fetched and committed. `None` during a rebalance.
    fn identity(&self) -> Option<GroupMember> {
        let outsider = || {
            Outsider {
                group_id: self.config.group_id.clone(),
            }
            .identity()
        };
        match self.membership {
            Membership::None | Membership::AwaitingTopics => outsider(),
            // Before its first assignment, a member can commit as any tool can.
            _ if self.rebalances.count == 0 => self.member.identity().or_else(outsider),
            _ => self.member.identity(),
        }
    }

    fn subscribe(&mut self, wanted: Wanted) {
        match &mut self.membership {
            Membership::Leaving(next) => *next = Some(wanted),
            Membership::Fenced => {}
            Membership::None => {
                self.topics.subscribe(wanted);
                self.membership = Membership::AwaitingTopics;
            }
            Membership::AwaitingTopics | Membership::Joined | Membership::Stalled => {
                self.topics.subscribe(wanted)
            }
        }
    }

    fn unsubscribe(&mut self) {
        if !matches!(self.membership, Membership::Fenced) {
            self.membership = Membership::Leaving(None);
        }
    }

    fn take_reply(&mut self, completed: Completed, parts: &mut Parts<'_>) -> Result<(), Error> {
        match completed {
            Completed::Member(reply) => {
                self.with_member(parts, |member, context| member.take_reply(reply, context))
            }
            Completed::OffsetFetch(reply) => {
                for stored_offsets::Answer { id, stored, .. } in
                    self.starts.take_reply(reply, parts)?
                {
                    // The metadata is the caller's own, and records that it lists as done are read again.
                    let point = stored.map(|stored| CommitPoint {
                        position: LogPosition::of(&stored),
                        done_after: DoneRanges::default(),
                        growth: None,
                    });
                    stored_offsets::start(&id, point, None, self.topics.is_new(&id), parts);
                }
                Ok(())
            }
            Completed::OffsetCommit(reply) => match self.commits.take_reply(reply, parts) {
                Some(refused) => self.with_member(parts, |member, context| {
                    member.take_commit_refusal(refused, context)
                }),
                None => Ok(()),
            },
            Completed::Partitions(..) | Completed::Growth(_) => Ok(()),
        }
    }

    /// Only another holder of its instance id ends a member. Any other refusal may be mended on the
    /// brokers while the program runs.
    fn take_failure(&mut self, error: Error, parts: &Parts<'_>) {
        if error.kind() == ErrorKind::Fenced {
            self.membership = Membership::Fenced;
            return parts.buffer.lock().push_event(Event::Fenced(error));
        }
        self.paused_until = parts.now + REFUSAL_PAUSE;
        let text = error.to_string();
        let is_repeat = self
            .last_failure
            .as_ref()
            .is_some_and(|(last, at)| *last == text && parts.now < *at + REPEAT_AFTER);
        if !is_repeat {
            self.last_failure = Some((text, parts.now));
            parts.buffer.lock().push_event(Event::Failed(error));
        }
    }

    fn update_membership(&mut self, parts: &mut Parts<'_>) {
        let verdict = self.caller.check(parts);
        let is_out =
            self.rebalances.is_settled() && !self.rebalances.owns_any() && self.member.has_left();
        match &mut self.membership {
            Membership::AwaitingTopics
                if verdict != Verdict::HasStalled && self.topics.has_any(parts) =>
            {
                self.membership = Membership::Joined;
            }
            Membership::Joined if verdict == Verdict::HasStalled => {
                self.membership = Membership::Stalled;
                // librdkafka counts only from the first assignment, and programs stop at this error.
                if self.rebalances.has_served_any() {
                    parts.buffer.lock().push_event(Event::Stalled);
                }
                let why = Error::new(
                    ErrorKind::TimedOut,
                    "the program has outlasted max.poll.interval.ms",
                );
                self.rebalances.lose_all(&why, parts);
            }
            // The caller has dealt with the revoke, or had none to deal with and has polled.
            Membership::Stalled if is_out && verdict == Verdict::HasPolled => {
                self.membership = Membership::Joined
            }
            Membership::Leaving(next) if is_out => {
                let next = next.take();
                self.membership = Membership::None;
                self.topics.unsubscribe();
                parts.buffer.lock().member = None;
                if let Some(wanted) = next {
                    self.subscribe(wanted);
                    parts.buffer.core.wake();
                }
            }
            _ => {}
        }
    }

    /// The timer rests during a rebalance.
    fn run_commit_timer(&mut self, parts: &mut Parts<'_>) {
        if parts.now < self.next_auto_commit_at {
            return;
        }
        self.next_auto_commit_at = parts.now + self.config.auto_commit_interval;
        if self.rebalances.is_settled() && self.identity().is_some() && self.commits.is_empty() {
            let mut buffer = parts.buffer.lock();
            let all = buffer.ids();
            buffer.commit_by_itself(&all);
            if !buffer.commands.is_empty() {
                parts.buffer.core.wake();
            }
        }
    }

    fn give_snapshot_if_due(&mut self, parts: &Parts<'_>) {
        let Some(interval) = self
            .config
            .manual
            .and_then(|manual| manual.snapshot_interval)
        else {
            return;
        };
        let key = self.config.group_id.clone().map(CoordinatorKey::group);
        let has_coordinator = key
            .as_ref()
            .is_some_and(|key| parts.cluster.knows_coordinator(key));
        if self.coordinator.0 != has_coordinator {
            self.coordinator = (has_coordinator, parts.now);
        }
        if parts.now < self.next_snapshot_at {
            return;
        }
        self.next_snapshot_at = parts.now + interval;
        let join_state = match self.membership {
            Membership::Joined if self.member.identity().is_none() => JoinState::Joining,
            Membership::Joined => self.rebalances.join_state().unwrap_or(JoinState::Joining),
            _ => JoinState::Idle,
        };
        let group = key.map(|_| GroupSnapshot {
            has_coordinator,
            coordinator_age: parts.now - self.coordinator.1,
            join_state,
            rebalances: self.rebalances.count,
            rebalance_age: self.rebalances.last_at.map(|at| parts.now - at),
        });
        snapshot::give(group, parts);
    }

    fn finish_if_closed(&mut self, parts: &mut Parts<'_>) {
        let Some(closing) = self.closing.as_mut().filter(|_| !self.has_closed) else {
            return;
        };
        if self.rebalances.awaits_caller() {
            closing.deadline = None;
            return;
        }
        let is_overdue = *closing.deadline.get_or_insert(parts.now + closing.patience) <= parts.now;
        if is_overdue {
            self.commits.fail_all(CommitFailure::NoCoordinator, parts);
            self.has_closed = true;
        } else if let Membership::None | Membership::Fenced = self.membership {
            // What the caller assigned with no subscription gets its last commit too.
            let mut buffer = parts.buffer.lock();
            let all = buffer.ids();
            buffer.unassign(&all);
            self.has_closed = buffer.commands.is_empty() && self.commits.is_empty();
            if !buffer.commands.is_empty() {
                parts.buffer.core.wake();
            }
        }
    }
}

impl Group for ManualGroup {
    fn take_command(&mut self, command: Command, parts: &mut Parts<'_>) {
        match command {
            Command::Manual(ManualCommand::Subscribe(wanted)) if self.closing.is_none() => {
                self.caller = CallerWatch::default();
                self.subscribe(wanted);
            }
            Command::Manual(ManualCommand::Unsubscribe) => {
                self.unsubscribe();
                self.rebalances.give_up_all();
                self.rebalances.advance(self.commits.ended_serial(), parts);
                let mut buffer = parts.buffer.lock();
                buffer.manual().is_unsubscribing = false;
                buffer.wake_all();
            }
            Command::Manual(ManualCommand::EndRebalance) => {
                self.rebalances.end_event(self.commits.last_serial())
            }
            Command::Manual(ManualCommand::Commit(order)) => self.commits.push(order, parts),
            Command::Manual(ManualCommand::Abandon) => self.has_closed = true,
            Command::Close(patience) if self.closing.is_none() => {
                self.closing = Some(Closing {
                    patience,
                    deadline: None,
                });
                self.unsubscribe();
            }
            _ => {}
        }
    }

    fn take_event(&mut self, event: ClusterEvent<Completed>, parts: &mut Parts<'_>) {
        let taken = match event {
            ClusterEvent::Reply(completed) => self.take_reply(completed, parts),
            // The caller hears of a connection that fails by another way.
            ClusterEvent::Refused { .. } => Ok(()),
            other => take_cluster_event(other, &mut self.topics, parts),
        };
        if let Err(error) = taken {
            self.take_failure(error, parts);
        }
    }

    fn follow_caller(&mut self, parts: &mut Parts<'_>) {
        let mut buffer = parts.buffer.lock();
        if !std::mem::take(&mut buffer.manual().has_new_assignment) {
            return;
        }
        let gone = parts
            .assignment
            .partitions()
            .filter(|state| buffer.get(state.buffer).is_none());
        for id in Vec::from_iter(gone.map(|state| state.id.clone())) {
            parts.assignment.remove(&id);
        }
        for partition in buffer.ids() {
            if let Some(queue) = buffer.get(partition)
                && parts.assignment.get(queue.id()).is_none()
            {
                parts
                    .assignment
                    .insert(PartitionState::new(queue.id().clone(), partition));
            }
        }
        buffer.has_partition_changes = true;
        self.topics.note_assignment();
    }

    fn update(&mut self, parts: &mut Parts<'_>) {
        self.topics.update(parts);
        self.update_membership(parts);
        self.with_member(parts, |member, context| member.update(context));
        // The callback for an assignment must see the generation that it came with.
        if let Some(member) = self.member.identity() {
            parts.buffer.lock().member = Some(member);
        }
        if !matches!(self.membership, Membership::Joined) {
            self.rebalances.give_up_all();
        }
        if let Membership::Fenced = self.membership {
            self.commits.fail_all(CommitFailure::Ended, parts);
        }
        self.rebalances.advance(self.commits.ended_serial(), parts);
        self.run_commit_timer(parts);
        self.give_snapshot_if_due(parts);
    }

    fn send_requests(&mut self, parts: &mut Parts<'_>) {
        if self.paused_until <= parts.now && !matches!(self.membership, Membership::Fenced) {
            self.with_member(parts, |member, context| member.send(context));
        }
        let identity = self.identity();
        let ended_before = self.commits.ended_serial();
        self.commits
            .send(identity.as_ref(), &self.rebalances, parts);
        // A partition that comes back must start after the commit that was made when it went.
        let waiting = stored_offsets::waiting_partitions(&self.topics, parts);
        let has_new_commands = !parts.buffer.lock().commands.is_empty();
        let is_commit_under_way = has_new_commands || self.commits.has_any_of(&waiting);
        if let Some(member) = &identity
            && !is_commit_under_way
        {
            self.starts.send(member, &self.topics, parts);
        }
        let is_out = matches!(self.membership, Membership::Leaving(_))
            && self.rebalances.is_settled()
            && self.member.has_left();
        if is_out || self.commits.ended_serial() != ended_before {
            parts.buffer.core.wake();
        }
        self.finish_if_closed(parts);
    }

    fn take_outcome(&mut self) -> Option<Result<CommitReport, Error>> {
        self.has_closed.then(|| Ok(CommitReport::default()))
    }

    fn deadline(&self, now: Time) -> Time {
        let own = [
            self.paused_until,
            self.next_auto_commit_at,
            self.next_snapshot_at,
            self.caller.deadline(),
            self.topics.deadline(),
            self.starts.deadline(),
        ];
        let closing = self.closing.as_ref().and_then(|closing| closing.deadline);
        let timers = own
            .into_iter()
            .chain(self.member.timers())
            .chain(self.commits.timers());
        earliest(timers.chain(closing), now)
    }
}
