//! Listing groups, which takes a request to every broker.

use kurier_cluster::machine::Peer;
use kurier_cluster::state::MetadataQuery;
use kurier_cluster::{BrokerId, Error};
use kurier_protocol::messages::list_groups_response::ListedGroup;
use kurier_protocol::messages::{DescribeGroupsRequest, ListGroupsRequest};

use super::coordinator::{check, refusal};
use super::description::GroupDescription;
use crate::core::Requester;
use crate::leaders::PARTIAL_RESULTS_AFTER;

/// A cluster's groups.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GroupList {
    /// The groups, by id.
    pub groups: Vec<GroupSummary>,
    /// The error of each broker that did not answer. Its groups are missing from the list.
    pub failures: Vec<Error>,
}

/// A group in a [`GroupList`].
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct GroupSummary {
    /// Its `group.id`.
    pub id: String,
    /// Its state, such as `Stable` or `Empty`. Brokers before 2.6 do not give it.
    pub state: Option<String>,
    /// Its type, such as `classic`, `consumer` or `share`.
    pub kind: String,
    /// What a classic group is for, such as `consumer` or `connect`. It is empty for a group that
    /// only stores offsets.
    pub protocol_type: String,
}

impl GroupSummary {
    fn new(group: ListedGroup) -> Self {
        let state = Some(group.group_state.to_string());
        // Brokers before 3.8 have only classic groups, and name no type.
        let kind = match group.group_type.as_str() {
            "" => "classic",
            kind => kind,
        };
        Self {
            id: group.group_id.to_string(),
            state: state.filter(|state| !state.is_empty()),
            kind: kind.to_ascii_lowercase(),
            protocol_type: group.protocol_type.to_string(),
        }
    }

    /// Whether its members read topics and store offsets in it.
    pub fn is_consumer_group(&self) -> bool {
        self.kind != "share" && matches!(&*self.protocol_type, "" | "consumer" | "streams")
    }
}

pub(crate) async fn list(mut requester: Requester) -> Result<GroupList, Error> {
    requester.settle_for_partial_results_after(PARTIAL_RESULTS_AFTER);
    let mut list = GroupList {
        groups: Vec::new(),
        failures: Vec::new(),
    };
    for broker in requester.metadata(&MetadataQuery::brokers()).await?.brokers {
        let listed = loop {
            match list_at(&mut requester, broker.id).await {
                Err(error) if Requester::may_pass(&error) => {
                    if let Err(error) = requester.back_off(error).await {
                        break Err(error);
                    }
                }
                result => break result,
            }
        };
        match listed {
            Ok(groups) => list
                .groups
                .extend(groups.into_iter().map(GroupSummary::new)),
            Err(error) => list.failures.push(error.on_broker(broker.id)),
        }
    }
    // A group whose coordinator is moving can be listed by two brokers.
    list.groups.sort_by(|a, b| a.id.cmp(&b.id));
    list.groups.dedup_by(|a, b| a.id == b.id);
    Ok(list)
}

async fn list_at(requester: &mut Requester, broker: BrokerId) -> Result<Vec<ListedGroup>, Error> {
    let listed = requester
        .ask(Peer::Broker(broker), |_| ListGroupsRequest::default())
        .await?;
    check(listed.error_code).map_err(|code| refusal("cannot list groups", code))?;
    Ok(listed.groups)
}

/// Every broker's groups, or only the one with this id, as DescribeGroups gives them.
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
    let listed = list_at(requester, broker).await?;
    let ids = listed.into_iter().map(|group| group.group_id);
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
            _ => groups.push(GroupDescription::classic(group)),
        }
    }
    Ok(groups)
}
