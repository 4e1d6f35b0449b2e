//! Codes for errors and requests.

mod codes;

use std::fmt;

pub use codes::{RDKafkaErrorCode, RDKafkaRespErr};

impl fmt::Display for RDKafkaErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?} ({})", self.text())
    }
}

impl RDKafkaErrorCode {
    /// The code's C name, without its prefix.
    pub(crate) fn c_name(self) -> String {
        format!("{:?}", self.raw()).replacen("RD_KAFKA_RESP_ERR_", "", 1)
    }
}

impl std::error::Error for RDKafkaErrorCode {}

impl TryFrom<i32> for RDKafkaRespErr {
    type Error = RDKafkaErrorCode;

    fn try_from(number: i32) -> Result<Self, Self::Error> {
        Self::from_number(number).ok_or(RDKafkaErrorCode::InvalidArgument)
    }
}

/// What [`Client::native_ptr`](crate::client::Client::native_ptr) points to.
pub struct RDKafka {
    pub(crate) consumer: Option<kurier_consumer::manual::ManualConsumer>,
}

/// A kind of client.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[repr(u32)]
#[allow(non_camel_case_types)]
pub enum RDKafkaType {
    /// One that is checked as a producer.
    RD_KAFKA_PRODUCER = 0,
    /// One that is checked as a consumer.
    RD_KAFKA_CONSUMER = 1,
}

/// What became of a setting.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[repr(i32)]
#[allow(non_camel_case_types)]
pub enum RDKafkaConfRes {
    /// There is no such key.
    RD_KAFKA_CONF_UNKNOWN = -2,
    /// The key does not take that value.
    RD_KAFKA_CONF_INVALID = -1,
    /// It was taken.
    RD_KAFKA_CONF_OK = 0,
}

macro_rules! api_keys {
    ($($name:ident)*) => {
        /// A kind of request, numbered as in Kafka's protocol.
        #[derive(Clone, Copy, Debug, Eq, PartialEq)]
        #[repr(i16)]
        #[non_exhaustive]
        pub enum RDKafkaApiKey {
            $(#[doc = concat!("The ", stringify!($name), " request.")] $name,)*
        }
    };
}

api_keys! {
    Produce Fetch ListOffsets Metadata LeaderAndIsr StopReplica UpdateMetadata
    ControlledShutdown OffsetCommit OffsetFetch FindCoordinator JoinGroup Heartbeat LeaveGroup
    SyncGroup DescribeGroups ListGroups SaslHandshake ApiVersion CreateTopics DeleteTopics
    DeleteRecords InitProducerId OffsetForLeaderEpoch AddPartitionsToTxn AddOffsetsToTxn EndTxn
    WriteTxnMarkers TxnOffsetCommit DescribeAcls CreateAcls DeleteAcls DescribeConfigs
    AlterConfigs AlterReplicaLogDirs DescribeLogDirs SaslAuthenticate CreatePartitions
    CreateDelegationToken RenewDelegationToken ExpireDelegationToken DescribeDelegationToken
    DeleteGroups ElectLeaders IncrementalAlterConfigs AlterPartitionReassignments
    ListPartitionReassignments OffsetDelete DescribeClientQuotas AlterClientQuotas
    DescribeUserScramCredentials AlterUserScramCredentials Vote BeginQuorumEpoch EndQuorumEpoch
    DescribeQuorum AlterIsr UpdateFeatures Envelope
}

impl From<RDKafkaApiKey> for i16 {
    fn from(key: RDKafkaApiKey) -> Self {
        key as Self
    }
}
