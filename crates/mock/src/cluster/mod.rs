mod builder;

use std::io;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread;
use std::time::Duration;

use socket2::Socket;
use tokio::net::TcpListener;
use tokio::runtime::{self, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub use builder::MockBuilder;

use crate::model::{Model, TopicConfig};
use crate::server::{Node, Shared, bind, lock};
use crate::{Error, Fault, PartitionStats, RequestKind, StoredOffset, StoredRecord};

#[derive(Debug)]
enum Listener {
    Up(JoinHandle<()>),
    /// The socket, if there is one, keeps the port from being given away.
    Down(Option<Socket>),
}

/// A running cluster. Dropping it closes its ports and ends its thread.
///
/// Each call takes effect before it returns, and may be made from async code. One that names a
/// broker, topic or partition fails if there is no such thing.
#[derive(Debug)]
pub struct MockCluster {
    shared: Arc<Shared>,
    nodes: Vec<(Arc<Node>, Mutex<Listener>)>,
    runtime: Handle,
    thread: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

/// Starting, and looking in.
impl MockCluster {
    pub(crate) const BACKLOG: i32 = 1024;

    /// Starts this many brokers on free ports.
    pub fn start(brokers: u16) -> Result<Self, Error> {
        Self::builder().brokers(brokers).start()
    }

    /// Starts on the settings.
    pub fn builder() -> MockBuilder {
        MockBuilder::default()
    }

    pub(crate) fn serve(model: Model, sockets: Vec<(u16, Socket)>) -> Result<Self, Error> {
        let (stop, stopped) = oneshot::channel();
        let (started, starting) = mpsc::channel();
        let run = move || match runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(stopped);
            }
            Err(error) => drop(started.send(Err(error))),
        };
        let failed = |error| Error(format!("cannot start the cluster's thread: {error}"));
        let thread = thread::Builder::new()
            .name("kurier-mock".into())
            .spawn(run)
            .map_err(failed)?;
        let runtime = starting
            .recv()
            .map_err(io::Error::other)
            .flatten()
            .map_err(failed)?;

        let shared = Arc::new(Shared {
            model: Mutex::new(model),
            changed: Default::default(),
        });
        let mut cluster = Self {
            shared,
            nodes: Vec::new(),
            runtime,
            thread: Some((stop, thread)),
        };
        for (id, (port, socket)) in (1..).zip(sockets) {
            let node = Node {
                id,
                port,
                conditions: Default::default(),
                cut: Default::default(),
                connections: Default::default(),
                shared: cluster.shared.clone(),
            };
            cluster
                .nodes
                .push((Arc::new(node), Mutex::new(Listener::Down(Some(socket)))));
            cluster.start_broker(id)?;
        }
        Ok(cluster)
    }

    /// Every broker's address, for `bootstrap.servers`.
    pub fn bootstrap(&self) -> String {
        let addresses = self
            .nodes
            .iter()
            .map(|(node, _)| format!("127.0.0.1:{}", node.port));
        addresses.collect::<Vec<_>>().join(",")
    }

    /// The port that a broker listens on.
    pub fn port(&self, broker: i32) -> Result<u16, Error> {
        Ok(self.node(broker)?.0.port)
    }

    /// A topic's records, by partition and then by offset, whatever became of their transactions.
    pub fn records(&self, topic: &str) -> Result<Vec<StoredRecord>, Error> {
        let mut records = Vec::new();
        for (index, partition) in (0..).zip(&self.model().topic(topic)?.partitions) {
            (partition.log)
                .for_each_record(|at, record| records.push(StoredRecord::new(index, at, record)));
        }
        Ok(records)
    }

    /// Those of [`MockCluster::records`] that a reader of committed records sees.
    pub fn committed_records(&self, topic: &str) -> Result<Vec<StoredRecord>, Error> {
        let mut records = Vec::new();
        for (index, partition) in (0..).zip(&self.model().topic(topic)?.partitions) {
            (partition.log).for_each_committed(|at, record| {
                records.push(StoredRecord::new(index, at, record))
            });
        }
        Ok(records)
    }

    /// The offset that a consumer group has stored, by a commit or a committed transaction.
    pub fn group_offset(&self, group: &str, topic: &str, partition: u32) -> Option<i64> {
        self.model().group_offset(group, topic, partition)
    }

    /// All the offsets that a consumer group has stored, by topic and then by partition.
    pub fn group_offsets(&self, group: &str) -> Vec<StoredOffset> {
        self.model().group_offsets(group)
    }

    /// What each of a topic's partitions has been given.
    pub fn stats(&self, topic: &str) -> Result<Vec<PartitionStats>, Error> {
        Ok(self
            .model()
            .topic(topic)?
            .partitions
            .iter()
            .map(|p| p.log.stats())
            .collect())
    }

    /// How many requests of this kind the brokers have read.
    pub fn requests(&self, kind: RequestKind) -> u64 {
        self.model().requests(kind)
    }

    /// How many connections the brokers have accepted.
    pub fn connections(&self) -> u64 {
        self.nodes
            .iter()
            .map(|(node, _)| node.connections.load(Relaxed))
            .sum()
    }

    /// The broker that leads a partition, if one does.
    pub fn leader(&self, topic: &str, partition: u32) -> Result<Option<i32>, Error> {
        Ok(self.model().partition(topic, partition)?.leader)
    }

    /// The state behind the brokers, which serve nothing while it is held.
    #[doc(hidden)]
    pub fn model(&self) -> MutexGuard<'_, Model> {
        lock(&self.shared.model)
    }

    fn node(&self, broker: i32) -> Result<&(Arc<Node>, Mutex<Listener>), Error> {
        self.model().broker(broker)?;
        Ok(&self.nodes[broker as usize - 1])
    }
}

/// Topics.
impl MockCluster {
    /// Creates a topic. Partition 0 is led by broker 1, partition 1 by broker 2, and so on round.
    pub fn create_topic(&self, name: &str, partitions: u32) -> Result<(), Error> {
        self.model()
            .create_topic(name, partitions, TopicConfig::default())
            .map_err(|(_, why)| Error(why))
    }

    /// Changes one of the settings that bear on a write: `max.message.bytes`, `cleanup.policy`,
    /// `message.timestamp.type`, and `message.timestamp.before.max.ms` or `.after.max.ms`.
    pub fn configure_topic(&self, name: &str, key: &str, value: &str) -> Result<(), Error> {
        let known = self.model().topic(name)?.config.set(key, value)?;
        known
            .then_some(())
            .ok_or_else(|| Error(format!("the embedded cluster has no setting {key:?}")))
    }

    /// Adds partitions until the topic has this many.
    pub fn grow_topic(&self, name: &str, partitions: u32) -> Result<(), Error> {
        self.model()
            .grow_topic(name, partitions)
            .map_err(|(_, why)| Error(why))
    }

    /// Deletes a topic, its records, and the offsets that groups have stored for it.
    pub fn delete_topic(&self, name: &str) -> Result<(), Error> {
        self.model()
            .delete_topic(name)
            .map(drop)
            .map_err(|(_, why)| Error(why))
    }
}

/// Faults.
impl MockCluster {
    /// Adds a fault to the script. Of two that match a request, the earlier strikes.
    pub fn inject(&self, fault: Fault) {
        self.model().inject(fault);
    }

    /// Withdraws every scripted fault.
    pub fn clear_faults(&self) {
        self.model().clear_faults();
    }

    /// How many scripted faults have strikes left.
    pub fn pending_faults(&self) -> usize {
        self.model().pending_faults()
    }

    /// Gives a partition a new leader, or none, and raises its leader epoch.
    pub fn move_leader(
        &self,
        topic: &str,
        partition: u32,
        leader: impl Into<Option<i32>>,
    ) -> Result<(), Error> {
        let leader = leader.into();
        leader.map(|id| self.node(id)).transpose()?;
        self.model().partition(topic, partition)?.elect(leader);
        self.shared.changed.notify_waiters();
        Ok(())
    }

    /// Makes this broker the coordinator of every transaction and group, in place of broker 1.
    /// As in Kafka, a classic group goes back to the last rebalance that it finished.
    pub fn move_coordinator(&self, broker: i32) -> Result<(), Error> {
        self.node(broker)?;
        self.model().coordinator = broker;
        self.shared.changed.notify_waiters();
        Ok(())
    }

    /// Drops a consumer group's stored offsets, as Kafka does when they expire.
    pub fn forget_group_offsets(&self, group: &str) {
        self.model().forget_group_offsets(group);
    }

    /// Sets the heartbeat interval (100 ms) and the session timeout (45 s) of groups with
    /// `group.protocol=consumer`. The members of a classic group bring their own.
    pub fn set_group_timing(&self, heartbeat_interval: Duration, session_timeout: Duration) {
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(i32::MAX);
        let mut model = self.model();
        model.consumer_heartbeat_millis = millis(heartbeat_interval);
        model.consumer_session_millis = millis(session_timeout);
    }

    /// Turns the transactions of KIP-890 off, as in a cluster before Kafka 4, or on again.
    pub fn offer_transactions_v2(&self, offered: bool) {
        self.model().has_kip_890 = offered;
    }

    /// Makes a broker's replies take this long to arrive. Requests still overlap, as they do with
    /// a distant broker; for a slow one, see [`Fault::delay`].
    pub fn set_latency(&self, broker: i32, latency: Duration) -> Result<(), Error> {
        self.node(broker)?
            .0
            .conditions
            .send_modify(|now| now.latency = latency);
        Ok(())
    }

    /// Makes a broker stop reading, with its connections left open, as a frozen process does.
    pub fn pause_broker(&self, broker: i32) -> Result<(), Error> {
        self.node(broker)?
            .0
            .conditions
            .send_modify(|now| now.paused = true);
        Ok(())
    }

    /// Ends [`MockCluster::pause_broker`].
    pub fn resume_broker(&self, broker: i32) -> Result<(), Error> {
        self.node(broker)?
            .0
            .conditions
            .send_modify(|now| now.paused = false);
        Ok(())
    }

    /// Closes a broker's connections, and lets clients make new ones.
    pub fn cut_connections(&self, broker: i32) -> Result<(), Error> {
        self.node(broker)?.0.cut.notify_waiters();
        self.wait_for(async {});
        Ok(())
    }

    /// Closes a broker's port and its connections. It stays the leader of its partitions, as it
    /// would in the first seconds after a crash, until you move them.
    pub fn stop_broker(&self, broker: i32) -> Result<(), Error> {
        let (node, listener) = self.node(broker)?;
        let mut listener = lock(listener);
        self.model().broker(broker)?.is_running = false;
        *listener = match std::mem::replace(&mut *listener, Listener::Down(None)) {
            Listener::Up(accepting) => {
                node.cut.notify_waiters();
                accepting.abort();
                self.wait_for(async { drop(accepting.await) });
                Listener::Down(bind(node.port).ok())
            }
            down => down,
        };
        Ok(())
    }

    /// Starts a stopped broker. As in Kafka, it now recognises only each producer's last batch.
    pub fn start_broker(&self, broker: i32) -> Result<(), Error> {
        let (node, listener) = self.node(broker)?;
        let mut listener = lock(listener);
        let Listener::Down(held) = &mut *listener else {
            return Ok(());
        };
        self.model().restart(broker);
        let _runtime = self.runtime.enter();
        let listening = held
            .take()
            .map_or_else(|| bind(node.port), Ok)
            .and_then(|socket| {
                socket.listen(Self::BACKLOG)?;
                TcpListener::from_std(socket.into())
            });
        let failed = |error| Error(format!("cannot listen on 127.0.0.1:{}: {error}", node.port));
        *listener = Listener::Up(
            self.runtime
                .spawn(node.clone().accept(listening.map_err(failed)?)),
        );
        Ok(())
    }

    /// Makes a topic's partitions forget their producers, as they do after a day of silence.
    pub fn forget_producers(&self, topic: &str) -> Result<(), Error> {
        for partition in &mut self.model().topic(topic)?.partitions {
            partition.log.forget_producers();
        }
        Ok(())
    }

    /// Makes a broker go on describing the topics as they are now, or lets it catch up.
    pub fn freeze_metadata(&self, broker: i32, frozen: bool) -> Result<(), Error> {
        self.model().freeze_metadata(broker, frozen)
    }

    /// Changes the address that metadata gives for a broker, as `advertised.listeners` does.
    pub fn advertise(&self, broker: i32, host: &str, port: u16) -> Result<(), Error> {
        let mut model = self.model();
        let broker = model.broker(broker)?;
        broker.host = host.to_owned();
        broker.port = port;
        Ok(())
    }

    /// Puts a broker in a rack. A consumer with that `client.rack` then reads from it the partitions
    /// that it has a replica of. Those are the ones that it, or one of the two brokers before it, leads.
    pub fn set_rack(&self, broker: i32, rack: &str) -> Result<(), Error> {
        self.model().broker(broker)?.rack = Some(rack.to_owned());
        self.shared.changed.notify_waiters();
        Ok(())
    }

    /// Changes the versions of a request that the brokers offer, to stand in for another release.
    pub fn offer_versions(&self, request: RequestKind, versions: RangeInclusive<i16>) {
        self.model().offer_versions(request, versions);
    }

    /// Runs `work` on the cluster's thread, after all that is already due there.
    fn wait_for(&self, work: impl Future<Output = ()> + Send + 'static) {
        let (done, waiting) = mpsc::channel::<()>();
        self.runtime.spawn(async move {
            work.await;
            drop(done);
        });
        let _ = waiting.recv();
    }
}

impl Drop for MockCluster {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
