//! The groups of a cluster.

use std::fmt;

use kurier_admin::{GroupDescription, MemberDescription};

/// The answer to [`Client::fetch_group_list`](crate::client::Client::fetch_group_list).
pub struct GroupList(Vec<GroupInfo>);

impl GroupList {
    pub(crate) fn new(groups: Vec<GroupDescription>) -> Self {
        let groups = groups.into_iter().map(|mut group| GroupInfo {
            members: group.members.drain(..).map(GroupMemberInfo).collect(),
            group,
        });
        Self(groups.collect())
    }

    /// The groups.
    pub fn groups(&self) -> &[GroupInfo] {
        &self.0
    }
}

/// A group. One of KIP-848 is described as `Dead`, with no members.
pub struct GroupInfo {
    group: GroupDescription,
    members: Vec<GroupMemberInfo>,
}

impl GroupInfo {
    /// Its `group.id`.
    pub fn name(&self) -> &str {
        &self.group.id
    }

    /// Its members.
    pub fn members(&self) -> &[GroupMemberInfo] {
        &self.members
    }

    /// Its state, such as `Stable` or `Empty`.
    pub fn state(&self) -> &str {
        &self.group.state
    }

    /// The assignor that its members have agreed on.
    pub fn protocol(&self) -> &str {
        &self.group.assignor
    }

    /// What its members are, such as `consumer`.
    pub fn protocol_type(&self) -> &str {
        &self.group.protocol_type
    }
}

impl fmt::Debug for GroupInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A member of a group.
pub struct GroupMemberInfo(MemberDescription);

impl GroupMemberInfo {
    /// Its member id.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Its `client.id`.
    pub fn client_id(&self) -> &str {
        &self.0.client_id
    }

    /// The address that it connects from.
    pub fn client_host(&self) -> &str {
        &self.0.client_host
    }

    /// Its subscription as it is encoded, if the group is stable.
    pub fn metadata(&self) -> Option<&[u8]> {
        Some(&self.0.metadata[..]).filter(|bytes| !bytes.is_empty())
    }

    /// Its assignment as it is encoded, if the group is stable.
    pub fn assignment(&self) -> Option<&[u8]> {
        Some(&self.0.assignment[..]).filter(|bytes| !bytes.is_empty())
    }
}
