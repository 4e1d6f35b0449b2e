//! Keyed records in a topic that grows, and the check that each key's are handled in order.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use kurier::KeyHash;
use kurier_cluster::Time;
use kurier_mock::model::Model;

use super::logs::PartitionId;
use super::reached::Membership;
use crate::net::{Net, TOPICS};

pub const OLD_COUNT: u32 = 6;
const NEW_COUNT: u32 = 12;
const KEYS: u8 = 10;
/// The members' `group.growth.order.ms`. Each key's writer has the new count within this time.
pub const LONGEST_SWITCH: Duration = Duration::from_secs(2);
const TOPIC: &str = TOPICS[0];

/// Each key has a writer of its own, which learns of the growth at its own time.
#[derive(Debug)]
pub struct KeyedLoad {
    grows_from: Time,
    /// By key, once the topic has grown.
    switches_at: Vec<Time>,
    latest_of_key: BTreeMap<u8, (PartitionId, i64)>,
    /// For the first record of a key in its new partition, the key's last in the old one.
    predecessors: BTreeMap<(PartitionId, i64), (PartitionId, i64)>,
}

impl KeyedLoad {
    pub fn new(net: &mut Net) -> Self {
        Self {
            grows_from: net.scheduler.within(net.plan.storm / 2),
            switches_at: Vec::new(),
            latest_of_key: BTreeMap::new(),
            predecessors: BTreeMap::new(),
        }
    }

    /// Writes a batch of one key.
    pub fn write(&mut self, net: &mut Net) -> Result<()> {
        let now = net.scheduler.now;
        if self.switches_at.is_empty() && self.grows_from <= now && is_marked(&net.brokers.model)? {
            let grown = net.brokers.model.grow_topic(TOPIC, NEW_COUNT);
            grown.map_err(|(_, why)| anyhow!(why))?;
            self.switches_at = (0..KEYS)
                .map(|_| net.scheduler.within(LONGEST_SWITCH))
                .collect();
        }
        let key = net.scheduler.random.u8(..KEYS);
        let has_switched = self
            .switches_at
            .get(usize::from(key))
            .is_some_and(|&at| at <= now);
        let count = if has_switched { NEW_COUNT } else { OLD_COUNT };
        let id = PartitionId {
            topic: TOPIC,
            number: KeyHash::Murmur2.partition(Some(&[key]), count).unwrap_or(0),
        };
        let first = id.end_offset(&net.brokers.model);
        id.append(net.scheduler.random.u32(1..=4), net)?;
        let end = id.end_offset(&net.brokers.model);
        if end > first
            && let Some(earlier) = self.latest_of_key.insert(key, (id, end - 1))
            && earlier.0 != id
        {
            self.predecessors.insert((id, first), earlier);
        }
        Ok(())
    }

    /// The ledger checks the order within a partition, and this checks it between two.
    pub fn check_delivery(
        &self,
        record: (PartitionId, i64),
        first_undone: impl Fn(PartitionId) -> i64,
        net: &mut Net,
    ) -> Result<()> {
        let Some(&(old, offset)) = self.predecessors.get(&record) else {
            return Ok(());
        };
        if first_undone(old) <= offset {
            let (new, at) = record;
            bail!("a key out of order: {new}:{at} was handed out before {old}:{offset} was done");
        }
        net.scheduler.counts.note(Membership::MovedKeyInOrder);
        Ok(())
    }
}

/// The guarantee is for a group that has stored an offset for the topic before it grows.
fn is_marked(model: &Model) -> Result<bool> {
    for id in PartitionId::all(model) {
        if id.stored(model)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
