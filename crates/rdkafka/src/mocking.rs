//! A cluster for tests, inside the process. Any client can reach it, over TCP on 127.0.0.1.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use kurier_mock::model::Partition;
use kurier_mock::{ErrorCode, RequestKind, Verdict};

use crate::config::NativeClientConfig;
use crate::context::{ClientContext, DefaultProducerContext};
use crate::error::{IsError, KafkaError, KafkaResult, RDKafkaErrorCode as Code, refuse_nul};
use crate::types::{RDKafkaApiKey, RDKafkaRespErr};

const DEFAULT_PARTITIONS: u32 = 4;
/// Stands for every broker.
const ALL: i32 = -1;

/// Brokers numbered from 1. A topic gets four partitions when a client first names it.
///
/// It serves producers, consumers, their groups, and topic admin.
pub struct MockCluster<'c, C: ClientContext> {
    cluster: Arc<kurier_mock::MockCluster>,
    _client: PhantomData<&'c C>,
}

/// What a coordinator is for.
pub enum MockCoordinator {
    /// The transactional id.
    Transaction(String),
    /// The consumer group.
    Group(String),
}

impl MockCluster<'static, DefaultProducerContext> {
    /// Starts from 1 to 256 brokers.
    pub fn new(broker_count: i32) -> KafkaResult<Self> {
        start(broker_count)
            .map(Self::over)
            .map_err(|_| KafkaError::MockCluster(Code::Fail))
    }
}

fn start(brokers: i32) -> Result<Arc<kurier_mock::MockCluster>, kurier_mock::Error> {
    let builder = kurier_mock::MockCluster::builder().auto_create_topics(DEFAULT_PARTITIONS);
    let cluster = builder.brokers(brokers.try_into().unwrap_or(0)).start()?;
    cluster.model().creates_at_once = true;
    Ok(Arc::new(cluster))
}

/// The cluster that `test.mock.num.brokers` asks for.
pub(crate) fn for_client(
    settings: &NativeClientConfig,
) -> KafkaResult<Option<Arc<kurier_mock::MockCluster>>> {
    let brokers @ 1.. = settings.value("test.mock.num.brokers") else {
        return Ok(None);
    };
    let cluster = start(brokers).map_err(|why| KafkaError::ClientCreation(why.to_string()))?;
    let delay = Duration::from_millis(settings.value("test.mock.broker.rtt"));
    MockCluster::<DefaultProducerContext>::over(cluster.clone())
        .broker_round_trip_time(ALL, delay)?;
    Ok(Some(cluster))
}

impl<C: ClientContext> MockCluster<'_, C> {
    pub(crate) fn over(cluster: Arc<kurier_mock::MockCluster>) -> Self {
        Self {
            cluster,
            _client: PhantomData,
        }
    }

    /// The value for `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        self.cluster.bootstrap()
    }

    /// Creates a topic. Each partition is listed on up to three brokers, whatever is asked.
    pub fn create_topic(
        &self,
        topic: &str,
        partition_count: i32,
        _replication_factor: i32,
    ) -> KafkaResult<()> {
        refuse_nul(topic)?;
        let exists = self.cluster.stats(topic).is_ok();
        let code = if exists {
            Code::TopicAlreadyExists
        } else {
            Code::InvalidArgument
        };
        self.cluster
            .create_topic(topic, partition_count as u32)
            .map_err(|_| KafkaError::MockCluster(code))
    }

    /// Answers the next requests of a kind with these errors, one each. `NO_ERROR` lets a request
    /// through, and `_TRANSPORT` closes its connection.
    pub fn request_errors(&self, api_key: RDKafkaApiKey, errors: &[RDKafkaRespErr]) {
        let Some(kind) = RequestKind::from_key(api_key.into()) else {
            return;
        };
        let verdict = |&error: &RDKafkaRespErr| match error {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => Verdict::Serve,
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT => Verdict::HangUp,
            _ => Verdict::Refuse(ErrorCode::new(error as i16)),
        };
        self.cluster
            .model()
            .verdicts
            .entry(kind)
            .or_default()
            .extend(errors.iter().map(verdict));
    }

    /// Withdraws what is left of those errors.
    pub fn clear_request_errors(&self, api_key: RDKafkaApiKey) {
        self.cluster
            .model()
            .verdicts
            .retain(|&kind, _| kind as i16 != i16::from(api_key));
    }

    /// Makes metadata give this error for a topic, until it is set to `NO_ERROR`.
    pub fn topic_error(&self, topic: &str, error: RDKafkaRespErr) -> KafkaResult<()> {
        refuse_nul(topic)?;
        let errors = &mut self.cluster.model().topic_errors;
        if error.is_error() {
            errors.insert(topic.to_owned(), ErrorCode::new(error as i16));
        } else {
            errors.remove(topic);
        }
        Ok(())
    }

    /// Gives a partition this leader, or none. It creates the topic if need be.
    pub fn partition_leader(
        &self,
        topic: &str,
        partition: i32,
        broker_id: Option<i32>,
    ) -> KafkaResult<()> {
        let _exists = self.create_topic(topic, partition.saturating_add(1), 1);
        let failed = |code| move |_| KafkaError::MockCluster(code);
        self.cluster
            .leader(topic, partition as u32)
            .map_err(failed(Code::UnknownTopicOrPartition))?;
        let leader = broker_id.filter(|&id| id >= 0);
        self.cluster
            .move_leader(topic, partition as u32, leader)
            .map_err(failed(Code::BrokerNotAvailable))
    }

    /// Has the partition's leader send its readers to this broker. It creates the topic if need be.
    pub fn partition_follower(
        &self,
        topic: &str,
        partition: i32,
        broker_id: i32,
    ) -> KafkaResult<()> {
        self.change_partition(topic, partition, |found| {
            found.follower = Some(broker_id).filter(|&id| id >= 0)
        })
    }

    /// Narrows the offsets that the partition's follower serves. `None` follows the leader.
    pub fn follower_watermarks(
        &self,
        topic: &str,
        partition: i32,
        low_watermark: Option<i64>,
        high_watermark: Option<i64>,
    ) -> KafkaResult<()> {
        self.change_partition(topic, partition, |found| {
            found.follower_start = low_watermark;
            found.follower_end = high_watermark;
        })
    }

    fn change_partition(
        &self,
        topic: &str,
        partition: i32,
        change: impl FnOnce(&mut Partition),
    ) -> KafkaResult<()> {
        refuse_nul(topic)?;
        let _exists = self.create_topic(topic, partition.saturating_add(1), 1);
        let mut model = self.cluster.model();
        let found = model.partition(topic, partition as u32);
        change(found.map_err(|_| KafkaError::MockCluster(Code::UnknownTopicOrPartition))?);
        Ok(())
    }

    /// Closes a broker's port and its connections. Here and below, -1 is every broker.
    pub fn broker_down(&self, broker_id: i32) -> KafkaResult<()> {
        self.at_brokers(broker_id, |id| self.cluster.stop_broker(id))
    }

    /// Opens a broker's port again.
    pub fn broker_up(&self, broker_id: i32) -> KafkaResult<()> {
        self.at_brokers(broker_id, |id| self.cluster.start_broker(id))
    }

    /// Makes a broker's answers take this long.
    pub fn broker_round_trip_time(&self, broker_id: i32, delay: Duration) -> KafkaResult<()> {
        self.at_brokers(broker_id, |id| self.cluster.set_latency(id, delay))
    }

    /// Sets the rack that metadata gives for a broker.
    pub fn broker_rack(&self, broker_id: i32, rack: &str) -> KafkaResult<()> {
        refuse_nul(rack)?;
        self.at_brokers(broker_id, |id| {
            self.cluster.model().broker(id)?.rack = Some(rack.to_owned());
            Ok(())
        })
    }

    /// Makes this broker the coordinator. The cluster has one for all transactions and groups.
    pub fn coordinator(&self, _coordinator: MockCoordinator, broker_id: i32) -> KafkaResult<()> {
        self.at_brokers(broker_id, |id| self.cluster.move_coordinator(id))
    }

    /// Sets the versions of a request that the brokers offer. `None` for both withdraws it.
    pub fn apiversion(
        &self,
        api_key: RDKafkaApiKey,
        min_version: Option<i16>,
        max_version: Option<i16>,
    ) -> KafkaResult<()> {
        let unserved = KafkaError::MockCluster(Code::InvalidArgument);
        let kind = RequestKind::from_key(api_key.into()).ok_or(unserved)?;
        self.cluster
            .offer_versions(kind, min_version.unwrap_or(0)..=max_version.unwrap_or(-1));
        Ok(())
    }

    fn at_brokers(
        &self,
        id: i32,
        act: impl Fn(i32) -> Result<(), kurier_mock::Error>,
    ) -> KafkaResult<()> {
        let count = self.cluster.model().brokers.len() as i32;
        let ids = if id == ALL { 1..=count } else { id..=id };
        for id in ids {
            act(id).map_err(|_| KafkaError::MockCluster(Code::BrokerNotAvailable))?;
        }
        Ok(())
    }
}
