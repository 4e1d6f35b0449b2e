//! Senders that wait for room, in order of arrival.
//!
//! Every sender joins the main queue, and only the head of that queue tries for memory. A sender that
//! is held back only by a cap moves to its partition's own queue, where it blocks nobody but later
//! senders to that partition.
//!
//! A Tokio task that is admitted keeps its turn for more records, until any waiter finds the budget
//! short. It never passes a waiter of its own, so its records keep their order.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::task::Waker;

use kurier_cluster::{Error, Time};

use super::turns::{Task, Turns};
use super::{PartitionId, STAGING, TopicBuffer};
use crate::sync::{AtomicBool, Mutex, MutexGuard};

#[derive(Default)]
pub(crate) struct WaitQueue {
    state: Mutex<State>,
    /// Whether the main queue has anyone in it.
    busy: AtomicBool,
    /// Whether any queue has anyone in it.
    occupied: AtomicBool,
    /// Turns begin and end only under the lock of `state`.
    turns: Turns,
}

type Ticket = u64;

#[derive(Default)]
struct State {
    next: Ticket,
    waiters: BTreeMap<Ticket, Waiter>,
    main: BTreeSet<Ticket>,
    by_task: BTreeSet<(Task, Ticket)>,
    held: BTreeMap<PartitionId, BTreeSet<Ticket>>,
    /// Why each waiter that was sent away must give up. The reason is kept until it is next polled.
    dismissed: BTreeMap<Ticket, Error>,
}

struct Waiter {
    waker: Waker,
    task: Option<Task>,
    deadline: Time,
    topic: Arc<TopicBuffer>,
    /// The partition in whose queue the waiter stands.
    held_at: Option<u32>,
}

/// What a waiter may do.
pub(super) enum Turn {
    /// Try for memory. If a partition is given, the waiter heads that partition's queue.
    Now(Option<u32>),
    NotYet,
    Never(Error),
}

/// A waiter's place. Dropping it lets the next one in.
pub(super) struct Place<'a> {
    wait_queue: &'a WaitQueue,
    ticket: Ticket,
}

impl WaitQueue {
    /// Whether the caller's next record may go ahead without joining the queue.
    #[inline]
    pub(super) fn lets_pass(&self) -> bool {
        !self.busy.load(Relaxed) || self.turns.take_record()
    }

    pub(super) fn join(&self, topic: &Arc<TopicBuffer>, deadline: Time) -> Place<'_> {
        let task = Task::current();
        let mut state = self.state.lock();
        let ticket = state.next;
        state.next += 1;
        if let Some(task) = task {
            self.turns.end(task);
            state.by_task.insert((task, ticket));
        }
        let waiter = Waiter {
            waker: Waker::noop().clone(),
            task,
            deadline,
            topic: topic.clone(),
            held_at: None,
        };
        state.waiters.insert(ticket, waiter);
        state.main.insert(ticket);
        self.publish(&state);
        Place {
            wait_queue: self,
            ticket,
        }
    }

    /// Memory has been freed. A waiter registers before it tries, so it either sees the memory or
    /// is seen here.
    pub(crate) fn wake_heads(&self) {
        if self.occupied.load(SeqCst) {
            let state = self.state.lock();
            let heads = [&state.main]
                .into_iter()
                .chain(state.held.values())
                .filter_map(BTreeSet::first);
            let wakers = heads
                .map(|ticket| state.waiters[ticket].waker.clone())
                .collect();
            self.wake_after(state, wakers);
        }
    }

    /// When the longest wait runs out. All wait equally long, so that is the first to have come.
    pub(crate) fn deadline(&self) -> Time {
        if !self.occupied.load(SeqCst) {
            return Time::NEVER;
        }
        self.state
            .lock()
            .waiters
            .values()
            .next()
            .map_or(Time::NEVER, |waiter| waiter.deadline)
    }

    /// Sends away the waiters whose deadline has come. They lose their place at once, so a future
    /// that nobody polls any more cannot hold up the rest.
    pub(crate) fn dismiss(&self, now: Time, reason: &Error) {
        let mut state = self.state.lock();
        let mut wakers = Vec::new();
        while let Some((&ticket, waiter)) = state.waiters.first_key_value()
            && waiter.deadline <= now
        {
            wakers.push(waiter.waker.clone());
            state.remove(ticket, &mut wakers);
            state.dismissed.insert(ticket, reason.clone());
        }
        self.wake_after(state, wakers);
    }

    fn publish(&self, state: &State) {
        self.busy.store(!state.main.is_empty(), SeqCst);
        self.occupied.store(!state.waiters.is_empty(), SeqCst);
    }

    fn wake_after(&self, state: MutexGuard<'_, State>, wakers: Vec<Waker>) {
        self.publish(&state);
        drop(state);
        for waker in wakers {
            waker.wake();
        }
    }
}

impl State {
    fn leave_main(&mut self, ticket: Ticket, wakers: &mut Vec<Waker>) {
        let next = step_out(&mut self.main, ticket);
        wakers.extend(next.map(|next| self.waiters[&next].waker.clone()));
    }

    fn leave_held(&mut self, ticket: Ticket, wakers: &mut Vec<Waker>) {
        let Some(waiter) = self.waiters.get_mut(&ticket) else {
            return;
        };
        let Some(partition) = waiter.held_at.take() else {
            return;
        };
        waiter
            .topic
            .partition_buffer(partition)
            .held
            .fetch_sub(1, SeqCst);
        let key = waiter.topic.partition_id(partition);
        let keyless = waiter.topic.partition_id(STAGING);
        let queue = self.held.entry(key).or_default();
        let mut next = step_out(queue, ticket);
        if queue.is_empty() {
            self.held.remove(&key);
            // A keyless record passes over a partition that has a queue, so such a record may be
            // waiting for this.
            next = self.held.get(&keyless).and_then(BTreeSet::first).copied();
        }
        wakers.extend(next.map(|next| self.waiters[&next].waker.clone()));
    }

    fn remove(&mut self, ticket: Ticket, wakers: &mut Vec<Waker>) {
        self.leave_main(ticket, wakers);
        self.leave_held(ticket, wakers);
        if let Some(task) = self.waiters.remove(&ticket).and_then(|waiter| waiter.task) {
            self.by_task.remove(&(task, ticket));
        }
    }
}

/// Returns the queue's new head, if `ticket` was its head.
fn step_out(queue: &mut BTreeSet<Ticket>, ticket: Ticket) -> Option<Ticket> {
    let was_head = queue.first() == Some(&ticket);
    queue.remove(&ticket);
    if !was_head {
        return None;
    }
    queue.first().copied()
}

impl Place<'_> {
    /// Registers `waker`, and says whose turn it is.
    pub(super) fn turn(&self, waker: &Waker) -> Turn {
        let State {
            waiters,
            main,
            held,
            dismissed,
            ..
        } = &mut *self.wait_queue.state.lock();
        let Some(waiter) = waiters.get_mut(&self.ticket) else {
            return Turn::Never(
                dismissed
                    .remove(&self.ticket)
                    .unwrap_or_else(super::closed_error),
            );
        };
        waiter.waker.clone_from(waker);
        let own_queue = waiter
            .held_at
            .and_then(|partition| held.get(&waiter.topic.partition_id(partition)));
        let queue = match own_queue {
            Some(own_queue) if !main.contains(&self.ticket) => own_queue,
            _ => main,
        };
        if queue.first() == Some(&self.ticket) {
            Turn::Now(waiter.held_at)
        } else {
            Turn::NotYet
        }
    }

    /// The waiter has been admitted. Its task keeps the turn, if the waiter heads the main queue and
    /// the task has no other.
    pub(super) fn keep_turn(&self) {
        let state = self.wait_queue.state.lock();
        if state.main.first() == Some(&self.ticket)
            && let Some(task) = state.waiters[&self.ticket].task
        {
            let mut own_waiters = state.by_task.range((task, 0)..=(task, Ticket::MAX));
            if own_waiters.all(|&(_, ticket)| ticket == self.ticket) {
                self.wait_queue.turns.begin(task);
            }
        }
    }

    /// The whole budget is short, so the waiter stands in the main queue, in order of arrival.
    pub(super) fn await_budget(&self) {
        let mut state = self.wait_queue.state.lock();
        if state.waiters.contains_key(&self.ticket) {
            state.main.insert(self.ticket);
            self.wait_queue.turns.end_all();
            self.wait_queue.publish(&state);
        }
    }

    /// Only a cap is in the way, so the waiter moves to the partition's own queue. Returns whether
    /// it was not there already.
    pub(super) fn await_partition(&self, partition: u32) -> bool {
        let mut state = self.wait_queue.state.lock();
        let mut wakers = Vec::new();
        let Some(waiter) = state.waiters.get(&self.ticket) else {
            return true;
        };
        let moved = waiter.held_at != Some(partition);
        if moved {
            // The waiter is counted in the new queue before it leaves the old, so that no newcomer
            // slips between.
            waiter
                .topic
                .partition_buffer(partition)
                .held
                .fetch_add(1, SeqCst);
            let key = waiter.topic.partition_id(partition);
            state.leave_held(self.ticket, &mut wakers);
            state.held.entry(key).or_default().insert(self.ticket);
            if let Some(waiter) = state.waiters.get_mut(&self.ticket) {
                waiter.held_at = Some(partition);
            }
        }
        state.leave_main(self.ticket, &mut wakers);
        self.wait_queue.wake_after(state, wakers);
        moved
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.wait_queue.state.lock();
        let mut wakers = Vec::new();
        state.remove(self.ticket, &mut wakers);
        state.dismissed.remove(&self.ticket);
        self.wait_queue.wake_after(state, wakers);
    }
}
