//! The admin client's decisions, with no I/O. It polls the calls, and holds each of their requests
//! until its peer can take it.

mod inbox;
mod requester;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use kurier_cluster::machine::{
    Action, ClientCore, Cluster, ConnectionId, Event, Input, LinkBoard, Peer,
};
use kurier_cluster::{Address, ClientConfig, Error, ErrorKind, Time};
use tokio::sync::oneshot;

pub(crate) use inbox::Inbox;
use inbox::{Call, CallId, Order, QueuedRequest};
pub(crate) use requester::Requester;

/// A broker serves a connection's requests one at a time anyway. With one in flight, a connection
/// that breaks leaves only one change in doubt.
const MAX_IN_FLIGHT: usize = 1;

pub(crate) struct AdminCore {
    /// Each reply goes straight to the call that waits for it, so events carry nothing.
    cluster: Cluster<()>,
    inbox: Arc<Inbox>,
    calls: BTreeMap<CallId, (Call, Waker)>,
    queues: BTreeMap<Peer, VecDeque<Box<dyn QueuedRequest>>>,
    /// The second part of each key tells apart the timers that share a time.
    timers: BTreeMap<(Time, u64), oneshot::Sender<()>>,
    ids_given: u64,
    /// Whether every `Client` has been dropped.
    is_orphaned: bool,
}

impl AdminCore {
    pub(crate) fn new(
        inbox: Arc<Inbox>,
        config: Arc<ClientConfig>,
        board: LinkBoard,
        known_brokers: Vec<Address>,
        seed: u64,
    ) -> Self {
        let mut cluster = Cluster::new(config, board, seed);
        for address in known_brokers {
            cluster.learn_broker(address);
        }
        Self {
            cluster,
            inbox,
            calls: BTreeMap::new(),
            queues: BTreeMap::new(),
            timers: BTreeMap::new(),
            ids_given: 0,
            is_orphaned: false,
        }
    }

    /// Polls the calls until each waits for a reply or a timer.
    fn take_orders(&mut self) {
        while let Some(order) = self.inbox.next_order() {
            self.ids_given += 1;
            match order {
                Order::Start(call) => {
                    let id = CallId(self.ids_given);
                    let inbox = Arc::downgrade(&self.inbox);
                    let waker = Waker::from(Arc::new(CallWaker { id, inbox }));
                    self.calls.insert(id, (call, waker));
                    self.poll_call(id);
                }
                Order::Poll(id) => self.poll_call(id),
                Order::Send(peer, request) => {
                    self.queues.entry(peer).or_default().push_back(request)
                }
                Order::WakeAt(at, sender) => {
                    self.timers.insert((at, self.ids_given), sender);
                }
                Order::EndWhenIdle => self.is_orphaned = true,
            }
        }
    }

    fn poll_call(&mut self, id: CallId) {
        if let Some((call, waker)) = self.calls.get_mut(&id)
            && call
                .as_mut()
                .poll(&mut Context::from_waker(waker))
                .is_ready()
        {
            self.calls.remove(&id);
        }
    }

    fn run_timers(&mut self, now: Time) {
        while let Some(timer) = self.timers.first_entry()
            && timer.key().0 <= now
        {
            let _ = timer.remove().send(());
        }
        // A call that ends early leaves its timer behind.
        if self.timers.len() > 4 * self.calls.len() {
            self.timers.retain(|_, sender| !sender.is_closed());
        }
    }

    fn fail_queue(&mut self, peer: Peer, error: &Error) {
        for request in self.queues.remove(&peer).unwrap_or_default() {
            request.fail(error.clone());
        }
    }

    fn send_queued(&mut self, now: Time) {
        let peers: Vec<_> = self.queues.keys().copied().collect();
        for peer in peers {
            if let Some(id) = peer.broker()
                && self.cluster.metadata().broker(id).is_none()
            {
                let message = format!("broker {id} has left the cluster");
                self.fail_queue(
                    peer,
                    &Error::new(ErrorKind::Connection, message).on_broker(id),
                );
            }
            while let Some(request) = self.next_sendable(peer, now) {
                request.send(&mut self.cluster, peer, now);
            }
        }
        self.queues.retain(|_, queue| !queue.is_empty());
    }

    fn next_sendable(&mut self, peer: Peer, now: Time) -> Option<Box<dyn QueuedRequest>> {
        let queue = self.queues.get_mut(&peer)?;
        // A call that has timed out must not change the cluster later.
        while queue.front()?.is_abandoned() {
            queue.pop_front();
        }
        if !self.cluster.reach(peer, MAX_IN_FLIGHT, now) {
            return None;
        }
        queue.pop_front()
    }
}

impl ClientCore for AdminCore {
    fn handle(&mut self, id: ConnectionId, input: Input, now: Time) {
        self.cluster.handle(id, input, now);
    }

    fn run(&mut self, now: Time) {
        self.inbox.set_now(now);
        self.cluster.run_timers(now);
        // Replies come before timers, so that an answer that has arrived beats its call's timeout.
        while let Some(event) = self.cluster.next_event(now) {
            if let Event::Unreachable { peer, error } = event {
                self.fail_queue(peer, &error);
            }
            self.take_orders();
        }
        self.run_timers(now);
        self.take_orders();
        self.send_queued(now);
    }

    fn next_action(&mut self) -> Option<Action> {
        self.cluster.next_action()
    }

    fn sleep(&self, now: Time, waker: &Waker) -> Time {
        if self.inbox.register(waker) {
            return now;
        }
        let timer = self.timers.first_key_value();
        let timer = timer.map_or(Time::NEVER, |(&(at, _), _)| at);
        timer.min(self.cluster.deadline(now))
    }

    fn is_finished(&self) -> bool {
        self.is_orphaned && self.calls.is_empty()
    }
}

impl Drop for AdminCore {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

/// Has the core poll one call again.
struct CallWaker {
    id: CallId,
    inbox: std::sync::Weak<Inbox>,
}

impl Wake for CallWaker {
    fn wake(self: Arc<Self>) {
        if let Some(inbox) = self.inbox.upgrade() {
            inbox.push(Order::Poll(self.id));
        }
    }
}
