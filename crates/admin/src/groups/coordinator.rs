//! Asking a group's coordinator.

use kurier_cluster::machine::Peer;
use kurier_cluster::state::MetadataQuery;
use kurier_cluster::{BrokerId, Error, Stage};
use kurier_protocol::messages::{FindCoordinatorRequest, GroupId};
use kurier_protocol::{Api, ErrorCode, StrBytes};

use crate::core::Requester;

/// Finds the coordinator and asks it, until a failure comes that will not pass.
pub(super) async fn ask_coordinator<A: Api<Response: Send> + 'static, T>(
    requester: &mut Requester,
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

pub(super) fn wire_id(group: &str) -> GroupId {
    StrBytes::from(group.to_owned()).into()
}

pub(super) fn check(number: i16) -> Result<(), ErrorCode> {
    match ErrorCode::new(number) {
        ErrorCode::NONE => Ok(()),
        code => Err(code),
    }
}

pub(super) fn refusal(what: &str, code: ErrorCode) -> Error {
    Error::rejected(what, code, None).at(Stage::Admin)
}
