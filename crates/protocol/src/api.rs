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
    /// The versions that kurier speaks, which are the ones that the shapes describe.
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
}

macro_rules! apis {
    ($($key:literal $name:ident $versions:expr, $request:ident, $response:ident, $shape:ident;)*) => {
        $(impl Api for $request {
            const KEY: i16 = $key;
            const NAME: &'static str = stringify!($name);
            const VERSIONS: RangeInclusive<i16> = $versions;
            const REQUEST_SHAPE: &'static [Field] = requests::$shape;
            const RESPONSE_SHAPE: &'static [Field] = responses::$shape;
            type Response = $response;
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

apis! {
    0 Produce 3..=13, ProduceRequest, ProduceResponse, PRODUCE;
    1 Fetch 4..=12, FetchRequest, FetchResponse, FETCH;
    2 ListOffsets 1..=7, ListOffsetsRequest, ListOffsetsResponse, LIST_OFFSETS;
    3 Metadata 1..=13, MetadataRequest, MetadataResponse, METADATA;
    10 FindCoordinator 0..=3, FindCoordinatorRequest, FindCoordinatorResponse, FIND_COORDINATOR;
    17 SaslHandshake 1..=1, SaslHandshakeRequest, SaslHandshakeResponse, SASL_HANDSHAKE;
    18 ApiVersions 0..=4, ApiVersionsRequest, ApiVersionsResponse, API_VERSIONS;
    19 CreateTopics 2..=7, CreateTopicsRequest, CreateTopicsResponse, CREATE_TOPICS;
    20 DeleteTopics 1..=5, DeleteTopicsRequest, DeleteTopicsResponse, DELETE_TOPICS;
    22 InitProducerId 0..=5, InitProducerIdRequest, InitProducerIdResponse, INIT_PRODUCER_ID;
    24 AddPartitionsToTxn 0..=3, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse, ADD_PARTITIONS_TO_TXN;
    25 AddOffsetsToTxn 0..=4, AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, ADD_OFFSETS_TO_TXN;
    26 EndTxn 0..=5, EndTxnRequest, EndTxnResponse, END_TXN;
    28 TxnOffsetCommit 0..=5, TxnOffsetCommitRequest, TxnOffsetCommitResponse, TXN_OFFSET_COMMIT;
    36 SaslAuthenticate 0..=2, SaslAuthenticateRequest, SaslAuthenticateResponse, SASL_AUTHENTICATE;
    37 CreatePartitions 0..=3, CreatePartitionsRequest, CreatePartitionsResponse, CREATE_PARTITIONS;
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
        let ranges = response.api_keys.iter();
        let feature = response
            .finalized_features
            .iter()
            .find(|f| &*f.name == "transaction.version");
        Self {
            offered: ranges
                .map(|api| (api.api_key, api.min_version..=api.max_version))
                .collect(),
            transaction_version: feature.map_or(0, |feature| feature.max_version_level),
        }
    }

    /// Whether the cluster has turned on KIP-890's transactions. The version ranges do not tell.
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
