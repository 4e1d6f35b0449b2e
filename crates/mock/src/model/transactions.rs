//! The transaction coordinator, in both protocols. Markers are written before it answers.

use std::collections::BTreeSet;

use kurier_protocol::ErrorCode;

use super::Model;
use super::group::Offsets;

/// A broker's `transaction.max.timeout.ms`.
const MAX_TIMEOUT_MILLIS: i32 = 900_000;
/// The epoch after this one is kept for fencing.
const LAST_EPOCH: i16 = i16::MAX - 1;

/// A producer id and its epoch.
pub(super) type Identity = (i64, i16);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Stage {
    Empty,
    Ongoing { deadline: i64 },
    Ended { committed: bool },
}

/// What the coordinator keeps for one transactional id.
#[derive(Debug)]
pub(super) struct Transaction {
    identity: Identity,
    /// The identity before the last bump, if a request may be repeated under it.
    previous: Option<Identity>,
    timeout_millis: i32,
    stage: Stage,
    has_kip_890: bool,
    pub(super) partitions: BTreeSet<(String, i32)>,
    pub(super) groups: BTreeSet<String>,
    pub(super) offsets: Offsets,
}

impl Transaction {
    pub(super) fn begin(&mut self, now_millis: i64, has_kip_890: bool) {
        if !matches!(self.stage, Stage::Ongoing { .. }) {
            self.stage = Stage::Ongoing {
                deadline: now_millis + i64::from(self.timeout_millis),
            };
            self.has_kip_890 = has_kip_890;
        }
    }
}

impl Model {
    /// The id's state, if `identity` is its present one.
    pub(super) fn owned(
        &mut self,
        id: &str,
        identity: Identity,
    ) -> Result<&mut Transaction, ErrorCode> {
        let known = self
            .transactions
            .get_mut(id)
            .filter(|known| known.identity.0 == identity.0);
        let known = known.ok_or(ErrorCode::INVALID_PRODUCER_ID_MAPPING)?;
        (known.identity == identity)
            .then_some(known)
            .ok_or(ErrorCode::PRODUCER_FENCED)
    }

    /// `claimed` is the caller's identity, if it asks only for a new epoch.
    pub(super) fn init_transactions(
        &mut self,
        id: &str,
        timeout_millis: i32,
        claimed: Option<Identity>,
    ) -> Result<Identity, ErrorCode> {
        if !(1..=MAX_TIMEOUT_MILLIS).contains(&timeout_millis) {
            return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT);
        }
        let (identity, previous) = match self.transactions.get(id) {
            None => (self.new_identity(self.first_epoch), None),
            Some(known)
                if claimed
                    .is_some_and(|c| c.0 != known.identity.0 && Some(c) != known.previous) =>
            {
                return Err(ErrorCode::PRODUCER_FENCED);
            }
            Some(Transaction {
                stage: Stage::Ongoing { .. },
                ..
            }) => {
                self.fence(id, false);
                return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
            }
            Some(known) if claimed.is_none_or(|claimed| claimed == known.identity) => {
                (self.after(known.identity), claimed)
            }
            Some(known) if claimed == known.previous => return Ok(known.identity),
            Some(_) => return Err(ErrorCode::PRODUCER_FENCED),
        };
        let fresh = Transaction {
            identity,
            previous,
            timeout_millis,
            stage: Stage::Empty,
            has_kip_890: false,
            partitions: BTreeSet::new(),
            groups: BTreeSet::new(),
            offsets: Offsets::new(),
        };
        self.transactions.insert(id.to_owned(), fresh);
        Ok(identity)
    }

    /// Returns the identity to go on with.
    pub(super) fn end_transaction(
        &mut self,
        id: &str,
        claimed: Identity,
        committed: bool,
        has_kip_890: bool,
    ) -> Result<Identity, ErrorCode> {
        let repeats = |known: &&Transaction| {
            has_kip_890
                && known.previous == Some(claimed)
                && matches!(known.stage, Stage::Ended { .. })
        };
        if let Some(known) = self.transactions.get(id).filter(repeats) {
            let same = known.stage == Stage::Ended { committed };
            return same
                .then_some(known.identity)
                .ok_or(ErrorCode::INVALID_TXN_STATE);
        }
        match (self.owned(id, claimed)?.stage, has_kip_890) {
            (Stage::Ongoing { .. }, _) => {}
            (_, true) if !committed => {}
            (stage, false) if stage == (Stage::Ended { committed }) => return Ok(claimed),
            _ => return Err(ErrorCode::INVALID_TXN_STATE),
        }
        let next = if has_kip_890 {
            self.after(claimed)
        } else {
            claimed
        };
        let marker = (claimed.0, claimed.1.saturating_add(has_kip_890.into()));
        self.finish(id, committed, marker, next, has_kip_890.then_some(claimed));
        Ok(next)
    }

    /// Aborts the transactions that have outlasted their timeout.
    pub fn expire_transactions(&mut self, now_millis: i64) {
        let is_late = |t: &Transaction| matches!(t.stage, Stage::Ongoing { deadline } if deadline <= now_millis);
        let late = self
            .transactions
            .iter()
            .filter(|(_, transaction)| is_late(transaction));
        for (id, has_kip_890) in late
            .map(|(id, t)| (id.clone(), t.has_kip_890))
            .collect::<Vec<_>>()
        {
            self.fence(&id, has_kip_890);
        }
    }

    /// Does what a new producer with this id does first.
    pub fn start_rival(&mut self, id: &str) {
        // The first attempt fails if it has to abort an open transaction.
        if self.init_transactions(id, 60_000, None).is_err() {
            let _ = self.init_transactions(id, 60_000, None);
        }
    }

    /// Aborts under a new epoch. If `may_recover`, the old one can still ask for that abort.
    fn fence(&mut self, id: &str, may_recover: bool) {
        let Some(old) = self.transactions.get(id).map(|known| known.identity) else {
            return;
        };
        let next = self.after(old);
        self.finish(
            id,
            false,
            (old.0, old.1.saturating_add(1)),
            next,
            may_recover.then_some(old),
        );
    }

    fn finish(
        &mut self,
        id: &str,
        committed: bool,
        marker: Identity,
        next: Identity,
        previous: Option<Identity>,
    ) {
        let Some(transaction) = self.transactions.get_mut(id) else {
            return;
        };
        transaction.identity = next;
        transaction.previous = previous;
        transaction.stage = Stage::Ended { committed };
        transaction.groups.clear();
        let offsets = std::mem::take(&mut transaction.offsets);
        if committed {
            for (key, commit) in offsets {
                self.offsets.store(key, commit);
            }
        }
        for (topic, index) in std::mem::take(&mut transaction.partitions) {
            let partition = self
                .topics
                .get_mut(&topic)
                .and_then(|t| t.partitions.get_mut(index as usize));
            if let Some(partition) = partition {
                self.stored_bytes +=
                    partition
                        .log
                        .append_marker(marker, committed, partition.leader_epoch);
            }
        }
    }

    pub(super) fn new_identity(&mut self, epoch: i16) -> Identity {
        self.ids_given += 1;
        (self.ids_given, epoch)
    }

    fn after(&mut self, (producer_id, epoch): Identity) -> Identity {
        if epoch < LAST_EPOCH - 1 {
            (producer_id, epoch + 1)
        } else {
            self.new_identity(0)
        }
    }
}
