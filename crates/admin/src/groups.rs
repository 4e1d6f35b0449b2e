//! Listing, describing and deleting groups, and reading their offsets.

use std::collections::BTreeSet;
use std::sync::Arc;

use kurier_cluster::machine::Peer;
use kurier_cluster::state::MetadataQuery;
use kurier_cluster::{BrokerId, Error, Stage, TopicPartition};
use kurier_protocol::messages::describe_groups_response::DescribedGroup;
use kurier_protocol::messages::{
    DeleteGroupsRequest, DescribeGroupsRequest, FindCoordinatorRequest, GroupId, ListGroupsRequest,
};
use kurier_protocol::offset_fetch::{self, OffsetsQuery, StoredOffset};
use kurier_protocol::{Api, ErrorCode, StrBytes};

use crate::core::Requester;
use crate::leaders::ByPartition;

/// A group, as DescribeGroups gives it.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names are the protocol's")]
pub struct GroupDescription {
    pub id: String,
    pub state: String,
    pub protocol_type: String,
    pub protocol: String,
    pub members: Vec<MemberDescription>,
}

/// A member of a classic group.
#[doc(hidden)]
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names are the protocol's")]
pub struct MemberDescription {
    pub id: String,
    pub client_id: String,
    pub client_host: String,
    pub metadata: Vec<u8>,
    pub assignment: Vec<u8>,
}

impl GroupDescription {
    fn new(group: DescribedGroup) -> Self {
        let members = group.members.into_iter().map(|member| MemberDescription {
            id: member.member_id.to_string(),
            client_id: member.client_id.to_string(),
            client_host: member.client_host.to_string(),
            metadata: member.member_metadata.into(),
            assignment: member.member_assignment.into(),
        });
        Self {
            id: group.group_id.to_string(),
            state: group.group_state.to_string(),
            protocol_type: group.protocol_type.to_string(),
            protocol: group.protocol_data.to_string(),
            members: members.collect(),
        }
    }
}

/// Every broker's groups, or only the one with this id.
pub(crate) async fn describe_all(
    mut requester: Requester,
    only: Option<String>,
) -> Result<Vec<GroupDescription>, Error> {
    loop {
        let metadata = requester.metadata(&MetadataQuery::brokers()).await?;
        let described = async {
            let mut groups = Vec::new();
            for broker in &metadata.brokers {
                groups.extend(describe_at(&mut requester, broker.id, only.as_deref()).await?);
            }
            Ok(groups)
        };
        match described.await {
            Err(error) if Requester::may_pass(&error) => requester.back_off(error).await?,
            result => return result,
        }
    }
}

async fn describe_at(
    requester: &mut Requester,
    broker: BrokerId,
    only: Option<&str>,
) -> Result<Vec<GroupDescription>, Error> {
    let listed = requester
        .ask(Peer::Broker(broker), |_| ListGroupsRequest::default())
        .await?;
    check(listed.error_code).map_err(|code| refusal("cannot list groups", code))?;
    let ids = listed.groups.into_iter().map(|group| group.group_id);
    let ids: Vec<_> = ids
        .filter(|id| only.is_none_or(|only| only == id.as_str()))
        .collect();
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let request = DescribeGroupsRequest::default().with_groups(ids);
    let described = requester.ask(Peer::Broker(broker), |_| request).await?;
    let mut groups = Vec::new();
    for group in described.groups {
        match check(group.error_code) {
            Err(code) if code.is_retriable() => {
                return Err(refusal("cannot describe groups", code));
            }
            _ => groups.push(GroupDescription::new(group)),
        }
    }
    Ok(groups)
}

pub(crate) async fn delete(requester: Requester, group: Arc<str>) -> Result<(), Error> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![wire_id(&group)]);
    ask_coordinator(
        requester,
        &group,
        "delete",
        move |_| request,
        |response| {
            let result = response
                .results
                .first()
                .ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
            check(result.error_code)
        },
    )
    .await
}

/// With `requires_stable`, it waits for offsets that an open transaction is about to replace.
pub(crate) async fn offsets(
    requester: Requester,
    group: Arc<str>,
    partitions: BTreeSet<TopicPartition>,
    requires_stable: bool,
) -> Result<ByPartition<Option<StoredOffset>>, Error> {
    let id = group.clone();
    let build = move |version| {
        let query = OffsetsQuery {
            group: &id,
            member: None,
            partitions: partitions
                .iter()
                .map(|id| (&*id.topic, id.partition))
                .collect(),
            requires_stable,
        };
        query.request(version)
    };
    ask_coordinator(requester, &group, "get the offsets of", build, |response| {
        let mut stored = ByPartition::new();
        for answer in offset_fetch::answers(&response)? {
            if let Err(code @ ErrorCode::UNSTABLE_OFFSET_COMMIT) = answer.stored {
                return Err(code);
            }
            stored.insert(
                TopicPartition::new(answer.topic, answer.partition),
                answer.stored,
            );
        }
        Ok(stored)
    })
    .await
}

/// Finds the coordinator and asks it, until a failure comes that will not pass.
async fn ask_coordinator<A: Api<Response: Send> + 'static, T>(
    mut requester: Requester,
    group: &str,
    verb: &str,
    build: impl FnOnce(i16) -> A + Clone + Send + 'static,
    read: impl Fn(A::Response) -> Result<T, ErrorCode>,
) -> Result<T, Error> {
    let refused = |code| refusal(&format!("cannot {verb} group {group:?}"), code);
    loop {
        requester.metadata(&MetadataQuery::brokers()).await?;
        let asked = async {
            let lookup = FindCoordinatorRequest::default().with_key(wire_id(group).0);
            let found = requester.ask(Peer::AnyBroker, |_| lookup).await?;
            check(found.error_code).map_err(refused)?;
            let coordinator = Peer::Broker(BrokerId(*found.node_id));
            let response = requester.ask(coordinator, build.clone()).await?;
            read(response).map_err(refused)
        };
        match asked.await {
            Err(error) if Requester::may_pass(&error) => requester.back_off(error).await?,
            result => return result,
        }
    }
}

fn wire_id(group: &str) -> GroupId {
    StrBytes::from(group.to_owned()).into()
}

fn check(number: i16) -> Result<(), ErrorCode> {
    match ErrorCode::new(number) {
        ErrorCode::NONE => Ok(()),
        code => Err(code),
    }
}

fn refusal(what: &str, code: ErrorCode) -> Error {
    Error::rejected(what, code, None).at(Stage::Admin)
}
