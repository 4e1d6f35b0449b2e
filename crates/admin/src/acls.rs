//! Creating, listing and deleting access rules.

use std::fmt;

use kurier_cluster::machine::Peer;
use kurier_cluster::{Error, ErrorKind, Stage};
use kurier_protocol::messages::create_acls_request::AclCreation;
use kurier_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kurier_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use kurier_protocol::{ErrorCode, StrBytes};

use crate::core::Requester;

/// What a filter gives for a field that may be anything.
const ANY: i8 = 1;
/// The pattern type of a filter that finds every rule which applies to a name.
const MATCH: i8 = 2;

/// Defines an enum whose variants have the protocol's numbers, and the names of Kafka's tools.
macro_rules! acl_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $number:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "the names are Kafka's")]
        pub enum $name {
            /// One that is newer than this version of kurier. A broker refuses it in a request.
            Unknown = 0,
            $($(#[$variant_doc])* $variant = $number,)*
        }

        impl $name {
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name, as Kafka's tools take it.
            pub fn name(self) -> &'static str {
                match self {
                    Self::Unknown => "Unknown",
                    $(Self::$variant => stringify!($variant),)*
                }
            }

            fn from_wire(number: i8) -> Self {
                let mut all = Self::ALL.iter().copied();
                all.find(|&each| each as i8 == number).unwrap_or(Self::Unknown)
            }
        }
    };
}

acl_enum! {
    /// The kind of thing that a rule is about.
    AclResource {
        Topic = 2,
        Group = 3,
        /// Its one name is `kafka-cluster`.
        Cluster = 4,
        TransactionalId = 5,
        DelegationToken = 6,
        User = 7,
    }
}

acl_enum! {
    /// How a rule's name is matched.
    AclPattern {
        /// The whole name, where `*` is every name.
        Literal = 3,
        /// Every name that starts with it.
        Prefixed = 4,
    }
}

acl_enum! {
    /// What a rule allows or denies.
    AclOperation {
        All = 2,
        Read = 3,
        Write = 4,
        Create = 5,
        Delete = 6,
        Alter = 7,
        Describe = 8,
        ClusterAction = 9,
        DescribeConfigs = 10,
        AlterConfigs = 11,
        IdempotentWrite = 12,
        CreateTokens = 13,
        DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }
}

acl_enum! {
    /// Whether a rule allows or denies. A denial wins.
    AclPermission {
        Deny = 2,
        Allow = 3,
    }
}

/// One access rule.
#[derive(Clone, Debug, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[non_exhaustive]
pub struct Acl {
    /// The kind of thing that it is about.
    pub resource: AclResource,
    /// That thing's name, or the start of it.
    pub name: String,
    /// How the name is matched.
    pub pattern: AclPattern,
    /// Who it is for, such as `User:alice`.
    pub principal: String,
    /// The client's IP address, or `*` for any.
    pub host: String,
    /// What it allows or denies.
    pub operation: AclOperation,
    /// Which of the two it does.
    pub permission: AclPermission,
}

impl Acl {
    /// A rule that allows this from any host, on the resource with exactly this name.
    pub fn allow(
        principal: impl Into<String>,
        operation: AclOperation,
        resource: AclResource,
        name: impl Into<String>,
    ) -> Self {
        Self {
            resource,
            name: name.into(),
            pattern: AclPattern::Literal,
            principal: principal.into(),
            host: "*".to_owned(),
            operation,
            permission: AclPermission::Allow,
        }
    }

    /// The same rule, denying what it allowed.
    #[must_use]
    pub fn denied(self) -> Self {
        let permission = AclPermission::Deny;
        Self { permission, ..self }
    }

    /// The same rule, for every name that starts with its name.
    #[must_use]
    pub fn prefixed(self) -> Self {
        let pattern = AclPattern::Prefixed;
        Self { pattern, ..self }
    }

    /// The same rule, for clients at one IP address.
    #[must_use]
    pub fn only_from(self, host: impl Into<String>) -> Self {
        let host = host.into();
        Self { host, ..self }
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} {:?} {:?} on {:?} {:?} ({:?}) from {:?}",
            self.permission,
            self.principal,
            self.operation,
            self.resource,
            self.name,
            self.pattern,
            self.host
        )
    }
}

/// Chooses rules. A field that is `None` can be anything, so the default chooses every rule.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are those of `Acl`")]
pub struct AclFilter {
    pub resource: Option<AclResource>,
    /// With no `pattern`, this also finds the prefixes and the `*` that cover the name.
    pub name: Option<String>,
    pub pattern: Option<AclPattern>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<AclOperation>,
    pub permission: Option<AclPermission>,
}

impl AclFilter {
    /// Every rule that applies to the resource with this name.
    pub fn applying_to(resource: AclResource, name: impl Into<String>) -> Self {
        Self {
            resource: Some(resource),
            name: Some(name.into()),
            ..Self::default()
        }
    }
}

fn text(field: Option<String>) -> Option<StrBytes> {
    field.map(Into::into)
}

fn check(what: impl fmt::Display, code: i16, words: Option<&str>) -> Result<(), Error> {
    match ErrorCode::new(code) {
        ErrorCode::NONE => Ok(()),
        code => Err(Error::rejected(what, code, words).at(Stage::Admin)),
    }
}

fn check_count(results: usize, acls: &[Acl]) -> Result<(), Error> {
    if results == acls.len() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Protocol, "the response omits some ACLs").at(Stage::Admin))
}

pub(crate) async fn list(mut requester: Requester, filter: AclFilter) -> Result<Vec<Acl>, Error> {
    let any_pattern = if filter.name.is_some() { MATCH } else { ANY };
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(filter.resource.map_or(ANY, |each| each as i8))
        .with_resource_name_filter(text(filter.name))
        .with_pattern_type_filter(filter.pattern.map_or(any_pattern, |each| each as i8))
        .with_principal_filter(text(filter.principal))
        .with_host_filter(text(filter.host))
        .with_operation(filter.operation.map_or(ANY, |each| each as i8))
        .with_permission_type(filter.permission.map_or(ANY, |each| each as i8));
    let response = requester
        .ask_until_answered(Peer::AnyBroker, request)
        .await?;
    check(
        "cannot list ACLs",
        response.error_code,
        response.error_message.as_deref(),
    )?;
    let mut acls = Vec::new();
    for resource in &response.resources {
        acls.extend(resource.acls.iter().map(|each| Acl {
            resource: AclResource::from_wire(resource.resource_type),
            name: resource.resource_name.to_string(),
            pattern: AclPattern::from_wire(resource.pattern_type),
            principal: each.principal.to_string(),
            host: each.host.to_string(),
            operation: AclOperation::from_wire(each.operation),
            permission: AclPermission::from_wire(each.permission_type),
        }));
    }
    acls.sort();
    Ok(acls)
}

pub(crate) async fn create(
    mut requester: Requester,
    acls: Vec<Acl>,
) -> Result<Vec<Result<(), Error>>, Error> {
    let creations = acls.iter().cloned().map(|acl| {
        AclCreation::default()
            .with_resource_type(acl.resource as i8)
            .with_resource_name(acl.name.into())
            .with_resource_pattern_type(acl.pattern as i8)
            .with_principal(acl.principal.into())
            .with_host(acl.host.into())
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    let request = CreateAclsRequest::default().with_creations(creations.collect());
    // Creating a rule that exists changes nothing.
    let response = requester
        .ask_until_answered(Peer::AnyBroker, request)
        .await?;
    check_count(response.results.len(), &acls)?;
    let results = acls.iter().zip(&response.results).map(|(acl, result)| {
        check(
            format_args!("cannot create the ACL {acl}"),
            result.error_code,
            result.error_message.as_deref(),
        )
    });
    Ok(results.collect())
}

/// Each result says whether the rule existed.
pub(crate) async fn delete(
    mut requester: Requester,
    acls: Vec<Acl>,
) -> Result<Vec<Result<bool, Error>>, Error> {
    let filters = acls.iter().cloned().map(|acl| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(acl.resource as i8)
            .with_resource_name_filter(text(Some(acl.name)))
            .with_pattern_type_filter(acl.pattern as i8)
            .with_principal_filter(text(Some(acl.principal)))
            .with_host_filter(text(Some(acl.host)))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    });
    let request = DeleteAclsRequest::default().with_filters(filters.collect());
    let response = requester.ask_once(Peer::AnyBroker, request).await?;
    check_count(response.filter_results.len(), &acls)?;
    let results = acls
        .iter()
        .zip(&response.filter_results)
        .map(|(acl, result)| {
            let what = format!("cannot delete the ACL {acl}");
            check(&what, result.error_code, result.error_message.as_deref())?;
            for each in &result.matching_acls {
                check(&what, each.error_code, each.error_message.as_deref())?;
            }
            Ok(!result.matching_acls.is_empty())
        });
    Ok(results.collect())
}
