use std::collections::HashMap;
use std::sync::Arc;

use kurier::{Builder, Client, Message, NewTopic, Position, Producer, Reader, Receipt, Topic};
use kurier_mock::MockCluster;

use crate::{PATIENCE, Sample};

/// The cluster that a scenario runs on.
#[derive(Clone)]
pub enum Backend {
    Embedded(Arc<MockCluster>),
    Kafka {
        bootstrap: String,
        version: Vec<u16>,
    },
}

impl Backend {
    pub fn embedded() -> Self {
        let cluster = MockCluster::builder().brokers(3).auto_create_topics(6);
        Self::on(cluster.start().unwrap())
    }

    pub fn on(cluster: MockCluster) -> Self {
        Self::Embedded(Arc::new(cluster))
    }

    pub fn kafka() -> Self {
        let variable =
            |name| std::env::var(name).expect("run this suite with `cargo xtask kafka test`");
        let version = variable("KURIER_KAFKA_VERSION")
            .split('.')
            .map(|n| n.parse().unwrap())
            .collect();
        Self::Kafka {
            bootstrap: variable("KURIER_KAFKA"),
            version,
        }
    }

    pub fn bootstrap(&self) -> String {
        match self {
            Self::Embedded(cluster) => cluster.bootstrap(),
            Self::Kafka { bootstrap, .. } => bootstrap.clone(),
        }
    }

    pub fn is_at_least(&self, release: [u16; 2]) -> bool {
        !matches!(self, Self::Kafka { version, .. } if version[..2] < release[..])
    }

    /// A topic of the test's own.
    pub fn topic(self, partitions: u32) -> Fixture {
        self.topic_with(partitions, |topic| topic)
    }

    pub fn topic_with(
        self,
        partitions: u32,
        settings: impl FnOnce(NewTopic) -> NewTopic,
    ) -> Fixture {
        let name = format!("test-{:016x}", fastrand::u64(..));
        self.create(name, partitions, settings)
    }

    fn create(
        self,
        name: String,
        partitions: u32,
        settings: impl FnOnce(NewTopic) -> NewTopic,
    ) -> Fixture {
        let client = Builder::new(self.bootstrap()).build_client().unwrap();
        client
            .create_topic(settings(NewTopic::new(&name).partitions(partitions)))
            .wait()
            .unwrap();
        let fixture = Fixture {
            backend: self,
            client,
            name,
        };
        if let Self::Kafka { .. } = fixture.backend {
            fixture.await_brokers();
        }
        fixture
    }
}

pub struct Fixture {
    pub backend: Backend,
    pub client: Client,
    pub name: String,
}

impl Fixture {
    /// A broker that has yet to hear of a new topic denies it, or its own leadership; and that
    /// answer to a write leaves the batch in doubt.
    fn await_brokers(&self) {
        for broker in self.backend.bootstrap().split(',') {
            let client = Builder::new(broker).build_client().unwrap();
            let knows = || client.describe_topic(&self.name).wait().is_ok();
            crate::wait_until("every broker knows the topic", knows);
        }
        assert!(self.read().is_empty(), "every leader serves an empty log");
    }

    /// Another topic on the same cluster.
    pub fn named_topic(&self, name: &str, partitions: u32) -> Fixture {
        self.backend
            .clone()
            .create(name.to_owned(), partitions, |topic| topic)
    }

    /// Deletes the topic, and makes an empty one of the same name.
    pub fn recreate(&self, partitions: u32) {
        self.client.delete_topic(&self.name).wait().unwrap();
        // Under ZooKeeper the name stays taken until the replicas are gone.
        let topic = NewTopic::new(&self.name).partitions(partitions);
        crate::wait_until("the name is free", || {
            self.client.create_topic(topic.clone()).wait().is_ok()
        });
        if let Backend::Kafka { .. } = self.backend {
            self.await_brokers();
        }
    }

    pub fn mock(&self) -> &MockCluster {
        match &self.backend {
            Backend::Embedded(cluster) => cluster,
            Backend::Kafka { .. } => panic!("this scenario needs the embedded cluster"),
        }
    }

    pub fn builder(&self) -> Builder {
        Builder::new(self.backend.bootstrap()).delivery_timeout(PATIENCE)
    }

    pub fn producer(&self, settings: impl FnOnce(Builder) -> Builder) -> (Producer, Topic) {
        let producer = settings(self.builder()).build().unwrap();
        let topic = producer.topic(&self.name).unwrap();
        (producer, topic)
    }

    /// A producer that already knows the topic's partitions.
    pub fn informed_producer(
        &self,
        settings: impl FnOnce(Builder) -> Builder,
    ) -> (Producer, Topic) {
        let (producer, topic) = self.producer(settings);
        crate::wait_until("the partitions are known", || {
            topic.partition_count().is_some()
        });
        (producer, topic)
    }

    /// The whole topic, by partition and then by offset.
    pub fn read(&self) -> Vec<Message> {
        let mut reader = Reader::builder(&self.client, &self.name)
            .stop_at_end(true)
            .open();
        let mut messages: Vec<_> = std::iter::from_fn(|| reader.recv_blocking().unwrap()).collect();
        messages.sort_by_key(Message::partition);
        messages
    }

    pub fn read_partition(&self, partition: u32) -> impl Iterator<Item = Message> {
        let reader =
            Reader::builder(&self.client, &self.name).partition(partition, Position::Beginning);
        let mut reader = reader.stop_at_end(true).open();
        std::iter::from_fn(move || reader.recv_blocking().unwrap())
    }

    pub fn values(&self) -> Vec<String> {
        self.read()
            .iter()
            .map(|m| String::from_utf8(m.value().unwrap().to_vec()).unwrap())
            .collect()
    }

    /// The topic must hold these records and no others, each where its receipt says, and each
    /// partition's in the order sent.
    #[track_caller]
    pub fn assert_holds(&self, sent: impl IntoIterator<Item = (Sample, Receipt)>) {
        let acks: Vec<_> = sent
            .into_iter()
            .map(|(s, receipt)| (s, receipt.wait().unwrap()))
            .collect();
        let (log, mut read) = (self.read(), HashMap::new());
        assert_eq!(log.len(), acks.len(), "records in the log");
        for (sample, ack) in acks {
            let first = || log.partition_point(|message| message.partition() < ack.partition());
            let at = read.entry(ack.partition()).or_insert_with(first);
            let message = &log[std::mem::replace(at, *at + 1)];
            assert_eq!(message.partition(), ack.partition());
            assert!(
                ack.offset().is_none_or(|offset| offset == message.offset()),
                "{ack:?} for {message:?}"
            );
            assert_eq!(
                Sample::of(&message.record(), sample.timestamp.is_some()),
                sample
            );
        }
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        if let Backend::Kafka { .. } = self.backend {
            let _ = self.client.delete_topic(&self.name).wait();
        }
    }
}
