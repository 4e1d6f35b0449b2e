//! What the members were given and have finished, and the checks of each delivery and commit.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use kurier::Message;
use kurier_cluster::Time;
use kurier_mock::model::Model;

use super::growth::KeyedLoad;
use super::logs::PartitionId;
use super::reached::{GroupExemption, Membership};
use super::standing::Standing;
use crate::net::{ClientId, Net};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct OwnershipId(usize);

/// One member's unbroken hold on one partition, from its first delivery.
#[derive(Debug)]
struct Ownership {
    client: ClientId,
    partition: PartitionId,
    /// A copy of the first message, which is current for as long as the member holds the partition.
    first: Message,
    began_at: Time,
    next_offset: i64,
    /// Whether it has ended, and the member has given no word of work that may be repeated.
    has_ended_cleanly: bool,
}

#[derive(Debug, Default)]
struct PartitionLedger {
    /// The offsets that are done, each with the last ownership under which that counted.
    done: BTreeMap<i64, Option<OwnershipId>>,
    ownerships: Vec<OwnershipId>,
    stored_offset: i64,
}

/// A record that was marked done while that counted.
#[derive(Clone, Copy, Debug)]
pub struct Finished {
    ownership: OwnershipId,
    offset: i64,
}

#[derive(Debug, Default)]
pub struct Ledger {
    pub standings: BTreeMap<ClientId, Standing>,
    /// When a commit last arrived on a connection that its member had given up.
    pub late_commit_at: Option<Time>,
    /// In the seeds in which a keyed topic grows.
    pub keyed_load: Option<KeyedLoad>,
    partitions: BTreeMap<PartitionId, PartitionLedger>,
    ownerships: Vec<Ownership>,
}

/// What the members do.
impl Ledger {
    pub fn standing(&mut self, client: ClientId) -> &mut Standing {
        self.standings.entry(client).or_default()
    }

    pub fn is_current(&self, id: OwnershipId) -> bool {
        self.ownerships[id.0].first.is_current()
    }

    pub fn note_clean_end(&mut self, id: OwnershipId, net: &mut Net) {
        self.ownerships[id.0].has_ended_cleanly = true;
        net.scheduler.counts.note(Membership::CleanHandover);
    }

    pub fn take_delivery(
        &mut self,
        client: ClientId,
        message: &Message,
        net: &mut Net,
    ) -> Result<OwnershipId> {
        let partition = PartitionId::of(message)?;
        ensure!(
            message.is_current(),
            "{message:?} is of a partition that it has given up"
        );
        self.standings[&client].check_may_deliver(net)?;
        let id = self.find_ownership(client, partition, message, net.scheduler.now);
        self.check_sole_owner(id, net)?;
        self.check_next_in_order(id, message.offset(), net)?;
        self.check_repeat(id, message.offset(), net)?;
        if let Some(load) = &self.keyed_load {
            load.check_delivery(
                (partition, message.offset()),
                |id| self.first_undone(id),
                net,
            )?;
        }
        Ok(id)
    }

    fn first_undone(&self, id: PartitionId) -> i64 {
        let done = self
            .partitions
            .get(&id)
            .into_iter()
            .flat_map(|known| known.done.keys());
        done.zip(0..)
            .take_while(|&(&offset, expected)| offset == expected)
            .count() as i64
    }

    /// Work that is finished too late to count is finished all the same.
    pub fn note_done(&mut self, id: OwnershipId, offset: i64) {
        let ownership = &self.ownerships[id.0];
        let partition = self.partitions.entry(ownership.partition).or_default();
        let counted_under = partition.done.entry(offset).or_default();
        if ownership.first.is_current() {
            *counted_under = Some(id);
        }
    }

    /// What has been finished under those of these ownerships that still last.
    pub fn finished_under(&self, ownerships: &[OwnershipId]) -> Vec<Finished> {
        let done = self
            .partitions
            .values()
            .flat_map(|partition| &partition.done);
        let counted = done.filter_map(|(&offset, &ownership)| {
            Some(Finished {
                ownership: ownership?,
                offset,
            })
        });
        counted
            .filter(|each| ownerships.contains(&each.ownership) && self.is_current(each.ownership))
            .collect()
    }

    fn find_ownership(
        &mut self,
        client: ClientId,
        partition: PartitionId,
        message: &Message,
        now: Time,
    ) -> OwnershipId {
        let known = &mut self.partitions.entry(partition).or_default().ownerships;
        known.retain(|id| self.ownerships[id.0].first.is_current());
        if let Some(&id) = known
            .iter()
            .find(|id| self.ownerships[id.0].client == client)
        {
            return id;
        }
        let id = OwnershipId(self.ownerships.len());
        known.push(id);
        self.ownerships.push(Ownership {
            client,
            partition,
            first: message.detached().0,
            began_at: now,
            next_offset: 0,
            has_ended_cleanly: false,
        });
        id
    }
}

/// The checks.
impl Ledger {
    fn check_sole_owner(&self, id: OwnershipId, net: &mut Net) -> Result<()> {
        let Ownership {
            client, partition, ..
        } = self.ownerships[id.0];
        for &rival in &self.partitions[&partition].ownerships {
            if rival == id {
                continue;
            }
            let rival = self.ownerships[rival.0].client;
            let excuse = |member| self.standings[&member].excuse(net);
            let Some(exemption) = excuse(rival).or(excuse(client)) else {
                bail!("two owners: it delivers {partition}, which {rival:?} holds too");
            };
            net.scheduler.counts.note(exemption);
        }
        Ok(())
    }

    /// An owner goes through the log in order, and leaves out only what is done.
    fn check_next_in_order(&mut self, id: OwnershipId, offset: i64, net: &mut Net) -> Result<()> {
        let ownership = &mut self.ownerships[id.0];
        let partition = ownership.partition;
        let expected = std::mem::replace(&mut ownership.next_offset, offset + 1);
        ensure!(
            offset >= expected,
            "out of order: {partition} went back from offset {expected} to {offset}"
        );
        let done = &self.partitions[&partition].done;
        if let Some(skipped) = (expected..offset).find(|offset| !done.contains_key(offset)) {
            bail!("a skip: {partition} went on at offset {offset}, though {skipped} is not done");
        }
        if expected > 0 && offset > expected {
            net.scheduler.counts.note(Membership::FinishedRecordLeftOut);
        }
        Ok(())
    }

    fn check_repeat(&self, id: OwnershipId, offset: i64, net: &mut Net) -> Result<()> {
        let Ownership {
            client, partition, ..
        } = self.ownerships[id.0];
        let Some(&Some(earlier)) = self.partitions[&partition].done.get(&offset) else {
            return Ok(());
        };
        net.scheduler.counts.note(Membership::RecordRepeated);
        let earlier = &self.ownerships[earlier.0];
        if !earlier.has_ended_cleanly {
            return Ok(());
        }
        let exemption = if self.late_commit_at >= Some(earlier.began_at) {
            Some(GroupExemption::LateRequest)
        } else {
            self.standings[&client].excuse(net)
        };
        let Some(exemption) = exemption else {
            bail!(
                "a double: {:?} finished offset {offset} of {partition}, and handed the partition over cleanly",
                earlier.client
            );
        };
        net.scheduler.counts.note(exemption);
        Ok(())
    }

    /// Call it after each commit that the coordinator reads.
    pub fn check_stored(&mut self, model: &Model) -> Result<()> {
        for id in PartitionId::all(model) {
            let stored = id.stored(model)?.unwrap_or_default();
            let partition = self.partitions.entry(id).or_default();
            if let Some(undone) = stored
                .covered()
                .find(|offset| !partition.done.contains_key(offset))
            {
                bail!("unfinished work: {id} has {stored:?}, though offset {undone} is not done");
            }
            let before = std::mem::replace(&mut partition.stored_offset, stored.offset);
            ensure!(
                stored.offset >= before || self.had_late_requests(),
                "the stored offset of {id} fell from {before} to {}",
                stored.offset
            );
        }
        Ok(())
    }

    fn had_late_requests(&self) -> bool {
        let mut standings = self.standings.values();
        self.late_commit_at.is_some() || standings.any(|each| each.late_request_at.is_some())
    }

    /// A call of `commit` has succeeded, so what was finished before it must be stored.
    pub fn check_committed(&self, finished: &[Finished], model: &Model) -> Result<()> {
        for &Finished { ownership, offset } in finished {
            let Ownership {
                partition,
                began_at,
                ..
            } = self.ownerships[ownership.0];
            let is_stored = partition
                .stored(model)?
                .is_some_and(|stored| stored.covers(offset));
            ensure!(
                is_stored || self.late_commit_at >= Some(began_at),
                "a commit succeeded, and did not store offset {offset} of {partition}"
            );
        }
        Ok(())
    }

    /// Whether the group has stored the end of every log.
    pub fn has_stored_all(&self, model: &Model) -> bool {
        PartitionId::all(model).all(|id| {
            let stored = self.partitions.get(&id).map(|known| known.stored_offset);
            stored == Some(id.end_offset(model))
        })
    }
}
