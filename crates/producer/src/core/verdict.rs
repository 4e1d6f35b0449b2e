//! What each Produce error means for its batch.

use kurier_protocol::ErrorCode;

use crate::config::Config;

/// What to do about an error.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Remedy {
    /// Send the batch again under the same stamp.
    Retry,
    /// Send the batch again, once metadata has had a chance to change.
    RefreshAndRetry,
    /// The broker expects another sequence.
    Resequence,
    /// The broker will take nothing more under this producer id.
    NewProducerId,
    /// Send the batch in halves.
    Split,
    /// Some of the batch's records are to blame, and the rest can go on.
    RemoveInvalidRecords,
    Fail,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Verdict {
    pub(super) remedy: Remedy,
    /// Whether this attempt can have been appended.
    pub(super) in_doubt: bool,
}

impl Verdict {
    pub(super) fn of(code: ErrorCode, config: &Config) -> Self {
        use ErrorCode as E;
        use Remedy::*;

        let (remedy, in_doubt) = match code {
            E::CORRUPT_MESSAGE | E::NOT_ENOUGH_REPLICAS | E::CONCURRENT_TRANSACTIONS => {
                (Retry, false)
            }
            E::POLICY_VIOLATION if config.retry_policy_violation => (Retry, false),
            E::UNKNOWN_TOPIC_ID => (RefreshAndRetry, false),
            E::OUT_OF_ORDER_SEQUENCE_NUMBER | E::UNKNOWN_PRODUCER_ID => (Resequence, false),
            E::INVALID_PRODUCER_EPOCH | E::INVALID_PRODUCER_ID_MAPPING | E::PRODUCER_FENCED => {
                (NewProducerId, false)
            }
            E::MESSAGE_TOO_LARGE | E::RECORD_LIST_TOO_LARGE => (Split, false),
            E::INVALID_RECORD | E::INVALID_TIMESTAMP => (RemoveInvalidRecords, false),
            E::INVALID_TOPIC_EXCEPTION
            | E::INVALID_REQUIRED_ACKS
            | E::TOPIC_AUTHORIZATION_FAILED
            | E::CLUSTER_AUTHORIZATION_FAILED
            | E::UNSUPPORTED_VERSION
            | E::INVALID_REQUEST
            | E::UNSUPPORTED_FOR_MESSAGE_FORMAT
            | E::POLICY_VIOLATION
            | E::UNSUPPORTED_COMPRESSION_TYPE
            | E::INVALID_TXN_STATE
            | E::TRANSACTIONAL_ID_AUTHORIZATION_FAILED
            | E::TRANSACTION_ABORTABLE => (Fail, false),
            // Each of these can also come after the append, while the leader waits for replicas.
            E::UNKNOWN_TOPIC_OR_PARTITION
            | E::NOT_LEADER_OR_FOLLOWER
            | E::KAFKA_STORAGE_ERROR
            | E::LEADER_NOT_AVAILABLE
            | E::BROKER_NOT_AVAILABLE
            | E::REPLICA_NOT_AVAILABLE
            | E::NETWORK_EXCEPTION
            | E::LISTENER_NOT_FOUND
            | E::FENCED_LEADER_EPOCH
            | E::INCONSISTENT_TOPIC_ID => (RefreshAndRetry, true),
            _ if code.is_retriable() => (Retry, true),
            _ => (Fail, true),
        };
        Self { remedy, in_doubt }
    }
}
