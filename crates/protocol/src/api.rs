//! The requests that kurier knows, and agreeing on a version of each.

use std::ops::RangeInclusive;

use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use crate::messages::*;
use crate::shape::{Field, requests, responses};

/// A request, with what is needed to frame it and to read its response safely.
pub trait Api: Encodable + HeaderVersion {
    /// The API key.
    const KEY: i16;
    /// The name in Kafka's protocol guide.
    const NAME: &'static str;
    /// The versions that kurier speaks.
    const VERSIONS: RangeInclusive<i16>;
    #[doc(hidden)]
    const REQUEST_SHAPE: &'static [Field];
    #[doc(hidden)]
    const RESPONSE_SHAPE: &'static [Field];
    /// What the broker answers with.
    type Response: Decodable + HeaderVersion;

    /// Whether `version` has compact lengths and tagged fields.
    fn is_flexible(version: i16) -> bool {
        Self::header_version(version) >= 2
    }

    /// For how many milliseconds the broker asks the client to hold back. It is 0 for a response
    /// that has no such field.
    fn throttle_time_ms(_response: &Self::Response) -> i32 {
        0
    }
}

/// Implements [`Api`] for each line: the key, the name, the versions, the two message types, and
/// the response's throttle field if it has one.
///
/// The shapes are looked up by key, and only where they are used. A new line therefore compiles
/// before its shapes exist, which `cargo xtask shapes` needs in order to run.
macro_rules! apis {
    ($($key:literal $name:ident $versions:expr, $request:ident, $response:ident $(, $throttle:ident)?;)*) => {
        $(impl Api for $request {
            const KEY: i16 = $key;
            const NAME: &'static str = stringify!($name);
            const VERSIONS: RangeInclusive<i16> = $versions;
            const REQUEST_SHAPE: &'static [Field] = requests::shape($key);
            const RESPONSE_SHAPE: &'static [Field] = responses::shape($key);
            type Response = $response;

            $(fn throttle_time_ms(response: &$response) -> i32 {
                response.$throttle
            })?
        })*

        /// Calls `$each::<Request>($args)` for every request that kurier knows.
        #[macro_export]
        macro_rules! for_each_api {
            ($each:ident $args:tt) => {{
                $($each::<$crate::messages::$request> $args;)*
            }};
        }
    };
}

// After adding a line, run `cargo xtask shapes`.
apis! {
    0 Produce 3..=13, ProduceRequest, ProduceResponse, throttle_time_ms;
    1 Fetch 4..=16, FetchRequest, FetchResponse, throttle_time_ms;
    2 ListOffsets 1..=7, ListOffsetsRequest, ListOffsetsResponse, throttle_time_ms;
    3 Metadata 1..=13, MetadataRequest, MetadataResponse, throttle_time_ms;
    8 OffsetCommit 2..=9, OffsetCommitRequest, OffsetCommitResponse, throttle_time_ms;
    9 OffsetFetch 2..=9, OffsetFetchRequest, OffsetFetchResponse, throttle_time_ms;
    10 FindCoordinator 0..=3, FindCoordinatorRequest, FindCoordinatorResponse, throttle_time_ms;
    11 JoinGroup 2..=9, JoinGroupRequest, JoinGroupResponse, throttle_time_ms;
    12 Heartbeat 1..=4, HeartbeatRequest, HeartbeatResponse, throttle_time_ms;
    13 LeaveGroup 1..=5, LeaveGroupRequest, LeaveGroupResponse, throttle_time_ms;
    14 SyncGroup 1..=5, SyncGroupRequest, SyncGroupResponse, throttle_time_ms;
    15 DescribeGroups 0..=5, DescribeGroupsRequest, DescribeGroupsResponse, throttle_time_ms;
    16 ListGroups 0..=5, ListGroupsRequest, ListGroupsResponse, throttle_time_ms;
    17 SaslHandshake 1..=1, SaslHandshakeRequest, SaslHandshakeResponse;
    18 ApiVersions 0..=4, ApiVersionsRequest, ApiVersionsResponse, throttle_time_ms;
    19 CreateTopics 2..=7, CreateTopicsRequest, CreateTopicsResponse, throttle_time_ms;
    20 DeleteTopics 1..=5, DeleteTopicsRequest, DeleteTopicsResponse, throttle_time_ms;
    21 DeleteRecords 0..=2, DeleteRecordsRequest, DeleteRecordsResponse, throttle_time_ms;
    22 InitProducerId 0..=5, InitProducerIdRequest, InitProducerIdResponse, throttle_time_ms;
    23 OffsetForLeaderEpoch 2..=4, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse, throttle_time_ms;
    24 AddPartitionsToTxn 0..=3, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, throttle_time_ms;
    25 AddOffsetsToTxn 0..=4, AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, throttle_time_ms;
    26 EndTxn 0..=5, EndTxnRequest, EndTxnResponse, throttle_time_ms;
    28 TxnOffsetCommit 0..=5, TxnOffsetCommitRequest, TxnOffsetCommitResponse, throttle_time_ms;
    29 DescribeAcls 1..=3, DescribeAclsRequest, DescribeAclsResponse, throttle_time_ms;
    30 CreateAcls 1..=3, CreateAclsRequest, CreateAclsResponse, throttle_time_ms;
    31 DeleteAcls 1..=3, DeleteAclsRequest, DeleteAclsResponse, throttle_time_ms;
    32 DescribeConfigs 1..=4, DescribeConfigsRequest, DescribeConfigsResponse, throttle_time_ms;
    33 AlterConfigs 0..=2, AlterConfigsRequest, AlterConfigsResponse, throttle_time_ms;
    35 DescribeLogDirs 1..=4, DescribeLogDirsRequest, DescribeLogDirsResponse, throttle_time_ms;
    36 SaslAuthenticate 0..=2, SaslAuthenticateRequest, SaslAuthenticateResponse;
    37 CreatePartitions 0..=3, CreatePartitionsRequest, CreatePartitionsResponse, throttle_time_ms;
    42 DeleteGroups 0..=2, DeleteGroupsRequest, DeleteGroupsResponse, throttle_time_ms;
    44 IncrementalAlterConfigs 0..=1, IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, throttle_time_ms;
    68 ConsumerGroupHeartbeat 0..=1, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, throttle_time_ms;
    69 ConsumerGroupDescribe 0..=1, ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, throttle_time_ms;
}

/// What one broker said it speaks, on one connection.
#[derive(Clone, Debug, Default)]
pub struct ApiVersions {
    offered: Vec<(i16, RangeInclusive<i16>)>,
    transaction_version: i16,
}

impl ApiVersions {
    /// Takes the ranges from a broker's answer.
    pub fn new(response: &ApiVersionsResponse) -> Self {
        let mut versions = Self::default();
        for api in &response.api_keys {
            versions
                .offered
                .push((api.api_key, api.min_version..=api.max_version));
        }
        let mut features = response.finalized_features.iter();
        if let Some(feature) = features.find(|feature| &*feature.name == "transaction.version") {
            versions.transaction_version = feature.max_version_level;
        }
        versions
    }

    /// Whether the cluster has turned on KIP-890's transactions. The ranges of versions do not show
    /// that, because a broker offers the new versions either way.
    pub fn has_transactions_v2(&self) -> bool {
        self.transaction_version >= 2
    }

    /// The highest version that both sides speak.
    pub fn highest<A: Api>(&self) -> Result<i16, UnsupportedApi> {
        self.highest_within::<A>(A::VERSIONS)
    }

    /// The highest shared version that is also in `wanted`.
    pub fn highest_within<A: Api>(
        &self,
        wanted: RangeInclusive<i16>,
    ) -> Result<i16, UnsupportedApi> {
        let ours = overlap(&A::VERSIONS, &wanted);
        let theirs = self
            .offered
            .iter()
            .find(|(key, _)| *key == A::KEY)
            .map(|(_, range)| range);
        match theirs.map(|theirs| overlap(&ours, theirs)) {
            Some(shared) if !shared.is_empty() => Ok(*shared.end()),
            _ => Err(UnsupportedApi {
                api: A::NAME,
                ours,
                theirs: theirs.cloned(),
            }),
        }
    }
}

fn overlap(a: &RangeInclusive<i16>, b: &RangeInclusive<i16>) -> RangeInclusive<i16> {
    *a.start().max(b.start())..=*a.end().min(b.end())
}

/// A broker and kurier share no version of a request.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[error(
    "kurier needs {api} v{} to v{} here, and the broker offers {}",
    ours.start(),
    ours.end(),
    theirs.as_ref().map_or("none".to_owned(), |r| format!("v{} to v{}", r.start(), r.end()))
)]
pub struct UnsupportedApi {
    api: &'static str,
    ours: RangeInclusive<i16>,
    theirs: Option<RangeInclusive<i16>>,
}
