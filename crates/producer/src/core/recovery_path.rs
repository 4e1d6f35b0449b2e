macro_rules! recoveries {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A way of recovering from a fault. The core counts them, so that a simulator can show
        /// that it reached each.
        #[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
        pub enum RecoveryPath {
            $($(#[$doc])* $name,)*
        }

        impl RecoveryPath {
            /// Every path.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

recoveries! {
    /// A batch that was surely not written was queued again.
    Retried,
    /// A batch that may have been written was queued again, under its own stamp.
    RetriedInDoubt,
    /// A batch drew a sequence error because one before it had failed.
    FollowedFailure,
    /// A batch behind a stuck one was sent to find out what the broker holds.
    Probed,
    /// A later batch's acknowledgement showed that a batch had been written.
    ProvedByLaterBatch,
    /// A later batch was acknowledged by a broker that had forgotten the producer.
    Overtaken,
    /// The broker named a batch as a duplicate.
    Duplicate,
    /// A partition went on under a new epoch.
    EpochBumped,
    /// A partition went on under a new producer id.
    ProducerIdChanged,
    /// A batch that was never written took a new stamp.
    Restamped,
    /// A batch in doubt could not be settled under its own stamp.
    FailedInDoubt,
    /// A broker refused a batch for good.
    Rejected,
    /// A batch used up `retries`.
    OutOfRetries,
    /// A batch that was too large was halved.
    Split,
    /// The records that a broker named as invalid were taken out of a batch.
    CulpritsRemoved,
    /// A batch was given up before it could have reached a broker.
    AbandonedUnsent,
    /// A batch was given up after it may have reached a broker.
    AbandonedInDoubt,
    /// A batch was given up because one before it had failed.
    Halted,
    /// A Produce response named the new leader.
    LeaderHint,
    /// A partition's leader changed while the old one still owed answers.
    AwaitedOldLeader,
    /// A topic turned out to have been made again.
    TopicRecreated,
    /// Records that were accepted before metadata were placed.
    Placed,
    /// Batches were compressed off the I/O task.
    CompressedElsewhere,
}

#[derive(Debug, Default)]
pub(super) struct RecoveryCounts([u64; RecoveryPath::ALL.len()]);

impl RecoveryCounts {
    pub(super) fn note(&mut self, path: RecoveryPath) {
        self.0[path as usize] += 1;
    }

    pub(super) fn get(&self, path: RecoveryPath) -> u64 {
        self.0[path as usize]
    }
}
