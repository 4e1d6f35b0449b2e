//! The cache of brokers and partition leaders, which only moves forward.

use std::collections::BTreeMap;
use std::sync::Arc;

use kurier_protocol::{ErrorCode, Uuid};

use super::snapshot::{BrokerInfo, MetadataSnapshot, TopicInfo};
use crate::types::{Address, BrokerId, Error, ErrorKind, Stage};

/// The most partitions that one topic may have.
pub const MAX_PARTITIONS: u32 = 1 << 18;

/// Without topic ids a recreated topic looks like old news. This many such answers in a row, from
/// brokers taken in turn, are believed.
const STALE_ANSWERS_BELIEVED: u32 = 5;

/// Who leads a partition, and since which election.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Leader {
    /// `None` while the partition has no leader, or the leader's address is unknown.
    pub broker: Option<BrokerId>,
    /// `None` if the brokers are too old to give one that can be trusted.
    pub epoch: Option<i32>,
}

impl Leader {
    fn is_older_than(self, other: Self) -> bool {
        self.epoch.is_some() && self.epoch < other.epoch
    }
}

/// What is known of one topic.
#[derive(Clone, Debug)]
pub struct TopicMetadata {
    id: Option<Uuid>,
    incarnation: u32,
    leaders: Vec<Leader>,
    /// By partition. The leaders are kept apart, as they are read for every batch.
    replicas: Vec<Vec<BrokerId>>,
    /// Answers in a row that were older than the cache.
    stale_answers: u32,
}

impl TopicMetadata {
    /// The topic's id, if the brokers give ids.
    pub fn id(&self) -> Option<Uuid> {
        self.id
    }

    /// Changes when the topic turns out to have been deleted and made again.
    pub fn incarnation(&self) -> u32 {
        self.incarnation
    }

    /// The number of partitions, with or without a leader. At least 1.
    pub fn partition_count(&self) -> u32 {
        self.leaders.len() as u32
    }

    /// A partition's leader. A partition that does not exist has neither a broker nor an epoch.
    pub fn leader(&self, partition: u32) -> Leader {
        let leader = self.leaders.get(partition as usize);
        leader.copied().unwrap_or_default()
    }

    /// The brokers that hold a copy of a partition.
    pub fn replicas(&self, partition: u32) -> &[BrokerId] {
        let replicas = self.replicas.get(partition as usize);
        replicas.map_or(&[], Vec::as_slice)
    }

    /// Takes in a later answer about the topic, apart from what is older than the cache.
    fn merge(&mut self, mut answer: Self) -> TopicUpdate {
        let mut pairs = answer.leaders.iter().zip(&self.leaders);
        let is_stale = answer.leaders.len() < self.leaders.len()
            || pairs.any(|(new, old)| new.is_older_than(*old));
        self.stale_answers = if is_stale { self.stale_answers + 1 } else { 0 };
        let has_new_id = answer.id.zip(self.id).is_some_and(|(new, old)| new != old);
        if has_new_id || self.stale_answers >= STALE_ANSWERS_BELIEVED {
            answer.incarnation = self.incarnation.wrapping_add(1);
            *self = answer;
            return TopicUpdate::Changed;
        }

        self.id = answer.id.or(self.id);
        let mut changed = answer.leaders.len() > self.leaders.len();
        if changed {
            self.leaders.resize(answer.leaders.len(), Leader::default());
            self.replicas.resize(answer.leaders.len(), Vec::new());
        }
        let partitions = answer.leaders.into_iter().zip(answer.replicas);
        for (index, (leader, replicas)) in partitions.enumerate() {
            if !leader.is_older_than(self.leaders[index]) {
                changed |= leader != self.leaders[index];
                self.leaders[index] = leader;
                self.replicas[index] = replicas;
            }
        }
        if is_stale {
            TopicUpdate::Stale
        } else if changed {
            TopicUpdate::Changed
        } else {
            TopicUpdate::Same
        }
    }
}

/// What an answer did to a topic's entry.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum TopicUpdate {
    Same,
    Changed,
    /// Some of the answer was older than the cache, and was left out.
    Stale,
}

/// The brokers, and the topics in use.
#[derive(Debug, Default)]
pub struct Metadata {
    cluster_id: Option<Arc<str>>,
    controller: Option<BrokerId>,
    brokers: BTreeMap<BrokerId, BrokerInfo>,
    topics: BTreeMap<Arc<str>, TopicMetadata>,
}

impl Metadata {
    /// The cluster's id.
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.as_deref()
    }

    /// The broker that takes admin requests.
    pub fn controller(&self) -> Option<BrokerId> {
        self.controller
    }

    /// A broker's address and rack.
    pub fn broker(&self, id: BrokerId) -> Option<&BrokerInfo> {
        self.brokers.get(&id)
    }

    /// Every broker's address, by id.
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = &Address> + Clone {
        self.brokers.values().map(|broker| &broker.address)
    }

    /// A topic, if it was ever found. An error in a later answer does not remove it.
    pub fn topic(&self, name: &str) -> Option<&TopicMetadata> {
        self.topics.get(name)
    }

    /// The name of the cached topic that has this id.
    pub fn topic_name(&self, id: Uuid) -> Option<&Arc<str>> {
        let found = self.topics.iter().find(|(_, topic)| topic.id == Some(id));
        found.map(|(name, _)| name)
    }

    pub(crate) fn has_brokers(&self) -> bool {
        !self.brokers.is_empty()
    }

    pub(crate) fn forget_topic(&mut self, name: &str) {
        self.topics.remove(name);
    }

    pub(crate) fn forget_brokers(&mut self) {
        self.brokers.clear();
    }

    pub(crate) fn add_broker(&mut self, address: Address) {
        let Some(id) = address.broker else { return };
        let rack = self.brokers.remove(&id).and_then(|known| known.rack);
        self.brokers.insert(id, BrokerInfo { id, address, rack });
    }

    /// Takes all of an answer but its topics. Returns whether the brokers changed.
    pub(crate) fn apply_cluster(&mut self, snapshot: &MetadataSnapshot) -> bool {
        let listed = snapshot.brokers.iter();
        let brokers = listed.map(|broker| (broker.id, broker.clone())).collect();
        let changed = self.brokers != brokers;
        self.brokers = brokers;
        self.cluster_id.clone_from(&snapshot.cluster_id);
        self.controller = snapshot.controller;
        changed
    }

    /// KIP-951: takes a leader named in a Produce or Fetch response, if it is newer than the
    /// cached one and can be reached. Returns whether it was taken.
    pub(crate) fn apply_hint(
        &mut self,
        topic: &str,
        partition: u32,
        broker: BrokerId,
        epoch: i32,
    ) -> bool {
        let topic = self.topics.get_mut(topic);
        let Some(known) = topic.and_then(|topic| topic.leaders.get_mut(partition as usize)) else {
            return false;
        };
        let is_usable =
            epoch >= 0 && Some(epoch) > known.epoch && self.brokers.contains_key(&broker);
        if is_usable {
            known.broker = Some(broker);
            known.epoch = Some(epoch);
        }
        is_usable
    }

    pub(crate) fn apply_topic(
        &mut self,
        name: &Arc<str>,
        answer: Result<&TopicInfo, ErrorCode>,
    ) -> Result<TopicUpdate, Error> {
        let answer = self.read_topic(name, answer);
        let answer = answer.map_err(|error| error.at(Stage::Metadata))?;
        match self.topics.get_mut(name) {
            Some(known) => Ok(known.merge(answer)),
            None => {
                self.topics.insert(name.clone(), answer);
                Ok(TopicUpdate::Changed)
            }
        }
    }

    fn read_topic(
        &self,
        name: &str,
        answer: Result<&TopicInfo, ErrorCode>,
    ) -> Result<TopicMetadata, Error> {
        let refused =
            |code| Error::rejected(format_args!("no metadata for topic {name:?}"), code, None);
        let topic = answer.map_err(refused)?;
        let count = topic.partitions.len();
        if count == 0 {
            return Err(refused(ErrorCode::LEADER_NOT_AVAILABLE));
        }
        if count > MAX_PARTITIONS as usize {
            let message =
                format!("topic {name:?} has {count} partitions; the limit is {MAX_PARTITIONS}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let numbers = topic.partitions.iter().map(|partition| partition.partition);
        if !numbers.eq(0..count as u32) {
            let message = format!("the metadata of topic {name:?} skips a partition");
            return Err(Error::new(ErrorKind::Protocol, message));
        }
        let leaders = topic.partitions.iter().map(|partition| Leader {
            broker: partition.leader.filter(|id| self.brokers.contains_key(id)),
            epoch: partition.leader_epoch,
        });
        let replicas = topic
            .partitions
            .iter()
            .map(|partition| partition.replicas.clone());
        Ok(TopicMetadata {
            id: topic.id,
            incarnation: 0,
            leaders: leaders.collect(),
            replicas: replicas.collect(),
            stale_answers: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::TopicUpdate::{Changed, Stale};
    use super::*;
    use crate::state::PartitionInfo;

    fn cache() -> Metadata {
        let mut metadata = Metadata::default();
        for id in 1..=3 {
            metadata.add_broker(Address::advertised(id, "h", 1).unwrap());
        }
        metadata
    }

    /// `leaders` are (broker, epoch) by partition. Each leader is its partition's only replica.
    fn answer(metadata: &mut Metadata, id: Option<u128>, leaders: &[(i32, i32)]) -> TopicUpdate {
        let partitions = (0..)
            .zip(leaders)
            .map(|(partition, &(broker, epoch))| PartitionInfo {
                partition,
                error: ErrorCode::NONE,
                leader: Some(BrokerId(broker)),
                leader_epoch: Some(epoch),
                replicas: vec![BrokerId(broker)],
                in_sync_replicas: Vec::new(),
            });
        let topic = TopicInfo {
            name: "t".into(),
            id: id.map(Uuid::from_u128),
            error: ErrorCode::NONE,
            is_internal: false,
            partitions: partitions.collect(),
            authorized_operations: None,
        };
        metadata.apply_topic(&topic.name, Ok(&topic)).unwrap()
    }

    fn leaders(metadata: &Metadata) -> Vec<Option<i32>> {
        let topic = metadata.topic("t").unwrap();
        let leader = |partition| topic.leader(partition).broker.map(|id| id.0);
        (0..topic.partition_count()).map(leader).collect()
    }

    #[test]
    fn older_epochs_and_fewer_partitions_are_left_out() {
        let mut metadata = cache();
        answer(&mut metadata, Some(1), &[(1, 5), (1, 5), (9, 5)]);
        assert_eq!(answer(&mut metadata, Some(1), &[(2, 4), (2, 6)]), Stale);
        assert_eq!(leaders(&metadata), [Some(1), Some(2), None]);
        let topic = metadata.topic("t").unwrap();
        assert_eq!(topic.replicas(0), [BrokerId(1)]);
        assert_eq!(topic.replicas(1), [BrokerId(2)]);
    }

    #[test]
    fn a_new_topic_id_starts_again() {
        let mut metadata = cache();
        answer(&mut metadata, Some(1), &[(1, 10), (1, 10)]);
        assert_eq!(answer(&mut metadata, Some(2), &[(3, 0)]), Changed);
        assert_eq!(leaders(&metadata), [Some(3)]);
        assert_eq!(metadata.topic_name(Uuid::from_u128(1)), None);
        assert_eq!(metadata.topic_name(Uuid::from_u128(2)), Some(&"t".into()));
    }

    #[test]
    fn without_ids_a_lower_epoch_is_believed_in_the_end() {
        let mut metadata = cache();
        answer(&mut metadata, None, &[(1, 10)]);
        let updates = [(); 5].map(|()| answer(&mut metadata, None, &[(3, 0)]));
        assert_eq!(updates, [Stale, Stale, Stale, Stale, Changed]);
        assert_eq!(leaders(&metadata), [Some(3)]);
    }

    #[test]
    fn a_hint_needs_a_higher_epoch_and_a_known_address() {
        let mut metadata = cache();
        answer(&mut metadata, Some(1), &[(1, 5)]);
        assert!(!metadata.apply_hint("t", 0, BrokerId(2), 5));
        assert!(!metadata.apply_hint("t", 0, BrokerId(9), 6));
        assert!(metadata.apply_hint("t", 0, BrokerId(2), 6));
        assert_eq!(leaders(&metadata), [Some(2)]);
    }
}
