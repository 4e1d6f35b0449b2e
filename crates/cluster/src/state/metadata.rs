//! The cache of brokers and partition leaders, which only moves forward.

use std::collections::BTreeMap;
use std::sync::Arc;

use kurier_protocol::messages::metadata_response::{MetadataResponseBroker, MetadataResponseTopic};
use kurier_protocol::{ErrorCode, Uuid};

use crate::types::{Address, Error, ErrorKind, Stage};

/// The most partitions that one topic may have.
pub const MAX_PARTITIONS: u32 = 1 << 18;

/// Before v9 a leader epoch can be wrong during a reassignment.
const EPOCHS_SINCE: i16 = 9;
/// Without topic ids a recreated topic looks like old news. This many such answers in a row, from
/// brokers taken in turn, are believed.
const STALE_ANSWERS_BELIEVED: u32 = 5;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
struct Leader {
    broker: Option<i32>,
    epoch: Option<i32>,
}

/// What is known of one topic.
#[derive(Clone, Debug)]
pub struct TopicMetadata {
    id: Option<Uuid>,
    incarnation: u32,
    leaders: Vec<Leader>,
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

    /// The broker that leads a partition.
    pub fn leader(&self, partition: u32) -> Option<i32> {
        self.leaders.get(partition as usize)?.broker
    }
}

/// What an answer did to a topic's entry.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum News {
    Same,
    Changed,
    /// Some of it was older than the cache, and was left out.
    Stale,
}

/// The brokers, and the topics in use.
#[derive(Debug, Default)]
pub struct Metadata {
    brokers: BTreeMap<i32, Address>,
    topics: BTreeMap<Arc<str>, TopicMetadata>,
}

impl Metadata {
    /// Where a broker listens.
    pub fn broker(&self, id: i32) -> Option<&Address> {
        self.brokers.get(&id)
    }

    /// Every broker, by id.
    pub fn brokers(&self) -> impl ExactSizeIterator<Item = &Address> + Clone {
        self.brokers.values()
    }

    /// A topic, if it was ever found. An error in a later answer does not remove it.
    pub fn topic(&self, name: &str) -> Option<&TopicMetadata> {
        self.topics.get(name)
    }

    pub(crate) fn forget_topic(&mut self, name: &str) {
        self.topics.remove(name);
    }

    pub(crate) fn forget_brokers(&mut self) {
        self.brokers.clear();
    }

    pub(crate) fn add_broker(&mut self, address: Address) {
        self.brokers.extend(address.broker.map(|id| (id, address)));
    }

    /// Returns whether anything changed.
    pub(crate) fn set_brokers(&mut self, listed: &[MetadataResponseBroker]) -> Result<bool, Error> {
        let entry = |broker: &MetadataResponseBroker| {
            Some((
                *broker.node_id,
                Address::advertised(*broker.node_id, &broker.host, broker.port)?,
            ))
        };
        let brokers: BTreeMap<_, _> = listed.iter().filter_map(entry).collect();
        if brokers.is_empty() {
            return Err(Error::new(
                ErrorKind::Protocol,
                "its metadata lists no usable broker",
            ));
        }
        Ok(std::mem::replace(&mut self.brokers, brokers) != self.brokers)
    }

    /// KIP-951: takes a leader named in a Produce response, if it is newer and can be reached.
    pub(crate) fn apply_hint(
        &mut self,
        topic: &str,
        partition: u32,
        broker: i32,
        epoch: i32,
    ) -> bool {
        let known = self
            .topics
            .get_mut(topic)
            .and_then(|t| t.leaders.get_mut(partition as usize));
        let newer = known.filter(|known| Some(epoch) > known.epoch && epoch >= 0);
        let usable = newer.filter(|_| self.brokers.contains_key(&broker));
        usable
            .map(|known| {
                *known = Leader {
                    broker: Some(broker),
                    epoch: Some(epoch),
                }
            })
            .is_some()
    }

    pub(crate) fn apply_topic(
        &mut self,
        name: &Arc<str>,
        answer: Option<&MetadataResponseTopic>,
        version: i16,
    ) -> Result<News, Error> {
        let (id, mut leaders) = self
            .read_topic(name, answer, version)
            .map_err(|e| e.at(Stage::Metadata))?;
        let Some(known) = self.topics.get_mut(name) else {
            let topic = TopicMetadata {
                id,
                incarnation: 0,
                leaders,
                stale_answers: 0,
            };
            self.topics.insert(name.clone(), topic);
            return Ok(News::Changed);
        };

        let older = |new: &Leader, old: &Leader| new.epoch.is_some() && new.epoch < old.epoch;
        let stale = leaders.len() < known.leaders.len()
            || leaders
                .iter()
                .zip(&known.leaders)
                .any(|(new, old)| older(new, old));
        known.stale_answers = if stale { known.stale_answers + 1 } else { 0 };
        let new_id = id.zip(known.id).is_some_and(|(new, old)| new != old);
        known.id = id.or(known.id);
        if new_id || known.stale_answers >= STALE_ANSWERS_BELIEVED {
            let incarnation = known.incarnation.wrapping_add(1);
            *known = TopicMetadata {
                id,
                incarnation,
                leaders,
                stale_answers: 0,
            };
            return Ok(News::Changed);
        }

        for (new, old) in leaders
            .iter_mut()
            .zip(&known.leaders)
            .filter(|(new, old)| older(new, old))
        {
            *new = *old;
        }
        leaders.extend(known.leaders.get(leaders.len()..).unwrap_or_default());
        let changed = std::mem::replace(&mut known.leaders, leaders) != known.leaders;
        Ok(match (stale, changed) {
            (true, _) => News::Stale,
            (false, true) => News::Changed,
            (false, false) => News::Same,
        })
    }

    fn read_topic(
        &self,
        name: &str,
        answer: Option<&MetadataResponseTopic>,
        version: i16,
    ) -> Result<(Option<Uuid>, Vec<Leader>), Error> {
        let refused =
            |code| Error::rejected(format_args!("no metadata for topic {name:?}"), code, None);
        let topic = answer.ok_or_else(|| refused(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION))?;
        let count = topic.partitions.len();
        match ErrorCode::new(topic.error_code) {
            ErrorCode::NONE if count == 0 => return Err(refused(ErrorCode::LEADER_NOT_AVAILABLE)),
            ErrorCode::NONE => {}
            code => return Err(refused(code)),
        }
        if count > MAX_PARTITIONS as usize {
            let message =
                format!("topic {name:?} has {count} partitions; the limit is {MAX_PARTITIONS}");
            return Err(Error::new(ErrorKind::Unsupported, message));
        }

        // Partitions come in any order.
        let mut leaders = vec![None; count];
        for partition in &topic.partitions {
            if let Some(leader) = leaders.get_mut(partition.partition_index as usize) {
                *leader = Some(Leader {
                    broker: Some(*partition.leader_id).filter(|id| self.brokers.contains_key(id)),
                    epoch: Some(partition.leader_epoch)
                        .filter(|&e| e >= 0 && version >= EPOCHS_SINCE),
                });
            }
        }
        let leaders = leaders.into_iter().collect::<Option<_>>().ok_or_else(|| {
            Error::new(
                ErrorKind::Protocol,
                format!("the metadata of topic {name:?} skips a partition"),
            )
        })?;
        Ok((Some(topic.topic_id).filter(|id| !id.is_nil()), leaders))
    }
}

#[cfg(test)]
mod tests {
    use kurier_protocol::messages::metadata_response::MetadataResponsePartition;

    use super::*;

    fn cache() -> Metadata {
        let mut metadata = Metadata::default();
        (1..=3).for_each(|id| metadata.add_broker(Address::advertised(id, "h", 1).unwrap()));
        metadata
    }

    /// `leaders` are (broker, epoch) by partition, and are listed backwards.
    fn answer(metadata: &mut Metadata, id: u128, leaders: &[(i32, i32)]) -> News {
        let partitions = leaders
            .iter()
            .enumerate()
            .rev()
            .map(|(index, &(broker, epoch))| {
                MetadataResponsePartition::default()
                    .with_partition_index(index as i32)
                    .with_leader_id(broker.into())
                    .with_leader_epoch(epoch)
            });
        let topic = MetadataResponseTopic::default()
            .with_topic_id(Uuid::from_u128(id))
            .with_partitions(partitions.collect());
        metadata.apply_topic(&"t".into(), Some(&topic), 12).unwrap()
    }

    fn leaders(metadata: &Metadata) -> Vec<Option<i32>> {
        let topic = metadata.topic("t").unwrap();
        (0..topic.partition_count())
            .map(|partition| topic.leader(partition))
            .collect()
    }

    #[test]
    fn older_epochs_and_fewer_partitions_are_left_out() {
        let mut metadata = cache();
        answer(&mut metadata, 1, &[(1, 5), (1, 5), (9, 5)]);
        assert_eq!(answer(&mut metadata, 1, &[(2, 4), (2, 6)]), News::Stale);
        assert_eq!(leaders(&metadata), [Some(1), Some(2), None]);
    }

    #[test]
    fn a_new_topic_id_starts_again() {
        let mut metadata = cache();
        answer(&mut metadata, 1, &[(1, 10), (1, 10)]);
        assert_eq!(answer(&mut metadata, 2, &[(3, 0)]), News::Changed);
        assert_eq!(leaders(&metadata), [Some(3)]);
    }

    #[test]
    fn without_ids_a_lower_epoch_is_believed_in_the_end() {
        let mut metadata = cache();
        answer(&mut metadata, 0, &[(1, 10)]);
        let news: Vec<_> = (0..5)
            .map(|_| answer(&mut metadata, 0, &[(3, 0)]))
            .collect();
        assert_eq!(
            news,
            [
                News::Stale,
                News::Stale,
                News::Stale,
                News::Stale,
                News::Changed
            ]
        );
        assert_eq!(leaders(&metadata), [Some(3)]);
    }

    #[test]
    fn a_hint_needs_a_higher_epoch_and_a_known_address() {
        let mut metadata = cache();
        answer(&mut metadata, 1, &[(1, 5)]);
        assert!(!metadata.apply_hint("t", 0, 2, 5));
        assert!(!metadata.apply_hint("t", 0, 9, 6));
        assert!(metadata.apply_hint("t", 0, 2, 6));
        assert_eq!(leaders(&metadata), [Some(2)]);
    }
}
