//! What callers, and the calls that the core runs, ask of the core.

use std::collections::VecDeque;
use std::fmt;
use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use kurier_cluster::machine::{Cluster, Peer};
use kurier_cluster::{Error, Time};
use tokio::sync::oneshot;

/// A call, which gives its result to its caller by itself.
pub(super) type Call = Pin<Box<dyn Future<Output = ()> + Send>>;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct CallId(pub(super) u64);

/// A request that waits for its peer to be ready.
pub(super) trait QueuedRequest: Send {
    fn send(self: Box<Self>, cluster: &mut Cluster<()>, peer: Peer, now: Time);

    /// The peer cannot be reached, so the request was never sent.
    fn fail(self: Box<Self>, error: Error);

    /// Whether its call has stopped waiting for it.
    fn is_abandoned(&self) -> bool;
}

pub(super) enum Order {
    Start(Call),
    Poll(CallId),
    Send(Peer, Box<dyn QueuedRequest>),
    WakeAt(Time, oneshot::Sender<()>),
    EndWhenIdle,
}

#[derive(Default)]
struct State {
    orders: VecDeque<Order>,
    /// Wakes the I/O task.
    waker: Option<Waker>,
    /// The time of the core's current run.
    now: Time,
    /// Whether the core is gone. A call that is then dropped tells its caller so.
    is_closed: bool,
}

#[derive(Default)]
pub(crate) struct Inbox(Mutex<State>);

impl Inbox {
    pub(crate) fn start(&self, call: impl Future<Output = ()> + Send + 'static) {
        self.push(Order::Start(Box::pin(call)));
    }

    /// Lets the core finish once its calls have.
    pub(crate) fn end_when_idle(&self) {
        self.push(Order::EndWhenIdle);
    }

    pub(super) fn push(&self, order: Order) {
        let mut state = self.lock();
        if state.is_closed {
            // Dropping an order can wake a call, which takes this lock.
            drop(state);
            return;
        }
        state.orders.push_back(order);
        let waker = state.waker.take();
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    pub(super) fn next_order(&self) -> Option<Order> {
        self.lock().orders.pop_front()
    }

    /// Has `waker` woken by the next order. Returns whether an order is waiting already.
    pub(super) fn register(&self, waker: &Waker) -> bool {
        let mut state = self.lock();
        state.waker = Some(waker.clone());
        !state.orders.is_empty()
    }

    pub(super) fn now(&self) -> Time {
        self.lock().now
    }

    /// Starts a run of the core, which needs no waking until it sleeps again.
    pub(super) fn set_now(&self, now: Time) {
        let mut state = self.lock();
        state.now = now;
        state.waker = None;
    }

    pub(super) fn close(&self) {
        let mut state = self.lock();
        state.is_closed = true;
        let orders = std::mem::take(&mut state.orders);
        drop(state);
        drop(orders);
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Inbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox").finish_non_exhaustive()
    }
}
